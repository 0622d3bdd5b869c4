"""Should one switch from candidate A to candidate B? Every difference is B less A."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pytest_nm_eval.analysis.compare.case_pairs import (
    CasePair,
    Pairing,
    pair_cases,
    recall_samples,
    samples_of,
    without_failures,
)
from pytest_nm_eval.analysis.compare.changes import Changes, changes_of, recall_together
from pytest_nm_eval.analysis.compare.flood import UNJUDGED, check_max_noise
from pytest_nm_eval.analysis.compare.herding import Herding, herding_of
from pytest_nm_eval.analysis.compare.own_gold import OwnGold, bot_warnings, own_gold_of
from pytest_nm_eval.analysis.compare.rule import Advice, decide, direction
from pytest_nm_eval.analysis.grouping import by_grader, version_order
from pytest_nm_eval.analysis.json_form import as_json
from pytest_nm_eval.analysis.prices import PriceTable, cost_of
from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.stats.difference import Difference, estimate, more_cases_to_show, with_interval
from pytest_nm_eval.stats.permutation import Sample
from pytest_nm_eval.text import counted

# A difference in recall below this is not worth the cases that it would take to show.
_WORTH_SHOWING = 0.05
# Fewer cases than this say little of how much the next ones would vary.
_FEW_CASES = 10
_SAME_COST = 0.01


class Side(NamedTuple):
    """One variant of a candidate, and its results."""

    label: str
    results: Sequence[Result]
    notes: Sequence[str] = ()


class Shortfall(NamedTuple):
    """About how many more cases would show a difference in recall of this size."""

    more_cases: int
    difference: float
    # Whether it rests on so few cases that only its order of size means anything.
    is_rough: bool


@dataclass(frozen=True)
class Together:
    """What one review by each side would find between them, and cost."""

    recall: float | None
    cost_usd: float | None
    tokens: float | None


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
    # The side that costs less for as much recall, which `reason` names too.
    cheaper: str | None
    # The sides whose unmatched findings are a flood.
    floods: list[str]
    # By JSON key. A figure without evidence is None.
    differences: dict[str, Difference | None]
    together: Together
    own_gold: OwnGold | None
    changes: Changes
    herding: dict[str, Herding | None]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        first = ("grader_version", "cases", "verdict", "reason", "cheaper", "floods")
        return {
            **as_json(self, *first),
            "more_cases": self.shortfall and self.shortfall.more_cases,
            **as_json(self.differences),
            **self.changes.to_json(),
            **as_json(self, "together", "own_gold", "herding", "notes"),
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


def compare_by_grader(
    a: Side, b: Side, prices: PriceTable | None = None, max_noise: float | None = None
) -> Comparisons:
    check_max_noise(max_noise)
    first, second = by_grader(a.results), by_grader(b.results)
    sections = [
        compare(
            Side(a.label, first.get(v, [])), Side(b.label, second.get(v, [])), v, prices, max_noise
        )
        for v in sorted(first.keys() | second.keys(), key=version_order)
    ]
    notes = [
        f"{side.label} holds more than one grader version "
        f"({', '.join(map(grader_title, versions))}); each has its own verdict"
        for side, versions in ((a, first), (b, second))
        if len(versions) > 1
    ]
    return Comparisons(a.label, b.label, sections, [*a.notes, *b.notes, *notes])


def compare(
    a: Side,
    b: Side,
    grader_version: int | str,
    prices: PriceTable | None = None,
    max_noise: float | None = None,
) -> Comparison:
    """The comparison of results that all have this grader version."""
    pairing = pair_cases(a.results, b.results)
    pairs, completed = pairing.pairs, without_failures(pairing.pairs)
    rule = partial(decide, a=a.label, b=b.label, max_noise=max_noise)
    verdict, reason, recall, false, floods = decision = rule(pairs)
    costs = _costs(completed, prices)
    shortfall = cheaper = None
    if not pairs:
        absent = next((side.label for side in (a, b) if not side.results), None)
        reason = f"{absent} has no results under this grader" if absent else "no case in common"
    elif recall and not direction(recall):
        if verdict == "inconclusive" and not floods:
            size = max(abs(recall.difference), _WORTH_SHOWING)
            shortfall = _shortfall(recall_samples(pairs), size)
        if (saving := _saving(a.label, b.label, pairs, costs)) and saving[0] not in floods:
            cheaper, reason = saving[0], "{}, and {} is cheaper, by {}".format(reason, *saving)
    notes = [f"{side} is a flood: {why}. {UNJUDGED}" for side, why in floods.items()]
    return Comparison(
        grader_version=grader_version,
        a=a.label,
        b=b.label,
        cases=len(pairs),
        verdict=verdict,
        reason=reason,
        shortfall=shortfall,
        cheaper=cheaper,
        floods=list(floods),
        differences={
            "recall": recall,
            "false_positives": false,
            "noise": with_interval(samples_of(completed, lambda result: result.score.pending)),
            **costs,
        },
        together=Together(recall_together(pairs), _sum(costs["cost_usd"]), _sum(costs["tokens"])),
        own_gold=own_gold_of(pairs, decision, rule),
        changes=changes_of(pairs),
        herding={side.label: herding_of(side.results) for side in (a, b) if side.results},
        notes=[*notes, *_notes(a, b, pairing)],
    )


def _sum(figure: Difference | None) -> float | None:
    return None if figure is None else figure.before + figure.after


def _saving(
    a: str, b: str, pairs: Sequence[CasePair], costs: Mapping[str, Difference | None]
) -> tuple[str, str] | None:
    """The cheaper side and what it saves, unless it trails in recall, failures counted or not."""
    for key, unit in (("cost_usd", "dollars"), ("tokens", "tokens")):
        cost = costs[key]
        if cost and not math.isclose(cost.before, cost.after, rel_tol=_SAME_COST):
            side, sign = (b, -1) if cost.difference < 0 else (a, 1)
            found = filter(None, map(recall_samples, (pairs, without_failures(pairs))))
            if any(sign * estimate(own).difference >= _WORTH_SHOWING for own in found):
                return None
            return side, f"{abs(cost.difference) / max(cost.before, cost.after):.0%} in {unit}"
    return None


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


def _notes(a: Side, b: Side, pairing: Pairing) -> Iterator[str]:
    paired = {pair.case_id for pair in pairing.pairs}
    for side, alone in ((a, pairing.only_before), (b, pairing.only_after)):
        if alone and a.results and b.results:
            yield f"{counted(len(alone), 'case')} left out, which only {side.label} ran"
        if failed := sum(r.review.failed and r.review.case_id in paired for r in side.results):
            yield f"{counted(failed, 'failed review')} of {side.label} counted as finding nothing"
        if ungraded := sum(bool(result.score.ungraded) for result in side.results):
            yield f"{counted(ungraded, 'ungraded review')} of {side.label} left out"
    yield from pairing.unlike_notes()
    if paired:
        yield from bot_warnings([side.results[0].review.candidate for side in (a, b)])
