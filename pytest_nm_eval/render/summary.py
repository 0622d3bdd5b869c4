"""The report as blocks: compact at the end of a pytest run, detailed for `nm-eval report`."""

from collections.abc import Iterator, Sequence

from pytest_nm_eval.analysis.summary import Cohort, Report, Row
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.render.breakdowns import breakdown_blocks, miss_reason_blocks, steadiness_blocks
from pytest_nm_eval.render.caveats import caveat_blocks
from pytest_nm_eval.render.document import Block, Cell, Heading, Paragraph, Table
from pytest_nm_eval.render.figures import (
    WITHHELD,
    dollars,
    duration,
    number,
    percent,
    percent_range,
)
from pytest_nm_eval.text import counted

LEGEND = (
    "TP: true issues found, FN: not found, FP: known false positives raised. Precision and F1 "
    "are ranges: the low end counts each pending finding as false. Findings, tokens, cost and "
    "time are per review. On the frontier: no other has as much recall for as few tokens."
)


def summary_blocks(report: Report, *, detailed: bool = False) -> list[Block]:
    """A section for each grader. `detailed` adds misses, breakdowns and a legend."""
    blocks: list[Block] = []
    for section in report.sections:
        blocks.append(Heading(f"Results under {grader_title(section.grader_version)}"))
        for cohort in section.cohorts:
            blocks += [Heading(cohort_title(cohort), 2), *cohort_blocks(cohort)]
            if detailed:
                blocks += miss_reason_blocks(cohort.rows)
                blocks += [*steadiness_blocks(cohort.rows), *breakdown_blocks(cohort.rows)]
    if detailed and blocks:
        blocks.append(Paragraph(LEGEND, "muted"))
    return blocks


def cohort_title(cohort: Cohort) -> str:
    size = f"{counted(cohort.cases, 'case')}, {counted(cohort.repeats, 'repeat')}"
    return f"Cohort {cohort.id}: {size}"


def cohort_blocks(cohort: Cohort) -> Iterator[Block]:
    """What each candidate found, what it spent, and what the figures leave out."""
    rows = cohort.rows
    titles = ["candidate", "recall", "95% CI", "TP", "FN", "FP", "pending", "precision", "F1"]
    yield Table(titles, [_quality(row) for row in rows])
    yield _sampled(rows)
    titles = ["candidate", "reviews", "failures", "findings", "tokens", "cost", "time", "frontier"]
    yield Table(titles, [_spending(row) for row in rows])
    yield _matching(rows)
    yield from caveat_blocks(rows)


def _quality(row: Row) -> list[str | Cell]:
    figures = row.figures
    counts = (figures.true_positive, figures.false_negative, figures.false_positive)
    return [
        row.label,
        percent(figures.recall, 1),
        percent_range(figures.interval),
        *(number(count if figures.labeled_replays else None) for count in counts),
        number(figures.pending if figures.ungraded < figures.replays else None),
        _bounds(figures.precision_lower, figures.precision),
        _bounds(figures.f1_lower, figures.f1),
    ]


def _sampled(rows: Sequence[Row]) -> Table:
    """Precision as one figure, for the candidates that `adjudicate --sample` has reached."""
    body = [
        [row.label, percent(own.estimate), _bounds(*own.interval), number(own.answered)]
        for row in rows
        if (own := row.sampled)
    ]
    return Table(["candidate", "estimated precision", "95% CI", "draws judged"], body)


def _spending(row: Row) -> list[str | Cell]:
    figures = row.figures
    return [
        row.label,
        number(figures.replays),
        Cell(number(figures.failures), "bad" if figures.failures else "plain"),
        number(figures.findings_per_review, 1),
        number(figures.average_tokens),
        dollars(figures.average_cost_usd),
        duration(figures.average_duration_ms),
        Cell("yes", "good") if row.on_frontier else WITHHELD if row.unranked else "no",
    ]


def _matching(rows: Sequence[Row]) -> Table:
    """How closely the findings matched. Keyword rates appear where some gold lists keywords."""
    columns = {"exact recall": [row.figures.exact_recall for row in rows]}
    if any(row.figures.keyword_gold for row in rows):
        columns["on topic"] = [row.figures.on_topic_rate for row in rows]
        columns["cause right"] = [row.figures.cause_right_rate for row in rows]
    body = [
        [row.label, *(percent(rate, 1) for rate in rates)]
        for row, *rates in zip(rows, *columns.values(), strict=True)
        if any(rate is not None for rate in rates)
    ]
    return Table(["candidate", *columns], body)


def _bounds(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return WITHHELD
    return percent(high) if percent(low) == percent(high) else percent_range((low, high))
