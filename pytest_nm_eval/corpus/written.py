"""The code of a written case: `base/` and `change.patch`, whatever an editor did to them."""

import codecs
import io
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_bytes
from pytest_nm_eval.parsers.diff import FileDiff, read_diff

_FIRST_HEADER = re.compile(rb"^(?:diff --git |\+\+\+ ).*$", re.MULTILINE)
_SUBMODULE_MODE = re.compile(r"(?:index \S+|deleted file mode) 160000")
_OLD_COMMIT = re.compile(r"-Subproject commit ([0-9a-f]{40})")

# Tools leave these behind, and they are no part of the project.
_IGNORED_NAMES = frozenset({".git", "__pycache__", ".DS_Store"})


def read_patch(path: Path) -> bytes:
    """A patch file's content, without the byte order mark or lost last newline of an editor."""
    patch = read_bytes(path, limits.PATCH_BYTES).removeprefix(codecs.BOM_UTF8)
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise NmEvalError(f"{path}: is UTF-16; write it with `git diff --output=change.patch`")
    if b"\n" not in patch and b"\r" in patch:
        raise NmEvalError(f"{path}: its lines end with CR alone; save it with LF line ends")
    if patch.endswith(b"\n"):
        return patch
    return patch + (b"\r\n" if _was_saved_as_crlf(patch) else b"\n")


def patched_files(patch: bytes) -> list[FileDiff]:
    """The files that a patch changes. Raises if git would apply only a part of it."""
    return read_diff(patch.decode(errors="replace"), strict=True)


def line_end_variants(patch: bytes, has_crlf: Callable[[str], bool]) -> Iterator[bytes]:
    """What the patch may have been before it was saved, most likely first.

    An editor gives every line the same end, and so loses those of the sources. The second variant
    takes them from the files before the change, which `has_crlf` knows by their paths.
    """
    plain = patch.replace(b"\r\n", b"\n") if _was_saved_as_crlf(patch) else patch
    yield plain
    rows = plain.split(b"\n")
    for file in patched_files(plain):
        end = b"\r" if file.old_path and has_crlf(file.old_path) else b""
        for hunk in file.hunks:
            for index in range(hunk.offset, hunk.offset + len(hunk.rows)):
                if rows[index].startswith(b"\\"):  # the line before has no end at all
                    rows[index - 1] = rows[index - 1].removesuffix(b"\r")
                else:
                    rows[index] = (rows[index].removesuffix(b"\r") or b" ") + end
    yield b"\n".join(rows)


def submodules_before(patch: bytes) -> dict[str, str]:
    """The commit of each submodule that the patch moves or removes, which no plain tree holds."""
    return {
        file.old_path: old[1]
        for file in reversed(patched_files(patch))
        if any(map(_SUBMODULE_MODE.fullmatch, file.headers))
        for hunk in file.hunks
        if (old := _OLD_COMMIT.match("".join(hunk.rows)))
    }


def _was_saved_as_crlf(patch: bytes) -> bool:
    # git ends its own lines with LF, so CRLF on a header means that the whole file was converted.
    header = _FIRST_HEADER.search(patch)
    return header is not None and header[0].endswith(b"\r")


def tree_names(folder: Path | str, prefix: str = "") -> Iterator[str]:
    """The path of each file and link, in a fixed order. No link is followed."""
    with os.scandir(folder) as scan:
        entries = sorted((e for e in scan if e.name not in _IGNORED_NAMES), key=lambda e: e.name)
    for entry in entries:
        if entry.is_symlink() or entry.is_file():
            yield prefix + entry.name
        elif entry.is_dir():
            yield from tree_names(entry.path, f"{prefix}{entry.name}/")


def content_of(path: Path | str) -> bytes:
    """What git keeps of a file or a link: its bytes, or where it points."""
    if os.path.islink(path):  # noqa: PTH114 (making a Path takes longer than reading the file)
        return os.fsencode(Path(path).readlink())
    with io.FileIO(path) as file:
        return file.readall()
