"""A review with one grader's score and the labels behind it, and why it missed a true issue."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pytest_nm_eval.model.case import CaseView
from pytest_nm_eval.model.issue import Finding, Gold, plain_path
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import COUNTS, Score
from pytest_nm_eval.model.verdicts import NO_VERDICTS, Verdicts

Outcome = Literal["passed", "missed", "pending", "failed"]


@dataclass(frozen=True, slots=True)
class Result:
    """The unit of all analysis. `gold` is None for a record that kept only its counts."""

    review: Review
    gold: tuple[Gold, ...] | None
    score: Score
    # None where the corpus is not at hand.
    case: CaseView | None = field(default=None, compare=False, repr=False)
    # Whether the ledger line's checksum shows that the score was not edited.
    is_unedited: bool = field(default=False, compare=False, repr=False)

    @property
    def has_gold(self) -> bool:
        if self.gold is not None:
            return bool(self.gold)
        return self.score.true_issues + self.score.false_positive_gold > 0

    @property
    def is_planted(self) -> bool:
        """Whether its case has planted bugs. Its other true issues may be their side effects."""
        return any(label.is_planted for label in self.gold or ())

    @property
    def verdicts(self) -> Verdicts:
        """What `verify` said about its case's findings; nothing if the corpus is not at hand."""
        verdicts = self.case.verdicts if self.case else NO_VERDICTS
        return verdicts.on_code(self.review.code_fingerprint)

    @property
    def outcome(self) -> Outcome:
        if self.review.failed:
            return "failed"
        if self.score.ungraded or self.score.unsettled or not self.has_gold:
            return "pending"
        if self.score.false_negative or self.score.false_positive:
            return "missed"
        # Any open pair left is with a known false positive, so it may yet be a false alarm.
        return "pending" if self.score.open_pairs else "passed"

    @property
    def finding_count(self) -> int:
        if self.review.findings is not None:
            return len(self.review.findings)
        return self.score.true_positive + self.score.false_positive + self.score.pending

    def judged_gold(self) -> list[tuple[Gold, Finding | None]]:
        """Each label with the finding that matched it; empty if that is not known.

        A label without a finding is missed only if it is not among `score.open_labels`.
        """
        findings = self.review.gradable_findings
        if self.gold is None or findings is None or self.score.matches is None:
            return []
        matched = {match.gold: findings[match.finding] for match in self.score.matches}
        return [(label, matched.get(index)) for index, label in enumerate(self.gold)]

    def pending_findings(self) -> list[Finding]:
        """The findings that matched no label; empty if that is not known."""
        if self.score.matches is None:
            return []
        matched = {match.finding for match in self.score.matches}
        return [f for index, f in enumerate(self.review.findings or ()) if index not in matched]

    def properties(self) -> dict[str, Any]:
        """The flat figures of an item's user properties and of a ledger line."""
        review, usage = self.review, self.review.usage
        return {
            "case_id": review.case_id,
            "candidate": review.candidate,
            "repeat": review.repeat,
            "cohort": review.cohort,
            "status": review.status,
            "grader_version": self.score.grader_version,
            "has_finding_gold": self.has_gold,
            **{name: None if self.score.ungraded else getattr(self.score, name) for name in COUNTS},
            "unsettled": None if self.score.ungraded else self.score.unsettled,
            "finding_count": self.finding_count,
            "tokens_reported": usage.tokens is not None,
            **usage.model_dump(),
            "fresh_input_tokens": usage.fresh_input_tokens,
            "duration_ms": review.duration_ms,
            "model": review.model,
            "sandbox": review.sandbox,
        }


@dataclass
class NotedResults:
    """Results, and what their reader should be told about them."""

    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


Reason = Literal["failed", "unseen", "silent", "unmatched", "unknown"]

EXPLANATIONS: dict[Reason, str] = {
    "failed": "the review failed",
    "unseen": "the file was never opened or shown",
    "silent": "the file was seen, and nothing was said there",
    "unmatched": "something was said there that did not match",
    "unknown": "nothing was said there, and the steps do not tell whether the file was seen",
}

_NEAR_LINES = 5
_MARK_DIGITS = 6


class Miss(NamedTuple):
    label: Gold
    reason: Reason
    # The findings in the label's place that did not match it.
    said_there: tuple[Finding, ...] = ()


def file_marks(files: Iterable[str]) -> str:
    """A short hash of each path, small enough for a report to load those of every review."""
    return " ".join(sorted(set(map(_mark, files))))


def misses_of(result: Result) -> Iterator[Miss]:
    """Each true issue that is settled as not found; none if the matches are not known."""
    judged, unsettled = result.judged_gold(), result.score.open_labels
    missed = [
        label
        for index, (label, found) in enumerate(judged)
        if label.is_true_issue and not found and index not in unsettled
    ]
    said = result.review.gradable_findings or ()
    credited = [found for label, found in judged if found and label.is_true_issue] if missed else []
    for label in missed:
        # Skip a finding that matched another true issue, unless it is on this label's exact line.
        there = tuple(
            f
            for f in said
            if _is_at(f, label) and ((f.line and f.line == label.line) or f not in credited)
        )
        yield Miss(label, "unmatched" if there else _silence(result.review, label), there)


# Cached, since a report looks up the same few paths for every review.
_plain_path = lru_cache(maxsize=4096)(plain_path)


@lru_cache(maxsize=4096)
def _mark(file: str) -> str:
    return fingerprint(file)[:_MARK_DIGITS]


def _is_at(finding: Finding, label: Gold) -> bool:
    if not label.file or _plain_path(finding.file) != label.file:
        return False
    if not (finding.line and label.line):
        return True
    return label.line - _NEAR_LINES <= finding.line <= (label.end_line or label.line) + _NEAR_LINES


def _silence(review: Review, label: Gold) -> Reason:
    if review.failed:
        return "failed"
    if not label.file:
        return "unknown"
    named = any(_plain_path(finding.file) == label.file for finding in review.findings or ())
    if named or _mark(label.file) in review.files_seen:
        return "silent"
    return "unseen" if review.tells_every_file else "unknown"
