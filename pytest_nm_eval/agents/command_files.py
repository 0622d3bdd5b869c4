"""The files that make up a command: its scripts, the code that they load, and its inputs."""

import ast
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import errors_naming, read_bytes
from pytest_nm_eval.model.record import fingerprint

# These come and go as a script runs or a folder is looked at.
_LITTER = {"__pycache__", ".pytest_cache", ".git", ".DS_Store"}
_CODE = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_ARGUMENT_PART = re.compile(r""">|[^\s=,;<>|&()'"@]+""")
_OUTPUT = re.compile(r">|(?<![a-z])(tee|o|out(put)?|log(file)?s?|calls|cache|trace|state)(?![a-z])")
# A script's name, also as the end of `$(dirname "$0")/lib.sh`, or a relative import in JavaScript.
_LOADED = re.compile(
    rf"""(?<![\w./-])[\w./-]+(?:{"|".join(map(re.escape, _CODE))})\b|(?<=["'])\.\.?/[\w./-]+"""
)


def script_text(path: Path) -> bytes | None:
    """A text file's content. None for a compiled program, which differs between machines."""
    if not os.path.isfile(path):
        return None
    with errors_naming(path), path.open("rb") as file:
        start = file.read(1024)
        return None if b"\0" in start else (start + file.read()).replace(b"\r\n", b"\n")


def named_in_arguments(arguments: Sequence[str]) -> Iterator[Path]:
    """The files that the arguments name by an absolute path, less those that look like output."""
    parts = [
        part
        for word in arguments
        for part in ([word] if os.path.lexists(word) else _ARGUMENT_PART.findall(word))
    ]
    for before, part in pairwise(["", *parts]):
        path, option = Path(part), "" if "/" in before else before
        is_output = path.suffix not in _CODE and _OUTPUT.search(f"{option} {path.name}".lower())
        if path.is_absolute() and path.suffix and not is_output and script_text(path) is not None:
            yield path


class Imports:
    """The code that a command's scripts load, found by reading them. Nothing is run."""

    def __init__(self, argv: Sequence[str], scripts: Iterable[Path]) -> None:
        self.files = dict.fromkeys(scripts)
        # The installed packages that are imported, such as `anthropic-0.40.0.dist-info`.
        self.packages: set[str] = set()
        self._site = _site_packages(argv[0])
        beside = [script.resolve().parent for script in self.files]
        self._roots = [*beside, *_python_path(self._site)]
        modules = [name for flag, name in pairwise(argv) if flag == "-m"]
        waiting = [*self.files, *(f for name in modules for f in self._find(f"{name}.__main__"))]
        while waiting:
            self.files[script := waiting.pop()] = None
            if "node_modules" not in script.resolve().parts:
                waiting += [file for file in self._loaded_by(script) if file not in self.files]

    def _loaded_by(self, script: Path) -> Iterator[Path]:
        text, folder = script_text(script) or b"", script.resolve().parent
        first_line = text.partition(b"\n")[0]
        if script.suffix == ".py" or re.match(rb"#!.*(python|uv run)", first_line):
            for level, name in _imported_names(text):
                above = [folder, *folder.parents][level - 1 : level]
                yield from self._find(name, above if level else [*self._roots, folder])
        elif script.suffix in _CODE or first_line.startswith(b"#!"):
            for name in _LOADED.findall(re.sub(r"\$\w+", "", text.decode(errors="replace"))):
                for ending in ("", ".js", ".ts", "/index.js"):
                    paths = [Path(name + ending)] if name.startswith("/") else []
                    paths.append((folder / (name.lstrip("/") + ending)).resolve())
                    yield from (p for p in paths if p.suffix in _CODE and os.path.lexists(p))

    def _find(self, module: str, roots: Sequence[Path] = ()) -> Iterator[Path]:
        """The files of a module and of the packages around it."""
        parts = module.split(".")
        for root in roots or self._roots:
            stems = [root.joinpath(*parts[: n + 1]) for n in range(len(parts))]
            files = [file for s in stems for file in (s / "__init__.py", Path(f"{s}.py"))]
            if found := list(filter(os.path.isfile, files)):
                yield from found
                return
        if self._site:
            self.packages.update(path.name for path in self._site.glob(f"{parts[0]}-*.dist-info"))


def _imported_names(source: bytes) -> Iterator[tuple[int, str]]:
    """Each name that may be a module, with the number of dots before it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = f"{node.module}." if node.module else ""
            yield from ((node.level, start + alias.name) for alias in node.names)


def _site_packages(program: str) -> Path | None:
    """That of the program's Python environment, or else of the one on PATH."""
    programs = map(Path, filter(None, (program, shutil.which("python3"))))
    found = (site for p in programs for site in p.parent.parent.glob("lib/python*/site-packages"))
    return next(found, None)


def _python_path(site: Path | None) -> list[Path]:
    """The folders that PYTHONPATH and editable installs add to Python's search."""
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    for file in sorted(site.glob("*.pth")) if site else ():
        folders += os.fsdecode(read_bytes(file)).splitlines()
    return [Path(folder) for folder in folders if folder.startswith("/")]


def content_fingerprint(path: Path) -> str:
    """Of a file or a folder. It does not depend on where that lies, or on its line ends."""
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
            entries = sorted(entry for entry in path.iterdir() if entry.name not in _LITTER)
        for entry in entries:
            if not (entry.is_symlink() and path.resolve().is_relative_to(entry.resolve())):
                yield from _files(entry)
