"""Reusing a stored score while it is valid, and grading again when it is not."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from pytest_nm_eval.grading import BUILT_IN
from pytest_nm_eval.grading.grader import FindGrader, Grader, costs_money, grade_review
from pytest_nm_eval.grading.judge import verdicts_of
from pytest_nm_eval.messages import counted
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.record import group
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.score import Score, grader_title


@dataclass(frozen=True)
class UnaskedGrader:
    """Stands for a grader that cannot be asked now, whose stored scores still count."""

    version: int | str
    reason: str = "is not installed"

    def grade(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Score:
        reason = f"{grader_title(self.version)} {self.reason}"
        return Score(grader_version=self.version, ungraded=reason)


def rescored(
    result: Result, grader: Grader, gold: tuple[Gold, ...] | None = None, *, check: bool = False
) -> Result:
    """The result under `grader` and `gold`, by default its own; ungraded if that cannot be had.

    With `check`, even a valid score is computed again if that is free, since anyone may have
    edited a ledger's counts. A line whose checksum holds needs no check.
    """
    review, score = result.review, result.score
    gold = result.gold if gold is None else gold
    same_grader = score.grader_version == grader.version
    # A record stored without its labels is trusted if its counts agree with `gold`.
    same_labels = result.gold == gold or (result.gold is None and score.fits(gold or ()))
    stands = same_grader and same_labels and not score.ungraded
    if gold is not None and review.gradable_findings is not None:
        unsure = result.gold is None or (score.without_change and result.case is not None)
        ask_again = score.judge_error and costs_money(grader)
        suspect = check and not result.is_unedited and costs_money(grader) is False
        if not stands or unsure or ask_again or suspect:
            fresh = grade_review(review, gold, grader, result.case, verdicts_of(result))
            if not (stands and fresh.score.ungraded):
                return fresh
    if stands or (same_grader and gold is None):
        return result if result.gold is gold else replace(result, gold=gold)
    if review.gradable_findings is not None:
        reason = "the labels are not at hand"
    elif same_grader:
        reason = "the labels have changed, and no findings were kept"
    else:
        reason = "no findings were kept"
    return Result(review, gold, Score(grader_version=grader.version, ungraded=reason), result.case)


def with_matches(result: Result, grader: Grader) -> Result:
    """The result graded again if it holds counts and findings, but not which matched which."""
    score = result.score
    if score.matches is not None or score.ungraded or result.gold is None:
        return result
    again = grade_review(result.review, result.gold, grader, result.case, verdicts_of(result))
    return result if again.score.ungraded else again


def scored_alike(results: Sequence[Result], find_grader: FindGrader) -> list[Result]:
    """The results. If one review of a case was scored without the diff, all of them are."""
    without = (result for result in results if result.score.without_change)
    lacking = {(result.review.case_id, result.score.grader_version) for result in without}

    def alike(result: Result) -> Result:
        version = result.score.grader_version
        is_affected = (result.review.case_id, version) in lacking and result.review.findings
        if not is_affected or result.score.without_change or result.gold is None:
            return result
        review = result.review.model_copy(update={"echo": None})
        again = grade_review(review, result.gold, find_grader(version), None, verdicts_of(result))
        return replace(result, score=again.score)

    return list(map(alike, results) if lacking else results)


def without_change_notes(results: Iterable[Result]) -> Iterator[str]:
    if cases := {result.review.case_id for result in results if result.score.without_change}:
        risk = "so what a finding only quotes may count; name the corpus to mend it"
        yield f"{counted(len(cases), 'case')} scored without the change, {risk}"


def one_per_review(results: Iterable[Result], version: int | str | None = None) -> list[Result]:
    """One result for each review: that of grader `version`, else that of `default_version`."""
    once, identity = [], attrgetter("review_id", "run_id", "case_id", "candidate", "repeat")
    for own in group(results, lambda result: identity(result.review)).values():
        # Ledger lines without ids may be different reviews, so all of the chosen version stay.
        if len(own) > 1:
            versions = [result.score.grader_version for result in own]
            chosen = version if version in versions else default_version(versions)
            own = [result for result in own if result.score.grader_version == chosen]
        once += own
    return once


def default_version(versions: Sequence[int | str]) -> int | str | None:
    """Of the graders that scored some results, the newest built-in one, else the first."""
    built_in = (grader.version for grader in reversed(BUILT_IN) if grader.version in versions)
    return next(built_in, versions[0] if versions else None)
