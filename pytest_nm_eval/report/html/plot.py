"""Where the points and ticks of the page's plot of recall against tokens stand."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pytest_nm_eval.analysis.summary import Row

# Positions in the plot are in percent of its width and height.
_LEFT, _RIGHT = 6, 96
# Candidates with unknown tokens stand apart at the right, so the axis then ends earlier.
_SHORT_RIGHT, _UNKNOWN, _UNKNOWN_WIDTH = 72, 89, 16
# Points closer than this, across and down, would have overlapping number labels.
_NEAR_ACROSS, _NEAR_DOWN = 6, 7
_NUMBER_PIXELS = 14


class PlotPoint(NamedTuple):
    row: Row
    x: float
    y: float
    # The sideways offset of the point's number label in pixels, to avoid its neighbours' labels.
    shift: int


class Plot:
    """The candidates that have a recall, the highest first."""

    def __init__(self, all_rows: Sequence[Row]) -> None:
        rows = [row for row in all_rows if row.recall_range]
        rows.sort(key=lambda row: row.recall_range or (), reverse=True)
        known = [row.average_tokens for row in rows if row.average_tokens is not None]
        unknown = [row.label for row in rows if row.average_tokens is None]
        marks, right = _tick_values(max(known, default=0)), _SHORT_RIGHT if unknown else _RIGHT

        def place(tokens: float | None) -> float:
            if tokens is None:
                return _UNKNOWN if known else 50
            return round(_LEFT + (right - _LEFT) * tokens / (marks[-1] or 1), 2)

        self.points: list[PlotPoint] = []
        for row in rows:
            x, y = place(row.average_tokens), round(100 - 50 * sum(row.recall_range or ()), 2)
            if row.label in unknown:
                x += _UNKNOWN_WIDTH * ((unknown.index(row.label) + 0.5) / len(unknown) - 0.5)
            self.points.append(PlotPoint(row, x, y, _shift(x, y, self.points)))
        self.ticks = [(place(mark), _short(mark)) for mark in marks if known]
        self.ticks += [(place(None), "unknown")] if unknown else []
        # Lines from each unbeaten point to the next.
        self.frontier = list(pairwise(sorted((p.x, p.y) for p in self.points if p.row.on_frontier)))


def _tick_values(most: float) -> list[float]:
    """At most five round numbers, from 0 to at least `most`."""
    if most <= 0:
        return [0]
    unit = 10 ** max(0, math.floor(math.log10(most / 4)))
    step = next(unit * times for times in (1, 2, 5, 10) if 4 * unit * times >= most)
    return [step * count for count in range(math.ceil(most / step) + 1)]


def _short(amount: float) -> str:
    size, suffix = (1e6, "M") if amount >= 1e6 else (1e3, "k") if amount >= 1e3 else (1, "")
    return f"{amount / size:g}{suffix}"


def _shift(x: float, y: float, placed: list[PlotPoint]) -> int:
    """A free offset for a point's label: to its right, else to its left, then further out."""
    near = [p for p in placed if abs(p.x - x) < _NEAR_ACROSS and abs(p.y - y) < _NEAR_DOWN]
    steps = (side * far for far in range(1, len(near) + 2) for side in (1, -1))
    taken = {point.shift for point in near}
    return next(shift for step in steps if (shift := step * _NUMBER_PIXELS) not in taken)
