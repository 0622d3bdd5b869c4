"""Where recall is won and lost: by stratum, by the gold's severity and source, and by repeat."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_nm_eval.analysis.figures import share
from pytest_nm_eval.analysis.stats.intervals import Interval, wilson
from pytest_nm_eval.model.case import Strata
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.misses import EXPLANATIONS, Reason, misses_of
from pytest_nm_eval.model.result import Result

STRATA = tuple(Strata.model_fields)
DIMENSIONS = (*STRATA, "gold_severity", "gold_source")


@dataclass(frozen=True)
class Slice:
    """Recall on the true issues that have something in common."""

    cases: int
    true_positive: int
    false_negative: int
    recall: float
    interval: Interval | None


@dataclass(frozen=True)
class Steadiness:
    """How the true issues fared that were reviewed more than once."""

    always_found: int
    sometimes_found: int
    never_found: int
    # The share of them that had the same fate in every review.
    agreement: float | None
    recall_by_repeat: dict[str, float]


@dataclass(slots=True)
class _Tally:
    found: int = 0
    issues: int = 0

    def add(self, found: int, issues: int = 1) -> None:
        self.found += found
        self.issues += issues


def breakdowns_of(results: Sequence[Result]) -> dict[str, dict[str, Slice]]:
    """For each of DIMENSIONS, the slice of each value, as far as the graded results tell."""
    by_stratum: dict[tuple[str, Strata], _Tally] = defaultdict(_Tally)
    tallies: dict[tuple[str, str], dict[str, _Tally]] = defaultdict(lambda: defaultdict(_Tally))
    for result in results:
        review, score = result.review, result.score
        if review.strata and score.true_issues:
            by_stratum[review.case_id, review.strata].add(score.true_positive, score.true_issues)
        for _, label, found in _true_issues(result):
            tallies["gold_severity", label.severity or "none"][review.case_id].add(found)
            tallies["gold_source", _kind_of(label.source)][review.case_id].add(found)
    for (case_id, strata), tally in by_stratum.items():
        for name in STRATA:
            tallies[name, getattr(strata, name)][case_id].add(tally.found, tally.issues)
    breakdowns: dict[str, dict[str, Slice]] = {dimension: {} for dimension in DIMENSIONS}
    for dimension, value in sorted(tallies):
        breakdowns[dimension][value] = _slice(list(tallies[dimension, value].values()))
    return breakdowns


def steadiness_of(results: Sequence[Result]) -> Steadiness | None:
    """How alike the graded reviews of a case are; None if there is nothing to compare."""
    issues: dict[tuple[str, int], _Tally] = defaultdict(_Tally)
    repeats: dict[int, _Tally] = defaultdict(_Tally)
    for result in results:
        if result.score.true_issues:
            repeats[result.review.repeat].add(result.score.true_positive, result.score.true_issues)
        for index, _, found in _true_issues(result):
            issues[result.review.case_id, index].add(found)
    repeated = [tally for tally in issues.values() if tally.issues > 1]
    if not repeated and len(repeats) < 2:
        return None
    always = sum(tally.found == tally.issues for tally in repeated)
    never = sum(tally.found == 0 for tally in repeated)
    return Steadiness(
        always_found=always,
        sometimes_found=len(repeated) - always - never,
        never_found=never,
        agreement=share(always + never, len(repeated)),
        recall_by_repeat={str(n): repeats[n].found / repeats[n].issues for n in sorted(repeats)},
    )


def misses_by_reason(results: Sequence[Result]) -> dict[Reason, int]:
    """How many of the graded results' false negatives have each reason."""
    counts = dict.fromkeys(EXPLANATIONS, 0)
    for result in results:
        if untold := result.score.false_negative:
            for miss in misses_of(result):
                counts[miss.reason] += 1
                untold -= 1
            counts["failed" if result.review.failed else "unknown"] += max(0, untold)
    return counts


def _true_issues(result: Result) -> Iterator[tuple[int, Gold, bool]]:
    for index, (label, finding) in enumerate(result.judged_gold()):
        if label.is_true_issue:
            yield index, label, finding is not None


def _kind_of(source: str) -> str:
    """A source less its author, address or model, which would make a slice of each label."""
    return source.partition(",")[0].partition(" by ")[0] or "none"


def _slice(cases: Sequence[_Tally]) -> Slice:
    found, issues = sum(case.found for case in cases), sum(case.issues for case in cases)
    interval = wilson([case.found / case.issues for case in cases])
    return Slice(len(cases), found, issues - found, found / issues, interval)
