"""Any program as a reviewer: `--nm-eval-command NAME=COMMAND LINE`."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pytest_nm_eval.agents.command_files import (
    Imports,
    content_fingerprint,
    named_in_arguments,
    script_text,
)
from pytest_nm_eval.agents.failures import Failure
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent, Reply, Request
from pytest_nm_eval.execution.process import Finished
from pytest_nm_eval.model.candidate import AGENT_NAME, Candidate
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import ErrorKind
from pytest_nm_eval.model.transcript import Step, Transcript
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.parsers.answer import find_answer
from pytest_nm_eval.parsers.entries import is_linter_report

_KIND_OF_EXIT: dict[int, ErrorKind] = {75: "transient", 77: "fatal"}
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"(?<!\S)\d?[|&;<>]+|;(?!\S)|\$[({]?\w+[)}]?|^\w+=")
_INTERPRETER = re.compile(r"python[\d.]*|node|bash|sh|ruby|perl")
_USAGE = re.compile(r'"usage"\s*:\s*(\{[^{}]*\})', re.IGNORECASE)
_CHARACTERS_SEARCHED = 20_000
_CANNOT_OPEN = re.compile(r"No such file|Permission denied|ENOENT|EACCES|not found|can.?n.t open")
# How a file is named in an error or a script: in quotes, before a colon, or as a word with a dot.
_NAMES = (r"""['"]([^'"\n]+)['"]""", r"(?<!\S)(/[^:\n]{1,999}): ", r"(?<!\S)[\w-]*[./][\w./-]*\w")
# A module is named without its suffix.
_ENDS = ("", ".py", ".js")


@dataclass
class CommandAgent(Agent):
    """A command line. `fingerprint` stands for it as typed and for the content of its files."""

    name: str
    argv: tuple[str, ...]
    fingerprint: str = ""
    readable: Sequence[Path] = ()
    # The fingerprint of each of those files and folders, as it was at the start.
    _contents: Mapping[Path, str] = field(default_factory=dict)
    loads_setup = True

    @classmethod
    def parse(cls, definition: str, cwd: Path, inputs: Sequence[Path] = ()) -> Self:
        """The agent that `NAME=COMMAND LINE` defines, as typed in the folder `cwd`."""
        name, _, line = (part.strip() for part in definition.partition("="))
        name = name.lower()
        if not AGENT_NAME.fullmatch(name) or not line:
            raise NmEvalError(
                f"command {definition!r}: write NAME=COMMAND LINE, such as 'mine=python review.py'"
            )
        argv, scripts = _anchored(_split(name, line), cwd.absolute())
        imports = Imports(argv, [*scripts, *named_in_arguments(argv[1:])])
        contents = {path: content_fingerprint(path) for path in (*imports.files, *inputs)}
        whole = fingerprint(line, *scripts.values())
        others = {contents[path] for path in contents if path in inputs or path not in scripts}
        if parts := sorted(others | imports.packages):
            whole = fingerprint(whole, *parts)
        return cls(name, argv, whole, tuple(contents), contents)

    def changed(self) -> str | None:
        for path, content in self._contents.items():
            with suppress(NmEvalError):
                if content_fingerprint(path) == content:
                    continue
            return f"{path}, a part of the command {self.name}, has changed during the run"
        return None

    def check(self, candidate: Candidate) -> None:
        program = self.argv[0]
        if shutil.which(program) is None:
            problem = "is not executable" if os.path.isfile(program) else "was not found"
            raise NmEvalError(f"command {self.name!r}: the program {program!r} {problem}")
        script = self._interpreted
        if (
            script
            and not script.startswith("-")
            and not (script[0] == "/" and Path(script).exists())
        ):
            raise NmEvalError(f"command {self.name!r}: the script {script!r} was not found")

    def ask(self, request: Request) -> Reply:
        env = {
            "NM_EVAL_BASE": request.base,
            "NM_EVAL_HEAD": request.head,
            "NM_EVAL_MODEL": request.candidate.model,
            "NM_EVAL_EFFORT": request.candidate.effort,
            "NM_EVAL_REPEAT": str(request.repeat),
        }
        if self._interpreted == "-m":
            env["PYTHONSAFEPATH"] = "1"  # or Python would look for the module in the worktree
        if request.setup:
            request.setup.lay_over(request.worktree)
        done = request.run(self.argv, stdin=request.prompt, env=env)
        said = (Step(kind="said", text=done.stderr),) if done.stderr.strip() else ()
        transcript = Transcript(steps=said)
        answer = None
        with suppress(NmEvalError):
            answer = find_answer(done.stdout)
        usage = _usage(answer, done.stdout)
        # Linters exit with 1 to say that they found something.
        has_failed = bool(done.stopped) or not (
            done.returncode == 0 or (done.returncode == 1 and is_linter_report(answer))
        )
        reply = Reply(answer=done.stdout, output=done.output, usage=usage, transcript=transcript)
        if has_failed:
            kind = _KIND_OF_EXIT.get(done.returncode, "error")
            reply = Failure.of_exit(done, kind).ending(reply, self.name)
        has_answered = not has_failed and answer is not None
        if missed := self._hidden_input(request, done, has_answered):
            option = shlex.quote(f"--nm-eval-input={self.name}={missed}")
            advice = f"the sandbox hides {missed.name}; if the command reads it, add {option}"
            reply = replace(reply, error=f"{reply.error or self.name}: {advice}")
        return reply

    def _hidden_input(self, request: Request, done: Finished, has_answered: bool) -> Path | None:
        """A file that the command seems to have needed, and that the sandbox kept from it."""
        if request.sandbox is None or done.stopped:
            return None
        said = done.stderr[-_CHARACTERS_SEARCHED:]
        # One that answered without its rules is not the reviewer that the user means to measure.
        errors = "\n".join(filter(_CANNOT_OPEN.search, reversed(said.split("\n"))))
        paths = [path for path in map(Path, _names_in(errors)) if os.path.isfile(path)]
        if not has_answered:
            script = b"".join(script_text(path) or b"" for path in self.readable[:1])
            texts = (errors, said, *self.argv[1:], script.decode(errors="replace"))
            names = dict.fromkeys(name for text in texts for name in _names_in(text))
            folders = dict.fromkeys(path.parent for path in self.readable) or [Path("/")]
            paths += [f / (name + end) for name in names for f in folders for end in _ENDS]
        existing = (path for path in paths if path.is_absolute() and os.path.lexists(path))
        return next(filter(request.sandbox.can_reveal, map(Path.resolve, existing)), None)

    @property
    def _interpreted(self) -> str:
        """The first argument, if the program is an interpreter."""
        program, *arguments = self.argv
        return arguments[0] if arguments and _INTERPRETER.fullmatch(Path(program).name) else ""


def _names_in(text: str) -> list[str]:
    return [name for pattern in _NAMES for name in re.findall(pattern, text)]


def _split(name: str, line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise NmEvalError(f"command {name!r}: {str(error).lower()} in {line!r}") from None
    if syntax := _SHELL_SYNTAX.search(_QUOTED.sub("''", line)):
        raise NmEvalError(
            f"command {name!r}: no shell runs it, so {syntax[0]!r} would be plain text; "
            f"write {name}=sh -c {shlex.quote(line)}"
        )
    return words


def _anchored(words: list[str], cwd: Path) -> tuple[tuple[str, ...], dict[Path, bytes]]:
    """The words with the program and its script as absolute paths, and the scripts' content.

    The command runs in the worktree, where a relative path would name the reviewed code.
    """
    argv, scripts = list(words), {}
    argv[0] = str(_path(words[0], cwd) if "/" in words[0] else _on_path(words[0]))
    # A version manager's `python` is a script too, which differs between machines.
    script = None if _INTERPRETER.fullmatch(words[0]) else script_text(Path(argv[0]))
    if script and script.startswith(b"#!"):
        # An installer writes the path of this machine's interpreter into the first line.
        scripts[Path(argv[0])] = script.partition(b"\n")[2]
    for index, word in enumerate(words[1:], 1):
        path = _path(word, cwd)
        if not word.startswith("-") and os.path.isfile(path):
            argv[index] = str(path)
            if (script := script_text(path)) is not None:
                scripts[path] = script
                break
    return tuple(argv), scripts


def _on_path(program: str) -> Path | str:
    found = shutil.which(program)
    return Path(found).absolute() if found else program


def _path(word: str, cwd: Path) -> Path:
    return Path(word).expanduser() if word.startswith("~/") else cwd / word


def _usage(answer: Any, output: str) -> Usage:
    """The usage beside the findings or, in output that is no answer, the last one printed."""
    reported = None
    if isinstance(answer, dict):
        reported = next((value for key, value in answer.items() if key.lower() == "usage"), None)
    elif answer is None and (printed := _USAGE.findall(output)):
        with suppress(ValueError, RecursionError):
            reported = json.loads(printed[-1])
    usage = Usage()
    # One senseless figure costs neither the review nor the other figures.
    for key, value in reported.items() if isinstance(reported, dict) else ():
        with suppress(ValueError):
            usage += Usage.model_validate({key: value})
    return usage
