"""Where things go in the plot of recall against tokens, in percent of its width and height."""

import math
from dataclasses import dataclass
from itertools import pairwise

from pytest_nm_eval.analysis.summary import Row
from pytest_nm_eval.report.html.headline import Ranking

# Room at the left, so that a reviewer that uses no tokens stands clear of the axis.
_LEFT = 6
_RIGHT = 96
# Candidates with unknown tokens stand apart at the right, and the axis ends early.
_SHORT_RIGHT, _UNKNOWN, _UNKNOWN_WIDTH = 72, 89, 16
# Numbers of points that lie this close would cover each other.
_NEAR_ACROSS, _NEAR_DOWN = 6, 7
_NUMBER_PIXELS = 14

_PICKS = {
    "better": "Best",
    "cheaper": "Cheapest, with no clear loss in recall",
    "ahead": "Most recall",
}


@dataclass(frozen=True)
class Point:
    """A candidate. `shift`, in pixels, keeps its number off those of its neighbours."""

    number: int
    row: Row
    x: float
    y: float
    whisker: tuple[float, float] | None
    shift: int
    # Why it is the one that stands out; empty for the others.
    pick: str

    @property
    def standing(self) -> str:
        return "frontier" if self.row.on_frontier else "unranked" if self.row.unranked else "beaten"


@dataclass(frozen=True)
class Plot:
    points: list[Point]
    ticks: list[tuple[float, str]]
    # Lines from each point on the frontier to the next.
    frontier: list[tuple[tuple[float, float], tuple[float, float]]]


def plot_of(ranking: Ranking) -> Plot | None:
    """A cohort's plot; None if no candidate has a recall."""
    rows = [row for row in ranking.cohort.rows if row.figures.recall is not None]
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

    points: list[Point] = []
    for number, (row, amount) in enumerate(zip(rows, tokens, strict=True), 1):
        x, (y, whisker) = place(amount), _heights(row)
        if amount is None:
            # With no cost to stand at, they may stand side by side.
            unknown = tokens.count(None)
            x += _UNKNOWN_WIDTH * ((tokens[:number].count(None) - 0.5) / unknown - 0.5)
        pick = _PICKS[ranking.pick.why] if ranking.pick and ranking.pick.row is row else ""
        points.append(Point(number, row, x, y, whisker, _shift(x, y, points), pick))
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


def _shift(x: float, y: float, placed: list[Point]) -> int:
    """To the right of the point, or else to its left, and then further out."""
    near = [p for p in placed if abs(p.x - x) < _NEAR_ACROSS and abs(p.y - y) < _NEAR_DOWN]
    steps = (side * far for far in range(1, len(near) + 2) for side in (1, -1))
    taken = {point.shift for point in near}
    return next(shift for step in steps if (shift := step * _NUMBER_PIXELS) not in taken)
