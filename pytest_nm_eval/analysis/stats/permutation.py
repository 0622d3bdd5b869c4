"""The paired test: how often chance alone gives a total difference as large as the one seen.

It assumes nothing about the shape of the data, so it holds with few cases, ties and no variance.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

# The differences that chance could give in one case, each with its probability.
_Chances = Sequence[tuple[float, float]]

# Past this many differing cases, the normal curve is as good as counting.
_COUNTED_CASES = 100
# With more reviews than this on both sides, a case's difference is near enough to symmetric.
_DEALT_REPLAYS = 10
# Sixtieths hold the means of up to six repeats exactly.
_STEPS = 60
_TINY = 1e-9


class Sample(NamedTuple):
    """One case's values on two sides, one for each review. `weight` is its share of a ratio."""

    before: Sequence[float]
    after: Sequence[float]
    weight: float = 1

    @property
    def difference(self) -> float:
        difference = sum(self.after) / len(self.after) - sum(self.before) / len(self.before)
        return difference if abs(difference) > _TINY else 0.0

    def mirrored(self) -> "Sample":
        return Sample(self.after, self.before, self.weight)


def p_of_fall(samples: Sequence[Sample]) -> float:
    """The one-sided mid-p value of a fall in the total; 1 where no case differs.

    Each case's difference has its sign flipped, so a case counts once however often it ran. Where
    the sides ran a case unequally often its difference is skewed, and flipping can mislead: then
    the fall must also stand out when each case's reviews are dealt anew between the sides.
    """
    if not any(sample.difference for sample in samples):
        return 1.0
    flipped = _lower_tail(samples, _flipped)
    if all(len(sample.before) == len(sample.after) for sample in samples):
        return flipped
    return max(flipped, _lower_tail(samples, _dealt))


def p_of_rise(samples: Sequence[Sample]) -> float:
    """The one-sided mid-p value of a rise in the total."""
    return p_of_fall([sample.mirrored() for sample in samples])


def could_show_fall(samples: Sequence[Sample], level: float) -> bool:
    """Whether the test would reach `level` if every value fell to zero."""
    return p_of_fall([Sample(s.before, [0] * len(s.after)) for s in samples]) <= level


def p_of_change(samples: Sequence[Sample]) -> float:
    """The two-sided mid-p value."""
    fell = sum(sample.difference for sample in samples) < 0
    return min(1.0, 2 * (p_of_fall(samples) if fell else p_of_rise(samples)))


def _flipped(sample: Sample) -> _Chances:
    difference = sample.difference
    return [(difference, 0.5), (-difference, 0.5)] if difference else [(0.0, 1.0)]


def _dealt(sample: Sample) -> _Chances:
    fewer, more = sorted((len(sample.before), len(sample.after)))
    if fewer > _DEALT_REPLAYS:
        return _flipped(sample)
    values = [*sample.before, *sample.after]
    hands: dict[tuple[int, float], int] = {(0, 0): 1}
    for value, copies in Counter(values).items():
        grown: dict[tuple[int, float], int] = defaultdict(int)
        for (size, total), ways in hands.items():
            for taken in range(min(copies, fewer - size) + 1):
                grown[size + taken, total + taken * value] += ways * math.comb(copies, taken)
        hands = grown
    sign = 1 if len(sample.after) == fewer else -1
    whole, deals = sum(values), math.comb(len(values), fewer)
    return [
        (sign * (total / fewer - (whole - total) / more), ways / deals)
        for (size, total), ways in hands.items()
        if size == fewer
    ]


def _lower_tail(samples: Sequence[Sample], chances_of: Callable[[Sample], _Chances]) -> float:
    """The chance of a lower total, plus half that of the same total."""
    cases = [(s.difference, chances) for s in samples if len(chances := chances_of(s)) > 1]
    if len(cases) > _COUNTED_CASES:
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
