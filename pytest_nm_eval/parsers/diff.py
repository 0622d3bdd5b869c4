"""Reads unified diffs, as `git diff`, `git format-patch`, `diff -u` and GitHub print them.

The unidiff library is not used: it leaves paths quoted, misreads a path that holds ` b/`, and
refuses the shortened hunks of review comments.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.scrub import scrub_lines

# "about" is a row that is no line of the file, such as a hunk's header.
Kind = Literal["added", "removed", "kept", "about"]

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))?")
# Editors strip the space from an empty context line.
_KINDS: dict[str, Kind] = {"+": "added", "-": "removed", " ": "kept", "": "kept", "\r": "kept"}
_BEFORE_BINARY_DATA = ("Binary files ", "GIT binary patch")
_LONGEST_KEY_LINES = 100
_SIGNS = {"added": "+", "removed": "-", "kept": " "}


class DiffLine(NamedTuple):
    """`position` is its number after the change. A removed line has that of the next one."""

    kind: Kind
    text: str
    position: int = 0

    @property
    def number(self) -> int | None:
        """The number by which findings and labels name it."""
        return self.position if self.kind in ("added", "kept") else None

    @property
    def sign(self) -> str:
        return _SIGNS.get(self.kind, "")


@dataclass
class Hunk:
    """One `@@` section. An empty range starts at the line that follows its place."""

    header: str
    old: range
    new: range
    # As they stand in the diff, with their signs and any CR.
    rows: list[str]
    # The index of the hunk's first row among all rows of the diff.
    offset: int

    @property
    def added(self) -> list[str]:
        return [row[1:] for row in self.rows if row[:1] == "+"]

    @property
    def removed(self) -> list[str]:
        return [row[1:] for row in self.rows if row[:1] == "-"]

    @property
    def text(self) -> str:
        return "\n".join([self.header, *self.rows, ""])

    def lines(self) -> Iterator[DiffLine]:
        position = self.new.start
        for row in self.rows:
            text = row.removesuffix("\r")
            if kind := _KINDS.get(row[:1]):
                yield DiffLine(kind, text[1:], position)
                position += kind != "removed"
            else:
                yield DiffLine("about", text)


@dataclass
class FileDiff:
    """What a diff does to one file. A path is empty on the side where the file does not exist."""

    old_path: str = ""
    new_path: str = ""
    hunks: list[Hunk] = field(default_factory=list)
    # The rows between `diff --git` and `---`, such as "new file mode 100644".
    headers: list[str] = field(default_factory=list)
    # False if the paths lack `a/` and `b/`, as under `diff.noprefix`.
    has_prefix: bool = True

    @property
    def path(self) -> str:
        """The new path, or the old one of a deleted file."""
        return self.new_path or self.old_path

    def has_header(self, *starts: str) -> bool:
        return any(row.startswith(starts) for row in self.headers)

    def lines(self) -> Iterator[DiffLine]:
        """Its rows, for people to read."""
        yield from (DiffLine("about", row) for row in self.headers if not row.startswith("index "))
        for hunk in self.hunks:
            yield DiffLine("about", hunk.header)
            yield from hunk.lines()


def read_diff(diff: str, *, strict: bool = False, errors: str = "replace") -> list[FileDiff]:
    """The files of a diff, in order. `errors` says how to decode a path that is not UTF-8.

    A hunk may be cut short. One that has no file, or more rows than its header counts, is read
    too, unless `strict`: `git apply` would pass over those rows.
    """
    rows = diff.removesuffix("\n").split("\n")
    files: list[FileDiff] = []
    in_git_header = False
    index = 0
    while index < len(rows):
        row = rows[index].removesuffix("\r")
        if header := _HUNK.match(row):
            if strict and not files:
                raise NmEvalError("a hunk comes before any file header")
            files = files or [FileDiff()]
            files[-1].hunks.append(hunk := _read_hunk(header, rows, index + 1, strict))
            index += len(hunk.rows)
            in_git_header = False
        elif row.startswith("diff --git "):
            files.append(_git_file(row.removeprefix("diff --git "), errors))
            in_git_header = True
        elif _names_a_file(rows, index):
            if not in_git_header:
                files.append(FileDiff())
            _read_names(files[-1], rows[index : index + 2], errors)
            index += 1
            in_git_header = False
        elif in_git_header and row and not files[-1].has_header(*_BEFORE_BINARY_DATA):
            _read_header(files[-1], row, errors)
        index += 1
    return files


def diff_files(diff: str) -> dict[str, list[DiffLine]]:
    """The lines of each file in a diff, by its path."""
    files: dict[str, list[DiffLine]] = {}
    for file in read_diff(diff):
        if file.path:
            files.setdefault(file.path, []).extend(file.lines())
    return files


def renames(diff: str) -> dict[str, str]:
    """The new path of each file that a diff renames, by its old one."""
    return {f.old_path: f.new_path for f in read_diff(diff) if f.has_header("rename to ")}


def end_of_hunk(hunk: str) -> int | None:
    """The new file's line at the end of a hunk; for a removed line, the one now in its place."""
    lines = [line for file in read_diff(hunk) for line in file.lines() if line.kind != "about"]
    return max(lines[-1].position, 1) if lines else None


