"""The paired effect on recall of each factor that varies, overall and by stratum."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import Field

from pytest_nm_eval.analysis.grouping import by_candidate, by_grader, group, variant_labels
from pytest_nm_eval.analysis.noise import Herding, herding_of
from pytest_nm_eval.analysis.pairing import CasePair, gap_notes, pair_cases, under_one_grader
from pytest_nm_eval.analysis.scenarios import Scenario, nearest_zero, scenarios_of, ways_out
from pytest_nm_eval.analysis.stats import LEVEL, Interval, PairedSample, p_of_change, with_test
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.model.candidate import EFFORTS
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review

# A dimension and its value, such as ("lang", "go"); None stands for all cases.
Stratum = tuple[str, str] | None
# A factor, its level before, and its level after.
Contrast = tuple[str, str, str]

DEFAULT = "default"
# Most agents bring their own models, so the two often cannot be varied apart.
AGENT_AND_MODEL = "agent and model"
NO_SETUP = "none"
# The overall effects' share of the 5% error rate. The many effects by stratum share the rest.
_OVERALL_SHARE = 0.8
_FINGERPRINTS = {
    "agent": "command_fingerprint",
    "prompt": "prompt_fingerprint",
    "setup": "setup_fingerprint",
}


class Factors(NamedTuple):
    agent: str
    model: str
    effort: str
    prompt: str
    setup: str


class Estimate(Record):
    """A difference in recall, corrected for all comparisons by Bonferroni's method.

    Where open pairs leave its sign or its significance in doubt, only the range is given.
    """

    cases: int
    before: float | None = None
    after: float | None = None
    difference: float | None = None
    difference_range: Interval
    interval: Interval | None = None
    p_value: float | None = None
    adjusted_p_value: float | None = None
    significant: bool
    unsettled: bool


class StratumEffect(Estimate):
    dimension: str
    value: str


class Effect(Estimate):
    factor: str
    from_level: str = Field(serialization_alias="from")
    to_level: str = Field(serialization_alias="to")
    strata: list[StratumEffect]


class Effects(Record):
    """The effects under one grader."""

    grader_version: int | str
    comparisons: int
    effects: list[Effect]
    herding: dict[str, Herding | None]
    notes: list[str]


class EffectsReport(CommandResult):
    graders: list[Effects]


def factors_of(pools: Mapping[str, Sequence[Result]]) -> dict[str, Factors]:
    """The levels of each variant, by its label.

    An edited command, prompt or set-up is a new level, told apart by its fingerprint.
    """
    factors = {label: _named_levels(pool[0].review) for label, pool in pools.items()}
    for factor, key in _FINGERPRINTS.items():
        marks = {label: getattr(pool[0].review, key) for label, pool in pools.items()}
        marks_of = defaultdict(set)
        for label, own in factors.items():
            marks_of[getattr(own, factor)].add(marks[label])
        for label, own in factors.items():
            level = getattr(own, factor)
            if marks[label] and len(marks_of[level] - {""}) > 1:
                factors[label] = own._replace(**{factor: f"{level}:{marks[label][:6]}"})
    return factors


def contrasts_of(factors: Mapping[str, Factors]) -> dict[Contrast, list[tuple[str, str]]]:
    """Each contrast, with the labels of the pairs of variants that differ in it alone."""
    found = defaultdict(list)
    for pair in combinations(factors, 2):
        first, second = sorted(pair, key=lambda label: _order(factors[label]))
        before, after = factors[first], factors[second]
        names = [n for n in Factors._fields if getattr(before, n) != getattr(after, n)]
        if len(names) == 1 or names == ["agent", "model"]:
            old, new = ("+".join(getattr(own, name) for name in names) for own in (before, after))
            found[" and ".join(names), old, new].append((first, second))
    kept = list(Factors._fields)
    if not {"agent", "model"} <= {factor for factor, _, _ in found}:
        kept.insert(2, AGENT_AND_MODEL)
    return {c: found[c] for factor in kept for c in found if c[0] == factor}


def _named_levels(review: Review) -> Factors:
    agent, *parts = review.candidate.split("+")
    setup = review.setup or NO_SETUP
    if review.agent:
        model, effort, prompt = review.requested_model, review.effort, review.prompt
        return Factors(review.agent, model or DEFAULT, effort or DEFAULT, prompt or DEFAULT, setup)
    # An imported review has only the candidate's name, so read the model and effort from that.
    model = parts.pop(0) if parts else DEFAULT
    effort = parts.pop(0).lower() if parts and parts[0].lower() in EFFORTS else review.effort
    prompt = "+".join(part for part in parts if part != review.setup) or review.prompt
    return Factors(agent, model, effort or DEFAULT, prompt or DEFAULT, setup)


def _order(own: Factors) -> tuple[object, ...]:
    """An effect reads from the default to the other level, and from less effort to more."""
    effort = EFFORTS.index(own.effort) if own.effort in EFFORTS else -1
    prompt = not own.prompt.startswith(DEFAULT), own.prompt
    return own.agent, own.model, effort, prompt, own.setup != NO_SETUP, own.setup


def effects_of(results: Sequence[Result], find_grader: FindGrader) -> EffectsReport:
    labels = variant_labels(results)
    pools, notes = under_one_grader(by_candidate(results, labels), find_grader)
    sections = by_grader(result for own in pools.values() for result in own)
    return EffectsReport(
        graders=[_section(v, by_candidate(own, labels), list(notes)) for v, own in sections.items()]
    )


def _section(
    version: int | str, pools: Mapping[str, Sequence[Result]], notes: list[str]
) -> Effects:
    factors = factors_of(pools)
    contrasts, measured = contrasts_of(factors), {}
    for contrast, sides in contrasts.items():
        pairs = []
        for a, b in sides:
            pairing = pair_cases(pools[a], pools[b])
            pairs += pairing.pairs
            notes += pairing.label_notes((a, b))
        if by_stratum := _by_stratum(pairs):
            measured[contrast] = by_stratum
        else:
            notes.append("{} from {} to {}: no case in common has a true issue".format(*contrast))
    strata = sum(len(own) - 1 for own in measured.values())
    share = _OVERALL_SHARE if strata else 1
    effects = [
        Effect(
            factor=factor,
            from_level=before,
            to_level=after,
            strata=[
                StratumEffect(dimension=s[0], value=s[1], **_estimate(own[s], (1 - share) / strata))
                for s in sorted(filter(None, own))
            ],
            **_estimate(own[None], share / len(measured)),
        )
        for (factor, before, after), own in measured.items()
    ]
    if any(own.unsettled for effect in effects for own in (effect, *effect.strata)):
        way_out = ways_out([result for own in pools.values() for result in own])
        notes.append(f"to settle the unsettled effects, {way_out}")
    notes += _factor_notes(factors, contrasts)
    notes += [note for label, own in pools.items() for note in gap_notes(label, own)]
    return Effects(
        grader_version=version,
        comparisons=len(effects) + strata,
        effects=effects,
        herding={name: herding_of(own) for name, own in pools.items()},
        notes=list(dict.fromkeys(notes)),
    )


def _by_stratum(pairs: Iterable[CasePair]) -> dict[Stratum, list[CasePair]]:
    """The pairs that have a true issue, under each stratum of their case."""
    found: dict[Stratum, list[CasePair]] = defaultdict(list)
    for pair in pairs:
        if pair.counts.issues:
            for stratum in (None, *(pair.after[-1].review.strata or ())):
                found[stratum].append(pair)
    cases = {stratum: len({pair.case_id for pair in own}) for stratum, own in found.items()}
    # A stratum of one case has no interval, and one of all cases repeats the overall effect.
    return {s: own for s, own in found.items() if s is None or 1 < cases[s] < cases[None]}


def _samples(scenario: Scenario) -> list[PairedSample]:
    """One sample for each case, however many pairs of candidates ran it."""
    by_case = group(scenario.cases, lambda case: case.case_id)
    return [_merged(Scenario(own).recall()) for own in by_case.values()]


def _merged(samples: Sequence[PairedSample]) -> PairedSample:
    """Each pair of candidates weighs the same on both sides, so the other factors cancel."""
    if len(samples) == 1:
        return samples[0]
    before, after = [fmean(s.before) for s in samples], [fmean(s.after) for s in samples]
    return PairedSample(before, after, fmean(sample.weight for sample in samples))


def _estimate(pairs: Sequence[CasePair], share: float) -> dict[str, Any]:
    """The fields of `Estimate`, for a comparison that has this share of the error rate."""
    figures, p_values, signs = [], [], set()
    for scenario in scenarios_of([pair.counts for pair in pairs]):
        recall = with_test(_samples(scenario), level=LEVEL * share, limit=1)
        assert recall is not None
        # An effect must also hold without failed reviews, whose cause may be an expired login.
        p_value = max(recall.p_value or 0, p_of_change(_samples(scenario.without_failures())))
        figures.append(recall)
        p_values.append(min(1.0, p_value / share))
        signs.add(math.copysign(p_values[-1] <= LEVEL, recall.difference))
    cautious = nearest_zero(figures) if len(signs) == 1 else None
    known = {**dict(cautious), "adjusted_p_value": max(p_values)} if cautious else {}
    return known | {
        "cases": figures[0].cases,
        "difference_range": (figures[0].difference, figures[-1].difference),
        "significant": signs in ({1}, {-1}),
        "unsettled": len(signs) > 1,
    }


def _factor_notes(factors: Mapping[str, Factors], contrasts: Iterable[Contrast]) -> Iterator[str]:
    varied = [n for n in Factors._fields if len({getattr(own, n) for own in factors.values()}) > 1]
    if not varied:
        yield f"no factor varies: run candidates that differ in one of {', '.join(Factors._fields)}"
    isolated = {factor for factor, _, _ in contrasts}
    for factor in varied:
        if factor not in isolated:
            yield f"{factor} never varies alone, so its own effect cannot be told from the others'"
