"""Which candidate of a cohort the evidence favours. The verdict and the plot both follow it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from pytest_nm_eval.analysis.compare.advice import Comparison, Side, compare
from pytest_nm_eval.analysis.prices import PriceTable
from pytest_nm_eval.analysis.summary import Cohort, Report, Row


class Pick(NamedTuple):
    row: Row
    # `ahead`: it has the most recall, which may be chance.
    why: Literal["better", "cheaper", "ahead"]


@dataclass(frozen=True)
class Ranking:
    cohort: Cohort
    grader_version: int | str
    prices: PriceTable | None
    max_noise: float | None
    _duels: dict[tuple[str, str], Comparison] = field(default_factory=dict)

    @cached_property
    def contenders(self) -> list[Row]:
        """The rows that can be ranked, the most recall first."""
        rows = (row for row in self.cohort.rows if not why_unfit(row))
        return sorted(rows, key=lambda row: -(row.figures.recall or 0))

    @cached_property
    def duels(self) -> list[Comparison]:
        """The first contender against each other."""
        return [self._duel(other, self.contenders[0]) for other in self.contenders[1:]]

    @cached_property
    def pick(self) -> Pick | None:
        if not self.contenders:
            return None
        leader = self.contenders[0]
        # The leader is chosen by the same data, so it has to beat every other to be named.
        rivals = [duel for duel in self.duels if duel.verdict != "adopt"]
        if not rivals:
            return Pick(leader, "better" if self.duels else "ahead")
        labels = {leader.label, *(duel.a for duel in rivals)}
        level = [row for row in self.contenders if row.label in labels]
        for row in level:
            if all(self._duel(o, row).cheaper == row.label for o in level if o is not row):
                return Pick(row, "cheaper")
        return Pick(leader, "ahead")

    def _duel(self, a: Row, b: Row) -> Comparison:
        if (a.label, b.label) not in self._duels:
            sides = Side(a.label, a.results), Side(b.label, b.results)
            self._duels[a.label, b.label] = compare(
                *sides, self.grader_version, self.prices, self.max_noise
            )
        return self._duels[a.label, b.label]


def rankings_of(
    report: Report, prices: PriceTable | None, max_noise: float | None
) -> dict[int | str, list[Ranking]]:
    """Each grader's cohorts."""
    return {
        section.grader_version: [
            Ranking(c, section.grader_version, prices, max_noise) for c in section.cohorts
        ]
        for section in report.sections
    }


def why_unfit(row: Row) -> str | None:
    if row.figures.failures == row.figures.replays:
        return "every review ended in failure"
    if row.flood:
        return f"it is a flood, since {row.flood}"
    return row.incomplete or row.figures.withheld().get("recall")
