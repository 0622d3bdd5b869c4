"""Any program as a reviewer: `--nm-eval-command NAME=COMMAND LINE`."""

import json
import re
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pytest_nm_eval.agents.failures import failed
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent, Reply, Request
from pytest_nm_eval.execution.sandbox.confinement import Needs
from pytest_nm_eval.files import errors_naming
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


@dataclass
class CommandAgent(Agent):
    """A command line. `fingerprint` stands for it as typed and for the content of its scripts."""

    name: str
    argv: tuple[str, ...]
    fingerprint: str = ""
    sandbox_needs = Needs(only_if_required=True)
    declared_inputs: tuple[Path, ...] = ()
    loads_setup = True

    @classmethod
    def parse(cls, definition: str, cwd: Path) -> Self:
        """The agent that `NAME=COMMAND LINE` defines, as typed in the folder `cwd`."""
        name, _, line = (part.strip() for part in definition.partition("="))
        name = name.lower()
        if not AGENT_NAME.fullmatch(name) or not line:
            raise NmEvalError(
                f"command {definition!r}: write NAME=COMMAND LINE, such as 'mine=python review.py'"
            )
        argv, scripts = _anchored(_split(name, line), cwd.absolute())
        return cls(name, argv, fingerprint(line, *scripts))

    def check(self, candidate: Candidate) -> None:
        program = self.argv[0]
        if shutil.which(program) is None:
            problem = "is not executable" if _is_file(Path(program)) else "was not found"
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
        if done.stopped or not (
            done.returncode == 0 or (done.returncode == 1 and is_linter_report(answer))
        ):
            kind = _KIND_OF_EXIT.get(done.returncode, "error")
            reply = failed(self.name, done, usage=usage, kind=kind)
            return replace(reply, answer=done.stdout, transcript=transcript)
        return Reply(answer=done.stdout, output=done.output, usage=usage, transcript=transcript)

    @property
    def _interpreted(self) -> str:
        """The first argument, if the program is an interpreter."""
        program, *arguments = self.argv
        return arguments[0] if arguments and _INTERPRETER.fullmatch(Path(program).name) else ""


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


def _anchored(words: list[str], cwd: Path) -> tuple[tuple[str, ...], list[bytes]]:
    """The words with the program and its script as absolute paths, and the scripts' content.

    The command runs in the worktree, where a relative path would name the reviewed code.
    """
    argv, scripts = list(words), []
    if "/" in words[0]:
        argv[0] = str(_path(words[0], cwd))
        if (script := _script(Path(argv[0]))) and script.startswith(b"#!"):
            # An installer writes the path of this machine's interpreter into the first line.
            scripts.append(script.partition(b"\n")[2])
    elif found := shutil.which(words[0]):
        argv[0] = str(Path(found).absolute())
    for index, word in enumerate(words[1:], 1):
        path = _path(word, cwd)
        if not word.startswith("-") and _is_file(path):
            argv[index] = str(path)
            if (script := _script(path)) is not None:
                scripts.append(script)
                break
    return tuple(argv), scripts


def _path(word: str, cwd: Path) -> Path:
    return Path(word).expanduser() if word.startswith("~/") else cwd / word


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a word too long to be a name, such as the code after `-c`
        return False


def _script(path: Path) -> bytes | None:
    """A text file's content. None for a compiled program, which differs between machines."""
    if not _is_file(path):
        return None
    with errors_naming(path), path.open("rb") as file:
        start = file.read(1024)
        return None if b"\0" in start else (start + file.read()).replace(b"\r\n", b"\n")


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
