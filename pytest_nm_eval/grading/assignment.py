"""The best one-to-one assignment, by several criteria in order of priority."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Pair = tuple[int, int]
Worth = tuple[int, ...]


def assign(worths: Mapping[Pair, Worth]) -> list[Pair]:
    """The (row, column) pairs, none sharing a row or a column, of the greatest total worth.

    Worths add up place by place, and totals compare as tuples do: no gain in a later place makes
    up for a loss in an earlier one. Each worth must be greater than all zeros.
    """
    for side in (0, 1):
        favourites: dict[int, Pair] = {}
        for pair, worth in worths.items():
            if worth > worths[favourites.setdefault(pair[side], pair)]:
                favourites[pair[side]] = pair
        # If no two first choices collide, they are optimal, which spares scipy's slow import.
        if len({pair[1 - side] for pair in favourites.values()}) == len(favourites):
            return list(favourites.values())
    return _solve(worths)


def _solve(worths: Mapping[Pair, Worth]) -> list[Pair]:
    """One criterion at a time: folded into one weight, they would overrun a float's 53 bits."""
    import numpy as np
    from scipy.optimize import linear_sum_assignment

    pairs = np.array(list(worths))
    row_names, rows = np.unique(pairs[:, 0], return_inverse=True)
    column_names, columns = np.unique(pairs[:, 1], return_inverse=True)
    size = max(len(row_names), len(column_names))
    # A cell that is no pair costs nothing, and stands for leaving its row and column unmatched.
    allowed = np.ones((size, size), dtype=bool)
    for criterion in np.array(list(worths.values()), dtype=np.int32).T:
        if criterion.any():
            cost = np.zeros((size, size))
            cost[rows, columns] = -criterion
            cost[~allowed] = np.inf
            chosen = linear_sum_assignment(cost)[1]
            allowed = _still_optimal(cost, chosen)
    return [(int(row), int(column)) for row, column in pairs[chosen[rows] == columns]]


def _still_optimal(cost: NDArray[np.float64], chosen: NDArray[np.intp]) -> NDArray[np.bool_]:
    """The cells that an assignment may use and still cost as little as `chosen`.

    They are the cells with no slack under the dual prices, which Bellman-Ford finds.
    """
    import numpy as np

    extra = cost - cost[np.arange(len(cost)), chosen][:, None]
    prices = np.zeros(len(cost))
    moved = np.arange(len(cost))
    while len(moved):
        offers = (prices[chosen[moved], None] + extra[moved]).min(axis=0)
        moved = np.flatnonzero((offers < prices)[chosen])
        prices = np.minimum(prices, offers)
    no_slack: NDArray[np.bool_] = prices[chosen, None] + extra == prices
    return no_slack
