"""Text and places in the form in which graders compare them."""

import re
from typing import NamedTuple, Self

from pytest_nm_eval.model.issue import Remark

NEAR_LINES = 3
# The closeness of two remarks on one line.
SAME_LINE = 1_000

# Unicode's White_Space. `str.split` would also split at U+001C to U+001F.
_SPACES = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)
_TOKEN = re.compile(f"[^{_SPACES}]+")


def lowered(text: str) -> str:
    """Lower case as no-mistakes has it, which differs from `str.lower` in two letters."""
    return text.replace("\u0130", "i").replace("\u03a3", "\u03c3").lower()


def tokens(text: str) -> list[str]:
    """The lower-cased pieces between white space, punctuation kept."""
    return _TOKEN.findall(lowered(text))


def plain(text: str) -> str:
    """The text in lower case, with single spaces."""
    return " ".join(tokens(text))


class Place(NamedTuple):
    """Where a remark points. An unknown file is empty, and an unknown line is 0."""

    file: str
    line: int = 0

    @classmethod
    def of(cls, remark: Remark) -> Self:
        return cls(remark.file.strip(_SPACES), max(remark.line or 0, 0))

    def in_same_file(self, other: Self) -> bool:
        return self.file == other.file != ""

    def in_other_file(self, other: Self) -> bool:
        """False if either file is unknown."""
        return "" != self.file != other.file != ""

    def is_near(self, other: Self) -> bool:
        """False if either file or line is unknown."""
        known = self.file == other.file != "" and self.line > 0 and other.line > 0
        return known and abs(self.line - other.line) <= NEAR_LINES

    def is_within(self, other: Self, lines: int, end_line: int) -> bool:
        """Whether `other` is in this file and no known distance beyond `lines` from this span."""
        first, last = self.line - lines, max(self.line, end_line) + lines
        is_unknown = not (self.line and other.line)
        return self.in_same_file(other) and (is_unknown or first <= other.line <= last)

    def closeness(self, other: Self) -> int:
        """Greater for closer lines, then for the same file, an unknown file and another file."""
        if not self.in_same_file(other):
            return -self.in_other_file(other)
        lines = abs(self.line - other.line) if self.line and other.line else SAME_LINE
        return max(SAME_LINE - lines, 1)
