"""The code that a case's page shows, with its secrets masked: the change, and the gold's lines."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import NamedTuple

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.case import CaseView
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.parsers.diff import DiffLine, diff_files, masked
from pytest_nm_eval.scrub import scrub

DIFF_CHARACTERS = 100_000

_LINES_AROUND = 4
_MOST_LINES = 20
_LINE_CHARACTERS = 300


class Listing(NamedTuple):
    path: str
    lines: list[DiffLine]
    # The index of each label whose line is marked here, by the line's number.
    marks: dict[int, list[int]]
    # Empty for the change itself; else why these lines stand apart from it.
    aside: str = ""


@dataclass(frozen=True)
class Code:
    view: CaseView | None
    files: dict[str, list[DiffLine]]
    is_whole: bool = True
    # Why there is no change to show.
    absence: str = ""

    def listings(self, gold: Sequence[Gold], characters: int) -> tuple[list[Listing], bool]:
        """The change, then the lines of each label that it does not show; and if it was cut."""
        files = dict(self._first(characters, {label.file for label in gold}))
        is_cut = not self.is_whole or _count(files) < _count(self.files)
        listings = [Listing(path, lines, {}) for path, lines in files.items()]
        for index, label in enumerate(gold):
            if not (label.file and label.line):
                continue
            listing = next((own for own in listings if _shows(own, label)), None)
            if listing is None and (listing := self._around(label, label.line)):
                listings.append(listing)
            if listing is not None:
                listing.marks.setdefault(label.line, []).append(index)
        return listings, is_cut

    def _first(self, room: int, labeled: set[str]) -> Iterator[tuple[str, list[DiffLine]]]:
        """The lines that fit, from the files with gold first."""
        for path in sorted(self.files, key=lambda path: path not in labeled):
            lines = self.files[path]
            sizes = list(takewhile(room.__ge__, accumulate(len(line.text) + 2 for line in lines)))
            if sizes:
                yield path, lines[: len(sizes)]
                room -= sizes[-1]
            if len(sizes) < len(lines):
                return

    def _around(self, label: Gold, line: int) -> Listing | None:
        first = max(line - _LINES_AROUND, 1)
        last = min(max(label.end_line or 0, line) + _LINES_AROUND, first + _MOST_LINES)
        lines = [own for own in self.files.get(label.file, ()) if first <= own.position <= last]
        aside = "further on in the change"
        if all(own.number != line for own in lines):
            lines = self._unchanged(label.file, first, last)
            aside = "outside the change" if self.is_whole else "after the change"
        lines = [own._replace(text=own.text[:_LINE_CHARACTERS]) for own in lines]
        lines = [own for own in lines if own.number or len(lines) <= 2 * _MOST_LINES]
        listing = Listing(label.file, lines, {}, aside)
        return listing if _shows(listing, label) else None

    def _unchanged(self, path: str, first: int, last: int) -> list[DiffLine]:
        text = None
        with suppress(NmEvalError):
            text = self.view.file(path) if self.view else None
        if text is None:
            return []
        rows = text.replace("\r", "").split("\n")[:last]
        # The lines before are read too, since a secret may begin there.
        masked = scrub("\n".join(rows), len("\n".join(rows[first - 1 :])), keep_end=True)
        texts = masked.split("\n") if len(rows) >= first else []
        return [DiffLine("kept", own, number) for number, own in enumerate(texts, first)]


def code_of(view: CaseView | None) -> Code:
    if view is None:
        absence = "The case cannot be read from the corpus, so its change is not shown."
        return Code(None, {}, absence=absence)
    try:
        diff = view.diff
    except NmEvalError as error:
        return Code(None, {}, absence=scrub(f"The change cannot be shown: {error}"))
    files = {path: masked(own) for path, own in diff_files(diff[:DIFF_CHARACTERS]).items()}
    return Code(view, files, len(diff) <= DIFF_CHARACTERS)


def _shows(listing: Listing, label: Gold) -> bool:
    return listing.path == label.file and any(own.number == label.line for own in listing.lines)


def _count(files: dict[str, list[DiffLine]]) -> int:
    return sum(map(len, files.values()))
