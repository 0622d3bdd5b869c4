"""Any program as a reviewer, `--nm-eval-command NAME=COMMAND LINE`, and the files it is made of."""

import ast
import json
import os
import re
import shlex
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Self

from pytest_nm_eval import limits
from pytest_nm_eval.agents.failures import AgentFailure
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent, Reply, Request
from pytest_nm_eval.execution.process import Finished
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import errors_naming, read_bytes
from pytest_nm_eval.model.candidate import AGENT_NAME, Candidate
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import ErrorKind
from pytest_nm_eval.model.transcript import Step, Transcript
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.parsers.answer import find_answer
from pytest_nm_eval.parsers.tool_formats import is_linter_report

# Tools create these as a side effect, so they do not count as a change to an input.
_IGNORED_NAMES = {"__pycache__", ".pytest_cache", ".git", ".DS_Store"}
_CODE = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_ARGUMENT_PART = re.compile(r""">|[^\s=,;<>|&()'"@]+""")
# A file after one of these words, or named with one, is taken to be written and not read.
_OUTPUT = re.compile(r">|(?<![a-z])(tee|o|out(put)?|log(file)?s?|calls|cache|trace|state)(?![a-z])")
# A script's name, also as the end of `$(dirname "$0")/lib.sh`, or a relative import in JavaScript.
_LOADED = re.compile(
    rf"""(?<![\w./-])[\w./-]+(?:{"|".join(map(re.escape, _CODE))})\b|(?<=["'])\.\.?/[\w./-]+"""
)

_IMPORTS_BY_NAME = re.compile(rb"""(?:import_module|__import__|run_module)\(\s*["'](\.*)([\w.]+)""")
_IMPORTS_BY_PATH = re.compile(rb"spec_from_file_location|SourceFileLoader|run_path")
_EXTENDS_PATH = re.compile(rb"sys\.path|addsitedir")

_KIND_OF_EXIT: dict[int, ErrorKind] = {75: "transient", 77: "fatal"}
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"(?<!\S)\d?[|&;<>]+|;(?!\S)|\$[({]?\w+[)}]?|^\w+=")
_INTERPRETER = re.compile(r"python[\d.]*|node|bash|sh|ruby|perl")
_USAGE = re.compile(r'"usage"\s*:\s*(\{[^{}]*\})', re.IGNORECASE)
_CHARACTERS_SEARCHED = 20_000
_CANNOT_OPEN = re.compile(r"No such file|Permission denied|ENOENT|EACCES|not found|can.?n.t open")
_CANNOT_WRITE = "Read-only file system"
# How a file is named in an error or a script: in quotes, before a colon, or as a word with a dot.
_NAMES = (r"""['"]([^'"\n]+)['"]""", r"(?<!\S)(/[^:\n]{1,999}): ", r"(?<!\S)[\w-]*[./][\w./-]*\w")
# A module is named without its suffix.
_MODULE_SUFFIXES = ("", ".py", ".js")


