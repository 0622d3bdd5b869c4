"""The paired permutation test with its power, and confidence intervals.

The test assumes nothing about the shape of the data, so it holds with few cases, with ties, and
for a reviewer that never varies.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from pytest_nm_eval.model.record import Record

Interval = tuple[float, float]

LEVEL = 0.05
POWER = 0.8

quantile = NormalDist().inv_cdf
_Z = quantile(1 - LEVEL / 2)

# The differences that chance could give in one case, each with its probability.
_Distribution = Sequence[tuple[float, float]]

# Past this many differing cases, the normal approximation replaces the exact test.
_EXACT_CASES = 100
# With more reviews than this on both sides, a case's difference is near enough to symmetric.
_SHUFFLED_REVIEWS = 10
# Differences are rounded to sixtieths, which is exact for the means of up to six repeats.
_STEPS = 60
_TINY = 1e-9


class PairedSample(NamedTuple):
    """One case's values on two sides, one for each review. `weight` is its share of a ratio."""

    before: Sequence[float]
    after: Sequence[float]
    weight: float = 1

    @property
    def difference(self) -> float:
        difference = sum(self.after) / len(self.after) - sum(self.before) / len(self.before)
        return difference if abs(difference) > _TINY else 0.0


class Difference(Record):
    """A figure on two sides of the same cases. One case gives no interval."""

    cases: int
    before: float
    after: float
    difference: float
    interval: Interval | None = None
    # None for a figure that is only estimated.
    p_value: float | None = None


def p_of_fall(samples: Sequence[PairedSample]) -> float:
    """The one-sided mid-p value of a fall in the total; 1 where no case differs.

    Each case's difference has its sign flipped, so a case counts once however often it ran. Where
    the sides ran a case unequally often its difference is skewed, and flipping can mislead: then
    the fall must also stand out when each case's reviews are shuffled between the sides.
    """
    if not any(sample.difference for sample in samples):
        return 1.0
    flipped = _lower_tail(samples, _flipped)
    if all(len(sample.before) == len(sample.after) for sample in samples):
        return flipped
    return max(flipped, _lower_tail(samples, _shuffled))


def p_of_rise(samples: Sequence[PairedSample]) -> float:
    """The one-sided mid-p value of a rise in the total."""
    return p_of_fall([PairedSample(s.after, s.before) for s in samples])


def has_power(samples: Sequence[PairedSample], level: float) -> bool:
    """Whether the test would reach `level` if every value of `after` were zero."""
    return p_of_fall([PairedSample(s.before, [0] * len(s.after)) for s in samples]) <= level


def p_of_change(samples: Sequence[PairedSample]) -> float:
    """The two-sided mid-p value."""
    fell = sum(sample.difference for sample in samples) < 0
    return min(1.0, 2 * (p_of_fall(samples) if fell else p_of_rise(samples)))


def _flipped(sample: PairedSample) -> _Distribution:
    difference = sample.difference
    return [(difference, 0.5), (-difference, 0.5)] if difference else [(0.0, 1.0)]


def _shuffled(sample: PairedSample) -> _Distribution:
    """The differences over all ways to split the case's reviews between the sides."""
    fewer, more = sorted((len(sample.before), len(sample.after)))
    if fewer > _SHUFFLED_REVIEWS:
        return _flipped(sample)
    values = [*sample.before, *sample.after]
    draws: dict[tuple[int, float], int] = {(0, 0): 1}
    for value, copies in Counter(values).items():
        grown: dict[tuple[int, float], int] = defaultdict(int)
        for (size, total), ways in draws.items():
            for taken in range(min(copies, fewer - size) + 1):
                grown[size + taken, total + taken * value] += ways * math.comb(copies, taken)
        draws = grown
    sign = 1 if len(sample.after) == fewer else -1
    whole, all_draws = sum(values), math.comb(len(values), fewer)
    return [
        (sign * (total / fewer - (whole - total) / more), ways / all_draws)
        for (size, total), ways in draws.items()
        if size == fewer
    ]


