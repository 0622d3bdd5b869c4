"""The grid of cases by candidates, and what it can be filtered by."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_nm_eval.analysis.breakdowns import STRATA
from pytest_nm_eval.analysis.grouping import by_grader, version_order
from pytest_nm_eval.grading.rescore import default_version
from pytest_nm_eval.report.html.cases import OUTCOMES, TRENDS, CasePage, Column, Square, square_of


@dataclass(frozen=True)
class GridRow:
    case: CasePage
    # By the column's label. A candidate that did not run the case is absent.
    squares: dict[str, tuple[Column, Square]]

    @property
    def outcomes(self) -> list[str]:
        """What the outcome filter finds the row by. `differ`: the candidates fared differently."""
        own = [(c, square) for c, square in self.squares.values() if not c.is_baseline]
        words = {word for column, square in own for word in (*square.outcomes, *column.trends)}
        if any(square.has_false_alarm for _, square in own):
            words.add("false-alarm")
        if len({square.fate for _, square in own}) > 1:
            words.add("differ")
        return sorted(words)


@dataclass(frozen=True)
class GridTable:
    grader_version: int | str
    rows: list[GridRow]

    @property
    def labels(self) -> list[str]:
        columns = (column for row in self.rows for column, _ in row.squares.values())
        return [label for _, label in sorted({(not c.is_baseline, c.label) for c in columns})]


@dataclass(frozen=True)
class Grid:
    tables: list[GridTable]
    # The grader whose table shows first: the newest built-in one.
    first: int | str | None
    # The values of each stratum that tells some cases apart.
    strata: dict[str, list[str]]
    # The choices of the outcome filter, with their words.
    outcomes: dict[str, str]


def grid_of(cases: Sequence[CasePage]) -> Grid:
    rows: dict[int | str, dict[str, GridRow]] = {}
    for case in cases:
        for column in case.columns:
            for version, own in by_grader(column.results).items():
                row = rows.setdefault(version, {}).setdefault(case.id, GridRow(case, {}))
                row.squares[column.label] = column, square_of(own)
    versions = sorted(rows, key=version_order)
    values = {name: {c.strata[name] for c in cases if c.strata} for name in STRATA}
    columns = {(column.label, column.is_baseline) for case in cases for column in case.columns}
    outcomes = {outcome: outcome.replace("-", " ") for outcome in OUTCOMES}
    if sum(not is_baseline for _, is_baseline in columns) > 1:
        outcomes["differ"] = "candidates differ"
    if any(is_baseline for _, is_baseline in columns):
        outcomes |= {trend: f"{trend} than the baseline" for trend in TRENDS}
    return Grid(
        [GridTable(version, list(rows[version].values())) for version in versions],
        first=default_version(versions),
        strata={name: sorted(own) for name, own in values.items() if len(own) > 1},
        outcomes=outcomes,
    )