def excerpt(text: str, change: Sequence[DiffLine], lines: range) -> list[DiffLine]:
    """These lines of a file's text after the change, with those that it removed among them.

    Secrets are masked. The lines before are read too, since a private key may start there.
    """
    read = range(max(lines.start - _LONGEST_KEY_LINES, 1), lines.stop)
    added = {line.position for line in change if line.kind == "added"}
    texts = text.replace("\r", "").split("\n")[read.start - 1 : read.stop - 1]
    after = [
        DiffLine("added" if number in added else "kept", own, number)
        for number, own in enumerate(texts, read.start)
    ]
    removed = [line for line in change if line.kind == "removed" and line.position in read]
    merged = sorted([*removed, *after], key=lambda line: line.position)
    return [line for line in masked(merged) if line.position in lines]


def masked(lines: Sequence[DiffLine]) -> list[DiffLine]:
    """The lines with their secrets masked."""
    texts = scrub_lines([line.text for line in lines])
    return [line._replace(text=text) for line, text in zip(lines, texts, strict=True)]


def unquoted(path: str, errors: str = "replace") -> str:
    """A path without the quotes and C escapes that git puts on an unusual one."""
    if not path.startswith('"'):
        return path
    escaped = path[1:-1].encode(errors=errors).decode("unicode_escape", errors="replace")
    return escaped.encode("latin-1", "replace").decode(errors=errors)


def _read_hunk(header: re.Match[str], rows: list[str], start: int, strict: bool) -> Hunk:
    old, new = _line_range(header[1], header[2]), _line_range(header[3], header[4])
    old_left, new_left = len(old), len(new)
    end = start
    while end < len(rows):
        row = rows[end]
        sign = row[:1]
        if old_left > 0 or new_left > 0:
            if sign not in _KINDS and row.startswith(("@@ -", "diff --git ")):
                break
            # A hunk that ends by replacing `-- x` with `++ y` looks like a file header, but is not.
            is_header = sign == "-" and (old_left, new_left) != (1, 1) and _names_a_file(rows, end)
            if is_header and any(map(_HUNK.match, rows[end + 2 : end + 3])):
                break
            if sign in _KINDS:
                old_left -= sign != "+"
                new_left -= sign != "-"
        elif sign not in ("+", "-", " ", "\\") or row.startswith("--"):
            break
        elif strict and sign in ("+", "-"):
            raise NmEvalError(f"line {end + 1} is past the end of its hunk; mend the @@ counts")
        end += 1
    return Hunk(header.string, old, new, rows[start:end], start)


def _line_range(start: str, count: str | None) -> range:
    size = 1 if count is None else int(count)
    first = int(start) + (size == 0)
    return range(first, first + size)


def _names_a_file(rows: list[str], index: int) -> bool:
    return [row[:4] for row in rows[index : index + 2]] == ["--- ", "+++ "]


def _git_file(names: str, errors: str) -> FileDiff:
    """The file of a `diff --git a/PATH b/PATH` row. Later rows give the paths of a rename."""
    # A path may hold spaces, so the row is split in the middle.
    middle = len(names) // 2
    old, new = unquoted(names[:middle], errors), unquoted(names[middle + 1 :], errors)
    if old == new:
        return FileDiff(old, new, has_prefix=False)
    path = new.split("/", 1)[-1]
    if path != old.split("/", 1)[-1]:
        path = names.rpartition(" b/")[2]
    return FileDiff(path, path)


def _read_header(file: FileDiff, row: str, errors: str) -> None:
    file.headers.append(row)
    if row.startswith(("rename from ", "copy from ")):
        file.old_path = unquoted(row.split(" ", 2)[2], errors)
    elif row.startswith(("rename to ", "copy to ")):
        file.new_path = unquoted(row.split(" ", 2)[2], errors)
    elif row.startswith("new file mode "):
        file.old_path = ""
    elif row.startswith("deleted file mode "):
        file.new_path = ""


def _read_names(file: FileDiff, rows: list[str], errors: str) -> None:
    """Take the paths from the `---` and `+++` rows, unless a rename or copy has given them."""
    if file.has_header("rename to ", "copy to "):
        return
    names = (unquoted(row[4:].removesuffix("\r").split("\t")[0], errors) for row in rows)
    file.old_path, file.new_path = (
        "" if name == "/dev/null" else name.split("/", int(file.has_prefix))[-1] for name in names
    )
