"""What git prints of a change, as lines taken and given."""

import codecs
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@(.*)", re.MULTILINE)
_OLD_PATH = re.compile(r'(?:--- ("?)a/|rename from ("?))(.*?)\t?$')
_NEW_PATH = re.compile(r'^(?:\+\+\+ ("?)b/|rename to ("?))(.*?)\t?$', re.MULTILINE)


@dataclass
class Hunk:
    """Lines that were replaced. An empty side starts at the line that follows it."""

    old: range
    new: range
    # The function around it, as git guesses.
    heading: str
    removed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)


@dataclass
class FileDiff:
    """A path is empty where the file does not exist."""

    old_path: str = ""
    new_path: str = ""
    hunks: list[Hunk] = field(default_factory=list)

    def old_line(self, line: int) -> int:
        """Where a line stood before the change; only roughly if the change wrote it."""
        shift = 0
        for hunk in self.hunks:
            if line in hunk.new:
                return hunk.old.start + (line - hunk.new.start) * len(hunk.old) // len(hunk.new)
            if line >= hunk.new.stop:
                shift = hunk.old.stop - hunk.new.stop
        return line + shift


@dataclass
class Diff:
    """The text that differs between two commits."""

    old: str
    new: str
    files: list[FileDiff]

    @cached_property
    def lines(self) -> int:
        return sum(len(hunk.old) + len(hunk.new) for file in self.files for hunk in file.hunks)

    def file(self, path: str) -> FileDiff:
        """The changes to the file that has this name afterwards, which may be none."""
        return next((file for file in self.files if file.new_path == path), FileDiff(path, path))

    @cached_property
    def gains(self) -> Counter[str]:
        """How much more often each name occurs afterwards; negative if less often."""
        gains = Counter[str]()
        for hunk in (hunk for file in self.files for hunk in file.hunks):
            gains.update(re.findall(r"\w+", "\n".join(hunk.added)))
            gains.subtract(re.findall(r"\w+", "\n".join(hunk.removed)))
        return gains

    def renames(self, old: str, new: str) -> bool:
        """Whether one name gives way to another in several places, as a definition and its use."""
        names = old.isidentifier() and new.isidentifier()
        return names and self.gains[old] <= -2 and self.gains[new] >= 2


def read_patch(patch: str) -> list[FileDiff]:
    """The files of a diff without context lines."""
    files: list[FileDiff] = []
    hunk = None
    for line in patch.split("\n"):
        if hunk and line.startswith(("-", "+")):
            (hunk.removed if line[0] == "-" else hunk.added).append(line[1:])
        elif line.startswith("diff --git "):
            files.append(FileDiff())
            hunk = None
        elif found := _HUNK.match(line):
            hunk = Hunk(_side(found[1], found[2]), _side(found[3], found[4]), found[5])
            files[-1].hunks.append(hunk)
        elif found := _OLD_PATH.match(line):
            files[-1].old_path = _path(found)
        elif found := _NEW_PATH.match(line):
            files[-1].new_path = _path(found)
    return files


def first_place(patch: str, likely_path: str) -> tuple[str, int] | None:
    """The file and the line at which a diff starts, afterwards."""
    name, hunk = _NEW_PATH.search(patch), _HUNK.search(patch)
    if not (name and hunk):
        return None
    # `git log -L` may leave a name unquoted, even one with a line break.
    is_likely = patch.startswith(f"+++ b/{likely_path}\n", name.start())
    return likely_path if is_likely else _path(name), int(hunk[3])


def _path(found: re.Match[str]) -> str:
    """A file's name from a diff's header, in which git puts an odd one in C's quotes."""
    if not (found[1] or found[2]):
        return found[3]
    return os.fsdecode(codecs.decode(found[3][:-1], "unicode_escape").encode("latin-1"))


def _side(start: str, count: str | None) -> range:
    size = 1 if count is None else int(count)
    first = int(start) + (size == 0)
    return range(first, first + size)
