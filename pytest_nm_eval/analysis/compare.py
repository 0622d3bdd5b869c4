"""Should one switch from candidate A to candidate B? Every difference is B minus A."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from pytest_nm_eval.analysis import pairing, stats
from pytest_nm_eval.analysis.cost import cost_of
from pytest_nm_eval.analysis.grouping import by_candidate, by_grader, variant_labels, variants_named
from pytest_nm_eval.analysis.noise import UNJUDGED, Herding, herding_of, too_noisy
from pytest_nm_eval.analysis.pairing import CasePair, PairedFigures, Pairing, Pools
from pytest_nm_eval.analysis.scenarios import Scenario, nearest_zero, open_questions, ways_out
from pytest_nm_eval.analysis.stats import Difference, PairedSample, with_test
from pytest_nm_eval.analysis.summary import ReportOptions
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.grading.rescore import with_matches
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.label_origin import was_raised_by
from pytest_nm_eval.model.record import CommandResult
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.score import grader_title

Advice = Literal["adopt", "reject", "inconclusive", "unsettled"]

# A difference in recall below this is not worth the cases that it would take to show.
WORTH_SHOWING = 0.05
# From fewer cases than this, the number of further cases that are needed is only a rough guess.
FEW_CASES = 10
# Costs that differ by less than this share count as equal.
_SAME_COST = 0.01


@dataclass(frozen=True)
class OwnGold:
    """How many of the compared labels came from each side, and the comparison without those."""

    labels: int
    from_a: int
    from_b: int
    verdict_without: Advice
    recall_without: Difference | None
    verdict_holds: bool


@dataclass(frozen=True)
class Together:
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


def pools_named(
    a: str, b: str, results: list[Result], find_grader: FindGrader
) -> tuple[Pools, list[str]]:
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
    return pairing.under_one_grader(chosen, find_grader)


def _with_matches(result: Result, find_grader: FindGrader) -> Result:
    """Regrade a ledger line that lists no matches, unless that would change its counts."""
    again = with_matches(result, find_grader(result.score.grader_version))
    return again if again is result or again.properties() == result.properties() else result


def compare_by_grader(pools: Pools, notes: list[str], options: ReportOptions) -> Comparisons:
    a, b = pools
    held, sections = {label: by_grader(own) for label, own in pools.items()}, []
    for version in by_grader([*pools[a], *pools[b]]):
        sides = {label: own.get(version, []) for label, own in held.items()}
        sections.append(compare(sides, version, options))
    for label, own in held.items():
        if len(own) > 1:
            versions = f"more than one grader version ({', '.join(map(grader_title, own))})"
            notes.append(f"{label} holds {versions}; each has its own verdict")
    return Comparisons(a=a, b=b, graders=sections, notes=tuple(notes))


def compare(pools: Pools, grader_version: int | str, options: ReportOptions) -> Comparison:
    """The comparison of two pools, A and then B, whose results all have this grader version."""
    a, b = pools
    paired = pairing.pair_cases(pools[a], pools[b], (a, b))
    pairs, scenarios, max_noise = paired.pairs, paired.scenarios, options.max_noise
    verdict, reason, recall = _decide(paired, max_noise)
    noisy = [too_noisy(scenario.noises(paired.names), max_noise) for scenario in scenarios]
    floods = {side: why for side, why in noisy[0].items() if all(side in own for own in noisy)}
    tokens = _per_review(pairs, lambda result: result.review.usage.tokens)
    cost = _per_review(pairs, lambda result: cost_of(result.review, options.prices))
    more_cases = cheaper = None
    if recall and not _direction(recall):
        # While recall is a range, there is no difference from which to estimate the cases needed.
        if verdict == "inconclusive" and not (floods or paired.recall_range):
            more_cases = _more_cases(scenarios[0].found(), recall)
        saving = _saving(paired, {"dollars": cost, "tokens": tokens})
        if saving and saving[0] not in floods:
            cheaper, reason = saving[0], "{}, and {} is cheaper, by {}".format(reason, *saving)
    totals = (own.before + own.after if own else None for own in (cost, tokens))
    results = [result for pair in pairs for result in (*pair.before, *pair.after)]
    notes = [f"{side} is too noisy: {why}. {UNJUDGED}" for side, why in floods.items()]
    return Comparison(
        grader_version=grader_version,
        a=a,
        b=b,
        cases=len(pairs),
        verdict=verdict,
        reason=reason if pairs else "no case in common under this grader",
        cheaper=cheaper,
        floods=list(floods),
        more_cases=more_cases,
        origins_agree=_origins_agree(paired),
        questions=open_questions(results),
        ways_out=ways_out(results) if verdict == "unsettled" else None,
        needs_judging=paired.needs_judging,
        recall=recall,
        false_positives=nearest_zero(map(_false_positives, scenarios)),
        verified_false_alarms=with_test(paired.verified_false_alarms),
        noise=_per_review(pairs, lambda result: result.score.pending),
        tokens=tokens,
        cost_usd=cost,
        duration_ms=_per_review(pairs, lambda result: result.review.duration_ms),
        together=Together(_recall_together(pairs), *totals),
        own_gold=_own_gold(paired, verdict, max_noise),
        herding={label: herding_of(own) for label, own in pools.items() if own},
        notes=[*notes, *paired.label_notes(), *_notes(pools, paired)],
        **paired.figures(),
    )


def _decide(paired: Pairing, max_noise: float | None) -> tuple[Advice, str, Difference | None]:
    """The verdict that holds in every scenario, its reason, and the most cautious recall."""
    each = [_advice(scenario, paired, max_noise) for scenario in paired.scenarios]
    verdict, reason = each[-1 if each[0][0] == "reject" else 0]
    if any(other != verdict for other, _ in each):
        return "unsettled", "it depends on findings that may or may not be the labeled issues", None
    if verdict == "inconclusive" and len(set(each)) > 1:
        reason = "neither side is clearly better, however the unsettled findings fall"
    return verdict, reason, paired.recall


def _advice(scenario: Scenario, paired: Pairing, max_noise: float | None) -> tuple[Advice, str]:
    """The verdict of the tests in one scenario, unless something puts the lead in doubt."""
    (a, b), lead = paired.names, _direction(scenario.recall)
    false = with_test(paired.verified_false_alarms) or _false_positives(scenario)
    verdict, reason = _by_tests(scenario.recall, false, b)
    winner = {"adopt": b, "reject": a}.get(verdict, b if lead > 0 else None)
    if winner in too_noisy(scenario.noises(paired.names), max_noise):
        return "inconclusive", f"{winner} leads, but is too noisy"
    if lead and _may_lack_labels(scenario, paired.pairs, loser := int(lead < 0)):
        unlabeled = f"findings of {paired.names[loser]} that have no label"
        return "inconclusive", f"the lead may rest on {unlabeled}"
    if paired.by_origin and lead * _direction(paired.by_origin["real"].recall) < 0:
        return "inconclusive", f"{winner} leads on planted bugs, but finds fewer real ones"
    # Failures on one side, as from an expired login, do not show that the other is better.
    completed = scenario.without_failures()
    if verdict == "adopt" and _by_tests(completed.recall, false, b)[0] != "adopt":
        return "inconclusive", "the lead rests on failed reviews; run them again"
    return verdict, reason


def _by_tests(recall: Difference | None, false: Difference | None, b: str) -> tuple[Advice, str]:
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


def _direction(figure: Difference | None) -> int:
    """1 for a significant rise, -1 for a significant fall, else 0."""
    if figure is None or figure.p_value is None or figure.p_value > stats.LEVEL:
        return 0
    return int(math.copysign(1, figure.difference))


def _false_positives(scenario: Scenario) -> Difference | None:
    # No review raises more false positives than its case has labels for.
    most = max((case.false_labels for case in scenario.cases), default=0)
    return with_test(scenario.false_positives(), limit=most)


def _origins_agree(paired: Pairing) -> bool | None:
    gaps = [own.recall.difference for own in paired.by_origin.values() if own.recall]
    # A tie on one kind, or one that open pairs may break, says nothing of a lead on the other.
    if len(gaps) < 2 or (0 in gaps and (any(gaps) or paired.recall_range)):
        return None
    return gaps[0] * gaps[1] >= 0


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


def _own_gold(paired: Pairing, verdict: Advice, max_noise: float | None) -> OwnGold | None:
    """None where the results do not tell their labels, or which of them they matched."""
    if not paired.pairs or any(pair.has_labels and not pair.gold for pair in paired.pairs):
        return None
    rest, from_a, from_b = [], 0, 0
    for pair in paired.pairs:
        a, b = ({i for i, g in enumerate(pair.gold) if was_raised_by(g, s)} for s in pair.reviews)
        rest.append(replace(pair, excluded=pair.excluded | a | b))
        from_a, from_b = from_a + len(a), from_b + len(b)
    without = Pairing(rest, paired.names) if from_a or from_b else paired
    advice, _, recall = _decide(without, max_noise)
    labels = sum(len(pair.gold) for pair in rest)
    return OwnGold(labels, from_a, from_b, advice, recall, verdict_holds=advice == verdict)


def _recall_together(pairs: Sequence[CasePair]) -> float | None:
    """None unless every true issue is known by its label, and settled."""
    changes = (change for pair in pairs if pair.gold for change in pair.changes(of_issues=True))
    found = [1 - (1 - change.before) * (1 - change.after) for change in changes]
    return fmean(found) if found and len(found) == sum(p.counts.issues for p in pairs) else None


def _per_review(pairs: Sequence[CasePair], measure: Callable[[Result], Any]) -> Difference | None:
    """A measure of completed reviews; None if one of them lacks it, as the rest could mislead."""
    samples = []
    for pair in pairs:
        before = [measure(result) for result in pair.before if not result.review.failed]
        after = [measure(result) for result in pair.after if not result.review.failed]
        if before and after:
            samples.append(PairedSample(before, after))
    is_known = not any(None in (*sample.before, *sample.after) for sample in samples)
    return stats.with_interval(samples) if is_known else None


def _saving(paired: Pairing, costs: Mapping[str, Difference | None]) -> tuple[str, str] | None:
    """The cheaper side and what it saves, unless it may trail in recall."""
    for unit, cost in costs.items():
        if cost and not math.isclose(cost.before, cost.after, rel_tol=_SAME_COST):
            side, sign = (paired.names[1], -1) if cost.difference < 0 else (paired.names[0], 1)
            views = [*paired.scenarios, *map(Scenario.without_failures, paired.scenarios)]
            if any(own.recall and sign * own.recall.difference >= WORTH_SHOWING for own in views):
                return None
            return side, f"{abs(cost.difference) / max(cost.before, cost.after):.0%} in {unit}"
    return None


def _more_cases(found: Sequence[PairedSample], recall: Difference) -> int:
    """The further cases needed, rounded up to two significant digits, or one from few cases."""
    needed = stats.more_cases_to_show(found, max(abs(recall.difference), WORTH_SHOWING))
    step: int = 10 ** max(0, len(str(needed)) - (1 if len(found) < FEW_CASES else 2))
    return math.ceil(needed / step) * step


def _notes(pools: Pools, paired: Pairing) -> Iterator[str]:
    common = {pair.case_id for pair in paired.pairs}
    for side, alone in zip(pools, (paired.only_before, paired.only_after), strict=True):
        if alone and all(pools.values()):
            yield f"{counted(len(alone), 'case')} left out, which only {side} ran"
        counting = [r for r in pools[side] if r.review.case_id in common or r.score.ungraded]
        yield from pairing.gap_notes(side, counting)
        if common and _is_hosted_bot(pools[side][0]):
            yield (
                "people do not repeat what a bot has said, so labels from their comments lack what "
                f"{side} found first; judge both sides' findings with `nm-eval adjudicate`"
            )
    for reason, count in Counter(paired.changed.values()).items():
        yield f"{counted(count, 'case')} left out: {reason}"
