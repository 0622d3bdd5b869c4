"""The paired effect on recall of each factor that varies, overall and by stratum."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

from pydantic import Field

from pytest_nm_eval.analysis.grouping import by_candidate, by_grader, variant_labels
from pytest_nm_eval.analysis.noise import Herding, herding_of
from pytest_nm_eval.analysis.pairing import CasePair, Pools, gap_notes, pair_cases, under_one_grader
from pytest_nm_eval.analysis.scenarios import Scenario, nearest_zero, ways_out
from pytest_nm_eval.analysis.stats import LEVEL, Interval, PairedSample, p_of_change, with_test
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.model.candidate import EFFORTS
from pytest_nm_eval.model.record import CommandResult, Record, group
from pytest_nm_eval.model.review import Result, Review

_FACTORS = ("agent", "model", "effort", "prompt", "setup")
_DEFAULT, _NO_SETUP = "default", "none"
# The overall effects' share of the 5% error rate. The many effects by stratum share the rest.
_OVERALL_SHARE = 0.8

# A candidate's level of each factor.
_Levels = dict[str, str]
# A factor, its level before, and its level after.
_Contrast = tuple[str, str, str]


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


@dataclass(frozen=True)
class Effects:
    """The effects under one grader."""

    grader_version: int | str
    comparisons: int
    effects: list[Effect]
    herding: dict[str, Herding | None]
    notes: list[str]


class EffectsReport(CommandResult):
    graders: list[Effects]


def effects_of(results: Sequence[Result], find_grader: FindGrader) -> EffectsReport:
    labels = variant_labels(results)
    pools, notes = under_one_grader(by_candidate(results, labels), find_grader)
    sections = by_grader(result for own in pools.values() for result in own)
    graders = [_section(v, by_candidate(own, labels), list(notes)) for v, own in sections.items()]
    return EffectsReport(graders=graders)


def _section(version: int | str, pools: Pools, notes: list[str]) -> Effects:
    levels = _levels({label: own[0].review for label, own in pools.items()})
    contrasts, measured = _contrasts(levels), {}
    for contrast, sides in contrasts.items():
        pairings = [pair_cases(pools[a], pools[b], (a, b)) for a, b in sides]
        notes += [note for own in pairings for note in own.label_notes()]
        if pairs := [pair for own in pairings for pair in own.pairs if pair.counts.issues]:
            measured[contrast] = pairs, _by_stratum(pairs)
        else:
            notes.append("{} from {} to {}: no case in common has a true issue".format(*contrast))
    strata = sum(len(by_stratum) for _, by_stratum in measured.values())
    share, effects = _OVERALL_SHARE if strata else 1, []
    for (factor, old, new), (pairs, by_stratum) in measured.items():
        parts = [
            StratumEffect(dimension=dimension, value=value, **_estimate(own, (1 - share) / strata))
            for (dimension, value), own in by_stratum.items()
        ]
        overall = _estimate(pairs, share / len(measured))
        effects.append(Effect(factor=factor, from_level=old, to_level=new, strata=parts, **overall))
    if any(own.unsettled for effect in effects for own in (effect, *effect.strata)):
        way_out = ways_out([result for own in pools.values() for result in own])
        notes.append(f"to settle the unsettled effects, {way_out}")
    notes += _factor_notes(levels, contrasts)
    notes += [note for label, own in pools.items() for note in gap_notes(label, own)]
    herding = {name: herding_of(own) for name, own in pools.items()}
    return Effects(version, len(effects) + strata, effects, herding, list(dict.fromkeys(notes)))


def _levels(reviews: Mapping[str, Review]) -> dict[str, _Levels]:
    """Each variant's levels. An edited command, prompt or set-up is told apart by fingerprint."""
    levels = {label: _named_levels(review) for label, review in reviews.items()}
    for factor, part in (("agent", "command"), ("prompt", "prompt"), ("setup", "setup")):
        marks = {label: getattr(review, f"{part}_fingerprint") for label, review in reviews.items()}
        known = {(levels[label][factor], mark) for label, mark in marks.items() if mark}
        for label, own in levels.items():
            if marks[label] and sum(level == own[factor] for level, _ in known) > 1:
                own[factor] += f":{marks[label][:6]}"
    return levels


