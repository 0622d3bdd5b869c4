"""A change as numbered lines, for people to read."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

Kind = Literal["added", "removed", "kept", "about"]

_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d+)(,0)?")
_KINDS: dict[str, Kind] = {"+": "added", "-": "removed", " ": "kept"}
_SIGNS = {kind: sign for sign, kind in _KINDS.items()}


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


def diff_files(diff: str) -> dict[str, list[DiffLine]]:
    """The lines of each file in git's own output, where no line of a hunk can pass for a header."""
    files: dict[str, list[DiffLine]] = {}
    for section in re.split(r"(?m)^diff --git ", diff.replace("\r\n", "\n"))[1:]:
        header, *rows = section.split("\n")
        files.setdefault(_path(header), []).extend(_lines(filter(None, rows)))
    return files


def excerpt(text: str, change: Sequence[DiffLine], lines: range) -> list[DiffLine]:
    """These lines of a file's text after the change, with those that it removed among them."""
    added = {line.position for line in change if line.kind == "added"}
    texts = text.replace("\r", "").split("\n")[lines.start - 1 : lines.stop - 1]
    after = [
        DiffLine("added" if number in added else "kept", own, number)
        for number, own in enumerate(texts, lines.start)
    ]
    removed = [line for line in change if line.kind == "removed" and line.position in lines]
    return sorted([*removed, *after], key=lambda line: line.position)


def _path(header: str) -> str:
    """The new name in `a/OLD b/NEW`. Where the two are equal, the name may hold ` b/` itself."""
    old, new = header[: len(header) // 2], header[len(header) // 2 + 1 :]
    return new[2:] if old[2:] == new[2:] and new[:2] == "b/" else header.rpartition(" b/")[2]


def _lines(rows: Iterator[str]) -> Iterator[DiffLine]:
    position = None
    for row in rows:
        if hunk := _HUNK.match(row):
            # A hunk that leaves no line names the one before its place.
            position = int(hunk[1]) + bool(hunk[2])
            yield DiffLine("about", row)
        elif position is not None and row[0] in _KINDS:
            yield DiffLine(_KINDS[row[0]], row[1:], position)
            position += row[0] != "-"
        elif not row.startswith(("index ", "--- ", "+++ ")):
            yield DiffLine("about", row)
