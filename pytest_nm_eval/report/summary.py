"""The report as blocks: compact at the end of a pytest run, detailed for `nm-eval report`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from pytest_nm_eval.analysis.breakdowns import DIMENSIONS, Slice, Steadiness
from pytest_nm_eval.analysis.noise import UNJUDGED
from pytest_nm_eval.analysis.summary import Cohort, Report, Row
from pytest_nm_eval.model.case import keyword
from pytest_nm_eval.model.misses import EXPLANATIONS
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import (
    WITHHELD,
    Block,
    Bullets,
    Cell,
    Heading,
    Paragraph,
    Table,
    dollars,
    duration,
    number,
    percent,
    percent_range,
)
from pytest_nm_eval.text import counted

_FIGURES = {
    "recall": "recall",
    "interval": "interval",
    "precision": "precision",
    "f1": "F1",
    "average_tokens": "tokens",
    "average_cost_usd": "cost",
    "average_duration_ms": "time",
}
_SAMPLE = "nm-eval adjudicate --sample N"
_HYBRID = "hybrid:<candidate>, which asks a model"

# What is the matter, and the rest of the sentence.
_Remark = tuple[str, str]


def caveat_blocks(rows: Sequence[Row]) -> list[Bullets]:
    """A line for each caveat, the gravest first. One that holds for several rows is said once."""
    return [
        Bullets(_shared(rows, _troubles), "warning"),
        Bullets(
            [*_shared(rows, _pending_cases), *_pending_findings(rows), *_shared(rows, _doubts)]
        ),
        Bullets([*_shared(rows, _withheld), *_shared(rows, _unranked)], "muted"),
    ]


def _shared(rows: Sequence[Row], remarks: Callable[[Row], Iterable[_Remark]]) -> list[str]:
    labels = defaultdict(list)
    for row in rows:
        for remark in remarks(row):
            labels[remark].append(row.label)
    return [
        f"{matter}{'' if len(own) == len(rows) else ' for ' + _listed(own)}: {rest}."
        for (matter, rest), own in labels.items()
    ]


def _troubles(row: Row) -> Iterator[_Remark]:
    figures = row.figures
    if row.missing_replays:
        missing = counted(row.missing_replays, "planned review")
        yield "Run cut short", f"the figures lack {missing}"
    if figures.failures:
        failures = counted(figures.failures, "review")
        yield "Failures", f"{failures} failed; a failed review's true issues count as not found"
    for reason, count in sorted(figures.ungraded_reasons.items()):
        yield "Ungraded", f"{counted(count, 'review')} left out of the scores ({reason})"
    if row.sampled and row.sampled.unanswered:
        draws = counted(row.sampled.unanswered, "unanswered draw")
        yield "Precision understated", f"{draws} counted as false; {_SAMPLE} asks them first"
    if row.sampled and row.sampled.left_out:
        findings = counted(row.sampled.left_out, "pending finding")
        yield "Precision understated", f"no draw covers {findings}; run {_SAMPLE} again"
    if row.flood:
        yield "Flood", f"{row.flood}. {UNJUDGED}"
    if figures.unreadable_findings:
        findings = counted(figures.unreadable_findings, "finding")
        yield "Recall understated", f"this grader cannot read {findings}; grade with {_HYBRID}"
    if row.label != row.variant.candidate:
        yield (
            f"Variants of {row.variant.candidate}",
            "different prompts, commands or set-ups are kept apart",
        )
    if len(row.models) > 1:
        yield "More than one model was served", _listed(row.models)


def _doubts(row: Row) -> Iterator[_Remark]:
    figures = row.figures
    if figures.doubtful_matches or figures.doubtful_misses:
        matches = counted(figures.true_positive + figures.false_positive, "match", "matches")
        misses = counted(figures.false_negative, "miss", "misses")
        counts = f"{figures.doubtful_matches:,} of {matches} and {figures.doubtful_misses:,} of"
        yield "Doubtful", f"{counts} {misses}; nm-eval adjudicate asks about those first"


def _pending_cases(row: Row) -> Iterator[_Remark]:
    if count := row.figures.pending_cases:
        yield "Pending cases", f"{count:,} without gold, so not scored"


def _pending_findings(rows: Sequence[Row]) -> Iterator[str]:
    if count := sum(row.figures.pending for row in rows):
        yield f"Pending findings: {count:,} matched no gold; label them with nm-eval adjudicate."


def _withheld(row: Row) -> Iterator[_Remark]:
    names = defaultdict(list)
    for name, reason in row.figures.withheld().items():
        if name in _FIGURES:
            names[reason].append(_FIGURES[name])
    for reason, own in names.items():
        matter = _listed(own)
        yield f"{matter[0].upper()}{matter[1:]} withheld", reason
    if row.figures.priced_replays:
        yield "Cost estimated", "it comes from your price table where none was reported"


def _unranked(row: Row) -> Iterator[_Remark]:
    if row.unranked:
        yield "No frontier rank", row.unranked


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


_TITLES = {"gold_severity": "gold severity", "gold_source": "gold source"}


def breakdown_blocks(rows: Sequence[Row], *, room: int = 44) -> Iterator[Block]:
    """One table, with a line for each slice and a column for each candidate.

    The columns are numbered if the candidates' names take more than `room` characters.
    """
    rows = [row for row in rows if any(row.breakdowns.values())]
    lines = [
        [_name(dimension, value), *(_recall(row.breakdowns[dimension].get(value)) for row in rows)]
        for dimension in DIMENSIONS
        for value in sorted({value for row in rows for value in row.breakdowns[dimension]})
    ]
    if not lines:
        return
    yield Heading("Recall by stratum, and by the gold's severity and source", 3)
    titles = [row.label for row in rows]
    if sum(map(len, titles)) > room:
        yield Bullets([f"({count}) {title}" for count, title in enumerate(titles, 1)])
        titles = [f"({count})" for count in range(1, len(rows) + 1)]
    yield Table(["slice", *titles], lines)


def miss_reason_blocks(rows: Sequence[Row]) -> Iterator[Block]:
    """Each candidate's misses by reason, with what each reason that occurs means."""
    rows = [row for row in rows if row.figures.false_negative]
    if rows:
        yield Heading("Why true issues were missed", 3)
        lines = [[row.label, *map(number, row.misses.values())] for row in rows]
        yield Table(["candidate", *EXPLANATIONS], lines)
        seen = [reason for reason in EXPLANATIONS if any(row.misses[reason] for row in rows)]
        meanings = [f"{reason}: {EXPLANATIONS[reason]}" for reason in seen]
        yield Bullets([*meanings, "nm-eval show CASE gives each miss of a case"], "muted")


def steadiness_blocks(rows: Sequence[Row]) -> Iterator[Block]:
    yield Heading("Steadiness across repeats", 3)
    lines = [[row.label, *_steadiness(row.steadiness)] for row in rows if row.steadiness]
    titles = ["candidate", "always found", "sometimes", "never", "steady", "recall by repeat"]
    yield Table(titles, lines)
    if not lines:
        yield Paragraph("Withheld: no true issue was reviewed twice.", "muted")


def _name(dimension: str, value: str) -> str:
    return f"{_TITLES[dimension]}: {value}" if dimension in _TITLES else keyword(dimension, value)


def _recall(own: Slice | None) -> str:
    if own is None:
        return WITHHELD
    issues = own.true_positive + own.false_negative + own.unsettled
    return f"{own.true_positive:,}/{issues:,} {percent(own.recall)}"


def _steadiness(own: Steadiness) -> list[str]:
    counts = (own.always_found, own.sometimes_found, own.never_found)
    recalls = [recall for recall in own.recall_by_repeat.values() if recall is not None]
    return [
        *(number(count if any(counts) else None) for count in counts),
        percent(own.agreement),
        percent_range((min(recalls), max(recalls)) if len(recalls) > 1 else None),
    ]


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
