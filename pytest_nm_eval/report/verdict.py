"""The verdict on a run: the gate's, or else which candidate the evidence favours."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from statistics import fmean
from typing import Literal, NamedTuple

from pytest_nm_eval.analysis.compare import compare
from pytest_nm_eval.analysis.gate.verdict import CandidateVerdict, GateReport, GateVerdict
from pytest_nm_eval.analysis.grouping import by_case, graded
from pytest_nm_eval.analysis.summary import Cohort, ReportOptions, Row
from pytest_nm_eval.messages import counted
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report import document
from pytest_nm_eval.report.comparison import baseline_blocks, herding_line, in_one_line
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph, Tone, percent_range
from pytest_nm_eval.report.review import had_word_matching_by_default

_RUNS_NAMED = 3


class Headline(NamedTuple):
    text: str
    tone: Tone
    evidence: Sequence[Block] = ()


class Favourite(NamedTuple):
    row: Row
    # `ahead`: it has the most recall, which may be chance.
    why: Literal["better", "cheaper", "ahead"]


class Ranking:
    """The candidates that ran the same cases. What it says holds however the open pairs fall."""

    def __init__(self, cohort: Cohort, version: int | str, options: ReportOptions) -> None:
        self.cohort, self.grader_version = cohort, version
        # Nobody would adopt a control, so one is ranked only where no real reviewer ran.
        reviewers = [row for row in cohort.rows if not row.results[0].review.is_control]
        rows = [row for row in reviewers or cohort.rows if not _why_left_out(row)]
        self.contenders = sorted(rows, key=lambda row: row.recall_range or (0, 0), reverse=True)
        pools = {row.label: row.results for row in rows}
        self._compare = cache(lambda a, b: compare({a: pools[a], b: pools[b]}, version, options))
        # The first contender against each other one, unless their wording would decide it.
        by_words = all(had_word_matching_by_default(row.results) for row in rows)
        others = [] if by_words else self.contenders[1:]
        self._comparisons = [self._compare(row.label, self.contenders[0].label) for row in others]
        self._is_unsettled = any(own.verdict == "unsettled" for own in self._comparisons)

    @property
    def favourite(self) -> Favourite | None:
        if not self._comparisons or self._is_unsettled:
            return None
        leader, *others = self.contenders
        # The leader was picked from this same data, so "better" needs a win over every rival.
        if not (rivals := {own.a for own in self._comparisons if own.verdict != "adopt"}):
            return Favourite(leader, "better")
        level = [leader, *(row for row in others if row.label in rivals)]
        for row in level:
            against = (self._compare(other.label, row.label) for other in level if other is not row)
            if all(comparison.cheaper == row.label for comparison in against):
                return Favourite(row, "cheaper")
        is_ahead = all(leader.true_positive > o.true_positive + o.unsettled for o in others)
        return Favourite(leader, "ahead") if is_ahead else None

    @property
    def headline(self) -> Headline:
        reasons = ((row.label, _why_left_out(row)) for row in self.cohort.rows)
        left_out = Bullets([f"{row} is left out: {why}." for row, why in reasons if why], "warning")
        if not self.contenders:
            return Headline("No verdict: nothing can be ranked", "warning", [left_out])
        facts = [_recall_in_words(self.contenders[0]), *map(in_one_line, self._comparisons)]
        return Headline(*self._conclusion(*self.contenders), [Bullets(facts), left_out])

    def _conclusion(self, leader: Row, *others: Row) -> tuple[str, Tone]:
        if not others:
            origins = leader.origins.items() if "planted" in leader.origins else ()
            parts = (f"{percent_range(own.recall_range)} of the {n} bugs" for n, own in origins)
            whole = f"{percent_range(leader.recall_range)} of the true issues"
            text = f"{leader.label} found {' and '.join(parts) or whole}"
            return (f"Unsettled: {text}", "warning") if leader.unsettled else (text, "plain")
        if not self._comparisons:
            why = "an earlier release graded these reviews by their words"
            return f"No verdict: {why}. For one, run `nm-eval compare A B`", "warning"
        if self._is_unsettled:
            return "Unsettled: it is not known yet which reviews better", "warning"
        match self.favourite:
            case Favourite(row, "better"):
                rivals = others[0].label if len(others) == 1 else f"the other {len(others)}"
                return f"{row.label} reviews better than {rivals}", "good"
            case Favourite(row, "cheaper"):
                return f"No clear lead in recall, and {row.label} is cheaper", "plain"
        return "No clear winner", "warning"


def _why_left_out(row: Row) -> str | None:
    if row.failures == row.replays:
        return "every review ended in failure"
    if row.flood:
        return "it is too noisy"
    return row.incomplete or (None if row.recall_range else row.withheld["recall"])


def _recall_in_words(row: Row) -> str:
    # An issue counts once, however often its case was reviewed.
    cases = by_case(graded(row.results)).values()
    least = sum(fmean(result.score.true_positive for result in own) for own in cases)
    most = least + sum(fmean(result.score.unsettled for result in own) for own in cases)
    found = " to ".join(f"{n:,.1f}".removesuffix(".0") for n in sorted({least, most}))
    issues = counted(sum(own[-1].score.true_issues for own in cases), "true issue")
    advice = f"On cases like these, expect a recall of {percent_range(row.interval)}"
    if planted := sum(g.is_planted and g.is_true_issue for *_, r in cases for g in r.gold or ()):
        issues += f" ({planted:,} planted)"
        advice = "Recall on planted bugs need not carry over to real ones"
    text = f"{row.label} found {found} of {issues} in {counted(row.cases, 'case')}"
    if row.replays > row.cases:
        text += f", on average over {counted(row.replays, 'review')}"
    return f"{text}. {advice if row.interval else 'One case says little about the next'}."


def stored_gate_blocks(report: GateReport) -> list[Block]:
    """Each grader's section. The run is named, since it may be older than its reader thinks."""
    runs = []
    for run in report.runs:
        age = run.started and document.age(datetime.now(UTC) - run.started)
        runs.append(f"run {run.run_id}, started {age} ago" if age else f"run {run.run_id}")
    if len(runs) > _RUNS_NAMED:
        runs[1:-1] = [f"{len(runs) - 2:,} more runs"]
    about = [Paragraph(f"This judges {'; '.join(runs)}.")] if runs else []
    return [block for verdict in report.graders for block in gate_blocks(verdict, *about)]


