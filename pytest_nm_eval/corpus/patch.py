"""Reading a unified diff as `git diff` or `git format-patch` prints it."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_bytes

_HUNK = re.compile(rb"@@ -\d+(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT_HEADER = re.compile(rb"^diff --git (.*?)\r?$", re.MULTILINE)
_OLD_SUBMODULE = re.compile(
    rb"^(?:index \S+|deleted file mode) 160000\n(?:index .*\n)?--- (.*)\n\+\+\+ .*\n@@ .*\n"
    rb"-Subproject commit ([0-9a-f]{40})",
    re.MULTILINE,
)
_RENAME = re.compile(rb"^rename from (.*)\nrename to (.*)$", re.MULTILINE)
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
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise NmEvalError(f"{path}: is UTF-16; write it with `git diff --output=change.patch`")
    if b"\n" not in patch and b"\r" in patch:
        raise NmEvalError(f"{path}: its lines end with CR alone; save it with LF line ends")
    if patch.endswith(b"\n"):
        return patch
    return patch + (b"\r\n" if _was_saved_as_crlf(patch) else b"\n")


def readings(patch: bytes, has_crlf: Callable[[str], bool]) -> Iterator[bytes]:
    """What the patch may have been before it was saved, most likely first.

    An editor gives every line the same end, and so loses those of the sources. The second reading
    takes them from the files before the change, which `has_crlf` knows by their paths.
    """
    plain = _as_git_wrote_it(patch)
    yield plain
    depth, crlf = prefix_depth(plain), False
    lines: list[bytes] = []
    for line, in_hunk in _marked_lines(plain):
        if in_hunk:
            line = (line.removesuffix(b"\r") or b" ") + (b"\r" if crlf else b"")
        elif line.startswith(b"--- "):
            crlf = has_crlf(_path(line[4:], depth))
        elif line.startswith(b"\\") and lines:  # the line before has no end at all
            lines[-1] = lines[-1].removesuffix(b"\r")
        lines.append(line)
    yield b"\n".join([*lines, b""])


def prefix_depth(patch: bytes) -> int:
    """1 if paths start with `a/` and `b/`, as git's do unless `diff.noprefix` is set; else 0."""
    halves = ((names, len(names) // 2) for names in _GIT_HEADER.findall(patch))
    return 0 if any(names[:middle] == names[middle + 1 :] for names, middle in halves) else 1


def submodules_before(patch: bytes) -> dict[str, str]:
    """The commit of each submodule that the patch moves or removes, which no plain tree holds."""
    found = _OLD_SUBMODULE.findall(_as_git_wrote_it(patch))
    depth = prefix_depth(patch) if found else 1
    return {_path(name, depth): commit.decode() for name, commit in reversed(found)}


def renames(patch: bytes) -> dict[str, str]:
    """The new path of each file that the patch renames, by its old one."""
    return {unquoted(old): unquoted(new) for old, new in _RENAME.findall(_as_git_wrote_it(patch))}


def file_changes(patch: bytes) -> list[FileChange]:
    """The files that a patch changes, in order."""
    changes: list[FileChange] = []
    named = False  # whether a `diff --git` line has opened the current file
    old_path = ""
    next_line = 0
    depth = prefix_depth(patch)
    for line, in_hunk in _marked_lines(_as_git_wrote_it(patch)):
        if in_hunk:
            if line.startswith(b"-"):
                changes[-1].deleted += 1
                continue
            if line.startswith(b"+"):
                changes[-1].added.append(next_line)
            next_line += 1
        elif line.startswith(b"diff --git "):
            names = line.removeprefix(b"diff --git ")
            changes.append(FileChange(_path(names[len(names) // 2 + 1 :], depth)))
            named = True
        elif line.startswith((b"rename to ", b"copy to ")) and changes:
            changes[-1].path = unquoted(line.split(b" ", 2)[2])
        elif line.startswith(b"--- "):
            old_path = _path(line[4:], depth)
        elif line.startswith(b"+++ "):
            if not named:
                changes.append(FileChange(""))
            is_deleted = line[4:].startswith(b"/dev/null")
            changes[-1].path = old_path if is_deleted else _path(line[4:], depth)
            named = False
        elif hunk := _HUNK.match(line):
            if not changes:
                raise NmEvalError("a hunk comes before any file header")
            next_line = int(hunk[2])
    return changes


def _as_git_wrote_it(patch: bytes) -> bytes:
    # git ends its own lines with LF, so CRLF on a header means that the whole file was converted.
    return patch.replace(b"\r\n", b"\n") if _was_saved_as_crlf(patch) else patch


def _was_saved_as_crlf(patch: bytes) -> bool:
    header = _FIRST_HEADER.search(patch)
    return header is not None and header[0].endswith(b"\r")


def _marked_lines(patch: bytes) -> Iterator[tuple[bytes, bool]]:
    """Each line, and whether it is content of a hunk, where `--- x` is a deleted line."""
    old = new = 0
    follows_hunk = False
    for number, line in enumerate(patch.removesuffix(b"\n").split(b"\n"), 1):
        in_hunk = (old > 0 or new > 0) and not line.startswith(b"\\")
        if in_hunk:
            old -= not line.startswith(b"+")
            new -= not line.startswith(b"-")
        elif hunk := _HUNK.match(line):
            old, new = int(hunk[1] or 1), int(hunk[3] or 1)
        elif follows_hunk and line.startswith((b"+", b"-")) and not line.startswith(b"--"):
            # git would pass over it, and the reviewer would get a part of the change.
            raise NmEvalError(f"line {number} is past the end of its hunk; mend the @@ counts")
        follows_hunk = in_hunk or (follows_hunk and line.startswith((b" ", b"\\")))
        yield line, in_hunk


def _path(name: bytes, depth: int) -> str:
    return unquoted(name.split(b"\t")[0]).split("/", depth)[-1]


def unquoted(name: bytes) -> str:
    """A path without the quotes and escapes that git puts on an unusual one."""
    if name.startswith(b'"'):
        name = name[1:-1].decode("unicode_escape", errors="replace").encode("latin-1", "replace")
    return name.decode(errors="replace")