def _lower_tail(
    samples: Sequence[PairedSample], distribution_of: Callable[[PairedSample], _Distribution]
) -> float:
    """The chance of a lower total, plus half that of the same total."""
    cases = [(s.difference, chances) for s in samples if len(chances := distribution_of(s)) > 1]
    if len(cases) > _EXACT_CASES:
        variance = sum(value**2 * chance for _, chances in cases for value, chance in chances)
        return math.erfc(-sum(seen for seen, _ in cases) / math.sqrt(2 * variance)) / 2
    # Coarser steps for large counts keep the number of possible totals small.
    largest = max(abs(value) for _, chances in cases for value, _ in chances)
    scale = _STEPS / math.ceil(largest / 10)

    def steps(value: float) -> int:
        return round(round(value * scale, 6))

    totals = {0: 1.0}
    for _, chances in cases:
        grown: dict[int, float] = defaultdict(float)
        for value, chance in chances:
            step = steps(value)
            for total, so_far in totals.items():
                grown[total + step] += so_far * chance
        totals = grown
    observed = sum(steps(seen) for seen, _ in cases)
    below = sum(chance for total, chance in totals.items() if total < observed)
    return min(1.0, below + totals[observed] / 2)


def estimate(
    samples: Sequence[PairedSample], interval: Interval | None = None, p_value: float | None = None
) -> Difference:
    """The figure on each side: the sum of the cases' means over the sum of their weights."""
    weight = sum(sample.weight for sample in samples)
    return Difference(
        cases=len(samples),
        before=sum(fmean(sample.before) for sample in samples) / weight,
        after=sum(fmean(sample.after) for sample in samples) / weight,
        difference=_shift(samples),
        interval=interval,
        p_value=p_value,
    )


def with_interval(samples: Sequence[PairedSample]) -> Difference | None:
    """The difference with its 95% interval over cases; None without a case."""
    return estimate(samples, interval=_interval(samples, LEVEL, floor=0)) if samples else None


def with_test(
    samples: Sequence[PairedSample], *, level: float = LEVEL, limit: float = math.inf
) -> Difference | None:
    """The difference in a count, with its p-value and an interval that lies within `limit`.

    The interval is approximate and the test is not, so the test says whether zero is inside.
    """
    if not samples:
        return None
    p_value, interval = p_of_change(samples), _interval(samples, level, floor=1)
    if interval:
        low, high = max(interval[0], -limit), min(interval[1], limit)
        if p_value > level:
            interval = min(low, 0.0), max(high, 0.0)
        else:
            interval = (max(low, 0.0), high) if _shift(samples) > 0 else (low, min(high, 0.0))
    return estimate(samples, interval, p_value)


def fewest_cases(level: float) -> int:
    """How many cases must differ, all one way, before a one-sided test can reach `level`."""
    return math.ceil(-math.log2(2 * level))


def more_cases_to_show(samples: Sequence[PairedSample], size: float) -> int:
    """About how many more cases like these detect a difference of `size` with 80% power."""
    count = len(samples)
    spread = max(1.0, sum(sample.difference**2 for sample in samples))
    error = math.sqrt(spread) / sum(sample.weight for sample in samples)
    needed = count * ((_Z + quantile(POWER)) * error / size) ** 2
    return max(1, math.ceil(needed) - count)


def _shift(samples: Sequence[PairedSample]) -> float:
    total = math.fsum(sample.difference for sample in samples)
    return round(total / sum(sample.weight for sample in samples), 12) + 0.0


def _interval(samples: Sequence[PairedSample], level: float, floor: float) -> Interval | None:
    """Student's interval. A `floor` on the spread keeps it open where few cases differ alike."""
    if (count := len(samples)) < 2:
        return None
    from scipy.special import stdtrit

    shift = _shift(samples)
    spread = sum((sample.difference - shift * sample.weight) ** 2 for sample in samples)
    error = math.sqrt(max(spread, floor) * count / (count - 1)) / sum(s.weight for s in samples)
    reach = float(stdtrit(count - 1, 1 - level / 2)) * error
    return shift - reach, shift + reach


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
    # Use the jackknife's sample size if lower, as when large and small cases differ in recall.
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
    # Set the bound to exactly 0 or 1 at the extremes, which floating point could miss.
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


def estimate_total(strata: Iterable[StratumSample]) -> tuple[float, float, float]:
    """How many findings in all the strata are real, and the ends of its 95% interval.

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
    # The true count is an integer, so round the interval outward to whole numbers.
    low, high = round(least - math.sqrt(below), 6), round(most + math.sqrt(above), 6)
    return least, math.floor(low), math.ceil(high)


def _fewest(size: int, drawn: int, seen: int) -> int:
    """The lower confidence bound on how many a stratum holds, given `seen` among those drawn."""

    def is_plausible(held: int) -> bool:
        every_draw = _log_choose(size, drawn)
        chances = (
            math.exp(_log_choose(held, n) + _log_choose(size - held, drawn - n) - every_draw)
            for n in range(seen, min(held, drawn) + 1)
        )
        return sum(chances) > LEVEL / 2

    return seen + bisect_left(range(seen, size - (drawn - seen)), True, key=is_plausible)


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
