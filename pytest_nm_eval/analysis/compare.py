"""Should one switch from candidate A to candidate B? Every difference is B less A."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from pytest_nm_eval.analysis.cost import PriceTable, cost_of
from pytest_nm_eval.analysis.figures import as_json
from pytest_nm_eval.analysis.grouping import by_candidate, by_grader, variant_labels, version_order
from pytest_nm_eval.analysis.noise import (
    UNJUDGED,
    Herding,
    check_max_noise,
    floods_among,
    herding_of,
)
from pytest_nm_eval.analysis.pairing import (
    CasePair,
    Changes,
    Pairing,
    changes_of,
    false_positive_samples,
    pair_cases,
    recall_samples,
    recall_together,
    samples_of,
    under_one_grader,
    without_failures,
)
from pytest_nm_eval.analysis.stats.difference import (
    LEVEL,
    Difference,
    estimate,
    more_cases_to_show,
    with_interval,
    with_test,
)
from pytest_nm_eval.analysis.stats.permutation import Sample
from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.grading.rescore import with_matches
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.text import counted

Advice = Literal["adopt", "reject", "inconclusive"]


class Decision(NamedTuple):
    verdict: Advice
    reason: str
    recall: Difference | None
    false_positives: Difference | None
    # What makes it one, for each side that is a flood.
    floods: dict[str, str]


def decide(pairs: Sequence[CasePair], a: str, b: str, max_noise: float | None) -> Decision:
    recall = with_test(recall_samples(pairs), limit=1)
    # No review raises more known false positives than its case has.
    most = max((pair.false_gold for pair in pairs), default=0)
    false = with_test(false_positive_samples(pairs), limit=most)
    before, after = [r for p in pairs for r in p.before], [r for p in pairs for r in p.after]
    floods = floods_among({a: before, b: after}, max_noise)
    verdict, reason = _by_the_tests(recall, false, b)
    winner = {"adopt": b, "reject": a}.get(verdict, b if direction(recall) > 0 else None)
    if winner in floods:
        verdict, reason = "inconclusive", f"{winner} leads only with a flood of unjudged findings"
    elif verdict == "adopt":
        # A lapsed login on one side says nothing of how well the other reviews.
        completed = with_test(recall_samples(without_failures(pairs)))
        if _by_the_tests(completed, false, b)[0] != "adopt":
            verdict, reason = "inconclusive", "the lead rests on failed reviews; run them again"
    return Decision(verdict, reason, recall, false, floods)


def direction(figure: Difference | None) -> int:
    """1 for a significant rise, -1 for a significant fall, else 0."""
    if figure is None or figure.p_value is None or figure.p_value > LEVEL:
        return 0
    return int(math.copysign(1, figure.difference))


def _by_the_tests(
    recall: Difference | None, false: Difference | None, b: str
) -> tuple[Advice, str]:
    match direction(recall), direction(false):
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


_RECORDED, _ORIGINAL = "recorded+", "recorded+original"
# The sources of the labels that no-mistakes makes from the recorded review's findings.
_FROM_ORIGINAL = ("recorded-user-fix", "recorded-auto-fix-merged", "recorded-shipped-unfixed")


@dataclass(frozen=True)
class OwnGold:
    """How many of the compared labels came from each side, and the comparison without those."""

    labels: int
    from_a: int
    from_b: int
    verdict_without: Advice
    recall_without: Difference | None
    verdict_holds: bool


def own_gold_of(
    pairs: Sequence[CasePair], whole: Decision, decide: Callable[[Sequence[CasePair]], Decision]
) -> OwnGold | None:
    """None where the results do not tell their labels, or which of them they matched."""
    if not pairs or not all(pair.gold is not None for pair in pairs):
        return None
    from_a = [_own(pair.gold or (), pair.before) for pair in pairs]
    from_b = [_own(pair.gold or (), pair.after) for pair in pairs]
    without = whole
    if any(from_a) or any(from_b):
        without = decide([_less(p, a | b) for p, a, b in zip(pairs, from_a, from_b, strict=True)])
    return OwnGold(
        labels=sum(len(pair.gold or ()) for pair in pairs),
        from_a=sum(map(len, from_a)),
        from_b=sum(map(len, from_b)),
        verdict_without=without.verdict,
        recall_without=without.recall,
        verdict_holds=without.verdict == whole.verdict,
    )


def bot_warnings(candidates: Sequence[str]) -> Iterator[str]:
    """The opposite bias, which no figure can show, for each imported bot."""
    for name in candidates:
        if name.startswith(_RECORDED) and name.lower() != _ORIGINAL:
            yield (
                f"people do not repeat what a bot has said, so gold from their comments lacks what "
                f"{name} found first; judge both sides' pending findings with `nm-eval adjudicate`"
            )


def _own(gold: Sequence[Gold], side: Sequence[Result]) -> set[int]:
    name = side[0].review.candidate

    def is_own(label: Gold) -> bool:
        if label.source == "adjudicated" and not label.raised_by:
            # An older label does not say whose finding it was, but has its very words.
            findings = (finding for result in side for finding in result.review.findings or ())
            return any(finding.description == label.description for finding in findings)
        return name in label.raised_by or (
            name.lower() == _ORIGINAL and label.source in _FROM_ORIGINAL
        )

    return {index for index, label in enumerate(gold) if is_own(label)}


def _less(pair: CasePair, dropped: set[int]) -> CasePair:
    """The pair with counts that leave out these labels, and the findings that matched them."""
    kept = {i: label.is_true_issue for i, label in enumerate(pair.gold or ()) if i not in dropped}
    issues = sum(kept.values())

    def recounted(result: Result) -> Result:
        matched = [kept[m.gold] for m in result.score.matches or () if m.gold in kept]
        counts = {
            "true_positive": sum(matched),
            "false_negative": issues - sum(matched),
            "false_positive": len(matched) - sum(matched),
            "false_positive_gold": len(kept) - issues,
        }
        return replace(result, score=result.score.model_copy(update=counts))

    if not dropped:
        return pair
    return CasePair(pair.case_id, [*map(recounted, pair.before)], [*map(recounted, pair.after)])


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


def sides_named(a: str, b: str, results: list[Result], find_grader: FindGrader) -> list[Side]:
    """Sides A and B of results that come oldest first. One name twice means its two variants."""
    pools = by_candidate(results, variant_labels(results))
    sides = [Side(label, own) for label, own in pools.items()]
    chosen = [_naming_issues(side, find_grader) for side in _chosen(a, b, sides, results)]
    alike, notes = under_one_grader({s.label: list(s.results) for s in chosen}, find_grader)
    first, second = alike.items()
    return [Side(*first, notes), Side(*second)]


def _chosen(a: str, b: str, sides: Sequence[Side], oldest_first: list[Result]) -> list[Side]:
    first, second = _named(a, sides), _named(b, sides)
    if [side.label for side in first] == [side.label for side in second] and len(first) == 2:
        return sorted(first, key=lambda side: oldest_first.index(side.results[0]))
    for text, found in ((a, first), (b, second)):
        if len(found) > 1:
            raise NmEvalError(
                f"{text} ran with several prompts, commands or set-ups, which are never pooled; "
                f"name one of {', '.join(map(_dated, found))}"
            )
    if first[0].label == second[0].label:
        raise NmEvalError(f"A and B are both {first[0].label}; name two candidates")
    return first + second


def _named(text: str, sides: Sequence[Side]) -> list[Side]:
    """The side with this label, or all variants of this candidate, in either of its spellings."""
    spellings = [text]
    with suppress(NmEvalError):
        spellings.append(Candidate.parse(text).name)
    for name in spellings:
        if found := [s for s in sides if name in (s.label, s.results[0].review.candidate)]:
            return found
    known = ", ".join(side.label for side in sides)
    raise NmEvalError(f"no results of the candidate {text}; there are results of {known}")


def _dated(side: Side) -> str:
    last = max(result.review.started_at for result in side.results)
    with suppress(OverflowError, OSError):
        if last:
            return (
                f"{side.label} (last run {time.strftime('%Y-%m-%d %H:%M', time.localtime(last))})"
            )
    return side.label


def _naming_issues(side: Side, find_grader: FindGrader) -> Side:
    """Where a ledger line tells no matches, find them, unless that would change its counts."""
    results = []
    for result in side.results:
        again = with_matches(result, find_grader(result.score.grader_version))
        agrees = again is result or again.properties() == result.properties()
        results.append(again if agrees else result)
    return Side(side.label, results)
