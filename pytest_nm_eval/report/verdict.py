"""The verdict on a run: the gate's, or else which candidate the evidence favours."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple

from pytest_nm_eval.analysis.compare import Comparison, Side, compare
from pytest_nm_eval.analysis.cost import PriceTable
from pytest_nm_eval.analysis.gate.verdict import (
    AgainstBaseline,
    CandidateVerdict,
    FloorCheck,
    GateReport,
    GateVerdict,
)
from pytest_nm_eval.analysis.grouping import by_case, graded
from pytest_nm_eval.analysis.summary import Cohort, Row
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.comparison import change_blocks, herding_line, next_step, range_cells
from pytest_nm_eval.report.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Tone,
    age,
    interval,
    p_phrase,
    percent,
    percent_range,
    points,
    signed,
)
from pytest_nm_eval.report.review import had_word_matching_by_default, is_control
from pytest_nm_eval.text import counted

_RUNS_NAMED = 3


class Headline(NamedTuple):
    text: str
    tone: Tone
    evidence: Sequence[Block] = ()


class Favourite(NamedTuple):
    row: Row
    # `ahead`: it has the most recall, which may be chance.
    why: Literal["better", "cheaper", "ahead"]


@dataclass(frozen=True)
class Ranking:
    """The candidates that ran the same cases. What it says holds however the open pairs fall."""

    cohort: Cohort
    grader_version: int | str
    prices: PriceTable | None
    max_noise: float | None
    _compared: dict[tuple[str, str], Comparison] = field(default_factory=dict)

    @cached_property
    def contenders(self) -> list[Row]:
        """The rows that can be ranked, the most recall first."""
        # Nobody would adopt a control, so one is ranked only where no real reviewer ran.
        reviewers = without_controls(self.cohort.rows) or self.cohort.rows
        rows = (row for row in reviewers if not _why_left_out(row))
        return sorted(rows, key=lambda row: row.recall_range or (0, 0), reverse=True)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The first contender against each other one, unless their wording would decide it."""
        if all(had_word_matching_by_default(row.results) for row in self.contenders):
            return []
        return [self._compare(other, self.contenders[0]) for other in self.contenders[1:]]

    @cached_property
    def favourite(self) -> Favourite | None:
        if not self.comparisons or any(own.verdict == "unsettled" for own in self.comparisons):
            return None
        leader, *others = self.contenders
        # The leader was picked from this same data, so "better" needs a win over every rival.
        rivals = {own.a for own in self.comparisons if own.verdict != "adopt"}
        if not rivals:
            return Favourite(leader, "better")
        level = [leader, *(row for row in others if row.label in rivals)]
        for row in level:
            if all(self._compare(o, row).cheaper == row.label for o in level if o is not row):
                return Favourite(row, "cheaper")
        is_ahead = all(leader.true_positive > o.true_positive + o.unsettled for o in others)
        return Favourite(leader, "ahead") if is_ahead else None

    @cached_property
    def headline(self) -> Headline:
        reasons = ((row.label, _why_left_out(row)) for row in self.cohort.rows)
        left_out = Bullets([f"{row} is left out: {why}." for row, why in reasons if why], "warning")
        if not self.contenders:
            return Headline("No verdict: nothing can be ranked", "warning", [left_out])
        facts = [_recall_in_words(self.contenders[0]), *map(_in_words, self.comparisons)]
        return Headline(*self._conclusion(), [Bullets(facts), left_out])

    def _conclusion(self) -> tuple[str, Tone]:
        leader, *others = self.contenders
        if not others:
            origins = leader.origins.items() if "planted" in leader.origins else ()
            parts = (f"{percent_range(own.recall_range)} of the {n} bugs" for n, own in origins)
            whole = f"{percent_range(leader.recall_range)} of the true issues"
            text = f"{leader.label} found {' and '.join(parts) or whole}"
            return (f"Unsettled: {text}", "warning") if leader.unsettled else (text, "plain")
        if not self.comparisons:
            why = "an earlier release graded these reviews by their words"
            return f"No verdict: {why}. For one, run `nm-eval compare A B`", "warning"
        match self.favourite:
            case Favourite(row, "better"):
                rivals = others[0].label if len(others) == 1 else f"the other {len(others)}"
                return f"{row.label} reviews better than {rivals}", "good"
            case Favourite(row, "cheaper"):
                return f"No clear lead in recall, and {row.label} is cheaper", "plain"
        if any(own.verdict == "unsettled" for own in self.comparisons):
            return "Unsettled: it is not known yet which reviews better", "warning"
        return "No clear winner", "warning"

    def _compare(self, a: Row, b: Row) -> Comparison:
        if (key := (a.label, b.label)) not in self._compared:
            sides = Side(a.label, a.results), Side(b.label, b.results)
            self._compared[key] = compare(*sides, self.grader_version, self.prices, self.max_noise)
        return self._compared[key]


def without_controls(rows: Sequence[Row]) -> Sequence[Row]:
    return [row for row in rows if not is_control(row.results[0])]


