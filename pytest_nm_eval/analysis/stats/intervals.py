"""Confidence intervals: for recall over cases, and for a total from a stratified sample."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable
from typing import NamedTuple

Interval = tuple[float, float]

_Z = 1.959963984540054
_TAIL = 0.025


def recall_interval(cases: Collection[tuple[float, float]]) -> Interval | None:
    """The 95% interval of pooled recall, given each case's (found, issues) over all its reviews.

    It is Wilson's interval on an effective number of cases, which is lower where the cases differ
    in size. Fewer than two cases with an issue give None.
    """
    cases = [(found, issues) for found, issues in cases if issues]
    if len(cases) < 2:
        return None
    sizes = [issues for _, issues in cases]
    all_found, total = sum(found for found, _ in cases), sum(sizes)
    recall = all_found / total
    # Kish's effective sample size, which assumes that a case's issues are all found or all missed.
    count = total**2 / sum(size**2 for size in sizes)
    # The jackknife gives a lower one where large and small cases differ in recall.
    shifts = sum(((all_found - found) / (total - issues) - recall) ** 2 for found, issues in cases)
    if variance := shifts * (1 - 1 / len(cases)) ** 2:
        count = min(count, recall * (1 - recall) / variance or count)
    # A continuity correction, since one large case moves the figure by a large step.
    step = (max(sizes) / total - 1 / len(cases)) / 2
    return _wilson(max(0, recall - step), count)[0], _wilson(min(1, recall + step), count)[1]


def _wilson(mean: float, count: float) -> Interval:
    pull = _Z**2 / count
    centre = mean + pull / 2
    spread = _Z * math.sqrt((mean * (1 - mean) + pull / 4) / count)
    # At either end the bound is exact, which rounding would blur.
    low = (centre - spread) / (1 + pull) if mean > 0 else 0.0
    high = (centre + spread) / (1 + pull) if mean < 1 else 1.0
    return low, high


class StratumSample(NamedTuple):
    """Of `size` findings, `drawn` were drawn at random. Each counts `weight` times."""

    size: int
    drawn: int
    real: int
    unanswered: int = 0
    weight: int = 1


class Total(NamedTuple):
    estimate: float
    low: float
    high: float


def estimate_total(strata: Iterable[StratumSample]) -> Total:
    """How many findings in all the strata are real, with a 95% interval.

    An unanswered one counts as not real, except at the high end. Each stratum has an exact
    hypergeometric interval, and their margins are combined like independent standard errors.
    """
    least = most = below = above = 0.0
    for size, drawn, real, unanswered, weight in strata:
        if not drawn:
            most += weight * size
            continue
        unreal = drawn - real - unanswered
        sure, excluded = size * real / drawn, size * unreal / drawn
        least += weight * sure
        most += weight * (size - excluded)
        below += (weight * (sure - _fewest(size, drawn, real))) ** 2
        above += (weight * (excluded - _fewest(size, drawn, unreal))) ** 2
    # The truth is a whole number, which an end must not miss by a fraction.
    low, high = round(least - math.sqrt(below), 6), round(most + math.sqrt(above), 6)
    return Total(least, math.floor(low), math.ceil(high))


def _fewest(size: int, drawn: int, seen: int) -> int:
    """The lower confidence bound on how many a stratum holds, given `seen` among those drawn."""

    def is_plausible(held: int) -> bool:
        every_draw = _log_choose(size, drawn)
        chances = (
            math.exp(_log_choose(held, n) + _log_choose(size - held, drawn - n) - every_draw)
            for n in range(seen, min(held, drawn) + 1)
        )
        return sum(chances) > _TAIL

    return seen + bisect_left(range(seen, size - (drawn - seen)), True, key=is_plausible)


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
