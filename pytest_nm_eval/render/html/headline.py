"""What the page says first: the gate's verdict, or else what the evidence supports."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_nm_eval.analysis.compare.advice import Comparison, Side, compare
from pytest_nm_eval.analysis.summary import Cohort, Report, Row, Section
from pytest_nm_eval.gate.verdict import GateVerdict
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.render.comparison import shortfall_sentence
from pytest_nm_eval.render.differences import interval, p_value, points
from pytest_nm_eval.render.document import Block, Bullets, Heading, Paragraph, Tone
from pytest_nm_eval.render.figures import percent, percent_range
from pytest_nm_eval.render.gate import gate_blocks
from pytest_nm_eval.text import counted


@dataclass(frozen=True)
class Verdict:
    scope: str
    headline: str
    tone: Tone
    blocks: Sequence[Block]


def gate_verdict(gate: GateVerdict) -> Verdict:
    blocks = [b for b in gate_blocks(gate) if not (isinstance(b, Heading) and b.level == 1)]
    scope = f"Verdict under {grader_title(gate.grader_version)}"
    if gate.passed:
        return Verdict(scope, "The gate passed", "good", blocks)
    return Verdict(scope, "The gate failed", "bad", blocks)


def evidence_verdicts(report: Report) -> list[Verdict]:
    """A verdict for each grader, on its newest cohort that has something to compare."""
    nothing = Verdict("Verdict", "No verdict: there are no results", "warning", [])
    return [_verdict(section) for section in report.sections] or [nothing]


def _verdict(section: Section) -> Verdict:
    cohort = max(section.cohorts, key=_interest)
    scope = f"Verdict under {grader_title(section.grader_version)}"
    if len(section.cohorts) > 1:
        scope += f", on cohort {cohort.id}"
    apart = Bullets(
        [f"{row.label} is left out: {why}." for row in cohort.rows if (why := _unfit(row))],
        "warning",
    )
    rows = sorted(_contenders(cohort), key=lambda row: -(row.figures.recall or 0))
    if not rows:
        return Verdict(scope, "No verdict: nothing can be ranked", "warning", [apart])
    leader, others = rows[0], rows[1:]
    if not others:
        headline = f"{leader.label} found {percent(leader.figures.recall)} of the true issues"
        return Verdict(scope, headline, "plain", [Paragraph(_evidence(leader)), apart])
    # The leader is chosen by the same data, so it has to beat every other to be named.
    duels = [compare(_side(other), _side(leader), section.grader_version) for other in others]
    blocks: list[Block] = [Paragraph(_evidence(leader)), Bullets(list(map(_duel, duels))), apart]
    if all(duel.verdict == "adopt" for duel in duels):
        rivals = others[0].label if len(others) == 1 else f"the other {len(others)}"
        return Verdict(scope, f"{leader.label} reviews better than {rivals}", "good", blocks)
    return Verdict(scope, "No clear winner", "warning", blocks)


def _interest(cohort: Cohort) -> tuple[int, float]:
    newest = max(result.review.started_at for row in cohort.rows for result in row.results)
    return min(len(_contenders(cohort)), 2), newest


def _contenders(cohort: Cohort) -> list[Row]:
    return [row for row in cohort.rows if not _unfit(row)]


def _unfit(row: Row) -> str | None:
    if row.figures.failures == row.figures.replays:
        return "every replay ended in failure"
    return row.incomplete or row.figures.withheld().get("recall")


def _side(row: Row) -> Side:
    return Side(row.label, row.results)


def _evidence(row: Row) -> str:
    figures = row.figures
    text = (
        f"{row.label} found {figures.true_positive:,} of "
        f"{counted(figures.true_issues, 'true issue')} in {counted(figures.replays, 'replay')}"
    )
    if figures.failures:
        text += f", {figures.failures:,} of which failed"
    if figures.interval is None:
        return f"{text}. One case says little about the next."
    return f"{text}. On cases like these, expect a recall of {percent_range(figures.interval)}."


def _duel(duel: Comparison) -> str:
    text = f"Against {duel.a}: {duel.reason}"
    if recall := duel.differences["recall"]:
        bounds = f", 95% interval {interval(recall.interval, points)}" if recall.interval else ""
        text += f" ({points(recall.difference)} points{bounds}, p {p_value(recall.p_value)})"
    return f"{text}. {shortfall_sentence(duel.shortfall)}" if duel.shortfall else f"{text}."
