"""The page's two overviews: the plot of recall against tokens, and the grid of cases."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pytest_nm_eval.analysis.figures import STRATA
from pytest_nm_eval.analysis.grouping import by_grader, version_order
from pytest_nm_eval.analysis.summary import Row
from pytest_nm_eval.grading.rescore import default_version
from pytest_nm_eval.report.html.cases import CaseColumn, CaseOutcome, CasePage, case_outcome
from pytest_nm_eval.report.review import OUTCOMES
from pytest_nm_eval.report.verdict import Ranking

# Positions in the plot are in percent of its width and height.
_LEFT, _RIGHT = 6, 96
# Candidates with unknown tokens stand apart at the right, so the axis then ends earlier.
_SHORT_RIGHT, _UNKNOWN, _UNKNOWN_WIDTH = 72, 89, 16
# The numbers of points that lie this close would cover each other.
_NEAR_ACROSS, _NEAR_DOWN = 6, 7
_NUMBER_PIXELS = 14

_TAGS = {
    "better": "Best",
    "cheaper": "Cheapest, with no clear loss in recall",
    "ahead": "Most recall",
}


class PlotPoint(NamedTuple):
    row: Row
    x: float
    y: float
    # In pixels. It keeps the point's number off those of its neighbours.
    shift: int
    # Why the evidence favours this candidate; empty for the others.
    tag: str


class Plot(NamedTuple):
    points: list[PlotPoint]
    ticks: list[tuple[float, str]]
    # Lines from each unbeaten point to the next.
    frontier: list[tuple[tuple[float, float], tuple[float, float]]]


class GridRow(NamedTuple):
    case: CasePage
    # By the column's label. A candidate that did not run the case is absent.
    cells: dict[str, tuple[CaseColumn, CaseOutcome]]

    @property
    def outcomes(self) -> list[str]:
        """The values of the outcome filter that show this row."""
        own = [(column, cell) for column, cell in self.cells.values() if not column.is_baseline]
        words = {word for column, cell in own for word in (*cell.counts, *column.trends)}
        if any(cell.has_false_alarm for _, cell in own):
            words.add("false-alarm")
        if len({cell.signature for _, cell in own} - {None}) > 1:
            words.add("differ")
        return sorted(words)


class GridTable(NamedTuple):
    grader_version: int | str
    rows: list[GridRow]

    @property
    def labels(self) -> list[str]:
        columns = (column for row in self.rows for column, _ in row.cells.values())
        return [label for _, label in sorted({(not c.is_baseline, c.label) for c in columns})]


class Grid(NamedTuple):
    tables: list[GridTable]
    # The grader whose table shows first.
    first: int | str | None
    # The choices of each filter by the kind of case, and of the outcome filter with their words.
    strata: dict[str, list[str]]
    outcomes: dict[str, str]


def plot_of(ranking: Ranking) -> Plot | None:
    """None if no candidate has a recall."""
    rows = [row for row in ranking.cohort.rows if row.recall_range]
    rows.sort(key=lambda row: row.recall_range or (), reverse=True)
    known = [row.average_tokens for row in rows if row.average_tokens is not None]
    unknown = [row.label for row in rows if row.average_tokens is None]
    marks, right = _tick_values(max(known, default=0)), _SHORT_RIGHT if unknown else _RIGHT

    def place(tokens: float | None) -> float:
        if tokens is None:
            return _UNKNOWN if known else 50
        return round(_LEFT + (right - _LEFT) * tokens / (marks[-1] or 1), 2)

    points: list[PlotPoint] = []
    for row in rows:
        x, y = place(row.average_tokens), round(100 - 50 * sum(row.recall_range or ()), 2)
        if row.label in unknown:
            x += _UNKNOWN_WIDTH * ((unknown.index(row.label) + 0.5) / len(unknown) - 0.5)
        tag = _TAGS[own.why] if (own := ranking.favourite) and own.row is row else ""
        points.append(PlotPoint(row, x, y, _shift(x, y, points), tag))
    ticks = [(place(mark), _short(mark)) for mark in marks if known]
    ticks += [(place(None), "unknown")] if unknown else []
    unbeaten = sorted((point.x, point.y) for point in points if point.row.on_frontier)
    return Plot(points, ticks, list(pairwise(unbeaten))) if points else None


def grid_of(cases: Sequence[CasePage]) -> Grid:
    rows: dict[int | str, dict[str, GridRow]] = {}
    for case in cases:
        for column in case.columns:
            for version, own in by_grader(column.results).items():
                row = rows.setdefault(version, {}).setdefault(case.id, GridRow(case, {}))
                row.cells[column.label] = column, case_outcome(own)
    versions = sorted(rows, key=version_order)
    values = {name: {c.strata[name] for c in cases if c.strata} for name in STRATA}
    columns = {(column.label, column.is_baseline) for case in cases for column in case.columns}
    outcomes = {outcome: outcome.replace("-", " ") for outcome in OUTCOMES}
    if sum(not is_baseline for _, is_baseline in columns) > 1:
        outcomes["differ"] = "candidates differ"
    if any(is_baseline for _, is_baseline in columns):
        outcomes |= {trend: f"{trend} than the baseline" for trend in ("worse", "better")}
    tables = [GridTable(version, list(rows[version].values())) for version in versions]
    strata = {name: sorted(own) for name, own in values.items() if len(own) > 1}
    return Grid(tables, default_version(versions), strata, outcomes)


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
    """To the right of the point, or else to its left, and then further out."""
    near = [p for p in placed if abs(p.x - x) < _NEAR_ACROSS and abs(p.y - y) < _NEAR_DOWN]
    steps = (side * far for far in range(1, len(near) + 2) for side in (1, -1))
    taken = {point.shift for point in near}
    return next(shift for step in steps if (shift := step * _NUMBER_PIXELS) not in taken)
