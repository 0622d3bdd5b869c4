"""The reviews that a gate compares with, scored as today's are."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pytest_nm_eval.analysis.grouping import Variant, by_case, graded, group
from pytest_nm_eval.analysis.pairing import newest_form, of_form, other_form
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.grading.rescore import RememberingGrader, one_per_review, rescored
from pytest_nm_eval.model.case import CaseView
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import grader_title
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


NOT_RUN = "not in this run"


class Today(NamedTuple):
    """A case as it is now. `gold` is None where the results kept only counts."""

    gold: tuple[Gold, ...] | None
    code_fingerprint: str = ""
    brief_fingerprint: str = ""
    case: CaseView | None = None

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Today":
        """The case as its newest results know it."""
        newest = results[-1]
        return cls(newest.gold if newest.has_gold else (), *newest_form(results), newest.case)


# For each candidate of a run, its cases by id.
Plan = Mapping[str, Mapping[str, Today]]


@dataclass
class Reference:
    """One candidate of the baseline, under today's labels and one grader."""

    candidate: str
    today: Mapping[str, Today]
    results: list[Result] = field(default_factory=list)
    # The reason for each of its cases that gives no result.
    left_out: dict[str, str] = field(default_factory=dict)
    # Its reviews of today's labeled cases that failed, and that have no score.
    failed: int = 0
    ungraded: int = 0
    notes: list[str] = field(default_factory=list)

    def check(self, compared: Sequence[Result]) -> None:
        """Raise unless these of its results could fail the run. With none, the run fails anyway."""
        if compared:
            golds = [case.gold for case in self.today.values() if case.gold != ()]
            check_compared(
                self.candidate,
                compared,
                lacking=self.failed + self.ungraded,
                labeled=len(golds),
                has_issues=any(not gold or any(g.is_true_issue for g in gold) for gold in golds),
            )


class Baseline:
    """A ledger's results, oldest first, less those of the run whose reviews are `judged`."""

    def __init__(self, results: Sequence[Result], judged: Iterable[Review]) -> None:
        others, self._own = _without(results, list(judged))
        self._by_name = group(others, lambda result: result.review.candidate)

    def reference(self, candidate: str, today: Mapping[str, Today], grader: Grader) -> Reference:
        """What `candidate` is compared with on the cases in `today`. Raises if nothing can be."""
        name, own = self._namesake(candidate)
        check_whole(name, own)
        _check_gradable(name, own, grader)
        reference = Reference(name, today)
        grader = RememberingGrader(grader)
        for case_id, results in by_case(own).items():
            if case_id in today:
                _add_case(reference, one_per_review(results, grader.version), grader)
            else:
                reference.left_out[case_id] = NOT_RUN
        notes = {
            f"the baseline holds several prompts or commands of {name}; the last one counts": (
                len(own) < len(self._by_name[name])
            ),
            f"{counted(self._own, 'line')} of the baseline left out: this run's own": self._own,
            f"{counted(reference.failed, 'failed review')} of the baseline left out": (
                reference.failed
            ),
        }
        reference.notes += [note for note, applies in notes.items() if applies]
        return reference

    def _namesake(self, candidate: str) -> tuple[str, list[Result]]:
        """The baseline's candidate of this name or its only one, in its newest variant."""
        if not self._by_name:
            fault = "it holds only the judged run's own reviews, and a run is no worse than itself"
            raise UnfitBaselineError(candidate, fault, "judge a new run, or name another baseline")
        if candidate not in self._by_name and len(self._by_name) > 1:
            but = " but the judged run's own" if self._own else ""
            raise NmEvalError(
                f"the baseline has no candidate {candidate}{but}, and more than one other "
                f"({', '.join(sorted(self._by_name))}); use a baseline with that name, or with "
                "one candidate only"
            )
        name = candidate if candidate in self._by_name else next(iter(self._by_name))
        newest = Variant.of(self._by_name[name][-1].review)
        return name, [r for r in self._by_name[name] if Variant.of(r.review) == newest]


def _without(results: Sequence[Result], judged: Sequence[Review]) -> tuple[list[Result], int]:
    """The results that are no part of the judged run, and how many are.

    A run that was taken over is part of it, unless with another prompt or command.
    """
    ids = {i for review in judged for i in (review.review_id, *review.replaces) if i}
    runs = {(run, Variant.of(r)) for r in judged for run in (r.run_id, r.finishes_run) if run}
    others = [
        result
        for result in results
        if ids.isdisjoint((result.review.review_id, *result.review.replaces))
        and (result.review.run_id, Variant.of(result.review)) not in runs
    ]
    return others, len(results) - len(others)


def _check_gradable(name: str, results: Sequence[Result], grader: Grader) -> None:
    completed = [result for result in results if not result.review.failed]
    versions = dict.fromkeys(result.score.grader_version for result in completed)
    if grader.version not in versions and all(r.review.findings is None for r in completed):
        raise UnfitBaselineError(
            name,
            f"it kept no findings, so {grader_title(grader.version)} cannot score it again",
            f"gate with {' or '.join(map(grader_title, versions))}, which scored it, or record "
            "a new one",
        )


def _add_case(reference: Reference, reviews: Sequence[Result], grader: Grader) -> None:
    case_id = reviews[0].review.case_id
    gold, code, brief, case = reference.today[case_id]
    alike = of_form(reviews, code, brief)
    # Counted as misses, its own failures would lower the bar.
    completed = [result for result in alike if not result.review.failed]
    scored = [rescored(replace(r, case=case), grader, gold, check=True) for r in completed]
    usable = graded(scored)
    reference.results += usable
    if gold != ():
        made_good = {result.review.repeat for result in completed}
        reference.failed += len({result.review.repeat for result in alike} - made_good)
        reference.ungraded += len(scored) - len(usable)
    if not alike:
        reference.left_out[case_id] = other_form(reviews, code, brief)
    elif not scored:
        reference.left_out[case_id] = "its reviews failed"
    elif not usable:
        reference.left_out[case_id] = scored[0].score.ungraded or ""
