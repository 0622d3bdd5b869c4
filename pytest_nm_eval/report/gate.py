"""A gate's verdict: the reasons first, then the evidence."""

from collections.abc import Iterator, Set
from datetime import UTC, datetime

from pytest_nm_eval.analysis.gate.verdict import (
    AgainstBaseline,
    CandidateVerdict,
    FloorCheck,
    GateReport,
    GateVerdict,
)
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.comparison import (
    change_blocks,
    herding_line,
    p_phrase,
    points,
    range_cells,
    signed,
)
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph, Tone, age, percent
from pytest_nm_eval.text import counted

_RUNS_NAMED = 3


def stored_gate_blocks(report: GateReport) -> list[Block]:
    """Each grader's section. The run is named, since it may be older than its reader thinks."""
    now = datetime.now(UTC)
    runs = [
        f"run {run.run_id}" + (f", started {age(now - run.started)} ago" if run.started else "")
        for run in report.runs
    ]
    if len(runs) > _RUNS_NAMED:
        runs[1:-1] = [f"{len(runs) - 2:,} more runs"]
    about = f"This judges {'; '.join(runs)}." if runs else ""
    return [block for verdict in report.graders for block in gate_blocks(verdict, about)]


def gate_blocks(verdict: GateVerdict, about: str = "") -> list[Block]:
    """The section of one grader."""
    word, tone = _word(verdict.failure_kinds)
    subset = f", only on {verdict.subset}" if verdict.subset else ""
    blocks: list[Block] = [
        Heading(f"gate {word}, {grader_title(verdict.grader_version)}{subset}", tone=tone),
        *([Paragraph(about)] if about else []),
        Bullets([failure.message for failure in verdict.failures], "bad"),
    ]
    for candidate in verdict.candidates:
        blocks += _candidate_blocks(candidate, alone=len(verdict.candidates) == 1)
    return blocks


def _word(failure_kinds: Set[str]) -> tuple[str, Tone]:
    if not failure_kinds:
        return "passed", "good"
    return "UNSETTLED" if failure_kinds == {"unsettled"} else "FAILED", "bad"


def _candidate_blocks(verdict: CandidateVerdict, *, alone: bool) -> Iterator[Block]:
    word, tone = _word({failure.kind for failure in verdict.failures})
    standing = verdict.baseline
    title = verdict.candidate
    if standing is not None:
        namesake = standing.candidate == verdict.candidate
        title += " against the baseline" + ("" if namesake else f"'s {standing.candidate}")
    yield Heading(title if alone else f"{title}: {word}", level=2, tone=tone)
    yield Bullets([failure.message for failure in verdict.failures], "bad")
    yield Bullets([_floor_met(check) for check in verdict.floors if check.met])
    yield Bullets(verdict.notes, "warning")
    if standing is not None:
        yield Bullets([*_figures(standing), *_coverage(standing), *standing.notes])
        if standing.labels_gone:
            yield Paragraph("Labels that are gone since the baseline:", "warning")
            yield Bullets(standing.labels_gone)
    if verdict.herding is not None and verdict.herding.herded:
        yield Bullets([herding_line("herding", verdict.herding)], "warning")
    if standing is not None:
        yield from change_blocks("Lost", standing.lost, "warning")
        yield from change_blocks("False alarms raised", standing.false_positives_raised, "warning")
        if won := standing.won:
            cases = counted(len({change.case_id for change in won}), "case")
            yield Paragraph(f"Issues were won in {cases}.", "muted")


def _floor_met(check: FloorCheck) -> str:
    low, high = check.range or (0, 0)
    at_least = "at least " * (low < high)
    return f"{check.figure} is {at_least}{low:.4g}, and meets its floor of {check.floor:g}"


def _figures(standing: AgainstBaseline) -> Iterator[str]:
    if bounds := standing.recall_range:
        yield "recall {} -> {} ({} points, however the unsettled issues fall)".format(
            *range_cells(bounds)
        )
    elif recall := standing.recall:
        test = f", {p_phrase(recall.p_value)}" if recall.difference < 0 else ""
        yield (
            f"recall {percent(recall.before, 1)} -> {percent(recall.after, 1)} "
            f"({points(recall.difference)} points{test})"
        )
    if false := standing.false_positives:
        test = f", {p_phrase(false.p_value)}" if false.difference > 0 else ""
        yield (
            f"false alarms {false.before:.2f} -> {false.after:.2f} a review "
            f"({signed(false.difference, 2)}{test})"
        )


def _coverage(standing: AgainstBaseline) -> Iterator[str]:
    compared = f"{counted(standing.cases, 'case')} compared"
    if standing.new_cases:
        compared += f"; {counted(standing.new_cases, 'case')} not in the baseline"
    yield compared
    for reason, count in standing.left_out_reasons.items():
        yield f"{counted(count, 'baseline case')} left out: {reason}"
    if standing.detectable_drop is not None:
        drop = counted(max(1, round(100 * standing.detectable_drop)), "point")
        yield f"these cases can detect a drop in recall of about {drop} (4 times in 5)"
    elif standing.too_few_cases and standing.cases:
        yield "too few cases have a label that counts, so the paired test has no power"
