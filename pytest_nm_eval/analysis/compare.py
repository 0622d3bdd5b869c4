"""Should one switch from candidate A to candidate B? Every difference is B minus A."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal, NamedTuple

from pydantic import Field

from pytest_nm_eval.analysis.cost import PriceTable, cost_of
from pytest_nm_eval.analysis.grouping import by_candidate, by_grader, variant_labels, variants_named
from pytest_nm_eval.analysis.noise import UNJUDGED, Herding, check_max_noise, herding_of, too_noisy
from pytest_nm_eval.analysis.pairing import (
    CasePair,
    PairedFigures,
    Pairing,
    gap_notes,
    pair_cases,
    under_one_grader,
)
from pytest_nm_eval.analysis.scenarios import Scenario, nearest_zero, open_questions, ways_out
from pytest_nm_eval.analysis.stats import (
    LEVEL,
    Difference,
    PairedSample,
    estimate,
    more_cases_to_show,
    with_interval,
    with_test,
)
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.grading.rescore import with_matches
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.label_origin import was_raised_by
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.text import counted

Advice = Literal["adopt", "reject", "inconclusive", "unsettled"]

# A difference in recall below this is not worth the cases that it would take to show.
WORTH_SHOWING = 0.05
# From fewer cases than this, the number of further cases that are needed is only a rough guess.
FEW_CASES = 10
# Costs that differ by less than this share count as equal.
_SAME_COST = 0.01


class Side(NamedTuple):
    """One variant of a candidate, and its results."""

    label: str
    results: Sequence[Result]
    notes: Sequence[str] = ()


class OwnGold(Record):
    """How many of the compared labels came from each side, and the comparison without those."""

    labels: int
    from_a: int
    from_b: int
    verdict_without: Advice
    recall_without: Difference | None
    verdict_holds: bool


class Together(Record):
    """What one review by each side would find between them, and cost."""

    recall: float | None
    cost_usd: float | None
    tokens: float | None


class Comparison(PairedFigures):
    """Two candidates under one grader, on the cases that both ran."""

    grader_version: int | str
    a: str = Field(exclude=True)
    b: str = Field(exclude=True)
    verdict: Advice
    reason: str
    # The side that costs less for as much recall.
    cheaper: str | None
    # The sides that are too noisy.
    floods: list[str]
    # About how many more cases would show the difference in recall.
    more_cases: int | None
    # Whether real and planted bugs put the same side ahead; None where they cannot tell.
    origins_agree: bool | None
    questions: int
    ways_out: str | None
    # The sides whose findings must be judged before every label counts.
    needs_judging: list[str]
    noise: Difference | None
    tokens: Difference | None
    cost_usd: Difference | None
    duration_ms: Difference | None
    together: Together
    own_gold: OwnGold | None
    herding: dict[str, Herding | None]


class Comparisons(CommandResult):
    """A comparison for each grader version that either side holds."""

    a: str
    b: str
    graders: list[Comparison]


class _Decision(NamedTuple):
    verdict: Advice
    reason: str
    recall: Difference | None
    false_positives: Difference | None
    # The reason for each side that is too noisy.
    floods: dict[str, str]


def compare_by_grader(
    a: Side, b: Side, prices: PriceTable | None = None, max_noise: float | None = None
) -> Comparisons:
    check_max_noise(max_noise)
    first, second = by_grader(a.results), by_grader(b.results)
    sections = []
    for version in by_grader([*a.results, *b.results]):
        sides = Side(a.label, first.get(version, [])), Side(b.label, second.get(version, []))
        sections.append(compare(*sides, version, prices, max_noise))
    notes = [
        f"{side.label} holds more than one grader version "
        f"({', '.join(map(grader_title, versions))}); each has its own verdict"
        for side, versions in ((a, first), (b, second))
        if len(versions) > 1
    ]
    return Comparisons(a=a.label, b=b.label, graders=sections, notes=(*a.notes, *b.notes, *notes))


def compare(
    a: Side,
    b: Side,
    grader_version: int | str,
    prices: PriceTable | None = None,
    max_noise: float | None = None,
) -> Comparison:
    """The comparison of results that all have this grader version."""
    pairing, names = pair_cases(a.results, b.results), (a.label, b.label)
    pairs, scenarios = pairing.pairs, pairing.scenarios
    verdict, reason, recall, false, floods = decision = _decide(pairing, names, max_noise)
    tokens = _per_review(pairs, lambda result: result.review.usage.tokens)
    cost = _per_review(pairs, lambda result: cost_of(result.review, prices))
    more_cases = cheaper = None
    if not pairs:
        reason = "no case in common under this grader"
    elif recall and not _direction(recall):
        # While recall is a range, there is no difference from which to estimate the cases needed.
        if verdict == "inconclusive" and not (floods or pairing.recall_range):
            more_cases = _more_cases(scenarios[0].recall(), recall)
        saving = _saving(names, scenarios, {"dollars": cost, "tokens": tokens})
        if saving and saving[0] not in floods:
            cheaper, reason = saving[0], "{}, and {} is cheaper, by {}".format(reason, *saving)
    paired = [result for pair in pairs for result in (*pair.before, *pair.after)]
    notes = [f"{side} is too noisy: {why}. {UNJUDGED}" for side, why in floods.items()]
    return Comparison(
        grader_version=grader_version,
        a=a.label,
        b=b.label,
        cases=len(pairs),
        verdict=verdict,
        reason=reason,
        cheaper=cheaper,
        floods=list(floods),
        more_cases=more_cases,
        origins_agree=_origins_agree(pairing),
        questions=open_questions(paired),
        ways_out=ways_out(paired) if verdict == "unsettled" else None,
        needs_judging=[names[side] for side in sorted(pairing.unjudged_sides)],
        recall=recall,
        false_positives=false,
        verified_false_alarms=with_test(pairing.verified_false_alarms),
        noise=_per_review(pairs, lambda result: result.score.pending),
        tokens=tokens,
        cost_usd=cost,
        duration_ms=_per_review(pairs, lambda result: result.review.duration_ms),
        together=_together(pairs, cost, tokens),
        own_gold=_own_gold(pairs, decision, names, max_noise),
        herding={side.label: herding_of(side.results) for side in (a, b) if side.results},
        notes=[*notes, *_notes(a, b, pairing)],
        **pairing.figures(),
    )


def _decide(pairing: Pairing, names: Sequence[str], max_noise: float | None) -> _Decision:
    """The verdict that holds in every scenario, with its most cautious figures."""
    each = [_decide_one(own, pairing, names, max_noise) for own in pairing.scenarios]
    floods = {n: why for n, why in each[0].floods.items() if all(n in d.floods for d in each)}
    false = nearest_zero([decision.false_positives for decision in each])
    if len({decision.verdict for decision in each}) > 1:
        reason = "it depends on findings that may or may not be the labeled issues"
        return _Decision("unsettled", reason, None, false, floods)
    reasons = {decision.reason for decision in each}
    reason = each[-1 if each[0].verdict == "reject" else 0].reason
    if len(reasons) > 1 and each[0].verdict == "inconclusive":
        reason = "neither side is clearly better, however the unsettled findings fall"
    return _Decision(each[0].verdict, reason, nearest_zero([d.recall for d in each]), false, floods)


def _decide_one(
    scenario: Scenario, pairing: Pairing, names: Sequence[str], max_noise: float | None
) -> _Decision:
    a, b = names
    recall = with_test(scenario.recall(), limit=1)
    # No review raises more false positives than its case has labels for.
    most = max((case.false_labels for case in scenario.cases), default=0)
    false = with_test(scenario.false_positives(), limit=most)
    floods = too_noisy(dict(zip(names, scenario.noises(), strict=True)), max_noise)
    tested = with_test(pairing.verified_false_alarms) or false
    verdict, reason = _by_the_tests(recall, tested, b)
    winner = {"adopt": b, "reject": a}.get(verdict, b if _direction(recall) > 0 else None)
    loser = int(winner == a)
    doubt = None
    if winner in floods:
        doubt = f"{winner} leads, but is too noisy"
    elif winner and _direction(recall) and _may_lack_labels(scenario, pairing.pairs, loser):
        doubt = f"the lead may rest on findings of {names[loser]} that have no label"
    elif _direction(recall) * _direction(pairing.recall_by_origin.get("real")) < 0:
        doubt = f"{winner} leads on planted bugs, but finds fewer real ones"
    elif verdict == "adopt":
        # Failures on one side, as from an expired login, do not show that the other is better.
        completed = with_test(scenario.without_failures().recall())
        if _by_the_tests(completed, tested, b)[0] != "adopt":
            doubt = "the lead rests on failed reviews; run them again"
    return _Decision("inconclusive" if doubt else verdict, doubt or reason, recall, false, floods)


def _direction(figure: Difference | None) -> int:
    """1 for a significant rise, -1 for a significant fall, else 0."""
    if figure is None or figure.p_value is None or figure.p_value > LEVEL:
        return 0
    return int(math.copysign(1, figure.difference))


def _origins_agree(pairing: Pairing) -> bool | None:
    gaps = [own.difference for own in pairing.recall_by_origin.values() if own]
    if pairing.recall_range and 0 in gaps:
        return None
    # A tie on one kind neither confirms nor contradicts a lead on the other.
    return gaps[0] * gaps[1] >= 0 if len(gaps) == 2 and gaps.count(0) != 1 else None


def _by_the_tests(
    recall: Difference | None, false: Difference | None, b: str
) -> tuple[Advice, str]:
    match _direction(recall), _direction(false):
        case 1, 1:
            return "inconclusive", f"{b} finds more true issues, but raises more false alarms"
        case 1, _:
            return "adopt", f"{b} finds more true issues"
        case -1, _:
            return "reject", f"{b} finds fewer true issues"
        case 0, 1:
            return "reject", f"{b} raises more false alarms, with no clear gain in recall"
        case 0, -1 if recall is not None and recall.difference >= 0:
            return "adopt", f"{b} raises fewer false alarms, and its recall is no lower"
    if recall is None:
        return "inconclusive", "no case in common has a true issue that counts"
    if recall.difference == 0:
        return "inconclusive", "recall is level"
    return "inconclusive", "the difference in recall could be chance"


def _is_hosted_bot(result: Result) -> bool:
    name = result.review.candidate.lower()
    return name.startswith("recorded+") and name != "recorded+original"


def _may_lack_labels(scenario: Scenario, pairs: Sequence[CasePair], side: int) -> bool:
    """Whether the losing side is an imported bot that would not lose if its findings had labels.

    People do not repeat what a bot has said, so labels from their comments lack what it found.
    """
    return (
        _is_hosted_bot((pairs[0].after if side else pairs[0].before)[0])
        and any(label.source.startswith("comment") for pair in pairs for label in pair.gold)
        and _direction(with_test(scenario.found_at_most(side))) != (-1 if side else 1)
    )


def _own_gold(
    pairs: Sequence[CasePair], whole: _Decision, names: Sequence[str], max_noise: float | None
) -> OwnGold | None:
    """None where the results do not tell their labels, or which of them they matched."""
    if not pairs or any(pair.has_labels and not pair.gold for pair in pairs):
        return None
    raised = [
        [{i for i, g in enumerate(pair.gold) if was_raised_by(g, side)} for side in pair.reviews]
        for pair in pairs
    ]
    without = whole
    if any(map(any, raised)):
        both = zip(pairs, raised, strict=True)
        rest = Pairing([replace(pair, excluded=pair.excluded.union(*own)) for pair, own in both])
        without = _decide(rest, names, max_noise)
    return OwnGold(
        labels=sum(len(pair.gold) for pair in pairs),
        from_a=sum(len(from_a) for from_a, _ in raised),
        from_b=sum(len(from_b) for _, from_b in raised),
        verdict_without=without.verdict,
        recall_without=without.recall,
        verdict_holds=without.verdict == whole.verdict,
    )


def _together(
    pairs: Sequence[CasePair], cost: Difference | None, tokens: Difference | None
) -> Together:
    """Its recall is None unless every true issue is known by its label, and settled."""
    changes = (c for pair in pairs if pair.gold for c in pair.changes() if c.is_true_issue)
    found = [1 - (1 - change.before) * (1 - change.after) for change in changes]
    is_known = found and len(found) == sum(pair.counts.issues for pair in pairs)
    return Together(
        recall=fmean(found) if is_known else None,
        cost_usd=cost and cost.before + cost.after,
        tokens=tokens and tokens.before + tokens.after,
    )


def _per_review(pairs: Sequence[CasePair], measure: Callable[[Result], Any]) -> Difference | None:
    """A measure of completed reviews; None if one of them lacks it, as the rest could mislead."""
    samples = []
    for pair in pairs:
        before = [measure(result) for result in pair.before if not result.review.failed]
        after = [measure(result) for result in pair.after if not result.review.failed]
        if before and after:
            samples.append(PairedSample(before, after))
    return None if any(None in (*s.before, *s.after) for s in samples) else with_interval(samples)


def _saving(
    names: Sequence[str], scenarios: Sequence[Scenario], costs: Mapping[str, Difference | None]
) -> tuple[str, str] | None:
    """The cheaper side and what it saves, unless it may trail in recall."""
    for unit, cost in costs.items():
        if cost and not math.isclose(cost.before, cost.after, rel_tol=_SAME_COST):
            side, sign = (names[1], -1) if cost.difference < 0 else (names[0], 1)
            views = [*scenarios, *map(Scenario.without_failures, scenarios)]
            found = filter(None, map(Scenario.recall, views))
            if any(sign * estimate(own).difference >= WORTH_SHOWING for own in found):
                return None
            return side, f"{abs(cost.difference) / max(cost.before, cost.after):.0%} in {unit}"
    return None


def _more_cases(found: Sequence[PairedSample], recall: Difference) -> int:
    """The further cases needed, rounded up to two significant digits, or one from few cases."""
    needed = more_cases_to_show(found, max(abs(recall.difference), WORTH_SHOWING))
    step: int = 10 ** max(0, len(str(needed)) - (1 if len(found) < FEW_CASES else 2))
    return math.ceil(needed / step) * step


def _notes(a: Side, b: Side, pairing: Pairing) -> Iterator[str]:
    paired = {pair.case_id for pair in pairing.pairs}
    yield from pairing.label_notes((a.label, b.label))
    for side, alone in ((a, pairing.only_before), (b, pairing.only_after)):
        if alone and a.results and b.results:
            yield f"{counted(len(alone), 'case')} left out, which only {side.label} ran"
        counting = [r for r in side.results if r.review.case_id in paired or r.score.ungraded]
        yield from gap_notes(side.label, counting)
        if paired and _is_hosted_bot(side.results[0]):
            yield (
                "people do not repeat what a bot has said, so labels from their comments lack what "
                f"{side.label} found first; judge both sides' findings with `nm-eval adjudicate`"
            )
    for reason, count in Counter(pairing.changed.values()).items():
        yield f"{counted(count, 'case')} left out: {reason}"


def sides_named(a: str, b: str, results: list[Result], find_grader: FindGrader) -> list[Side]:
    """Sides A and B of results that come oldest first. One name twice means its two variants."""
    labels = variant_labels(results)
    pools = by_candidate(results, labels)
    first, second = ([labels[v] for v in variants_named(name, labels)] for name in (a, b))
    if first == second and len(first) == 2:
        first, second = first[:1], first[1:]
    for name, found in ((a, first), (b, second)):
        if len(found) > 1:
            raise NmEvalError(
                f"{name} ran with several prompts, commands or set-ups, which are never pooled; "
                f"name one of {', '.join(found)} (oldest first)"
            )
    if first == second:
        raise NmEvalError(f"A and B are both {first[0]}; name two candidates")
    chosen = {own: [_with_matches(r, find_grader) for r in pools[own]] for own in first + second}
    alike, notes = under_one_grader(chosen, find_grader)
    return [Side(first[0], alike[first[0]], notes), Side(second[0], alike[second[0]])]


def _with_matches(result: Result, find_grader: FindGrader) -> Result:
    """Regrade a ledger line that lists no matches, unless that would change its counts."""
    again = with_matches(result, find_grader(result.score.grader_version))
    return again if again is result or again.properties() == result.properties() else result
