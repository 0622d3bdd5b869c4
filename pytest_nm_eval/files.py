"""Reading the files that people write, and writing files atomically."""

import getpass
import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from pytest_nm_eval import limits
from pytest_nm_eval.messages import NmEvalError

_CHUNK = 16_384


@contextmanager
def errors_naming(path: object) -> Iterator[None]:
    """Turn a failure to read or write `path` into a message that names it."""
    try:
        yield
    except OSError as error:
        raise NmEvalError(f"{path}: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise NmEvalError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_bytes(path: Path | str, limit: int = limits.FILE_BYTES) -> bytes:
    """A file's content, refused if it is larger than `limit`."""
    content = b""
    # Without a file object or `errors_naming`, this takes half the time; a report reads every case.
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            # Read in chunks, since a pipe or a device has no size. Chunks double, to stay few.
            while len(content) <= limit and (part := os.read(file, max(_CHUNK, len(content)))):
                content += part
        finally:
            os.close(file)
    except OSError as error:
        raise NmEvalError(f"{path}: {error.strerror or error}") from error
    if len(content) > limit:
        raise NmEvalError(f"{path}: larger than the limit of {limit // limits.MIB} MiB")
    return content


def read_text(path: Path | str, limit: int = limits.FILE_BYTES) -> str:
    """A UTF-8 file's text, with plain line ends and no byte order mark."""
    with errors_naming(path):
        return read_bytes(path, limit).decode("utf-8-sig").replace("\r\n", "\n")


def parse_json(text: str, where: object, decode: Callable[[str], Any] = json.loads) -> Any:
    """The value of a JSON text; `where` names it in the error."""
    try:
        return decode(text)
    except RecursionError:
        raise NmEvalError(f"{where}: JSON is nested too deeply") from None
    except ValueError as error:
        # For one line of JSON Lines, `where` has the line number, so "line 1" would mislead.
        cause = str(error) if "\n" in text else str(error).replace("line 1 column", "column")
        raise NmEvalError(f"{where}: not valid JSON: {cause}") from error


def read_json(path: Path | str, limit: int = limits.FILE_BYTES) -> Any:
    """The value in a JSON file. A key with two values is refused, since one would be lost."""
    return parse_json(read_text(path, limit), path, _DECODER.decode)


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise ValueError(f"the key {key[:60]!r} is given twice in one object; keep one")
        values[key] = value
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_unambiguous)


def parse_yaml(text: str, where: object) -> dict[str, Any]:
    """The keys of a YAML configuration."""
    import yaml

    try:
        config = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise NmEvalError(f"{where}: not valid YAML{place}") from error
    if config is not None and not isinstance(config, dict):
        raise NmEvalError(f"{where}: should hold keys and values")
    return config or {}


def numbered_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """The lines of a file that are not blank, with their numbers; `-` is standard input."""
    with (
        errors_naming(path),
        nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as f,
    ):
        for number, line in enumerate(iter(lambda: f.readline(limits.LINE_BYTES + 1), b""), 1):
            if len(line) > limits.LINE_BYTES:
                limit = limits.LINE_BYTES // limits.MIB
                raise NmEvalError(f"{path}, line {number}: longer than the limit of {limit} MiB")
            if line.removeprefix(b"\xef\xbb\xbf").strip():
                yield number, line


def parse_json_line(line: bytes, where: object) -> Any:
    """The value on one line of a JSON Lines file."""
    # pydantic's parser is faster and interns strings. If it fails, `json` gives a better error.
    with suppress(ValueError):
        return from_json(line)
    with errors_naming(where):
        return parse_json(line.decode("utf-8-sig").strip(), where)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, content: bytes) -> None:
    """Replace a file so that a reader, or a crash, sees the old content or the new."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    with errors_naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Replace a JSON file, laid out for people to read and edit."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def remove_folder(folder: Path) -> None:
    """Remove as much of a folder as can be removed."""
    try:
        shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        # If Ctrl-C falls just after `rmtree` closes a folder, it closes it again, which fails.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME", "")
    return Path(home if Path(home).is_absolute() else "~/.cache", "pytest-nm-eval").expanduser()


def pytest_folder() -> Path:
    """The folder for pytest's temporary files, and for ours. Every sandbox hides it."""
    user = "unknown"
    with suppress(OSError, KeyError):
        user = getpass.getuser()
    root = os.environ.get("PYTEST_DEBUG_TEMPROOT") or tempfile.gettempdir()
    folder = Path(root, f"pytest-of-{user}")
    with errors_naming(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.stat().st_uid != os.geteuid():
            raise NmEvalError(f"{folder} belongs to another user; remove it, or set TMPDIR")
    return folder.resolve()


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder for a case's code or labels, out of sight of any running reviewer."""
    parent = pytest_folder()
    with errors_naming(parent):
        return tempfile.TemporaryDirectory(prefix="nm-eval-", dir=parent)