@dataclass
class CommandAgent(Agent):
    """A command line. `fingerprint` stands for it as typed and for the content of its files."""

    name: str
    argv: tuple[str, ...]
    fingerprint: str = ""
    readable: Sequence[Path] = ()
    sandbox_needs: SandboxNeeds | None = None
    # The fingerprint of each readable file and folder, as it was at the start.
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
        read, written = _named_in_arguments(argv[1:])
        imports = _Imports(argv, [*scripts, *read])
        contents = {path: _content_fingerprint(path) for path in (*imports.files, *inputs)}
        whole = fingerprint(line, *scripts.values())
        others = {contents[path] for path in contents if path in inputs or path not in scripts}
        if parts := sorted(others | imports.packages):
            whole = fingerprint(whole, *parts)
        return cls(name, argv, whole, tuple(contents), SandboxNeeds(outputs=written), contents)

    def changed(self) -> str | None:
        for path, content in self._contents.items():
            with suppress(NmEvalError):
                if _content_fingerprint(path) == content:
                    continue
            return f"{path}, a part of the command {self.name}, has changed during the run"
        return None

    def check(self, candidate: Candidate) -> None:
        program = self.argv[0]
        if shutil.which(program) is None:
            problem = "is not executable" if os.path.isfile(program) else "was not found"
            raise NmEvalError(f"command {self.name!r}: the program {program!r} {problem}")
        script = self._interpreted
        is_found = script.startswith("/") and os.path.lexists(script)
        if script and not script.startswith("-") and not is_found:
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
        answer = None
        with suppress(NmEvalError):
            answer = find_answer(done.stdout)
        usage, transcript = _usage(answer, done.stdout), Transcript(steps=said)
        # Linters exit with 1 to say that they found something.
        has_failed = bool(done.stopped) or not (
            done.returncode == 0 or (done.returncode == 1 and is_linter_report(answer))
        )
        reply = Reply(answer=done.stdout, output=done.output, usage=usage, transcript=transcript)
        if has_failed:
            kind = _KIND_OF_EXIT.get(done.returncode, "error")
            reply = AgentFailure.of_exit(done, kind).applied_to(reply, self.name)
        has_answered = not has_failed and answer is not None
        if missed := self._hidden_input(request, done, has_answered):
            option = shlex.quote(f"--nm-eval-input={self.name}={missed}")
            advice = f"the sandbox hides {missed.name}; if the command reads it, add {option}"
            reply = replace(reply, error=f"{reply.error or self.name}: {advice}")
        elif has_failed and request.sandbox and _CANNOT_WRITE in done.stderr:
            advice = "in the sandbox, name a file to write on the command line, as in --log /PATH"
            reply = replace(reply, error=f"{reply.error}; {advice}")
        return reply

    def _hidden_input(self, request: Request, done: Finished, has_answered: bool) -> Path | None:
        """A file that the command seems to have needed, and that the sandbox kept from it."""
        if request.sandbox is None or done.stopped:
            return None
        said = done.stderr[-_CHARACTERS_SEARCHED:]
        # Also if it answered: without its rules, it is not the reviewer that the user meant.
        errors = "\n".join(filter(_CANNOT_OPEN.search, reversed(said.split("\n"))))
        paths = [path for path in map(Path, _names_in(errors)) if os.path.isfile(path)]
        if not has_answered:
            script = b"".join(_script_text(path) or b"" for path in self.readable[:1])
            texts = (errors, said, *self.argv[1:], script.decode(errors="replace"))
            names = dict.fromkeys(name for text in texts for name in _names_in(text))
            folders = dict.fromkeys(path.parent for path in self.readable) or [Path("/")]
            paths += [
                f / (name + end) for name in names for f in folders for end in _MODULE_SUFFIXES
            ]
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
    if program := _path(words[0], cwd) if "/" in words[0] else shutil.which(words[0]):
        argv[0] = str(Path(program).absolute())
    # A version manager's `python` is a script too, which differs between machines.
    script = None if _INTERPRETER.fullmatch(words[0]) else _script_text(Path(argv[0]))
    if script and script.startswith(b"#!"):
        # An installer writes the path of this machine's interpreter into the first line.
        scripts[Path(argv[0])] = script.partition(b"\n")[2]
    for index, word in enumerate(words[1:], 1):
        path = _path(word, cwd)
        if not word.startswith("-") and os.path.isfile(path):
            argv[index] = str(path)
            if (script := _script_text(path)) is not None:
                scripts[path] = script
                break
    return tuple(argv), scripts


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
    # An invalid figure is skipped, so that the review and the other figures are kept.
    for key, value in reported.items() if isinstance(reported, dict) else ():
        with suppress(ValueError):
            usage += Usage.model_validate({key: value})
    return usage


def _script_text(path: Path) -> bytes | None:
    """A text file's content. None for a compiled program, which differs between machines."""
    if not os.path.isfile(path):
        return None
    with errors_naming(path), path.open("rb") as file:
        start = file.read(1024)
        return None if b"\0" in start else (start + file.read()).replace(b"\r\n", b"\n")


