"""The grid of cases by candidates, and what it can be filtered by."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from pytest_nm_eval.analysis.breakdowns import STRATA
from pytest_nm_eval.analysis.grouping import Variant, by_candidate, by_case, by_grader, graded
from pytest_nm_eval.grading.rescore import default_version
from pytest_nm_eval.model.result import Outcome, Result
from pytest_nm_eval.render.html.cases import CasePage

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True)
class Square:
    """One candidate's replays of one case."""

    outcomes: dict[Outcome, int]
    found: int
    issues: int
    false_positives: int
    ungraded: int


@dataclass(frozen=True)
class GridRow:
    case: CasePage
    # None where the candidate did not run the case.
    squares: list[Square | None]

    @property
    def outcomes(self) -> list[str]:
        """What the outcome filter finds the row by. `differ`: the candidates fared differently."""
        fates = {tuple(square.outcomes) for square in self.squares if square}
        seen = [outcome for outcome in OUTCOMES if any(outcome in fate for fate in fates)]
        return [*seen, "differ"] if len(fates) > 1 else [*seen]


@dataclass(frozen=True)
class GridTable:
    grader_version: int | str
    candidates: list[str]
    rows: list[GridRow]


@dataclass(frozen=True)
class Grid:
    tables: list[GridTable]
    # The grader whose table shows first: the newest built-in one.
    first: int | str | None
    # The values of each stratum that tells some cases apart.
    strata: dict[str, list[str]]
    outcomes: tuple[Outcome, ...] = OUTCOMES


def grid_of(
    results: Sequence[Result], labels: Mapping[Variant, str], cases: Sequence[CasePage]
) -> Grid:
    tables = []
    for version, own in by_grader(results).items():
        columns = {label: by_case(pool) for label, pool in by_candidate(own, labels).items()}
        rows = [GridRow(c, [_square(of.get(c.id)) for of in columns.values()]) for c in cases]
        tables.append(GridTable(version, list(columns), [r for r in rows if any(r.squares)]))
    versions = [table.grader_version for table in tables]
    values = {name: {c.strata[name] for c in cases if c.strata} for name in STRATA}
    return Grid(
        tables,
        first=default_version(versions),
        strata={name: sorted(own) for name, own in values.items() if len(own) > 1},
    )


def _square(results: Sequence[Result] | None) -> Square | None:
    if not results:
        return None
    outcomes = Counter(result.outcome for result in results)
    scores = [result.score for result in graded(results)]
    return Square(
        outcomes={outcome: outcomes[outcome] for outcome in OUTCOMES if outcomes[outcome]},
        found=sum(score.true_positive for score in scores),
        issues=sum(score.true_issues for score in scores),
        false_positives=sum(score.false_positive for score in scores),
        ungraded=len(results) - len(scores),
    )
