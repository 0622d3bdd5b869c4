"""A question for a person: a finding that is pending or doubtfully matched, or a proposal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from rapidfuzz import fuzz, utils

from pytest_nm_eval.corpus.commits import Commits, open_commits
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.controls import controls_matching
from pytest_nm_eval.grading.plain import Place
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding, Remark, plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.parsers.diff import DiffLine, diff_files, excerpt

NamedGold = tuple[str, Gold]


def named_gold(gold: Sequence[Gold]) -> list[NamedGold]:
    """Each label with the name by which an answer means it: its id, or else its number."""
    ids = Counter(label.id for label in gold)
    return [(g.id if g.id and ids[g.id] == 1 else f"#{n}", g) for n, g in enumerate(gold, 1)]


class Guess(NamedTuple):
    """The label that the grader took a finding for, or nearly did."""

    label: str
    is_match: bool
    probability: float | None
    # From 0, for a grader that is sure, to 0.5.
    doubt: float


class Sighting(NamedTuple):
    """One finding of one review."""

    result: Result
    position: int
    guess: Guess | None

    @property
    def finding(self) -> Finding:
        return (self.result.review.findings or ())[self.position]

    @property
    def is_match(self) -> bool:
        return self.guess is not None and self.guess.is_match


@dataclass(frozen=True)
class Question:
    """One issue to judge. Its sightings tell which candidates raised it, so never show them."""

    # Also the id of the label that it may become. No reviewer numbers its findings like this.
    id: str
    case: Case
    proposal: Proposal | None = None
    # Equal findings, oldest first.
    sightings: tuple[Sighting, ...] = ()

    @property
    def remarks(self) -> list[Remark]:
        return [self.proposal] if self.proposal else [own.finding for own in self.sightings]

    @property
    def remark(self) -> Remark:
        return self.proposal or self.sightings[0].finding

    @property
    def is_from_controls(self) -> bool:
        """Whether only controls raised it, so that an answer tells nothing of a real reviewer."""
        return {own.result.review.agent for own in self.sightings} == {"control"}

    @property
    def lines(self) -> range:
        """The lines that it is about; none if it names none."""
        first = self.remark.line or 0
        last = (self.proposal and self.proposal.end_line) or first
        return range(first, last + 1) if first > 0 else range(0)

    @property
    def guess(self) -> Guess | None:
        guesses = (own.guess for own in self.sightings if own.guess)
        return max(guesses, key=lambda guess: (guess.is_match, guess.doubt), default=None)

    @property
    def doubt(self) -> float:
        return max((own.guess.doubt for own in self.sightings if own.guess), default=0)

    @property
    def is_match(self) -> bool:
        """Whether the grader has matched it wherever it was said, so that it is not pending."""
        return bool(self.sightings) and all(own.is_match for own in self.sightings)

    def nearest_gold(self) -> list[NamedGold]:
        """The case's labels: the grader's guess, then the likeliest to be the same issue."""
        here, text, guess = Place.of(self.remark), self.remark.description, self.guess

        def likeness(named: NamedGold) -> tuple[bool, float]:
            name, label = named
            there = Place.of(label)
            words = fuzz.token_set_ratio(text, label.description, processor=utils.default_process)
            place = 20 * here.in_same_file(there) + 20 * here.is_near(there)
            return guess is not None and name == guess.label, words + place

        return sorted(named_gold(self.case.gold), key=likeness, reverse=True)


_LINES_AROUND = 3
_MOST_LINES = 12


@dataclass(frozen=True)
class Excerpt:
    """The lines around a question's place, before and after the change; or why there are none."""

    lines: list[DiffLine]
    absence: str = ""


class Evidence:
    """Reads the code of cases. The folder `scratch` must last as long as it does."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._commits: dict[str, Commits] = {}
        # By the id of a case that is open. A case's questions tend to share their files.
        self._diff = lru_cache(maxsize=64)(lambda id_: self._commits[id_].diff())
        self._file = lru_cache(maxsize=64)(lambda id_, path: self._commits[id_].file(path))

    def commits(self, case: Case) -> Commits:
        if case.id not in self._commits:
            # A try that failed may have left its folder behind.
            folder = Path(mkdtemp(dir=self._scratch)) / "git"
            self._commits[case.id] = open_commits(case, folder)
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
        label = Gold(
            file=plain_path(remark.file),
            line=remark.line,
            end_line=question.proposal and question.proposal.end_line,
            description=words or remark.description,
        )
        try:
            self.commits(case)
            return controls_matching([label], self._diff(case.id), case.manifest.intent)[0]
        except NmEvalError:
            return ()
