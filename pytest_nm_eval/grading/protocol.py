"""The protocol of a grader, and scoring a review with one."""

from collections.abc import Callable, Sequence
from typing import Protocol

from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import Score


class Grader(Protocol):
    """Decides which findings are which gold. Its scores never change under one `version`."""

    @property
    def version(self) -> int | str:
        """A number for the built-in graders, and a name for all others."""
        ...

    def grade(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Score:
        """The score of the findings, with its matches."""
        ...


# Gives None for a grader that is not installed.
FindGrader = Callable[[int | str], Grader | None]


def grade_review(review: Review, gold: tuple[Gold, ...], grader: Grader) -> Result:
    """The review's result under these labels. A failed review has found nothing.

    It is ungraded, with the reason, if it kept no findings or the grader breaks.
    """
    findings = review.gradable_findings
    if findings is None:
        reason = "its findings were not kept"
        return Result(review, gold, Score(grader_version=grader.version, ungraded=reason))
    return Result(review, gold, grade_safely(grader, gold, findings))


def grade_safely(grader: Grader, gold: Sequence[Gold], findings: Sequence[Finding]) -> Score:
    """The grader's score; ungraded, with the reason, if the grader breaks."""
    try:
        return grader.grade(gold, findings)
    except Exception as error:  # another party's grader must not cost the user a review
        return Score(grader_version=grader.version, ungraded=f"the grader failed: {error!r}")
