"""Choosing real commits to plant bugs in, and making the commit that has the bugs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Postfix, Prefix

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.links import with_parent
from pytest_nm_eval.corpus.prefixes import PathPrefixes
from pytest_nm_eval.model.finding import plain_path
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.sources.mining.history import History

# A commit of ordinary size adds at least 5 lines of code and changes at most 500 lines.
_LEAST_ADDED, _MOST_CHANGED = 5, 500
# Commits that add fewer lines than this are taken last, since a bug is hard to hide in them.
_ROOMY = 30
_GIVEAWAY = re.compile(r"\b(planted|deliberate(ly)?|intentional(ly)?)\b", re.IGNORECASE)


class DropReason(StrEnum):
    DOES_NOT_APPLY = "an edit does not apply"
    OUTSIDE_THE_CHANGE = "it is not in the code that the commit changed"
    GIVEN_AWAY = "its edit says that it is a bug"
    NOT_CONFIRMED = "the check did not confirm it as a bug of its own"


class Edit(TypedRecord):
    file: str = ""
    old: str = ""
    new: str | None = None


class BugEdits(Edit):
    """A bug as the model gives it: the edit that is at fault, and those that go with it."""

    description: str = ""
    more: tuple[Edit, ...] = ()


class Splice(NamedTuple):
    """The bytes from `start` to `end` of a file, and what replaces them."""

    file: str
    start: int
    end: int
    text: bytes


class HostCommit:
    """A real commit that gets bugs. `git` is a scratch repository, since objects are written."""

    def __init__(self, git: Git, commit: str, changed: dict[str, set[int]]) -> None:
        """`changed` has the lines of code that the commit wrote, by file."""
        self.git, self.id, self.changed = git, commit, changed
        self._files: dict[str, tuple[str, bytes]] = {}

    def splices(self, bug: BugEdits, taken: Iterable[Splice]) -> list[Splice] | DropReason:
        """The bug's edits, if they all apply beside those that are `taken`."""
        edits = (bug, *bug.more)
        splices = [splice for edit in edits if (splice := self._splice(edit))]
        neighbours = pairwise(sorted([*splices, *taken]))
        overlap = any(a.file == b.file and a.end >= b.start for a, b in neighbours)
        if len(splices) < len(edits) or overlap or not bug.description.strip():
            return DropReason.DOES_NOT_APPLY
        if any(_GIVEAWAY.search(e.new or "") and not _GIVEAWAY.search(e.old) for e in edits):
            return DropReason.GIVEN_AWAY
        file, start, end, _ = splices[0]
        first, last = (self._line(file, offset) for offset in (start, max(start, end - 1)))
        # A pure insertion also counts if it comes right after a line that the commit wrote.
        lines = range(first - (start == end), last + 1)
        is_inside = self.changed.get(file, set()).intersection(lines)
        return splices if is_inside else DropReason.OUTSIDE_THE_CHANGE

    def line_after(self, splice: Splice, splices: Iterable[Splice]) -> int:
        """The line at which one splice starts, once all are made."""
        file = splice.file
        shifts = (
            s.text.count(b"\n") - self._files[file][1].count(b"\n", s.start, s.end)
            for s in splices
            if s.file == file and s.start < splice.start
        )
        return self._line(file, splice.start) + sum(shifts)

    def edited(self, splices: Sequence[Splice]) -> str:
        """A commit with these edits, and with the real one's parent, people, dates and message."""
        git, files = self.git, dict(self._files)
        for file, start, end, text in sorted(splices, reverse=True):
            mode, content = files[file]
            files[file] = mode, content[:start] + text + content[end:]
        git.run("read-tree", self.id)
        for file in {splice.file for splice in splices}:
            mode, content = files[file]
            blob = git.text("hash-object", "-w", "--stdin", stdin=content)
            git.run("update-index", "--cacheinfo", mode, blob, file)
        return with_parent(git, self.id, git.commit(f"{self.id}^"), tree=git.text("write-tree"))

    def _splice(self, edit: Edit) -> Splice | None:
        """What the edit changes, without the text that it only repeats; None if it cannot apply."""
        file = plain_path(edit.file)
        if edit.new is None or not (content := self._content(file)):
            return None
        old, new = edit.old.encode(), edit.new.encode()
        if b"\r\n" in content and b"\r" not in old + new:
            old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
        if old == new or (at := content.find(old)) < 0 or at != content.rfind(old):
            return None
        before = Prefix.similarity(old, new)
        after = Postfix.similarity(old[before:], new[before:])
        return Splice(file, at + before, at + len(old) - after, new[before : len(new) - after])

    def _content(self, file: str) -> bytes:
        """Empty unless the commit has a regular file of that name."""
        if file not in self._files:
            rows = self.git.text("ls-tree", "-r", "-z", self.id).split("\0")
            entries = (row.partition("\t") for row in rows if row.startswith("100"))
            self._files[file] = "", b""
            for mode, _, blob in (entry.split() for entry, _, path in entries if path == file):
                self._files[file] = mode, self.git.run("cat-file", "blob", blob)
        return self._files[file][1]

    def _line(self, file: str, offset: int) -> int:
        return self._files[file][1].count(b"\n", 0, offset) + 1


def host_commits(
    history: History, paths: PathPrefixes, commits: Iterable[str]
) -> Iterator[HostCommit]:
    """The commits that are of ordinary size, in the order given but with the smallest last."""
    small = []
    for commit in commits:
        diff = history.diff(f"{commit}^", commit)
        size = sum(len(hunk.old) + len(hunk.new) for file in diff.files for hunk in file.hunks)
        if size > _MOST_CHANGED:
            continue
        changed = {
            file.new_path: {line for hunk in file.hunks for line in hunk.new}
            for file in diff.product_files
            if file.new_path and paths.holds(file.new_path)
        }
        if (added := sum(map(len, changed.values()))) >= _ROOMY:
            yield HostCommit(history.git, commit, changed)
        elif added >= _LEAST_ADDED:
            small.append(HostCommit(history.git, commit, changed))
    yield from small