def gate_blocks(verdict: GateVerdict, *about: Block) -> Iterator[Block]:
    """The section of one grader."""
    word, tone = _word(verdict)
    subset = f", only on {verdict.subset}" if verdict.subset else ""
    yield Heading(f"gate {word}, {grader_title(verdict.grader_version)}{subset}", tone=tone)
    yield from (*about, Bullets([failure.message for failure in verdict.failures], "bad"))
    for candidate in verdict.candidates:
        yield from _candidate_blocks(candidate, alone=len(verdict.candidates) == 1)


def _word(verdict: GateVerdict | CandidateVerdict) -> tuple[str, Tone]:
    failed = "UNSETTLED" if verdict.failure_kinds == {"unsettled"} else "FAILED"
    return ("passed", "good") if verdict.passed else (failed, "bad")


def _candidate_blocks(verdict: CandidateVerdict, *, alone: bool) -> Iterator[Block]:
    (word, tone), title = _word(verdict), verdict.candidate
    if against := verdict.baseline:
        namesake = against.candidate == verdict.candidate
        title += " against the baseline" + ("" if namesake else f"'s {against.candidate}")
    yield Heading(title if alone else f"{title}: {word}", level=2, tone=tone)
    yield Bullets([failure.message for failure in verdict.failures], "bad")
    met = []
    for check in (check for check in verdict.floors if check.met):
        low, high = check.range or (0, 0)
        value = "at least " * (low < high) + f"{low:.4g}"
        met.append(f"{check.figure} is {value}, and meets its floor of {check.floor:g}")
    yield Bullets(met)
    yield Bullets(verdict.notes, "warning")
    if verdict.herding and verdict.herding.herded:
        yield Bullets([herding_line("herding", verdict.herding)], "warning")
    if against:
        yield from baseline_blocks(against)
