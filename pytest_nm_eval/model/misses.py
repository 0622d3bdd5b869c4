"""Why a review missed a true issue, as far as the evidence tells."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from pytest_nm_eval.model.finding import Finding, plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review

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
