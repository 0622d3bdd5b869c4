"""A question for a person, about a finding or a proposal, and the code that is shown with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from rapidfuzz import fuzz, utils

from pytest_nm_eval.analysis.precision import words_of
from pytest_nm_eval.corpus.commits import Commits, open_commits
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.controls import controls_matching
from pytest_nm_eval.grading.plain import Place, plain
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding, Remark, plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.parsers.diff import DiffLine, diff_files, excerpt

_LINES_AROUND = 3
_MOST_LINES = 12

NamedGold = tuple[str, Gold]


def named_gold(gold: Sequence[Gold]) -> list[NamedGold]:
    """Each label with the name that an answer uses for it: its id, or else its number."""
    ids = Counter(label.id for label in gold)
    return [(g.id if g.id and ids[g.id] == 1 else f"#{n}", g) for n, g in enumerate(gold, 1)]


def is_unconfirmed(label: Gold) -> bool:
    """Whether the verifier made the label, and no person has said that a finding reports it."""
    return label.is_from_verifier and all(wording.labelled_by for wording in label.same_as)


class Guess(NamedTuple):
    """A label that the grader matched with a finding, or thinks may match it."""

    label: str
    is_match: bool
    probability: float | None
    # The grader's doubt about the match: from 0 (sure) to 0.5.
    doubt: float = 0
    # Whether the pair is unsettled, so that the figures wait for an answer.
    is_open: bool = False


class FindingInReview(NamedTuple):
    result: Result
    position: int
    guesses: tuple[Guess, ...] = ()

    @property
    def finding(self) -> Finding:
        return (self.result.review.findings or ())[self.position]

    @property
    def is_match(self) -> bool:
        return any(guess.is_match for guess in self.guesses)


@dataclass(frozen=True)
class Question:
    """A proposal or a finding to judge. Never show `occurrences`, which name the candidates."""

    # Also the id of the label that it may become.
    id: str
    case: Case
    proposal: Proposal | None = None
    # The same finding in each review that has it, oldest first.
    occurrences: tuple[FindingInReview, ...] = ()
    # Whether to hide the matches and the labels that would give the verifier's verdict away.
    is_blind: bool = False

    @property
    def remarks(self) -> list[Remark]:
        """Every wording that an answer settles."""
        if not self.proposal:
            return [own.finding for own in self.occurrences]
        same = (Remark(file=own.file, description=own.description) for own in self.proposal.same_as)
        return [self.proposal, *same]

    @property
    def remark(self) -> Remark:
        return self.proposal or self.occurrences[0].finding

    @property
    def lines(self) -> range:
        """The lines that it is about; empty if it names none."""
        first = self.remark.line or 0
        last = (self.proposal and self.proposal.end_line) or first
        return range(first, last + 1) if first > 0 else range(0)

    @property
    def guesses(self) -> list[Guess]:
        """Open pairs, then matches, then doubts. In each group the likeliest comes first."""
        guesses = (guess for own in self.occurrences for guess in own.guesses)
        if self.is_blind:
            hidden = self.model_labels
            guesses = (g for g in guesses if not (g.is_match or g.label in hidden))
        return sorted(guesses, key=lambda g: (not g.is_open, not g.is_match, -(g.probability or 0)))

    @property
    def guess(self) -> Guess | None:
        return next(iter(self.guesses), None)

    @property
    def open_labels(self) -> list[str]:
        """The labels that form an unsettled pair with this finding, the likeliest first."""
        return list(dict.fromkeys(guess.label for guess in self.guesses if guess.is_open))

    @property
    def is_match(self) -> bool:
        """Whether it is matched in every review that has it, and has no unsettled pair."""
        is_matched = all(own.is_match for own in self.occurrences)
        return is_matched and not (self.proposal or self.open_labels or self.is_blind)

    @property
    def is_verified(self) -> bool:
        return any(own.result.verdicts.by_model(own.finding) for own in self.occurrences)

    @property
    def model_labels(self) -> list[str]:
        """The names of the labels that `verify --accept` made, and that no person has confirmed."""
        return [name for name, label in named_gold(self.case.gold) if is_unconfirmed(label)]

    @property
    def label_to_confirm(self) -> str | None:
        """The one of `model_labels` that was made of this finding. `real` confirms it."""
        said = words_of(self.remark)
        has_it = (n for n, g in named_gold(self.case.gold) if said in map(words_of, g.same_as))
        return next((name for name in has_it if name in self.model_labels), None)

    def nearest_gold(self) -> list[NamedGold]:
        """The case's labels: the grader's guesses, then those most like this in words and place."""
        here, text = Place.of(self.remark), self.remark.description
        guessed = [guess.label for guess in self.guesses]

        def order(named: NamedGold) -> tuple[int, float]:
            name, label = named
            there = Place.of(label)
            words = fuzz.token_set_ratio(text, label.description, processor=utils.default_process)
            place = 20 * here.in_same_file(there) + 20 * here.is_near(there)
            return [*guessed, name].index(name), -(words + place)

        hidden = self.model_labels if self.is_blind else ()
        return sorted(
            (own for own in named_gold(self.case.gold) if own[0] not in hidden), key=order
        )


class Excerpt(NamedTuple):
    """The lines around a question's place, with secrets masked; or why there are none."""

    lines: list[DiffLine]
    absence: str = ""


class CodeReader:
    """Reads the code of cases. The folder `scratch` must last as long as the reader does."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._commits: dict[str, Commits] = {}
        # Cached by case id, since a case's questions tend to share their files.
        self._diff = lru_cache(maxsize=64)(lambda id_: self._commits[id_].diff())
        self._file = lru_cache(maxsize=64)(lambda id_, path: self._commits[id_].file(path))

    def commits(self, case: Case) -> Commits:
        if case.id not in self._commits:
            # A new folder each time, since a try that failed may have left files behind.
            self._commits[case.id] = open_commits(case, Path(mkdtemp(dir=self._scratch)) / "git")
        return self._commits[case.id]

    def excerpt(self, question: Question) -> Excerpt:
        lines, file = question.lines, plain_path(question.remark.file)
        if not (file and lines):
            return Excerpt([], "it names no line")
        first = max(lines.start - _LINES_AROUND, 1)
        window = range(first, min(lines.stop + _LINES_AROUND, first + _MOST_LINES))
        try:
            self.commits(question.case)
            text = self._file(question.case.id, file)
            change = diff_files(self._diff(question.case.id)).get(file, [])
        except NmEvalError as error:
            return Excerpt([], str(error))
        shown = [] if text is None else excerpt(text, change, window)
        return Excerpt(shown, "" if shown else "the code has no such line")

    def controls(self, question: Question, words: str = "") -> tuple[str, ...]:
        """The controls that would be credited with this issue in these words, or in its own."""
        remark, case = question.remark, question.case
        place = {"file": plain_path(remark.file), "line": remark.line}
        label = Gold.model_validate({**place, "description": words or remark.description})
        try:
            self.commits(case)
            diff, intent = self._diff(case.id), case.manifest.intent
        except NmEvalError:
            return ()
        # Only a copy matches without a judge or a person, so the slow check is seldom needed.
        is_copy = plain(label.description) in plain(f"{diff} {intent}")
        return controls_matching([label], diff, intent)[0] if is_copy else ()
