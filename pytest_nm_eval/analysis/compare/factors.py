"""The factors of each candidate, and which candidates differ in one factor alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from pytest_nm_eval.model.candidate import EFFORTS
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review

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
