"""The size of a paired difference, how sure it is, and how many cases it takes to be sure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from pytest_nm_eval.analysis.stats.permutation import Sample, p_of_change

LEVEL = 0.05
POWER = 0.8

_quantile = NormalDist().inv_cdf


@dataclass(frozen=True)
class Difference:
    """A figure on two sides of the same cases. One case gives no interval."""

    cases: int
    before: float
    after: float
    difference: float
    interval: tuple[float, float] | None = None
    # None for a figure that is only estimated.
    p_value: float | None = None


def estimate(samples: Sequence[Sample]) -> Difference:
    """The figure on each side: the sum of the cases' means over the sum of their weights."""
    weight = sum(sample.weight for sample in samples)
    before = sum(fmean(sample.before) for sample in samples) / weight
    after = sum(fmean(sample.after) for sample in samples) / weight
    return Difference(len(samples), before, after, _shift(samples))


def with_interval(samples: Sequence[Sample], *, least_spread: float = 0) -> Difference | None:
    """The difference with its 95% interval over cases; None without a case."""
    if not samples:
        return None
    plain = estimate(samples)
    interval = _interval(samples, LEVEL, least_spread)
    return Difference(plain.cases, plain.before, plain.after, plain.difference, interval)


def with_test(
    samples: Sequence[Sample], *, level: float = LEVEL, limit: float = math.inf
) -> Difference | None:
    """The difference in a count, with its p-value and an interval that lies within `limit`.

    The interval is approximate and the test is not, so the test says whether zero is inside.
    """
    if not samples:
        return None
    plain, p_value = estimate(samples), p_of_change(samples)
    interval = _interval(samples, level, least_spread=1)
    if interval:
        low, high = max(interval[0], -limit), min(interval[1], limit)
        if p_value > level:
            interval = min(low, 0.0), max(high, 0.0)
        else:
            interval = (max(low, 0.0), high) if plain.difference > 0 else (low, min(high, 0.0))
    return Difference(plain.cases, plain.before, plain.after, plain.difference, interval, p_value)


def fewest_cases(level: float) -> int:
    """How many cases must differ, all one way, before a one-sided test can reach `level`."""
    return math.ceil(-math.log2(2 * level))


def detectable_fall(samples: Sequence[Sample], level: float) -> float:
    """The fall that a one-sided test would catch 4 times in 5, if it could catch any."""
    noisy = (_quantile(1 - level) + _quantile(POWER)) * _standard_error(samples, least_spread=1)
    steady = fewest_cases(level) / sum(sample.weight for sample in samples)
    return min(max(noisy, steady), estimate(samples).before)


def more_cases_to_show(samples: Sequence[Sample], size: float) -> int:
    """About how many more cases like these show a true difference of `size`, 4 times in 5."""
    count = len(samples)
    spread = max(1.0, sum(sample.difference**2 for sample in samples))
    error = math.sqrt(spread) / sum(sample.weight for sample in samples)
    needed = count * ((_quantile(1 - LEVEL / 2) + _quantile(POWER)) * error / size) ** 2
    return max(1, math.ceil(needed) - count)


def _shift(samples: Sequence[Sample]) -> float:
    total = math.fsum(sample.difference for sample in samples)
    return round(total / sum(sample.weight for sample in samples), 12) + 0.0


def _standard_error(samples: Sequence[Sample], least_spread: float) -> float:
    """Cases that all agree do not prove that the next would, hence the floor on their spread."""
    count, shift = len(samples), _shift(samples)
    spread = sum((sample.difference - shift * sample.weight) ** 2 for sample in samples)
    variance = max(spread, least_spread) * count / (count - 1)
    return math.sqrt(variance) / sum(sample.weight for sample in samples)


def _interval(
    samples: Sequence[Sample], level: float, least_spread: float
) -> tuple[float, float] | None:
    if len(samples) < 2:
        return None
    from scipy.special import stdtrit

    reach = float(stdtrit(len(samples) - 1, 1 - level / 2)) * _standard_error(samples, least_spread)
    shift = _shift(samples)
    return shift - reach, shift + reach
