"""The paired effect on recall of each factor that varies, overall and by stratum."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

from pytest_nm_eval.analysis.figures import as_json
from pytest_nm_eval.analysis.grouping import by_candidate, by_grader, variant_labels
from pytest_nm_eval.analysis.noise import Herding, herding_of
from pytest_nm_eval.analysis.pairing import CasePair, pair_cases, recall_samples, under_one_grader
from pytest_nm_eval.analysis.stats.difference import LEVEL, Difference, with_test
from pytest_nm_eval.analysis.stats.permutation import Sample
from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.model.candidate import EFFORTS
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.text import counted

DEFAULT = "default"
# Most agents bring their own models, so the two often cannot be varied apart.
AGENT_AND_MODEL = "agent and model"
NO_SETUP = "none"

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


class Contrast(NamedTuple):
    """A change of one factor from one level to another."""

    factor: str
    before: str
    after: str


def factors_of(pools: Mapping[str, Sequence[Result]]) -> dict[str, Factors]:
    """The levels of each variant, by its label.

    An edited command, prompt or set-up is a new level, told apart by its fingerprint.
    """
    factors = {label: _named_levels(pool[0].review) for label, pool in pools.items()}
    for factor, key in _FINGERPRINTS.items():
        marks = {label: getattr(pool[0].review, key) for label, pool in pools.items()}
        namesakes = defaultdict(set)
        for label, own in factors.items():
            namesakes[getattr(own, factor)].add(marks[label])
        for label, own in factors.items():
            level = getattr(own, factor)
            if marks[label] and len(namesakes[level] - {""}) > 1:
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
            levels = ("+".join(getattr(own, name) for name in names) for own in (before, after))
            found[Contrast(" and ".join(names), *levels)].append((first, second))
    kept = list(Factors._fields)
    if not {"agent", "model"} <= {contrast.factor for contrast in found}:
        kept.insert(2, AGENT_AND_MODEL)
    return {c: found[c] for factor in kept for c in found if c.factor == factor}


def varying(factors: Mapping[str, Factors]) -> list[str]:
    return [n for n in Factors._fields if len({getattr(own, n) for own in factors.values()}) > 1]


def _named_levels(review: Review) -> Factors:
    agent, *parts = review.candidate.split("+")
    setup = review.setup or NO_SETUP
    if review.agent:
        model, effort, prompt = review.requested_model, review.effort, review.prompt
        return Factors(review.agent, model or DEFAULT, effort or DEFAULT, prompt or DEFAULT, setup)
    # A record from elsewhere has only its name to tell.
    model = parts.pop(0) if parts else DEFAULT
    effort = parts.pop(0).lower() if parts and parts[0].lower() in EFFORTS else review.effort
    prompt = "+".join(part for part in parts if part != review.setup) or review.prompt
    return Factors(agent, model, effort or DEFAULT, prompt or DEFAULT, setup)


def _order(own: Factors) -> tuple[object, ...]:
    """An effect reads from the default to the other level, and from less effort to more."""
    effort = EFFORTS.index(own.effort) if own.effort in EFFORTS else -1
    prompt = not own.prompt.startswith(DEFAULT), own.prompt
    return own.agent, own.model, effort, prompt, own.setup != NO_SETUP, own.setup


# A dimension and its value, such as ("lang", "go"); None stands for all cases.
Stratum = tuple[str, str] | None

# Strata are many and small. With an equal share each, they would drown the overall effects.
_OVERALL_SHARE = 0.8


@dataclass(frozen=True)
class Estimate:
    """A difference in recall. Its interval and `adjusted_p_value` allow for all comparisons."""

    recall: Difference
    adjusted_p_value: float

    @property
    def significant(self) -> bool:
        return self.adjusted_p_value <= LEVEL

    def to_json(self) -> dict[str, Any]:
        return {**as_json(self.recall), **as_json(self, "adjusted_p_value", "significant")}


@dataclass(frozen=True)
class Effect:
    contrast: Contrast
    overall: Estimate
    strata: dict[tuple[str, str], Estimate]

    def to_json(self) -> dict[str, Any]:
        return {
            "factor": self.contrast.factor,
            "from": self.contrast.before,
            "to": self.contrast.after,
            **self.overall.to_json(),
            "strata": [
                {"dimension": dimension, "value": value, **own.to_json()}
                for (dimension, value), own in self.strata.items()
            ],
        }


@dataclass(frozen=True)
class Effects:
    """The effects under one grader."""

    grader_version: int | str
    effects: list[Effect]
    herding: dict[str, Herding | None]
    notes: list[str]

    @property
    def comparisons(self) -> int:
        return sum(1 + len(effect.strata) for effect in self.effects)

    def to_json(self) -> dict[str, Any]:
        return {
            **as_json(self, "grader_version", "comparisons"),
            "effects": [effect.to_json() for effect in self.effects],
            **as_json(self, "herding", "notes"),
        }


def effects_of(results: Sequence[Result], find_grader: FindGrader) -> list[Effects]:
    """A section for each grader version."""
    labels = variant_labels(results)
    pools, notes = under_one_grader(by_candidate(results, labels), find_grader)
    results = [result for own in pools.values() for result in own]
    return [
        _section(version, by_candidate(own, labels), list(notes))
        for version, own in by_grader(results).items()
    ]


def effects_json(sections: Iterable[Effects]) -> dict[str, Any]:
    return {"schema": REPORT_SCHEMA, "graders": [section.to_json() for section in sections]}


def _section(
    version: int | str, pools: Mapping[str, Sequence[Result]], notes: list[str]
) -> Effects:
    factors = factors_of(pools)
    contrasts = contrasts_of(factors)
    samples = {
        contrast: _samples(p for a, b in pairs for p in pair_cases(pools[a], pools[b]).pairs)
        for contrast, pairs in contrasts.items()
    }
    measured = {contrast: own for contrast, own in samples.items() if own}
    strata = sum(len(own) - 1 for own in measured.values())
    share = _OVERALL_SHARE if strata else 1
    effects = [
        Effect(
            contrast,
            _estimate(own[None], share / len(measured)),
            {s: _estimate(own[s], (1 - share) / strata) for s in sorted(filter(None, own))},
        )
        for contrast, own in measured.items()
    ]
    notes += [
        f"{c.factor} from {c.before} to {c.after}: no case in common has a true issue"
        for c in samples
        if c not in measured
    ]
    notes += _notes(pools, varying(factors), contrasts)
    return Effects(version, effects, {name: herding_of(own) for name, own in pools.items()}, notes)


def _samples(pairs: Iterable[CasePair]) -> dict[Stratum, list[Sample]]:
    """One sample for each case, however many pairs of candidates ran it, under its strata."""
    by_case = defaultdict(list)
    for pair in pairs:
        if pair.true_issues:
            by_case[pair.case_id].append(pair)
    samples: dict[Stratum, list[Sample]] = defaultdict(list)
    for own in by_case.values():
        sample = _merged(recall_samples(own))
        for stratum in (None, *(own[0].after[-1].review.strata or ())):
            samples[stratum].append(sample)
    # A stratum of one case has no interval, and one of all cases repeats the overall effect.
    return {s: own for s, own in samples.items() if s is None or 1 < len(own) < len(by_case)}


def _merged(samples: Sequence[Sample]) -> Sample:
    """Each pair of candidates weighs the same on both sides, so the other factors cancel."""
    if len(samples) == 1:
        return samples[0]
    before, after = [fmean(s.before) for s in samples], [fmean(s.after) for s in samples]
    return Sample(before, after, fmean(sample.weight for sample in samples))


def _estimate(samples: Sequence[Sample], share: float) -> Estimate:
    """Bonferroni's correction, for a comparison that has this share of the error rate."""
    recall = with_test(samples, level=LEVEL * share, limit=1)
    assert recall is not None
    assert recall.p_value is not None
    return Estimate(recall, min(1.0, recall.p_value / share))


def _notes(
    pools: Mapping[str, Sequence[Result]], varied: Sequence[str], contrasts: Iterable[Contrast]
) -> Iterator[str]:
    if not varied:
        yield f"no factor varies: run candidates that differ in one of {', '.join(Factors._fields)}"
    isolated = {contrast.factor for contrast in contrasts}
    for factor in varied:
        if factor not in isolated:
            yield f"{factor} never varies alone, so its own effect cannot be told from the others'"
    for label, pool in pools.items():
        if failed := sum(result.review.failed for result in pool):
            yield f"{counted(failed, 'failed review')} of {label} counted as finding nothing"
        if ungraded := sum(bool(result.score.ungraded) for result in pool):
            yield f"{counted(ungraded, 'ungraded review')} of {label} left out"
