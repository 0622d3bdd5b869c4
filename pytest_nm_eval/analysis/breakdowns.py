"""Recall, and where it is won and lost: by stratum, by kind of label, and by repeat."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pytest_nm_eval.analysis.stats.intervals import Interval, recall_interval
from pytest_nm_eval.model.case import Strata
from pytest_nm_eval.model.misses import EXPLANATIONS, Reason, misses_of
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import Score

STRATA = tuple(Strata.model_fields)
DIMENSIONS = (*STRATA, "gold_severity", "gold_source")


class Slice(Record):
    """Recall on the true issues that have something in common."""

    cases: int
    true_positive: int
    false_negative: int
    unsettled: int
    recall: float | None
    recall_range: Interval
    interval: Interval | None


class Steadiness(Record):
    """How the true issues fared that were reviewed more than once."""

    always_found: int
    sometimes_found: int
    never_found: int
    # Those that open pairs keep out of all three.
    unsettled: int
    # The share that fared alike in every review; None while any is unsettled.
    agreement: float | None
    recall_by_repeat: dict[str, float | None]


@dataclass(slots=True)
class Tally:
    """A count of true issues, once for each review."""

    found: int = 0
    unsettled: int = 0
    issues: int = 0

    def add(self, found: int, unsettled: int, issues: int = 1) -> None:
        self.found += found
        self.unsettled += unsettled
        self.issues += issues

    def add_score(self, score: Score) -> None:
        self.found += score.true_positive
        self.unsettled += score.unsettled
        self.issues += score.true_issues

    @property
    def missed(self) -> int:
        return self.issues - self.found - self.unsettled

    @property
    def recall(self) -> float | None:
        return None if self.unsettled else share(self.found, self.issues)


def share(part: float | None, whole: int) -> float | None:
    """`part` of `whole`; None if either says nothing."""
    return part / whole if whole and part is not None else None


def recall_of(cases: Collection[Tally]) -> Slice | None:
    """Recall over the cases; None if they have no true issue."""
    total = Tally()
    for case in cases:
        total.add(case.found, case.unsettled, case.issues)
    if not total.issues:
        return None
    # Sorted, so that the order of the results cannot change the rounding.
    worst = best = recall_interval(sorted((case.found, case.issues) for case in cases))
    if total.unsettled:
        best = recall_interval(sorted((c.found + c.unsettled, c.issues) for c in cases))
    return Slice(
        cases=len(cases),
        true_positive=total.found,
        false_negative=total.missed,
        unsettled=total.unsettled,
        recall=total.recall,
        recall_range=(total.found / total.issues, (total.found + total.unsettled) / total.issues),
        interval=worst and best and (min(worst[0], best[0]), max(worst[1], best[1])),
    )


class Breakdowns:
    """The true issues of graded results, tallied in one pass."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._strata = defaultdict[tuple[str, Strata], Tally](Tally)
        self._repeats = defaultdict[int, Tally](Tally)
        # By case, and by the label's index, severity and source.
        self._issues = defaultdict[tuple[str, int, str, str], Tally](Tally)
        for result in results:
            review, score = result.review, result.score
            if not score.true_issues:
                continue
            self._repeats[review.repeat].add_score(score)
            if review.strata:
                self._strata[review.case_id, review.strata].add_score(score)
            still_open = score.open_labels
            for index, (label, finding) in enumerate(result.judged_gold()):
                if label.is_true_issue:
                    tally = self._issues[review.case_id, index, label.severity, label.source]
                    tally.add(finding is not None, index in still_open)

    def slices(self) -> dict[str, dict[str, Slice]]:
        """For each of DIMENSIONS, the slice of each value."""
        cases = defaultdict[tuple[str, str], dict[str, Tally]](lambda: defaultdict(Tally))

        def count(dimension: str, value: str, case_id: str, tally: Tally) -> None:
            cases[dimension, value][case_id].add(tally.found, tally.unsettled, tally.issues)

        for (case_id, strata), tally in self._strata.items():
            for name in STRATA:
                count(name, getattr(strata, name), case_id, tally)
        for (case_id, _, severity, source), tally in self._issues.items():
            count("gold_severity", severity or "none", case_id, tally)
            count("gold_source", _kind_of(source), case_id, tally)
        slices: dict[str, dict[str, Slice]] = {dimension: {} for dimension in DIMENSIONS}
        for (dimension, value), own in sorted(cases.items()):
            if recall := recall_of(own.values()):
                slices[dimension][value] = recall
        return slices

    def steadiness(self) -> Steadiness | None:
        """How alike the reviews of a case are; None if there is nothing to compare."""
        repeated = [tally for tally in self._issues.values() if tally.issues > 1]
        if not repeated and len(self._repeats) < 2:
            return None
        always = sum(tally.found == tally.issues for tally in repeated)
        never = sum(tally.missed == tally.issues for tally in repeated)
        sometimes = sum(tally.found > 0 and tally.missed > 0 for tally in repeated)
        unsettled = len(repeated) - always - never - sometimes
        return Steadiness(
            always_found=always,
            sometimes_found=sometimes,
            never_found=never,
            unsettled=unsettled,
            agreement=None if unsettled else share(always + never, len(repeated)),
            recall_by_repeat={str(n): tally.recall for n, tally in sorted(self._repeats.items())},
        )


def misses_by_reason(results: Sequence[Result]) -> dict[Reason, int]:
    """How many of the graded results' false negatives have each reason."""
    counts = dict.fromkeys(EXPLANATIONS, 0)
    for result in results:
        if unexplained := result.score.false_negative:
            for miss in misses_of(result):
                counts[miss.reason] += 1
                unexplained -= 1
            counts["failed" if result.review.failed else "unknown"] += max(0, unexplained)
    return counts


def _kind_of(source: str) -> str:
    """A source without its author, address or model, which would make a slice of each label."""
    return source.partition(",")[0].partition(" by ")[0] or "none"
