"""A comparison: the verdict, the differences behind it, and the issues won and lost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_nm_eval.analysis.compare import (
    FEW_CASES,
    WORTH_SHOWING,
    Advice,
    Comparison,
    Comparisons,
)
from pytest_nm_eval.analysis.effects import Effect, Effects, EffectsReport, Estimate
from pytest_nm_eval.analysis.noise import Herding
from pytest_nm_eval.analysis.pairing import Change, RecallRange
from pytest_nm_eval.analysis.stats import Difference
from pytest_nm_eval.model.case import keyword
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import (
    WITHHELD,
    Block,
    Bullets,
    Cell,
    Heading,
    Paragraph,
    Table,
    Tone,
    dollars,
    duration,
    number,
    percent,
    percent_range,
)
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import counted, one_line


def signed(value: float, digits: int = 0) -> str:
    return f"{value:+,.{digits}f}" if round(value, digits) else f"{0:.{digits}f}"


def points(share: float) -> str:
    """A difference between shares, in percentage points."""
    return signed(100 * share, 1)


def interval(bounds: tuple[float, float] | None, write: Callable[[float], str]) -> str:
    return WITHHELD if bounds is None else f"{write(bounds[0])} to {write(bounds[1])}"


def p_value(value: float | None) -> str:
    if value is None:
        return WITHHELD
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def p_phrase(value: float | None) -> str:
    return f"p = {p_value(value)}".replace("= <", "< ")


def change_blocks(title: str, changes: Sequence[Change], tone: Tone) -> list[Block]:
    """Every change by name, under a title; nothing if there is none."""
    if not changes:
        return []
    cases = counted(len({change.case_id for change in changes}), "case")
    return [Paragraph(f"{title}, in {cases}:", tone), Bullets([_change(c) for c in changes])]


def range_cells(recall: RecallRange) -> list[str]:
    """Recall before, after and their difference, each as far as the open pairs allow."""
    return [percent_range(recall.before), percent_range(recall.after), _span(recall.difference)]


def _span(bounds: tuple[float, float]) -> str:
    return points(bounds[0]) if bounds[0] == bounds[1] else interval(bounds, points)


def _herding_blocks(herding: Mapping[str, Herding | None]) -> list[Block]:
    lines = [herding_line(label, own) for label, own in herding.items() if own and own.herded]
    title = Paragraph("Herding, or reviews that repeat a finding or a fix from another case:")
    return [title, Bullets(lines)] if lines else []


def herding_line(candidate: str, herding: Herding) -> str:
    line = f"{candidate}: {herding.herded:,} of {counted(herding.reviews, 'review')}"
    commonest = herding.texts[0]
    return f'{line}; on {commonest.cases:,} cases it says "{one_line(scrub(commonest.text), 60)}"'


def _change(change: Change) -> str:
    counts = "{}/{} -> {}/{}".format(*change.counts)
    if change.gold is None:
        return f"{change.case_id} ({counts})"
    name = f"{change.case_id}: {change.gold.id or change.gold.place}".removesuffix(": ")
    return f"{name} ({counts}) {one_line(scrub(change.gold.description), 72)}"


TONES: dict[Advice, Tone] = {
    "adopt": "good",
    "reject": "bad",
    "inconclusive": "warning",
    "unsettled": "warning",
}


class _FigureRow(NamedTuple):
    title: str
    value: Callable[[float], str]
    change: Callable[[float], str]


def _with_sign(write: Callable[[float], str]) -> Callable[[float], str]:
    return lambda value: ("-" if value < 0 else "+" if value else "") + write(abs(value))


_ROWS = {
    "recall": _FigureRow("recall", lambda share: percent(share, 1), points),
    "false_positives": _FigureRow("false alarms", lambda n: number(n, 2), lambda n: signed(n, 2)),
    "noise": _FigureRow("unmatched", lambda n: number(n, 2), lambda n: signed(n, 2)),
    "tokens": _FigureRow("tokens", number, signed),
    "cost_usd": _FigureRow("cost", dollars, _with_sign(dollars)),
    "duration_ms": _FigureRow("time", duration, _with_sign(duration)),
}


def comparisons_blocks(comparisons: Comparisons) -> list[Block]:
    return [block for section in comparisons.graders for block in comparison_blocks(section)]


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    """The section of one grader."""
    title = grader_title(comparison.grader_version)
    yield Heading(f"{title}: {comparison.a} (A) against {comparison.b} (B)")
    verdict = f"Verdict: {comparison.verdict}, as {comparison.reason}. {next_step(comparison)}"
    yield Paragraph(verdict.strip(), TONES[comparison.verdict])
    if comparison.cases:
        rows = [_row(row, getattr(comparison, key)) for key, row in _ROWS.items()]
        note = "Recall differs in points; the rest is per review. A dash means no evidence."
        if comparison.recall_range:
            rows[0][1:4] = range_cells(comparison.recall_range)
            note += " A range runs from no unsettled issue found to all of them."
        yield Table(["", "A", "B", "B - A", "95% interval", "p"], rows)
        yield Paragraph(f"Paired on {counted(comparison.cases, 'case')}. {note}", "muted")
        yield Bullets([*_together(comparison), *_own_gold(comparison)])
    yield Bullets(comparison.notes, "warning")
    yield from change_blocks("Won by B", comparison.won, "good")
    yield from change_blocks("Lost by B", comparison.lost, "bad")
    yield from change_blocks("False alarms raised by B", comparison.false_positives_raised, "bad")
    yield from _herding_blocks(comparison.herding)


def next_step(comparison: Comparison) -> str:
    """The sentence on what would decide the comparison; empty if nothing is needed."""
    if comparison.ways_out:
        return f"To settle it, {comparison.ways_out}."
    if not (comparison.more_cases and (recall := comparison.recall)):
        return ""
    caveat = " (a rough guess, from so few)" if recall.cases < FEW_CASES else ""
    return (
        f"About {counted(comparison.more_cases, 'more case')}{caveat} would show whether they "
        f"are {100 * max(abs(recall.difference), WORTH_SHOWING):.0f} points apart."
    )


def _together(comparison: Comparison) -> Iterator[str]:
    both = comparison.together
    if both.recall is not None:
        costs = [] if both.cost_usd is None else [dollars(both.cost_usd)]
        costs += [] if both.tokens is None else [f"{number(both.tokens)} tokens"]
        price = f", for {' and '.join(costs)} a case" if costs else ""
        yield f"running both would find {percent(both.recall, 1)} of the true issues{price}"


def _own_gold(comparison: Comparison) -> Iterator[str]:
    """How many labels came from either side, and the verdict without them."""
    own = comparison.own_gold
    if own is None or not (own.from_a or own.from_b):
        return
    recall = ""
    if rest := own.recall_without:
        recall = f"recall is {percent(rest.before, 1)} against {percent(rest.after, 1)}, and "
    verdict = "holds" if own.verdict_holds else f"would be {own.verdict_without}"
    yield (
        f"of {counted(own.labels, 'label')}, {own.from_a:,} came from the findings of "
        f"{comparison.a} and {own.from_b:,} from those of {comparison.b}; without them "
        f"{recall}the verdict {verdict}"
    )


def _row(row: _FigureRow, own: Difference | None) -> list[str]:
    if own is None:
        return [row.title, *[WITHHELD] * 4, ""]
    return [
        row.title,
        row.value(own.before),
        row.value(own.after),
        row.change(own.difference),
        interval(own.interval, row.change),
        "" if own.p_value is None else p_value(own.p_value),
    ]


_FIGURES = ["cases", "points", "interval", "p", ""]


def effects_blocks(report: EffectsReport) -> list[Block]:
    return [block for section in report.graders for block in _section(section)]


def _section(section: Effects) -> Iterator[Block]:
    yield Heading(f"{grader_title(section.grader_version)}: effects on recall")
    if section.effects:
        rows = [[_name(effect), *_cells(effect)] for effect in section.effects]
        yield Table(["factor", *_FIGURES], rows)
        yield Paragraph(
            "Paired by case, between candidates that differ in that factor alone. The 95% "
            f"intervals and p are corrected for {counted(section.comparisons, 'comparison')} "
            "(Bonferroni); * marks an effect that is clear after that.",
            "muted",
        )
    yield Bullets(section.notes, "warning")
    for effect in section.effects:
        if effect.strata:
            yield Heading(f"{_name(effect)}, by kind of case", level=2)
            rows = [[keyword(own.dimension, own.value), *_cells(own)] for own in effect.strata]
            yield Table(["kind", *_FIGURES], rows)
    yield from _herding_blocks(section.herding)


def _name(effect: Effect) -> str:
    return f"{effect.factor}: {effect.from_level} -> {effect.to_level}"


def _cells(estimate: Estimate) -> list[str | Cell]:
    tone: Tone = "plain"
    mark = "unsettled" if estimate.unsettled else ""
    if estimate.significant:
        tone, mark = "good" if estimate.difference_range[0] > 0 else "bad", "*"
    return [
        f"{estimate.cases:,}",
        Cell(_span(estimate.difference_range), tone),
        interval(estimate.interval, points),
        p_value(estimate.adjusted_p_value),
        Cell(mark, tone),
    ]
