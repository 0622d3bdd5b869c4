"""Any program as a reviewer, `--nm-eval-command NAME=COMMAND LINE`, and the files it is made of."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.agents.events import Json
from pytest_nm_eval.agents.failures import AgentFailure
from pytest_nm_eval.execution.agent import Agent, Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.files import errors_naming, read_bytes
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import AGENT_NAME, Candidate
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import ErrorKind, Step, Transcript
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.parsers.answer import find_answer
from pytest_nm_eval.parsers.json_text import value_of
from pytest_nm_eval.parsers.tool_formats import is_linter_report

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"(?<!\S)\d?[|&;<>]+|;(?!\S)|\$[({]?\w+[)}]?|^\w+=")
_INTERPRETER = re.compile(r"python[\d.]*|node|bash|sh|ruby|perl")
_ARGUMENT_PART = re.compile(r""">|[^\s=,;<>|&()'"@]+""")
# A path is an output, not an input, if its name or the argument before it has one of these.
_OUTPUT = re.compile(r">|(?<![a-z])(tee|o|out(put)?|log(file)?s?|calls|cache|trace|state)(?![a-z])")

_CODE = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
# A script's name, also as the end of `$(dirname "$0")/lib.sh`, or a relative import in JavaScript.
_SCRIPT_NAME = re.compile(
    rf"""(?<![\w./-])[\w./-]+(?:{"|".join(map(re.escape, _CODE))})\b|(?<=["'])\.\.?/[\w./-]+"""
)
# Python is read by patterns, since a script's syntax may be newer than our own parser's.
_STRING_OR_COMMENT = re.compile(
    r"""#[^\n]*|("{3}|'{3})(?:\\.|(?!\1)[^\\])*+\1|("|')(?:\\.|(?!\2)[^\\\n])*+\2""", re.DOTALL
)
# The text of a string without an f-string's fields, as `/lib` in f"{here}/lib".
_LITERAL_TEXT = re.compile(r"""(?<=["'}])[^"'{}\n]+(?=["'{])""")
_IMPORT = re.compile(r"(?:\bfrom[ \t]+(\.*)([\w.]*)[ \t]*)?\bimport\b *\(?((?<=\()[^)]*|[^\n;]*)")
_IMPORT_BY_NAME = re.compile(r"""(?:import_module|__import__|run_module)\(\s*["'](\.*)([\w.]+)""")
_IMPORT_BY_PATH = re.compile(r"spec_from_file_location|SourceFileLoader|run_path")
# Tools create these as a side effect, so they do not count as a change to an input.
_IGNORED_NAMES = {"__pycache__", ".pytest_cache", ".git", ".DS_Store"}

_KIND_OF_EXIT: dict[int, ErrorKind] = {75: "transient", 77: "fatal"}
_USAGE = re.compile(r'"usage"\s*:\s*(\{[^{}]*\})', re.IGNORECASE)
_CHARACTERS_SEARCHED = 20_000
_CANNOT_OPEN = re.compile(r"No such file|Permission denied|ENOENT|EACCES|not found|can.?n.t open")
# How a file is named in an error or a script: in quotes, before a colon, or as a word with a dot.
_NAMES = (r"""['"]([^'"\n]+)['"]""", r"(?<!\S)(/[^:\n]{1,999}): ", r"(?<!\S)[\w-]*[./][\w./-]*\w")


class CommandAgent(Agent):
    """A command line as an agent. `fingerprint` covers the line and its files' content."""

    loads_setup = True

    def __init__(self, definition: str, cwd: Path, inputs: Sequence[Path] = ()) -> None:
        """`definition` is `NAME=COMMAND LINE`, as typed in the folder `cwd`."""
        self.name, line, words = _parse(definition)
        self.argv, scripts = _with_absolute_paths(words, cwd.absolute())
        program, *arguments = self.argv
        is_interpreter = arguments and _INTERPRETER.fullmatch(Path(program).name)
        self._interpreted = arguments[0] if is_interpreter else ""
        read, written = _named_in_arguments(arguments)
        files, packages = _loaded_code(self.argv, [*scripts, *read])
        self._contents = {path: _content_fingerprint(path) for path in (*files, *inputs)}
        self.readable, self.sandbox_needs = tuple(self._contents), SandboxNeeds(outputs=written)
        self.fingerprint = fingerprint(line, *scripts.values())
        others = {self._contents[p] for p in self.readable if p in inputs or p not in scripts}
        if parts := sorted(others | packages):
            self.fingerprint = fingerprint(self.fingerprint, *parts)

    def changed(self) -> str | None:
        for path, content in self._contents.items():
            with suppress(NmEvalError):
                if _content_fingerprint(path) == content:
                    continue
            return f"{path}, a part of the command {self.name}, has changed during the run"
        return None

    def check(self, candidate: Candidate) -> None:
        program, script = self.argv[0], self._interpreted
        if shutil.which(program) is None:
            problem = "is not executable" if os.path.isfile(program) else "was not found"
            raise NmEvalError(f"command {self.name!r}: the program {program!r} {problem}")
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
        try:
            answer = find_answer(done.stdout)
            reports = [Json(value_of(answer, "usage"))]
            if isinstance(answer, list):  # joined from several answers, each with its own usage
                reports = [Json.parse(text) for text in _USAGE.findall(done.stdout)]
        except NmEvalError:
            # Output that is no answer may still say what it cost.
            answer, reports = None, [Json.parse(["", *_USAGE.findall(done.stdout)][-1])]
        usage = Usage()
        for key, figure in (item for report in reports for item in report.members.items()):
            with suppress(ValueError):  # an invalid figure is skipped; the others still count
                usage += Usage.model_validate({key: figure.value})
        said = (Step(kind="said", text=done.stderr),) if done.stderr.strip() else ()
        transcript = Transcript(steps=said)
        reply = Reply(answer=done.stdout, output=done.output, usage=usage, transcript=transcript)
        # Linters exit with 1 to say that they found something.
        if done.stopped or done.returncode not in ((0, 1) if is_linter_report(answer) else (0,)):
            kind = _KIND_OF_EXIT.get(done.returncode, "error")
            reply = AgentFailure.of_exit(done, kind).applied_to(reply, self.name)
        if request.sandbox is None or done.stopped:
            return reply
        wanted = self._files_wanted(done.stderr, answer is not None and not reply.error)
        if missed := next(filter(request.sandbox.can_reveal, wanted), None):
            option = shlex.quote(f"--nm-eval-input={self.name}={missed}")
            advice = f"the sandbox hides {missed.name}; if the command reads it, add {option}"
            return replace(reply, error=f"{reply.error or self.name}: {advice}")
        if reply.error and "Read-only file system" in done.stderr:
            advice = "in the sandbox, name a file to write on the command line, as in --log /PATH"
            return replace(reply, error=f"{reply.error}; {advice}")
        return reply

    def _files_wanted(self, stderr: str, has_answered: bool) -> Iterator[Path]:
        """The existing files that the command may have failed to open, the likeliest first."""
        said = stderr[-_CHARACTERS_SEARCHED:]
        # Checked even if the command answered: it may have run without a rules file that it needs.
        errors = "\n".join(filter(_CANNOT_OPEN.search, reversed(said.split("\n"))))
        paths = [path for path in map(Path, _names_in(errors)) if os.path.isfile(path)]
        if not has_answered:
            script = b"".join(_script_text(path) or b"" for path in self.readable[:1])
            names = _names_in(errors, said, *self.argv[1:], script.decode(errors="replace"))
            folders = dict.fromkeys(path.parent for path in self.readable) or [Path("/")]
            # An import error names a module without its suffix, so suffixes are tried too.
            paths += [f / (n + end) for n in names for f in folders for end in ("", ".py", ".js")]
        return (path.resolve() for path in paths if path.is_absolute() and os.path.lexists(path))


def _names_in(*texts: str) -> Iterable[str]:
    return dict.fromkeys(name for text in texts for way in _NAMES for name in re.findall(way, text))


def _parse(definition: str) -> tuple[str, str, list[str]]:
    """The command's name, its line, and the line's words."""
    name, _, line = (part.strip() for part in definition.partition("="))
    if not AGENT_NAME.fullmatch(name := name.lower()) or not line:
        raise NmEvalError(
            f"command {definition!r}: write NAME=COMMAND LINE, such as 'mine=python review.py'"
        )
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise NmEvalError(f"command {name!r}: {str(error).lower()} in {line!r}") from None
    if syntax := _SHELL_SYNTAX.search(_QUOTED.sub("''", line)):
        raise NmEvalError(
            f"command {name!r}: no shell runs it, so {syntax[0]!r} would be plain text; "
            f"write {name}=sh -c {shlex.quote(line)}"
        )
    return name, line, words


def _with_absolute_paths(words: list[str], cwd: Path) -> tuple[list[str], dict[Path, bytes]]:
    """The words with the program and its script as absolute paths, and the scripts' content.

    The command runs in the worktree, where a relative path would name the reviewed code.
    """
    argv, scripts = list(words), {}
    paths = [Path(word).expanduser() if word.startswith("~/") else cwd / word for word in words]
    if program := paths[0] if "/" in words[0] else shutil.which(words[0]):
        argv[0] = str(Path(program).absolute())
    # An interpreter is not fingerprinted: it may be a pyenv shim, which differs by machine.
    script = None if _INTERPRETER.fullmatch(words[0]) else _script_text(Path(argv[0]))
    if script and script.startswith(b"#!"):
        # The `#!` line is dropped, since installers write a machine-specific path into it.
        scripts[Path(argv[0])] = script.partition(b"\n")[2]
    for index, path in enumerate(paths[1:], 1):
        if not words[index].startswith("-") and os.path.isfile(path):
            argv[index] = str(path)
            if (script := _script_text(path)) is not None:
                scripts[path] = script
                break
    return argv, scripts


def _script_text(path: Path) -> bytes | None:
    """A text file's content. None for a compiled program, which differs between machines."""
    if not os.path.isfile(path):
        return None
    with errors_naming(path), path.open("rb") as file:
        start = file.read(1024)
        return None if b"\0" in start else (start + file.read()).replace(b"\r\n", b"\n")


def _named_in_arguments(arguments: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """What the arguments name by an absolute path: text files to read, and places for output."""
    parts = [""]
    for word in arguments:
        parts += [word] if os.path.lexists(word) else _ARGUMENT_PART.findall(word)
    read, written = [], []
    for before, part in pairwise(parts):
        path, option = Path(part), "" if "/" in before else before
        if not path.is_absolute():
            continue
        if path.suffix not in _CODE and _OUTPUT.search(f"{option} {path.name}".lower()):
            written.append(path)
        elif path.suffix and _script_text(path) is not None:
            read.append(path)
    return read, written


def _loaded_code(argv: Sequence[str], scripts: list[Path]) -> tuple[list[Path], set[str]]:
    """The scripts with all the files that they load, and the installed packages that they import.

    Nothing is run to find them. A package is named as in `anthropic-0.40.0.dist-info`.
    """
    prefixes = [Path(each).parent.parent for each in (argv[0], shutil.which("python3")) if each]
    sites = [site for prefix in prefixes for site in prefix.glob("lib/python*/site-packages")][:1]
    search_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    # An editable install names its folder in a .pth file.
    for file in (file for site in sites for file in site.glob("*.pth")):
        search_path += os.fsdecode(read_bytes(file)).splitlines()
    roots = {Path(folder) for folder in search_path if folder.startswith("/")}
    roots |= {script.resolve().parent for script in scripts}
    modules = {f"{name}.__main__" for flag, name in pairwise(argv) if flag == "-m"}
    found, done = set(scripts), set[Path]()
    while new := found.union(_module_files(modules, roots)) - done:
        for script in (path for path in new if "node_modules" not in path.resolve().parts):
            text = (_script_text(script) or b"").decode(errors="replace")
            folder = script.resolve().parent
            if script.suffix == ".py" or re.match(r"#!.*(python|uv run)", text):
                roots |= _folders_added(text, folder)
                for dots, name in _imported_names(text):
                    package = folder.joinpath("../" * (len(dots) - 1)).resolve()
                    found.update(_module_files([name], [package]))
                    modules.update([] if dots else [name])
                if not _IMPORT_BY_PATH.search(text):
                    continue
            if script.suffix in _CODE or text.startswith("#!"):
                found.update(_scripts_named(text, folder))
        done |= new
    others = {name.partition(".")[0] for name in modules if not _module_files([name], roots)}
    packages = {p.name for n in others for site in sites for p in site.glob(f"{n}-*.dist-info")}
    return [*scripts, *sorted(done)], packages


def _scripts_named(text: str, folder: Path) -> Iterator[Path]:
    for name in _SCRIPT_NAME.findall(re.sub(r"\$\w+", "", text)):
        for ending in ("", ".js", ".ts", "/index.js"):
            paths = [Path(name + ending)] if name.startswith("/") else []
            paths.append((folder / (name.lstrip("/") + ending)).resolve())
            yield from (p for p in paths if p.suffix in _CODE and os.path.isfile(p))


def _module_files(modules: Iterable[str], roots: Iterable[Path]) -> list[Path]:
    """The files of the modules and of the packages around them, under each of the roots."""
    paths = [Path(*module.split(".")) for module in modules]
    stems = {root / s for root in roots for p in paths for s in (p, *p.parents[:-1])}
    return [f for s in stems for f in (s / "__init__.py", Path(f"{s}.py")) if os.path.isfile(f)]


def _imported_names(source: str) -> Iterator[tuple[str, str]]:
    """Each name that may be a module, with the dots that make an import of it relative."""
    yield from _IMPORT_BY_NAME.findall(source)
    code = _STRING_OR_COMMENT.sub("", source).replace("\\\n", "")
    for dots, package, names in _IMPORT.findall(code):
        for name in re.findall(r"(?:^|,)\s*([\w.*]+)", names):
            yield dots, f"{package}.{name}".lstrip(".")


def _folders_added(source: str, folder: Path) -> set[Path]:
    """The folders that a script in `folder` may add to `sys.path`, if it touches that at all.

    These are `folder`, the two above it, and any reached from those by its string literals.
    """
    found = {folder, *folder.parents[:2]} if re.search(r"sys\.path|addsitedir", source) else set()
    strings = "\n".join(each[0] for each in _STRING_OR_COMMENT.finditer(source) if each.lastindex)
    for text in (text for text in _LITERAL_TEXT.findall(strings) if text.strip("/")):
        names = (os.path.expanduser(text), text.lstrip("/"))  # noqa: PTH111
        paths = (known / name for known in found for name in names)
        found |= {path.resolve() for path in filter(os.path.isdir, paths)}
    return found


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
    """The file, or all files in the folder. Links are followed, unless they lead in a circle."""
    if path.is_file():
        yield path
    elif path.is_dir():
        with errors_naming(path):
            entries = sorted(entry for entry in path.iterdir() if entry.name not in _IGNORED_NAMES)
        for entry in entries:
            if not (entry.is_symlink() and path.resolve().is_relative_to(entry.resolve())):
                yield from _files(entry)
