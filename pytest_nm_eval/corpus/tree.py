"""The files under `base/` in a written case."""

import os
from collections.abc import Iterator
from pathlib import Path

# Tools leave these behind, and they are no part of the project.
_LITTER = frozenset({".git", "__pycache__", ".DS_Store"})


def tree_names(folder: Path | str, prefix: str = "") -> Iterator[str]:
    """The path of each file and link, in a fixed order. No link is followed."""
    with os.scandir(folder) as scan:
        entries = sorted((e for e in scan if e.name not in _LITTER), key=lambda e: e.name)
    for entry in entries:
        if entry.is_symlink() or entry.is_file():
            yield prefix + entry.name
        elif entry.is_dir():
            yield from tree_names(entry.path, f"{prefix}{entry.name}/")


def content_of(path: Path) -> bytes:
    """What git keeps of a file or a link: its bytes, or where it points."""
    return os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
