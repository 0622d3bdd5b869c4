"""A comparison: the verdict, the differences behind it, and the issues won and lost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from pytest_nm_eval.analysis.compare import FEW_CASES, WORTH_SHOWING, Comparison, Comparisons
from pytest_nm_eval.analysis.effects import Effect, EffectsReport, Estimate
from pytest_nm_eval.analysis.noise import Herding
from pytest_nm_eval.analysis.pairing import Change, RecallRange
from pytest_nm_eval.analysis.stats import Difference
from pytest_nm_eval.model.case import keyword
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import (
    DASH,
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    Tone,
    dollars,
    duration,
    interval,
    number,
    p_value,
    percent,
    percent_range,
    points,
    signed,
)
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import counted, one_line

_TONES: dict[str, Tone] = {"adopt": "good", "reject": "bad"}
# By the comparison's field: the row's title, and how its figures are written.
_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "recall": ("recall", partial(percent, digits=1)),
    "false_positives": ("false alarms", partial(number, digits=2)),
    "noise": ("unmatched", partial(number, digits=2)),
    "tokens": ("tokens", number),
    "cost_usd": ("cost", dollars),
    "duration_ms": ("time", duration),
}
_EFFECT_COLUMNS = ["cases", "points", "interval", "p", ""]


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


def comparisons_blocks(comparisons: Comparisons) -> list[Block]:
    return [block for section in comparisons.graders for block in comparison_blocks(section)]


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    """The section of one grader."""
    title = grader_title(comparison.grader_version)
    yield Heading(f"{title}: {comparison.a} (A) against {comparison.b} (B)")
    verdict = f"Verdict: {comparison.verdict}, as {comparison.reason}. {next_step(comparison)}"
    yield Paragraph(verdict.strip(), _TONES.get(comparison.verdict, "warning"))
    if comparison.cases:
        rows = [_row(*row, getattr(comparison, field)) for field, row in _ROWS.items()]
        if verified := comparison.verified_false_alarms:
            rows[1] = _row("false alarms (model's)", _ROWS["false_positives"][1], verified)
        note = "Recall differs in points; the rest is per review. A dash means no evidence."
        if comparison.recall_range:
            rows[0][1:4] = range_cells(comparison.recall_range)
            note += " A range runs from no unsettled issue found to all of them."
        if origins := comparison.recall_by_origin:
            rows[0][0] = "recall, all"
            write = _ROWS["recall"][1]
            parts = {name: _row(f"recall, {name}", write, own) for name, own in origins.items()}
            for name, bounds in comparison.recall_range_by_origin.items():
                parts[name][1:] = [*range_cells(bounds), DASH, ""]
            rows[1:1] = parts.values()
        yield Table(["", "A", "B", "B - A", "95% interval", "p"], rows)
        yield Paragraph(f"Paired on {counted(comparison.cases, 'case')}. {note}", "muted")
        yield Bullets(list(_remarks(comparison)))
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


def _remarks(comparison: Comparison) -> Iterator[str]:
    """Real against planted bugs, both sides together, and the labels that came from either."""
    if comparison.origins_agree is not None:
        agree = "agree" if comparison.origins_agree else "do not agree"
        yield f"real and planted bugs {agree} on which side finds more"
    elif comparison.recall_by_origin:
        yield "whether real and planted bugs agree is not known: one kind shows no lead"

    if (both := comparison.together).recall is not None:
        costs = [] if both.cost_usd is None else [dollars(both.cost_usd)]
        costs += [] if both.tokens is None else [f"{number(both.tokens)} tokens"]
        has_planted = comparison.recall_by_origin
        issues = "all issues, planted ones included" if has_planted else "the true issues"
        price = f", for {' and '.join(costs)} a case" if costs else ""
        yield f"running both would find {percent(both.recall, 1)} of {issues}{price}"

    if (own := comparison.own_gold) and (own.from_a or own.from_b):
        recall = ""
        if rest := own.recall_without:
            recall = f"recall is {percent(rest.before, 1)} against {percent(rest.after, 1)}, and "
        verdict = "holds" if own.verdict_holds else f"would be {own.verdict_without}"
        yield (
            f"of {counted(own.labels, 'label')}, {own.from_a:,} came from the findings of "
            f"{comparison.a} and {own.from_b:,} from those of {comparison.b}; without them "
            f"{recall}the verdict {verdict}"
        )


def _row(title: str, write: Callable[[float], str], own: Difference | None) -> list[str]:
    if own is None:
        return [title, *[DASH] * 4, ""]
    change = points if title.startswith("recall") else partial(signed, write=write)
    figures = [write(own.before), write(own.after), change(own.difference)]
    p = "" if own.p_value is None else p_value(own.p_value)
    return [title, *figures, interval(own.interval, change), p]


def effects_blocks(report: EffectsReport) -> Iterator[Block]:
    for section in report.graders:
        yield Heading(f"{grader_title(section.grader_version)}: effects on recall")
        if section.effects:
            rows = [[_name(effect), *_cells(effect)] for effect in section.effects]
            yield Table(["factor", *_EFFECT_COLUMNS], rows)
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
                yield Table(["kind", *_EFFECT_COLUMNS], rows)
        yield from _herding_blocks(section.herding)


def _name(effect: Effect) -> str:
    return f"{effect.factor}: {effect.from_level} -> {effect.to_level}"


def _cells(own: Estimate) -> list[str]:
    mark = "*" if own.significant else "unsettled" if own.unsettled else ""
    difference, bounds = _span(own.difference_range), interval(own.interval, points)
    return [number(own.cases), difference, bounds, p_value(own.adjusted_p_value), mark]
