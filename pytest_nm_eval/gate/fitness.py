"""Whether a baseline could have failed a run. One that could not is no evidence for it."""

from collections.abc import Sequence

from pytest_nm_eval.analysis.grouping import group
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.text import counted


class UnfitBaselineError(NmEvalError):
    """The baseline is sound as a file, but cannot judge this run."""

    def __init__(self, candidate: str, fault: str, way_out: str = "record a new one") -> None:
        super().__init__(f"the baseline of {candidate} is unfit: {fault}; {way_out}")


def check_whole(candidate: str, results: Sequence[Result]) -> None:
    """Raise if failures and cuts cost it over a fifth of its plan. A rerun fills gaps."""
    taken_over = {result.review.finishes_run for result in results}
    good = {(r.review.case_id, r.review.repeat) for r in results if not r.review.failed}
    planned = failed = absent = 0
    for own in group(results, lambda result: result.review.cohort).values():
        reviews = [result.review for result in own]
        made = {(review.case_id, review.repeat) for review in reviews}
        meant = max([len(made), *(r.planned or 0 for r in reviews if r.run_id not in taken_over)])
        planned += meant
        failed += len(made - good)
        absent += meant - len(made)
    if 5 * (failed + absent) > planned:
        causes = {"failed": failed, "never came in": absent}
        raise UnfitBaselineError(
            candidate,
            f"it lacks more than a fifth of its {counted(planned, 'planned review')} "
            f"({', '.join(f'{count:,} {cause}' for cause, count in causes.items() if count)})",
            "finish its run with --nm-eval-resume, or record a new one in an empty file",
        )


def check_compared(
    candidate: str, compared: Sequence[Result], *, lacking: int, labeled: int, has_issues: bool
) -> None:
    """Raise unless the `compared` results can speak for a run of `labeled` cases with gold.

    `lacking` counts the baseline's reviews of those cases that failed or have no score.
    """
    cases = len({result.review.case_id for result in compared})
    if 2 * cases < labeled:
        fault = f"only {cases:,} of the run's {labeled:,} labeled cases can be compared with it"
    elif 5 * lacking > (reviews := lacking + len(compared)):
        fault = f"{lacking:,} of its {reviews:,} reviews of these cases failed or have no score"
    elif has_issues and not any(result.score.true_positive for result in compared):
        fault = "it found no true issue in these cases, so no reviewer could do worse"
        raise UnfitBaselineError(candidate, fault, "record a better one, or gate on a floor alone")
    else:
        return
    raise UnfitBaselineError(candidate, fault)