def _named_in_arguments(arguments: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """What the arguments name by an absolute path: text files to read, and places for output."""
    parts = [
        part
        for word in arguments
        for part in ([word] if os.path.lexists(word) else _ARGUMENT_PART.findall(word))
    ]
    read, written = [], []
    for before, part in pairwise(["", *parts]):
        path, option = Path(part), "" if "/" in before else before
        if not path.is_absolute():
            continue
        if path.suffix not in _CODE and _OUTPUT.search(f"{option} {path.name}".lower()):
            written.append(path)
        elif path.suffix and _script_text(path) is not None:
            read.append(path)
    return read, written


class _Imports:
    """The code that a command's scripts load, found by reading them. Nothing is run."""

    def __init__(self, argv: Sequence[str], scripts: Iterable[Path]) -> None:
        self.files = dict.fromkeys(scripts)
        site = _site_packages(argv[0])
        self._roots = {*(script.resolve().parent for script in self.files), *_python_path(site)}
        self._modules = {f"{name}.__main__" for flag, name in pairwise(argv) if flag == "-m"}
        waiting, find = list(self.files), cache(_module_files)
        while True:
            found = [file for script in waiting for file in self._loaded_by(script)]
            # All are looked up again, since a later script may have extended the search path.
            roots = frozenset(self._roots)
            files_of = {name: find(name, roots) for name in sorted(self._modules)}
            found += chain.from_iterable(files_of.values())
            if not (waiting := [file for file in dict.fromkeys(found) if file not in self.files]):
                break
            self.files |= dict.fromkeys(waiting)
        others = {name.partition(".")[0] for name, files in files_of.items() if not files}
        # The installed packages that are imported, such as `anthropic-0.40.0.dist-info`.
        self.packages = {
            path.name for name in others if site for path in site.glob(f"{name}-*.dist-info")
        }

    def _loaded_by(self, script: Path) -> Iterator[Path]:
        """The files that it loads by a path. Absolute imports are noted for a later search."""
        text, folder = _script_text(script) or b"", script.resolve().parent
        if "node_modules" in folder.parts:
            return
        if script.suffix == ".py" or re.match(rb"#!.*(python|uv run)", text):
            nodes = _syntax_nodes(text)
            if _EXTENDS_PATH.search(text):
                self._roots |= _folders_named(nodes, folder)
            for level, name in _imported_names(nodes, text):
                yield from _module_files(name, [folder, *folder.parents][max(0, level - 1) :][:1])
                if not level:
                    self._modules.add(name)
            if _IMPORTS_BY_PATH.search(text):
                yield from _scripts_named(text, folder)
        elif script.suffix in _CODE or text.startswith(b"#!"):
            yield from _scripts_named(text, folder)


def _scripts_named(text: bytes, folder: Path) -> Iterator[Path]:
    for name in _LOADED.findall(re.sub(r"\$\w+", "", text.decode(errors="replace"))):
        for ending in ("", ".js", ".ts", "/index.js"):
            paths = [Path(name + ending)] if name.startswith("/") else []
            paths.append((folder / (name.lstrip("/") + ending)).resolve())
            yield from (p for p in paths if p.suffix in _CODE and os.path.isfile(p))


def _module_files(module: str, roots: Iterable[Path]) -> list[Path]:
    """The files of a module and of the packages around it, under each of the roots."""
    parts = module.split(".")
    stems = [root.joinpath(*parts[: n + 1]) for root in sorted(roots) for n in range(len(parts))]
    return [f for s in stems for f in (s / "__init__.py", Path(f"{s}.py")) if os.path.isfile(f)]


def _syntax_nodes(source: bytes) -> list[ast.AST]:
    with (
        warnings.catch_warnings(action="ignore"),
        suppress(SyntaxError, ValueError, RecursionError),
    ):
        return list(ast.walk(ast.parse(source)))
    return []


def _imported_names(nodes: list[ast.AST], source: bytes) -> Iterator[tuple[int, str]]:
    """Each name that may be a module, with the number of dots before it."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = f"{node.module}." if node.module else ""
            yield from ((node.level, start + alias.name) for alias in node.names)
    yield from ((len(dots), name.decode()) for dots, name in _IMPORTS_BY_NAME.findall(source))


def _folders_named(nodes: list[ast.AST], folder: Path) -> set[Path]:
    """The folders that a script in `folder` may add to `sys.path`.

    They are its own, the two above it, and those that its strings lead to from these in turn.
    """
    found = {folder, *folder.parents[:2]}
    constants = (node for node in nodes if isinstance(node, ast.Constant))
    for node in sorted(constants, key=lambda node: (node.lineno, node.col_offset)):
        if isinstance(node.value, str) and node.value.strip("/"):
            names = (os.path.expanduser(node.value), node.value.lstrip("/"))  # noqa: PTH111
            paths = (known / name for known in found for name in names)
            found |= {path.resolve() for path in paths if os.path.isdir(path)}  # noqa: PTH112
    return found


def _site_packages(program: str) -> Path | None:
    """The site-packages folder of the program's environment, or else of `python3` on PATH."""
    programs = map(Path, filter(None, (program, shutil.which("python3"))))
    found = (site for p in programs for site in p.parent.parent.glob("lib/python*/site-packages"))
    return next(found, None)


def _python_path(site: Path | None) -> list[Path]:
    """The folders that PYTHONPATH and editable installs add to Python's search."""
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    for file in sorted(site.glob("*.pth")) if site else ():
        folders += os.fsdecode(read_bytes(file)).splitlines()
    return [Path(folder) for folder in folders if folder.startswith("/")]


def _content_fingerprint(path: Path) -> str:
    """The fingerprint of a file or folder, whatever its location and line ends."""
    if not (path.is_file() or path.is_dir()):
        raise NmEvalError(f"the input {path} is not a file or a folder")
    parts, size = [], 0
    for file in _files(path):
        content = read_bytes(file, limits.INPUT_BYTES)
        size += len(content)
        parts.append(fingerprint(str(file.relative_to(path)), content.replace(b"\r\n", b"\n")))
        if len(parts) > limits.INPUT_FILES or size > limits.INPUT_BYTES:
            raise NmEvalError(
                f"the input {path} is past the limit of {limits.INPUT_FILES:,} files or "
                f"{limits.INPUT_BYTES // limits.MIB} MiB; name only what the command reads"
            )
    return fingerprint(*parts)


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        with errors_naming(path):
            entries = sorted(entry for entry in path.iterdir() if entry.name not in _IGNORED_NAMES)
        for entry in entries:
            if not (entry.is_symlink() and path.resolve().is_relative_to(entry.resolve())):
                yield from _files(entry)
