"""Should one switch from candidate A to candidate B? Every difference is B less A."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pytest_nm_eval.analysis.compare.case_pairs import (
    CasePair,
    Pairing,
    false_positive_samples,
    pair_cases,
    recall_samples,
    samples_of,
    without_failures,
)
from pytest_nm_eval.analysis.compare.changes import Changes, changes_of
from pytest_nm_eval.analysis.compare.herding import Herding, herding_of
from pytest_nm_eval.analysis.grouping import by_grader, version_order
from pytest_nm_eval.analysis.prices import PriceTable, cost_of
from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.stats.difference import (
    LEVEL,
    Difference,
    more_cases_to_show,
    with_interval,
    with_test,
)
from pytest_nm_eval.stats.permutation import Sample
from pytest_nm_eval.text import counted

Advice = Literal["adopt", "reject", "inconclusive"]

# A difference in recall below this is not worth the cases that it would take to show.
_WORTH_SHOWING = 0.05
# Fewer cases than this say little of how much the next ones would vary.
_FEW_CASES = 10


class Side(NamedTuple):
    """One variant of a candidate, and its results."""

    label: str
    results: Sequence[Result]


class Shortfall(NamedTuple):
    """About how many more cases would show a difference in recall of this size."""

    more_cases: int
    difference: float
    # Whether it rests on so few cases that only its order of size means anything.
    is_rough: bool


@dataclass(frozen=True)
class Comparison:
    """Two candidates under one grader, on the cases that both ran."""

    grader_version: int | str
    a: str
    b: str
    cases: int
    verdict: Advice
    reason: str
    shortfall: Shortfall | None
    # By JSON key. A figure without evidence is None.
    differences: dict[str, Difference | None]
    changes: Changes
    herding: dict[str, Herding | None]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "grader_version": self.grader_version,
            "cases": self.cases,
            "verdict": self.verdict,
            "reason": self.reason,
            "more_cases": self.shortfall and self.shortfall.more_cases,
            **{name: own and own.to_json() for name, own in self.differences.items()},
            **self.changes.to_json(),
            "herding": {label: own and own.to_json() for label, own in self.herding.items()},
            "notes": self.notes,
        }


@dataclass(frozen=True)
class Comparisons:
    """A comparison for each grader version that either side holds."""

    a: str
    b: str
    sections: list[Comparison]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        graders = [section.to_json() for section in self.sections]
        return {"schema": REPORT_SCHEMA, "a": self.a, "b": self.b, "graders": graders}


def compare_by_grader(a: Side, b: Side, prices: PriceTable | None = None) -> Comparisons:
    first, second = by_grader(a.results), by_grader(b.results)
    sections = [
        compare(Side(a.label, first.get(v, [])), Side(b.label, second.get(v, [])), v, prices)
        for v in sorted(first.keys() | second.keys(), key=version_order)
    ]
    notes = [
        f"{side.label} holds more than one grader version "
        f"({', '.join(map(grader_title, versions))}); each has its own verdict"
        for side, versions in ((a, first), (b, second))
        if len(versions) > 1
    ]
    return Comparisons(a.label, b.label, sections, notes)


def compare(
    a: Side, b: Side, grader_version: int | str, prices: PriceTable | None = None
) -> Comparison:
    """The comparison of results that all have this grader version."""
    pairing = pair_cases(a.results, b.results)
    pairs, completed = pairing.pairs, without_failures(pairing.pairs)
    found = recall_samples(pairs)
    recall = with_test(found, limit=1)
    false = with_test(false_positive_samples(pairs), limit=_most_false_positives(pairs))
    verdict, reason = _verdict(recall, false, b.label)
    shortfall = None
    if not pairs:
        absent = next((side.label for side in (a, b) if not side.results), None)
        reason = f"{absent} has no results under this grader" if absent else "no case in common"
    elif verdict == "adopt" and not _holds_without_failures(completed, false):
        verdict, reason = "inconclusive", "the lead rests on failed replays; run them again"
    elif verdict == "inconclusive" and recall and not _direction(recall):
        shortfall = _shortfall(found, max(abs(recall.difference), _WORTH_SHOWING))
    noise = samples_of(completed, lambda result: result.score.pending)
    return Comparison(
        grader_version=grader_version,
        a=a.label,
        b=b.label,
        cases=len(pairs),
        verdict=verdict,
        reason=reason,
        shortfall=shortfall,
        differences={
            "recall": recall,
            "false_positives": false,
            "noise": with_interval(noise),
            **_costs(completed, prices),
        },
        changes=changes_of(pairs),
        herding={side.label: herding_of(side.results) for side in (a, b) if side.results},
        notes=list(_notes(a, b, pairing)),
    )


def _most_false_positives(pairs: Sequence[CasePair]) -> int:
    """No review raises more known false positives than its case has."""
    return max((pair.false_gold for pair in pairs), default=0)


def _shortfall(found: Sequence[Sample], size: float) -> Shortfall:
    """The number of cases is rounded up to the digits that the evidence bears."""
    needed, is_rough = more_cases_to_show(found, size), len(found) < _FEW_CASES
    step = 10 ** max(0, len(str(needed)) - (1 if is_rough else 2))
    return Shortfall(math.ceil(needed / step) * step, size, is_rough)


def _costs(pairs: Sequence[CasePair], prices: PriceTable | None) -> dict[str, Difference | None]:
    return {
        "tokens": with_interval(samples_of(pairs, lambda result: result.review.usage.tokens)),
        "cost_usd": with_interval(samples_of(pairs, lambda r: cost_of(r.review, prices))),
        "duration_ms": with_interval(samples_of(pairs, lambda result: result.review.duration_ms)),
    }


def _direction(figure: Difference | None) -> int:
    """1 for a significant rise, -1 for a significant fall, else 0."""
    if figure is None or figure.p_value is None or figure.p_value > LEVEL:
        return 0
    return 1 if figure.difference > 0 else -1


def _verdict(recall: Difference | None, false: Difference | None, b: str) -> tuple[Advice, str]:
    match _direction(recall), _direction(false):
        case 1, 1:
            return "inconclusive", f"{b} finds more true issues, but raises more false positives"
        case 1, _:
            return "adopt", f"{b} finds more true issues"
        case -1, _:
            return "reject", f"{b} finds fewer true issues"
        case 0, 1:
            return "reject", f"{b} raises more false positives, with no clear gain in recall"
        case 0, -1 if recall is not None and recall.difference >= 0:
            return "adopt", f"{b} raises fewer false positives, and its recall is no lower"
    if recall is None:
        return "inconclusive", "no case in common has a true issue"
    if recall.difference == 0:
        return "inconclusive", "recall is level"
    return "inconclusive", "the difference in recall could be chance"


def _holds_without_failures(completed: Sequence[CasePair], false: Difference | None) -> bool:
    """A lapsed login on one side says nothing of how well the other reviews."""
    return _verdict(with_test(recall_samples(completed)), false, "")[0] == "adopt"


def _notes(a: Side, b: Side, pairing: Pairing) -> Iterator[str]:
    paired = {pair.case_id for pair in pairing.pairs}
    for side, alone in ((a, pairing.only_before), (b, pairing.only_after)):
        if alone and a.results and b.results:
            yield f"{counted(len(alone), 'case')} left out, which only {side.label} ran"
        if failed := sum(r.review.failed and r.review.case_id in paired for r in side.results):
            yield f"{counted(failed, 'failed replay')} of {side.label} counted as finding nothing"
        if ungraded := sum(bool(result.score.ungraded) for result in side.results):
            yield f"{counted(ungraded, 'ungraded review')} of {side.label} left out"
    yield from pairing.unlike_notes()
