"""Two sides in words: their differences and the issues won and lost, for `compare` and the gate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from pytest_nm_eval.analysis.compare import FEW_CASES, WORTH_SHOWING, Comparison
from pytest_nm_eval.analysis.effects import EffectsReport, Estimate
from pytest_nm_eval.analysis.gate.verdict import AgainstBaseline
from pytest_nm_eval.analysis.noise import Herding
from pytest_nm_eval.analysis.pairing import Change, RecallRange
from pytest_nm_eval.analysis.stats import Difference
from pytest_nm_eval.messages import counted, one_line
from pytest_nm_eval.model.case import keyword
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report import document
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph, Table, Tone, points
from pytest_nm_eval.scrub import scrub

_TONES: dict[str, Tone] = {"adopt": "good", "reject": "bad"}
_EFFECT_COLUMNS = ["cases", "points", "interval", "p", ""]
_percent = partial(document.percent, digits=1)
_per_review = partial(document.number, digits=2)


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    """The section of one grader."""
    title = grader_title(comparison.grader_version)
    yield Heading(f"{title}: {comparison.a} (A) against {comparison.b} (B)")
    verdict = f"Verdict: {comparison.verdict}, as {comparison.reason}. {_next_step(comparison)}"
    yield Paragraph(verdict.strip(), _TONES.get(comparison.verdict, "warning"))
    if comparison.cases:
        yield Table(["", "A", "B", "B - A", "95% interval", "p"], list(_rows(comparison)))
        note = "Recall differs in points; the rest is per review. A dash means no evidence."
        if comparison.recall_range:
            note += " A range runs from no unsettled issue found to all of them."
        yield Paragraph(f"Paired on {counted(comparison.cases, 'case')}. {note}", "muted")
        yield Bullets(list(_remarks(comparison)))
    yield Bullets(comparison.notes, "warning")
    yield from _change_blocks("Won by B", comparison.won, "good")
    yield from _change_blocks("Lost by B", comparison.lost, "bad")
    yield from _change_blocks("False alarms raised by B", comparison.false_positives_raised, "bad")
    yield from _herding_blocks(comparison.herding)


def in_one_line(comparison: Comparison) -> str:
    text = f"Against {comparison.a}: {comparison.reason}"
    # While pairs are open, the figures are only those of the most cautious way to settle them.
    if (recall := comparison.recall) and not comparison.recall_range:
        *_, change, interval, _ = _cells(recall, _percent)
        bounds = f", 95% interval {interval}" if recall.interval else ""
        text += f" ({change} points{bounds}, {document.p_phrase(recall.p_value)})"
    return f"{text}." if comparison.ways_out else f"{text}. {_next_step(comparison)}".strip()


def _next_step(comparison: Comparison) -> str:
    """The sentence on what would decide the comparison; empty if nothing is needed."""
    if not (comparison.more_cases and (recall := comparison.recall)):
        return f"To settle it, {comparison.ways_out}." if comparison.ways_out else ""
    cases = counted(comparison.more_cases, "more case")
    caveat = " (a rough guess, from so few)" if recall.cases < FEW_CASES else ""
    gap = 100 * max(abs(recall.difference), WORTH_SHOWING)
    return f"About {cases}{caveat} would show whether they are {gap:.0f} points apart."


def _rows(comparison: Comparison) -> Iterator[list[str]]:
    title = "recall, all" if comparison.recall_by_origin else "recall"
    yield [title, *_recall_cells(comparison.recall, comparison.recall_range)]
    for origin, recall in comparison.recall_by_origin.items():
        bounds = comparison.recall_range_by_origin.get(origin)
        yield [f"recall, {origin}", *_recall_cells(None if bounds else recall, bounds)]
    verified = comparison.verified_false_alarms
    title = "false alarms (model's)" if verified else "false alarms"
    yield [title, *_cells(verified or comparison.false_positives, _per_review)]
    yield ["unmatched", *_cells(comparison.noise, _per_review)]
    yield ["tokens", *_cells(comparison.tokens, document.number)]
    yield ["cost", *_cells(comparison.cost_usd, document.dollars)]
    yield ["time", *_cells(comparison.duration_ms, document.duration)]


def _cells(own: Difference | None, write: Callable[[float], str]) -> list[str]:
    """Before, after, the difference, its interval and p."""
    if own is None:
        return [*[document.DASH] * 4, ""]
    change = points if write is _percent else partial(document.signed, write=write)
    figures = [write(own.before), write(own.after), change(own.difference)]
    p = "" if own.p_value is None else document.p_value(own.p_value)
    return [*figures, document.interval(own.interval, change), p]


def _recall_cells(recall: Difference | None, bounds: RecallRange | None) -> list[str]:
    """As `_cells`, but with ranges while pairs are open."""
    cells = _cells(recall, _percent)
    if bounds:
        before, after = document.percent_range(bounds.before), document.percent_range(bounds.after)
        cells[:3] = before, after, _span(bounds.difference)
    return cells


def _span(bounds: tuple[float, float]) -> str:
    return points(bounds[0]) if bounds[0] == bounds[1] else document.interval(bounds, points)


def _remarks(comparison: Comparison) -> Iterator[str]:
    """Real against planted bugs, both sides together, and the labels that came from either."""
    if comparison.origins_agree is not None:
        agree = "agree" if comparison.origins_agree else "do not agree"
        yield f"real and planted bugs {agree} on which side finds more"
    elif comparison.recall_by_origin:
        yield "whether real and planted bugs agree is not known: one kind shows no lead"

    if (both := comparison.together).recall is not None:
        costs = [] if both.cost_usd is None else [document.dollars(both.cost_usd)]
        costs += [] if both.tokens is None else [f"{document.number(both.tokens)} tokens"]
        has_planted = comparison.recall_by_origin
        issues = "all issues, planted ones included" if has_planted else "the true issues"
        price = f", for {' and '.join(costs)} a case" if costs else ""
        yield f"running both would find {_percent(both.recall)} of {issues}{price}"

    if (own := comparison.own_gold) and (own.from_a or own.from_b):
        rest = own.recall_without
        recall = "recall is {} against {}, and ".format(*_cells(rest, _percent)) if rest else ""
        verdict = "holds" if own.verdict_holds else f"would be {own.verdict_without}"
        yield (
            f"of {counted(own.labels, 'label')}, {own.from_a:,} came from the findings of "
            f"{comparison.a} and {own.from_b:,} from those of {comparison.b}; without them "
            f"{recall}the verdict {verdict}"
        )


def baseline_blocks(against: AgainstBaseline) -> Iterator[Block]:
    """A run beside the gate's baseline."""
    yield Bullets([*_baseline_figures(against), *_coverage(against), *against.notes])
    if against.labels_gone:
        yield Paragraph("Labels that are gone since the baseline:", "warning")
        yield Bullets(against.labels_gone)
    yield from _change_blocks("Lost", against.lost, "warning")
    yield from _change_blocks("False alarms raised", against.false_positives_raised, "warning")


