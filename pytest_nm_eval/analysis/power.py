"""What drop in recall the paired test detects, for the gate and for `nm-eval plan`.

A worse reviewer is taken to lose some issues altogether, and to find the others as before. Which
ones it loses is chance that repeats cannot average out, so only more cases detect a small drop.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple, Self

from pytest_nm_eval.analysis.stats import POWER, PairedSample, fewest_cases, quantile

# Defaults without reviews: recall, and the share of an issue's variance that is between repeats.
_ASSUMED_RECALL, _ASSUMED_NOISE = 0.6, 0.7

_DROP_STEPS = 1000
_MOST_CASES = 10**7


class Design(NamedTuple):
    """Two sides' reviews of the same cases."""

    # The number of true issues in each case that has any.
    sizes: Sequence[float]
    recall: float
    # The variance between repeats of the number of issues found, for each issue.
    noise: float
    # The harmonic mean of the two sides' repeats.
    repeats: float

    @classmethod
    def of_pairs(cls, samples: Sequence[PairedSample]) -> Self:
        """The design of a run and its baseline, with their differences taken as noise."""
        issues = sum(sample.weight for sample in samples)
        shift = sum(sample.difference for sample in samples) / issues
        spread = sum((sample.difference - shift * sample.weight) ** 2 for sample in samples)
        repeats = 2 / fmean(1 / len(sample.before) + 1 / len(sample.after) for sample in samples)
        recall = sum(fmean(sample.before) for sample in samples) / issues
        noise = spread / issues * len(samples) / max(1, len(samples) - 1) * repeats / 2
        return cls([sample.weight for sample in samples], recall, noise, repeats)

    @classmethod
    def planned(
        cls, sizes: Sequence[int], repeats: int, seen: Sequence[tuple[int, Sequence[int]]] = ()
    ) -> Self:
        """`seen` gives cases' true issues, each with how many of them its reviews found."""
        issues = sum(size for size, _ in seen)
        recall = sum(fmean(found) for _, found in seen) / issues if seen else _ASSUMED_RECALL
        noise = _ASSUMED_NOISE * recall * (1 - recall)
        if seen and all(len(found) > 1 for _, found in seen):
            noise = sum(variance(found) for _, found in seen) / issues
        return cls(sizes, recall, noise, repeats)

    def detectable_drop(self, level: float) -> float | None:
        """The smallest drop that is detected with 80% power; None if no drop is."""
        drops = [self.recall * step / _DROP_STEPS for step in range(1, _DROP_STEPS + 1)]
        first = bisect_left(drops, True, key=lambda d: self._detects(d, len(self.sizes), level))
        return drops[first] if first < len(drops) else None

    def cases_needed(self, drop: float, level: float) -> int | None:
        """How many cases like these detect the drop; None if recall cannot fall that far."""
        if drop > self.recall:
            return None
        return bisect_left(range(_MOST_CASES), True, key=lambda n: self._detects(drop, n, level))

    def _detects(self, drop: float, cases: int, level: float) -> bool:
        if not self.recall or cases < fewest_cases(level):
            return False
        issues, lost = cases * fmean(self.sizes), drop / self.recall
        # E[p^2], where p is an issue's chance of being found. Losing issues adds variance by it.
        square = max(self.recall - self.noise, self.recall**2)
        between_repeats = self.noise * (2 - lost) / self.repeats
        spread = issues * (between_repeats + lost * square * (1 - lost))
        # The test flips the signs of whole cases, so the drop also widens its null distribution.
        pairs = cases * fmean(size * (size - 1) for size in self.sizes)
        flipped = spread + lost**2 * issues * square + drop**2 * pairs
        needed = quantile(1 - level) * math.sqrt(flipped) + quantile(POWER) * math.sqrt(spread)
        return drop * issues >= needed
