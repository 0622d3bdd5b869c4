"""A gate's verdict: the reasons first, then the evidence."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from pytest_nm_eval.analysis.gate.baseline import NOT_RUN
from pytest_nm_eval.analysis.gate.stored_runs import StoredVerdict
from pytest_nm_eval.analysis.gate.verdict import AgainstBaseline, CandidateVerdict, GateVerdict
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.comparison import change_blocks, herding_line, p_phrase, points, signed
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph, Tone, age, percent
from pytest_nm_eval.text import counted

_RUNS_NAMED = 3


def stored_gate_blocks(stored: StoredVerdict) -> list[Block]:
    """Each grader's section. The run is named, since it may be older than its reader thinks."""
    runs = [
        f"run {run}, started {age(datetime.now(UTC) - started)} ago" if started else f"run {run}"
        for run, started in stored.runs.items()
    ]
    if len(runs) > _RUNS_NAMED:
        runs[1:-1] = [f"{len(runs) - 2:,} more runs"]
    about = f"This judges {'; '.join(runs)}." if runs else ""
    return [block for verdict in stored.verdicts for block in gate_blocks(verdict, about)]


def gate_blocks(verdict: GateVerdict, about: str = "") -> list[Block]:
    """The section of one grader."""
    word, tone = _word(verdict.passed)
    part = verdict.subset or (verdict.passed and _part_of_baseline(verdict))
    subset = f", only on {part}" if part else ""
    blocks: list[Block] = [
        Heading(f"gate {word}, {grader_title(verdict.grader_version)}{subset}", tone=tone),
        *([Paragraph(about)] if about else []),
        Bullets([failure.message for failure in verdict.failures], "bad"),
    ]
    for candidate in verdict.candidates:
        blocks += _candidate_blocks(candidate, alone=len(verdict.candidates) == 1)
    return blocks


def _part_of_baseline(verdict: GateVerdict) -> str:
    """A run can be narrow without a chosen subset, as on the wrong corpus."""
    for standing in filter(None, (candidate.baseline for candidate in verdict.candidates)):
        whole = standing.cases + len(standing.left_out)
        if 5 * (absent := Counter(standing.left_out.values())[NOT_RUN]) > whole:
            return f"{whole - absent:,} of the baseline's {counted(whole, 'case')}"
    return ""


def _word(passed: bool) -> tuple[str, Tone]:
    return ("passed", "good") if passed else ("FAILED", "bad")


def _candidate_blocks(verdict: CandidateVerdict, *, alone: bool) -> Iterator[Block]:
    word, tone = _word(verdict.passed)
    standing = verdict.baseline
    title = verdict.candidate
    if standing is not None:
        namesake = standing.candidate == verdict.candidate
        title += " against the baseline" + ("" if namesake else f"'s {standing.candidate}")
    yield Heading(title if alone else f"{title}: {word}", level=2, tone=tone)
    yield Bullets([failure.message for failure in verdict.failures], "bad")
    met = [check for check in verdict.floors if check.met]
    yield Bullets([f"{c.figure} is {c.value:.4g}, and meets its floor of {c.floor:g}" for c in met])
    yield Bullets(verdict.notes, "warning")
    if standing is not None:
        yield Bullets([*_figures(standing), *_coverage(standing), *standing.notes])
    if verdict.herding is not None and verdict.herding.herded:
        yield Bullets([herding_line("herding", verdict.herding)], "warning")
    if standing is not None:
        yield from change_blocks("Lost", standing.changes.lost, "warning")
        yield from change_blocks("False positives raised", standing.changes.raised, "warning")
        if won := standing.changes.won:
            cases = counted(len({change.case_id for change in won}), "case")
            yield Paragraph(f"Issues were won in {cases}.", "muted")


def _figures(standing: AgainstBaseline) -> Iterator[str]:
    if recall := standing.recall:
        test = f", {p_phrase(recall.p_value)}" if recall.difference < 0 else ""
        yield (
            f"recall {percent(recall.before, 1)} -> {percent(recall.after, 1)} "
            f"({points(recall.difference)} points{test})"
        )
    if false := standing.false_positives:
        test = f", {p_phrase(false.p_value)}" if false.difference > 0 else ""
        yield (
            f"known false positives {false.before:.2f} -> {false.after:.2f} a review "
            f"({signed(false.difference, 2)}{test})"
        )


def _coverage(standing: AgainstBaseline) -> Iterator[str]:
    compared = f"{counted(standing.cases, 'case')} compared"
    if standing.new_cases:
        compared += f"; {counted(len(standing.new_cases), 'case')} not in the baseline"
    yield compared
    for reason, count in Counter(standing.left_out.values()).items():
        yield f"{counted(count, 'baseline case')} left out: {reason}"
    if standing.detectable_drop is not None:
        drop = counted(max(1, round(100 * standing.detectable_drop)), "point")
        yield f"these cases can detect a drop in recall of about {drop} (4 times in 5)"
    elif standing.recall and standing.any_drop_fails:
        yield "these cases are too few for the test, so any drop in recall fails; add cases"
