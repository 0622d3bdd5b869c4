"""The code on a case's page, with its secrets masked: the change, and the lines of its labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, takewhile
from typing import NamedTuple

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.case import CaseView
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.parsers.diff import DiffLine, diff_files, excerpt, masked

DIFF_CHARACTERS = 100_000

_LINES_AROUND = 4
_MOST_LINES = 20
_LINE_CHARACTERS = 300


class CodeListing(NamedTuple):
    path: str
    lines: list[DiffLine]
    # By line number, the indexes of the labels that are marked there.
    marks: dict[int, list[int]]
    # Why these lines are shown apart from the change; empty for the change itself.
    aside: str = ""

    def shows(self, label: Gold) -> bool:
        return self.path == label.file and any(own.number == label.line for own in self.lines)


class CaseCode(NamedTuple):
    view: CaseView | None
    files: dict[str, list[DiffLine]]
    is_whole: bool = True
    # Why there is no change to show.
    absence: str = ""

    def listings(self, gold: Sequence[Gold], characters: int) -> tuple[list[CodeListing], bool]:
        """The change, then the lines of each label that it does not show; and if it was cut."""
        files = dict(self._first(characters, {label.file for label in gold}))
        listings = [CodeListing(path, lines, {}) for path, lines in files.items()]
        for index, label in enumerate(gold):
            if label.file and label.line:
                if not any(own.shows(label) for own in listings):
                    listings += self._around(label, label.line)
                if listing := next((own for own in listings if own.shows(label)), None):
                    listing.marks.setdefault(label.line, []).append(index)
        is_cut = sum(map(len, files.values())) < sum(map(len, self.files.values()))
        return listings, is_cut or not self.is_whole

    def _first(self, room: int, labeled: set[str]) -> Iterator[tuple[str, list[DiffLine]]]:
        """The lines that fit, from the files with labels first."""
        for path in sorted(self.files, key=lambda path: path not in labeled):
            lines = self.files[path]
            sizes = list(takewhile(room.__ge__, accumulate(len(line.text) + 2 for line in lines)))
            if sizes:
                yield path, lines[: len(sizes)]
                room -= sizes[-1]
            if len(sizes) < len(lines):
                return

    def _around(self, label: Gold, line: int) -> list[CodeListing]:
        """A listing of the label's lines, or none if the file has no such line."""
        first = max(line - _LINES_AROUND, 1)
        last = min(max(label.end_line or 0, line) + _LINES_AROUND, first + _MOST_LINES)
        lines = [own for own in self.files.get(label.file, ()) if first <= own.position <= last]
        aside = "further on in the change"
        if all(own.number != line for own in lines):
            lines, aside = [], "outside the change" if self.is_whole else "after the change"
            with suppress(NmEvalError):
                if text := self.view and self.view.file(label.file):
                    lines = excerpt(text, [], range(first, last + 1))
        lines = [own._replace(text=own.text[:_LINE_CHARACTERS]) for own in lines]
        lines = [own for own in lines if own.number or len(lines) <= 2 * _MOST_LINES]
        listing = CodeListing(label.file, lines, {}, aside)
        return [listing] if listing.shows(label) else []


def code_of(view: CaseView | None) -> CaseCode:
    if view is None:
        return CaseCode(None, {}, absence="the case cannot be read from the corpus")
    try:
        diff = view.diff
    except NmEvalError as error:
        return CaseCode(None, {}, absence=str(error))
    is_whole = len(diff) <= DIFF_CHARACTERS
    # Cut at the end of a line, since half a secret would not be recognised.
    files = diff_files(diff if is_whole else diff[:DIFF_CHARACTERS].rpartition("\n")[0])
    return CaseCode(view, {path: masked(lines) for path, lines in files.items()}, is_whole)
