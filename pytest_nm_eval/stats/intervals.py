"""How sure a recall is. The case is the unit, since its repeats are not independent."""

import math
from collections.abc import Collection
from statistics import fmean

Interval = tuple[float, float]

_Z = 1.959963984540054


def wilson(case_recalls: Collection[float]) -> Interval | None:
    """The 95% Wilson interval around the mean of the cases' recalls; None for fewer than two."""
    count = len(case_recalls)
    if count < 2:
        return None
    mean, pull = fmean(case_recalls), _Z**2 / count
    centre = mean + pull / 2
    spread = _Z * math.sqrt((mean * (1 - mean) + pull / 4) / count)
    # At either end the bound is exact, which rounding would blur.
    low = (centre - spread) / (1 + pull) if mean > 0 else 0.0
    high = (centre + spread) / (1 + pull) if mean < 1 else 1.0
    return low, high
