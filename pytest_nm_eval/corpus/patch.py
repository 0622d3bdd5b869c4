"""Reading a unified diff as `git diff` or `git format-patch` prints it."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_bytes

_HUNK = re.compile(rb"@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_FIRST_HEADER = re.compile(rb"^(?:diff --git |\+\+\+ ).*$", re.MULTILINE)


@dataclass
class FileChange:
    """What a diff does to one file. `added` holds line numbers after the change."""

    path: str
    added: list[int] = field(default_factory=list)
    deleted: int = 0


def read_patch(path: Path) -> bytes:
    """A patch file's content, without the byte order mark or lost last newline of an editor."""
    patch = read_bytes(path, limits.PATCH_BYTES).removeprefix(codecs.BOM_UTF8)
    if patch.endswith(b"\n"):
        return patch
    return patch + (b"\r\n" if _was_saved_as_crlf(patch) else b"\n")


def readings(patch: bytes) -> list[bytes]:
    """What the patch may have been before it was saved, most likely first.

    git ends its own lines with LF, so CRLF on a header means that the whole file was converted.
    Whether the lines of the sources had CRLF to begin with is then lost.
    """
    if not _was_saved_as_crlf(patch):
        return [patch]
    plain = patch.replace(b"\r\n", b"\n")
    crlf_sources = b"".join(
        line + (b"\r\n" if in_hunk else b"\n") for line, in_hunk in _marked_lines(plain)
    )
    return [plain, crlf_sources]


def file_changes(patch: bytes) -> list[FileChange]:
    """The files that a patch changes, in order."""
    changes: list[FileChange] = []
    named = False  # whether a `diff --git` line has opened the current file
    old_path = ""
    next_line = 0
    for line, in_hunk in _marked_lines(readings(patch)[0]):
        if in_hunk:
            if line.startswith(b"-"):
                changes[-1].deleted += 1
                continue
            if line.startswith(b"+"):
                changes[-1].added.append(next_line)
            next_line += 1
        elif line.startswith(b"diff --git "):
            names = line.removeprefix(b"diff --git ")
            changes.append(FileChange(_path(names[len(names) // 2 + 1 :])))
            named = True
        elif line.startswith((b"rename to ", b"copy to ")) and changes:
            changes[-1].path = _unquoted(line.split(b" ", 2)[2])
        elif line.startswith(b"--- "):
            old_path = _path(line[4:])
        elif line.startswith(b"+++ "):
            if not named:
                changes.append(FileChange(""))
            changes[-1].path = old_path if line[4:].startswith(b"/dev/null") else _path(line[4:])
            named = False
        elif hunk := _HUNK.match(line):
            if not changes:
                raise NmEvalError("a hunk comes before any file header")
            next_line = int(hunk[2])
    return changes


def _was_saved_as_crlf(patch: bytes) -> bool:
    header = _FIRST_HEADER.search(patch)
    return header is not None and header[0].endswith(b"\r")


def _marked_lines(patch: bytes) -> Iterator[tuple[bytes, bool]]:
    """Each line, and whether it is content of a hunk, where `--- x` is a deleted line."""
    old = new = 0
    for line in patch.removesuffix(b"\n").split(b"\n"):
        in_hunk = (old > 0 or new > 0) and not line.startswith(b"\\")
        if in_hunk:
            old -= not line.startswith(b"+")
            new -= not line.startswith(b"-")
        elif hunk := _HUNK.match(line):
            old, new = int(hunk[1] or 1), int(hunk[3] or 1)
        yield line, in_hunk


def _path(name: bytes) -> str:
    path = _unquoted(name.split(b"\t")[0])
    return path.partition("/")[2] or path


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):
        name = (
            name.strip(b'"').decode("unicode_escape", errors="replace").encode("latin-1", "replace")
        )
    return name.decode(errors="replace")
