"""Where things go in the plot of recall against tokens, in percent of its width and height."""

import math
from dataclasses import dataclass
from itertools import pairwise

from pytest_nm_eval.analysis.summary import Cohort, Row

# Room at the left, so that a reviewer that uses no tokens stands clear of the axis.
_LEFT = 6
_RIGHT = 96
# Candidates with unknown tokens stand apart at the right, and the axis ends early.
_SHORT_RIGHT, _UNKNOWN = 72, 90
_SAME_COLUMN = 2
_POINT_PIXELS = 24


@dataclass(frozen=True)
class Point:
    """A candidate. `shift`, in pixels, keeps it off others that cost about the same."""

    number: int
    row: Row
    x: float
    y: float
    whisker: tuple[float, float] | None
    shift: float

    @property
    def standing(self) -> str:
        return "frontier" if self.row.on_frontier else "unranked" if self.row.unranked else "beaten"


@dataclass(frozen=True)
class Plot:
    points: list[Point]
    ticks: list[tuple[float, str]]
    # Lines from each point on the frontier to the next.
    frontier: list[tuple[tuple[float, float], tuple[float, float]]]


def plot_of(cohort: Cohort) -> Plot | None:
    """The cohort's plot; None if no candidate has a recall."""
    rows = [row for row in cohort.rows if row.figures.recall is not None]
    if not rows:
        return None
    rows.sort(key=lambda row: -(row.figures.recall or 0))
    tokens = [row.figures.average_tokens for row in rows]
    known = [amount for amount in tokens if amount is not None]
    right = _RIGHT if len(known) == len(rows) else _SHORT_RIGHT
    marks = _marks(max(known, default=0))

    def place(amount: float | None) -> float:
        if amount is None:
            return _UNKNOWN if known else 50
        return round(_LEFT + (right - _LEFT) * amount / (marks[-1] or 1), 2)

    columns = [place(amount) for amount in tokens]
    points = [
        Point(index + 1, row, columns[index], *_heights(row), _shift(index, columns))
        for index, row in enumerate(rows)
    ]
    ticks = [(place(mark), _short(mark)) for mark in marks if known]
    if len(known) < len(rows):
        ticks.append((place(None), "unknown"))
    best = sorted((point.x, point.y) for point in points if point.row.on_frontier)
    return Plot(points, ticks, list(pairwise(best)))


def _marks(most: float) -> list[float]:
    """Round numbers from 0 to at least `most`, at most five of them."""
    if most <= 0:
        return [0]
    unit = 10 ** max(0, math.floor(math.log10(most / 4)))
    step = next(unit * times for times in (1, 2, 5, 10) if 4 * unit * times >= most)
    return [step * count for count in range(math.ceil(most / step) + 1)]


def _short(amount: float) -> str:
    size, suffix = (1e6, "M") if amount >= 1e6 else (1e3, "k") if amount >= 1e3 else (1, "")
    return f"{amount / size:g}{suffix}"


def _heights(row: Row) -> tuple[float, tuple[float, float] | None]:
    def height(recall: float) -> float:
        return round(100 - 100 * recall, 2)

    bounds = row.figures.interval
    return height(row.figures.recall or 0), bounds and (height(bounds[0]), height(bounds[1]))


def _shift(index: int, columns: list[float]) -> float:
    near = [other for other, x in enumerate(columns) if abs(x - columns[index]) < _SAME_COLUMN]
    # At the left edge there is room on one side only.
    middle = 0 if columns[index] < _LEFT + _SAME_COLUMN else (len(near) - 1) / 2
    return (near.index(index) - middle) * _POINT_PIXELS
