"""Refusing an output that would replace an input or stored data, before anything is spent."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pytest_nm_eval.corpus.layout import in_no_mistakes_home
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import errors_naming
from pytest_nm_eval.session.options import Options
from pytest_nm_eval.store.ledger import is_ledger
from pytest_nm_eval.store.sqlite import FILE_NAME

# A `report` is one that pytest or another plugin writes.
Output = Literal["store", "ledger", "HTML page", "report"]
# A file or folder, after what to call it in a message.
Input = tuple[str, Path | None]

_CORPUS_FILES = ("corpus.json", "pins.json", "pruned.json", "sample.json")
_STORE_FILES = (FILE_NAME, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm")


def check_page(page: Path, options: Options, ledgers: Iterable[Path] = ()) -> None:
    """Raise unless a command that reads these ledgers may write its HTML page there."""
    read = [("ledger", path) for path in (*ledgers, options.ledger)]
    check_outputs([("HTML page", page)], options, read)


def check_outputs(
    outputs: Iterable[tuple[Output, Path | None]], options: Options, inputs: Iterable[Input] = ()
) -> None:
    """Raise unless each output can be written without harm to the others or to the inputs."""
    taken: list[Input] = [("baseline", options.baseline), ("prices file", options.prices), *inputs]
    taken += [("store", options.store / name) for name in _STORE_FILES]
    for kind, path in outputs:
        if path is None:
            continue
        with errors_naming(path):
            if (
                problem := _clash(path, taken)
                or _stored_data(kind, path)
                or _unwritable(kind, path)
            ):
                raise NmEvalError(f"{path} cannot be written as the {kind}: {problem}")
        taken.append((kind, path))


def _clash(path: Path, taken: Iterable[Input]) -> str | None:
    real = _real(path)
    for name, other in taken:
        # `samefile` also sees hard links, and letter case on a disk that ignores it.
        if other and (real == _real(other) or (real.exists() and _is_same(real, other))):
            return f"it is also the {name}; give each a file of its own"
        if other and real.is_relative_to(_real(other)):
            return f"it is inside the {name} {other}; name another place"
    return None


def _stored_data(kind: Output, path: Path) -> str | None:
    """What shows that the place holds data, also of a corpus or store that is not in use now."""
    real = _real(path)
    if kind != "report" and in_no_mistakes_home(real):
        return "it is in a no-mistakes home, where nothing is written; name another place"
    if _is_in_corpus(real):
        return "it is part of a corpus; name another place"
    if not real.is_file() or not real.stat().st_size:
        return None
    with real.open("rb") as file:
        start = file.read(1024).lstrip().lower()
    is_page = real.suffix.lower() in (".html", ".htm") or start.startswith(b"<!doctype html")
    if kind == "ledger":
        return None if is_ledger(real) else "it holds something else; name another file"
    if start.startswith(b"sqlite format") or is_ledger(real):
        return "it holds stored reviews; name another file"
    if kind == "HTML page" and not is_page:
        return "it holds something else; name another file, or delete this one first"
    return None


def _is_in_corpus(path: Path) -> bool:
    if path.name in _CORPUS_FILES and (path.parent / "cases").is_dir():
        return True
    return any(
        (folder.parent.name == "cases" and (folder / "manifest.json").exists())
        or (folder.name == "pools" and (folder.parent / "cases").is_dir())
        for folder in (path, *path.parents)
    )


def _unwritable(kind: Output, path: Path) -> str | None:
    # The store and the ledger are opened before the first review, and the page only after the last.
    if kind != "HTML page":
        return None
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        return "no file can be made there; name another"
    return None


def _is_same(path: Path, other: Path) -> bool:
    return other.exists() and path.samefile(other)


def _real(path: Path) -> Path:
    # Unlike `Path.resolve`, this does not raise on a loop of links.
    return Path(os.path.realpath(path))