def _named_levels(review: Review) -> _Levels:
    agent, model = review.agent, review.requested_model
    effort, prompt = review.effort, review.prompt
    if not agent:
        # An imported review has only the candidate's name, so read the model and effort from that.
        agent, *parts = review.candidate.split("+")
        model = parts.pop(0) if parts else ""
        effort = parts.pop(0).lower() if parts and parts[0].lower() in EFFORTS else effort
        prompt = "+".join(part for part in parts if part != review.setup) or prompt
    own = agent, model, effort, prompt, review.setup or _NO_SETUP
    return {factor: level or _DEFAULT for factor, level in zip(_FACTORS, own, strict=True)}


def _contrasts(levels: Mapping[str, _Levels]) -> dict[_Contrast, list[tuple[str, str]]]:
    """Each contrast, with the labels of the pairs of variants that differ in it alone."""
    found = defaultdict(list)
    for pair in combinations(levels, 2):
        a, b = sorted(pair, key=lambda label: _order(levels[label]))
        names = [factor for factor in _FACTORS if levels[a][factor] != levels[b][factor]]
        old, new = ("+".join(levels[label][name] for name in names) for label in (a, b))
        found[" and ".join(names), old, new].append((a, b))
    kept = list(_FACTORS)
    # Most agents bring their own models, so the two often cannot be varied apart.
    if not {"agent", "model"} <= {factor for factor, _, _ in found}:
        kept.insert(2, "agent and model")
    return {c: found[c] for factor in kept for c in found if c[0] == factor}


def _order(levels: _Levels) -> tuple[object, ...]:
    """An effect reads from the default to the other level, and from less effort to more."""
    agent, model, effort, prompt, setup = levels.values()
    rank = EFFORTS.index(effort) if effort in EFFORTS else -1
    return agent, model, rank, not prompt.startswith(_DEFAULT), prompt, setup != _NO_SETUP, setup


def _by_stratum(pairs: Sequence[CasePair]) -> dict[tuple[str, str], list[CasePair]]:
    """The pairs under each dimension and value that their case has, such as ("lang", "go")."""
    found, cases = defaultdict(list), len({pair.case_id for pair in pairs})
    for pair in pairs:
        for stratum in pair.after[-1].review.strata or ():
            found[stratum].append(pair)
    # A stratum of one case has no interval, and one of all cases repeats the overall effect.
    return {s: found[s] for s in sorted(found) if 1 < len({p.case_id for p in found[s]}) < cases}


def _samples(scenario: Scenario) -> Iterator[PairedSample]:
    """One for each case. Its pairs of candidates weigh alike, so that the other factors cancel."""
    for cases in group(scenario.cases, lambda case: case.case_id).values():
        own = Scenario(cases).found()
        means = [fmean(s.before) for s in own], [fmean(s.after) for s in own]
        yield own[0] if len(own) == 1 else PairedSample(*means, fmean(s.weight for s in own))


def _estimate(pairs: Sequence[CasePair], share: float) -> dict[str, Any]:
    """The fields of `Estimate`, for a comparison that has this share of the error rate."""
    figures, p_values, signs = [], [], set()
    for scenario in Scenario([pair.counts for pair in pairs]).extremes():
        recall = with_test([*_samples(scenario)], level=LEVEL * share, limit=1)
        assert recall is not None
        # An effect must also hold without failed reviews, whose cause may be an expired login.
        p_value = max(recall.p_value or 0, p_of_change([*_samples(scenario.without_failures())]))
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


def _factor_notes(levels: Mapping[str, _Levels], contrasts: Iterable[_Contrast]) -> Iterator[str]:
    varied = [factor for factor in _FACTORS if len({own[factor] for own in levels.values()}) > 1]
    if not varied:
        yield f"no factor varies: run candidates that differ in one of {', '.join(_FACTORS)}"
    for factor in varied:
        if all(factor != isolated for isolated, _, _ in contrasts):
            yield f"{factor} never varies alone, so its own effect cannot be told from the others'"