def _why_left_out(row: Row) -> str | None:
    if row.failures == row.replays:
        return "every review ended in failure"
    if row.flood:
        return "it is too noisy"
    return row.incomplete or (None if row.recall_range else row.withheld["recall"])


def _recall_in_words(row: Row) -> str:
    # An issue counts once, however often its case was reviewed.
    results = by_case(graded(row.results)).values()
    cases = [[r.score for r in own] for own in results]
    least = sum(fmean(score.true_positive for score in scores) for scores in cases)
    most = least + sum(fmean(score.unsettled for score in scores) for scores in cases)
    found = " to ".join(f"{n:,.1f}".removesuffix(".0") for n in sorted({least, most}))
    issues = counted(sum(scores[-1].true_issues for scores in cases), "true issue")
    if planted := sum(g.is_planted and g.is_true_issue for *_, r in results for g in r.gold or ()):
        issues += f" ({planted:,} planted)"
    text = f"{row.label} found {found} of {issues} in {counted(row.cases, 'case')}"
    if row.replays > row.cases:
        text += f", on average over {counted(row.replays, 'review')}"
    if row.interval is None:
        return f"{text}. One case says little about the next."
    if planted:
        return f"{text}. Recall on planted bugs need not carry over to real ones."
    return f"{text}. On cases like these, expect a recall of {percent_range(row.interval)}."


def _in_words(comparison: Comparison) -> str:
    text = f"Against {comparison.a}: {comparison.reason}"
    # While pairs are open, the figures are only those of the most cautious way to settle them.
    if (recall := comparison.recall) and not comparison.recall_range:
        bounds = f", 95% interval {interval(recall.interval, points)}" if recall.interval else ""
        text += f" ({points(recall.difference)} points{bounds}, {p_phrase(recall.p_value)})"
    return f"{text}." if comparison.ways_out else f"{text}. {next_step(comparison)}".strip()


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


def gate_blocks(verdict: GateVerdict, about: str = "") -> Iterator[Block]:
    """The section of one grader."""
    word, tone = _word(verdict.failure_kinds)
    subset = f", only on {verdict.subset}" if verdict.subset else ""
    yield Heading(f"gate {word}, {grader_title(verdict.grader_version)}{subset}", tone=tone)
    if about:
        yield Paragraph(about)
    yield Bullets([failure.message for failure in verdict.failures], "bad")
    for candidate in verdict.candidates:
        yield from _candidate_blocks(candidate, alone=len(verdict.candidates) == 1)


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
    if verdict.herding is not None and verdict.herding.herded:
        yield Bullets([herding_line("herding", verdict.herding)], "warning")
    if standing is None:
        return
    yield Bullets([*_figures(standing), *_coverage(standing), *standing.notes])
    if standing.labels_gone:
        yield Paragraph("Labels that are gone since the baseline:", "warning")
        yield Bullets(standing.labels_gone)
    yield from change_blocks("Lost", standing.lost, "warning")
    yield from change_blocks("False alarms raised", standing.false_positives_raised, "warning")


def _floor_met(check: FloorCheck) -> str:
    low, high = check.range or (0, 0)
    at_least = "at least " * (low < high)
    return f"{check.figure} is {at_least}{low:.4g}, and meets its floor of {check.floor:g}"


def _figures(standing: AgainstBaseline) -> Iterator[str]:
    if bounds := standing.recall_range:
        before, after, change = range_cells(bounds)
        yield f"recall {before} -> {after} ({change} points, however the unsettled issues fall)"
    elif recall := standing.recall:
        test = f", {p_phrase(recall.p_value)}" if recall.difference < 0 else ""
        change = f"{points(recall.difference)} points{test}"
        yield f"recall {percent(recall.before, 1)} -> {percent(recall.after, 1)} ({change})"
    for origin, own in standing.recall_by_origin.items():
        if bounds := standing.recall_range_by_origin.get(origin):
            yield f"on {origin} bugs alone {' -> '.join(range_cells(bounds)[:2])}"
        elif own:
            yield f"on {origin} bugs alone {percent(own.before, 1)} -> {percent(own.after, 1)}"
    if false := standing.verified_false_alarms or standing.false_positives:
        what = "false alarms (the model's)" if standing.verified_false_alarms else "false alarms"
        test = f", {p_phrase(false.p_value)}" if false.difference > 0 else ""
        change = signed(false.difference, "{:.2f}".format)
        yield f"{what} {false.before:.2f} -> {false.after:.2f} a review ({change}{test})"


def _coverage(standing: AgainstBaseline) -> Iterator[str]:
    new = f"; {counted(standing.new_cases, 'case')} not in the baseline"
    yield f"{counted(standing.cases, 'case')} compared{new if standing.new_cases else ''}"
    for reason, count in standing.left_out_reasons.items():
        yield f"{counted(count, 'baseline case')} left out: {reason}"
    if standing.detectable_drop is not None:
        drop = counted(max(1, round(100 * standing.detectable_drop)), "point")
        yield f"these cases can detect a drop in recall of about {drop} (4 times in 5)"
    elif standing.too_few_cases and standing.cases:
        yield "too few cases have a label that counts, so the paired test has no power"