def _baseline_figures(against: AgainstBaseline) -> Iterator[str]:
    own, bounds = against.recall, against.recall_range
    test = f", {document.p_phrase(own.p_value)}" if own and own.difference < 0 else ""
    if own or bounds:
        before, after, change, *_ = _recall_cells(own, bounds)
        remark = ", however the unsettled issues fall" if bounds else test
        yield f"recall {before} -> {after} ({change} points{remark})"
    for origin, own in against.recall_by_origin.items():
        if (bounds := against.recall_range_by_origin.get(origin)) or own:
            yield "on {} bugs alone {} -> {}".format(origin, *_recall_cells(own, bounds))
    if false := against.verified_false_alarms or against.false_positives:
        what = "false alarms (the model's)" if against.verified_false_alarms else "false alarms"
        before, after, change, *_ = _cells(false, _per_review)
        test = f", {document.p_phrase(false.p_value)}" if false.difference > 0 else ""
        yield f"{what} {before} -> {after} a review ({change}{test})"


def _coverage(against: AgainstBaseline) -> Iterator[str]:
    new = f"; {counted(against.new_cases, 'case')} not in the baseline" if against.new_cases else ""
    yield f"{counted(against.cases, 'case')} compared{new}"
    for reason, count in against.left_out_reasons.items():
        yield f"{counted(count, 'baseline case')} left out: {reason}"
    if against.detectable_drop is not None:
        drop = counted(max(1, round(100 * against.detectable_drop)), "point")
        yield f"these cases can detect a drop in recall of about {drop} (4 times in 5)"
    elif against.too_few_cases and against.cases:
        yield "too few cases have a label that counts, so the paired test has no power"


def _change_blocks(title: str, changes: Sequence[Change], tone: Tone) -> Iterator[Block]:
    """Every change by name, under a title; nothing if there is none."""
    if cases := {change.case_id for change in changes}:
        yield Paragraph(f"{title}, in {counted(len(cases), 'case')}:", tone)
        yield Bullets([_change(change) for change in changes])


def _change(change: Change) -> str:
    counts = "{}/{} -> {}/{}".format(*change.counts)
    if change.gold is None:
        return f"{change.case_id} ({counts})"
    name = f"{change.case_id}: {change.gold.id or change.gold.place}".removesuffix(": ")
    return f"{name} ({counts}) {one_line(scrub(change.gold.description), 72)}"


def _herding_blocks(herding: Mapping[str, Herding | None]) -> Iterator[Block]:
    if lines := [herding_line(label, own) for label, own in herding.items() if own and own.herded]:
        yield Paragraph("Herding, or reviews that repeat a finding or a fix from another case:")
        yield Bullets(lines)


def herding_line(candidate: str, herding: Herding) -> str:
    line = f"{candidate}: {herding.herded:,} of {counted(herding.reviews, 'review')}"
    commonest = herding.texts[0]
    return f'{line}; on {commonest.cases:,} cases it says "{one_line(scrub(commonest.text), 60)}"'


def effects_blocks(report: EffectsReport) -> Iterator[Block]:
    for section in report.graders:
        yield Heading(f"{grader_title(section.grader_version)}: effects on recall")
        effects = {f"{e.factor}: {e.from_level} -> {e.to_level}": e for e in section.effects}
        if rows := [[name, *_effect_cells(effect)] for name, effect in effects.items()]:
            yield Table(["factor", *_EFFECT_COLUMNS], rows)
            yield Paragraph(
                "Paired by case, between candidates that differ in that factor alone. The 95% "
                f"intervals and p are corrected for {counted(section.comparisons, 'comparison')} "
                "(Bonferroni); * marks an effect that is clear after that.",
                "muted",
            )
        yield Bullets(section.notes, "warning")
        for name, effect in effects.items():
            if rows := [[keyword(s.dimension, s.value), *_effect_cells(s)] for s in effect.strata]:
                yield Heading(f"{name}, by kind of case", level=2)
                yield Table(["kind", *_EFFECT_COLUMNS], rows)
        yield from _herding_blocks(section.herding)


def _effect_cells(own: Estimate) -> list[str]:
    mark = "*" if own.significant else "unsettled" if own.unsettled else ""
    difference, bounds = _span(own.difference_range), document.interval(own.interval, points)
    return [f"{own.cases:,}", difference, bounds, document.p_value(own.adjusted_p_value), mark]
