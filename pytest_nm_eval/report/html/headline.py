"""What the page says first: the gate's verdict, or else what the evidence supports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple

from pytest_nm_eval.analysis.compare import Comparison, Side, compare
from pytest_nm_eval.analysis.cost import PriceTable
from pytest_nm_eval.analysis.gate.verdict import GateVerdict
from pytest_nm_eval.analysis.grouping import by_case, graded
from pytest_nm_eval.analysis.summary import Cohort, Report, Row
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.comparison import interval, next_step, p_phrase, points
from pytest_nm_eval.report.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Tone,
    percent,
    percent_range,
)
from pytest_nm_eval.report.gate import gate_blocks
from pytest_nm_eval.text import counted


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


@dataclass(frozen=True)
class Verdict:
    scope: str
    headline: str
    tone: Tone
    blocks: Sequence[Block]


def gate_verdict(gate: GateVerdict) -> Verdict:
    blocks = [b for b in gate_blocks(gate) if not (isinstance(b, Heading) and b.level == 1)]
    if len(gate.candidates) > 1:
        sides: tuple[tuple[bool, str, Tone], ...] = (
            (False, "Failed", "bad"),
            (True, "Passed", "good"),
        )
        blocks[:0] = [
            Paragraph(f"{word}: {', '.join(names)}.", tone)
            for passed, word, tone in sides
            if (names := [own.candidate for own in gate.candidates if own.passed == passed])
        ]
    scope = f"Verdict under {grader_title(gate.grader_version)}"
    subset = f", on the subset {gate.subset}" if gate.subset else ""
    if gate.passed:
        return Verdict(scope, f"The gate passed{subset}", "good", blocks)
    return Verdict(scope, f"The gate failed{subset}", "bad", blocks)


def evidence_verdicts(rankings: Mapping[int | str, Sequence[Ranking]]) -> list[Verdict]:
    """A verdict for each grader, on its newest cohort that has something to compare."""
    nothing = Verdict("Verdict", "No verdict: there are no results", "warning", [])
    return [_verdict(own) for own in rankings.values()] or [nothing]


def _verdict(rankings: Sequence[Ranking]) -> Verdict:
    ranking = max(rankings, key=_interest)
    scope = f"Verdict under {grader_title(ranking.grader_version)}"
    if len(rankings) > 1:
        scope += f", on cohort {ranking.cohort.id}"
    unfit = [(row.label, why) for row in ranking.cohort.rows if (why := why_unfit(row))]
    apart = Bullets([f"{label} is left out: {why}." for label, why in unfit], "warning")
    if not ranking.contenders:
        return Verdict(scope, "No verdict: nothing can be ranked", "warning", [apart])
    leader, *others = ranking.contenders
    blocks: list[Block] = [
        Paragraph(_evidence(leader)),
        Bullets(list(map(_duel, ranking.duels))),
        apart,
    ]
    if not others:
        headline = f"{leader.label} found {percent(leader.figures.recall)} of the true issues"
        return Verdict(scope, headline, "plain", blocks)
    match ranking.pick:
        case Pick(row, "better"):
            rivals = others[0].label if len(others) == 1 else f"the other {len(others)}"
            return Verdict(scope, f"{row.label} reviews better than {rivals}", "good", blocks)
        case Pick(row, "cheaper"):
            headline = f"No clear lead in recall, and {row.label} is cheaper"
            return Verdict(scope, headline, "plain", blocks)
    return Verdict(scope, "No clear winner", "warning", blocks)


def _interest(ranking: Ranking) -> tuple[int, float]:
    newest = max(result.review.started_at for row in ranking.cohort.rows for result in row.results)
    return min(len(ranking.contenders), 2), newest


def _evidence(row: Row) -> str:
    figures = row.figures
    # An issue counts once, however often its case was reviewed.
    cases = [[r.score for r in own] for own in by_case(graded(row.results)).values()]
    found = sum(fmean(score.true_positive for score in scores) for scores in cases)
    issues = counted(sum(scores[-1].true_issues for scores in cases), "true issue")
    amount = f"{found:,.1f}".removesuffix(".0")
    text = f"{row.label} found {amount} of {issues} in {counted(figures.cases, 'case')}"
    if figures.replays > figures.cases:
        text += f", on average over {counted(figures.replays, 'review')}"
    if figures.failures:
        text += f"; {counted(figures.failures, 'review')} failed"
    if figures.interval is None:
        return f"{text}. One case says little about the next."
    return f"{text}. On cases like these, expect a recall of {percent_range(figures.interval)}."


def _duel(duel: Comparison) -> str:
    text = f"Against {duel.a}: {duel.reason}"
    if recall := duel.recall:
        bounds = f", 95% interval {interval(recall.interval, points)}" if recall.interval else ""
        text += f" ({points(recall.difference)} points{bounds}, {p_phrase(recall.p_value)})"
    return f"{text}. {next_step(duel)}".strip()
