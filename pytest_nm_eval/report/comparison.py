"""A comparison: the verdict, the differences behind it, and the issues won and lost."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_nm_eval.analysis.compare import Advice, Comparison, Comparisons, Shortfall
from pytest_nm_eval.analysis.effects import Effect, Effects, Estimate
from pytest_nm_eval.analysis.noise import Herding
from pytest_nm_eval.analysis.pairing import Change
from pytest_nm_eval.analysis.stats.difference import Difference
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
)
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


def herding_blocks(herding: Mapping[str, Herding | None]) -> list[Block]:
    return [
        Paragraph("Herding, or reviews that repeat a finding or a fix from another case:"),
        Bullets([herding_line(label, own) for label, own in herding.items()]),
    ]


def herding_line(candidate: str, herding: Herding | None) -> str:
    if herding is None:
        return f"{candidate}: unknown, as no findings were kept"
    line = f"{candidate}: {herding.herded:,} of {counted(herding.reviews, 'review')}"
    if not herding.texts:
        return line
    commonest = herding.texts[0]
    return f'{line}; on {commonest.cases:,} cases it says "{one_line(commonest.text, 60)}"'


def _change(change: Change) -> str:
    counts = "{}/{} -> {}/{}".format(*change.before, *change.after)
    if change.gold is None:
        return f"{change.case_id} ({counts})"
    name = f"{change.case_id}: {change.gold.id or change.gold.place}".removesuffix(": ")
    return f"{name} ({counts}) {one_line(change.gold.description, 72)}"


TONES: dict[Advice, Tone] = {"adopt": "good", "reject": "bad", "inconclusive": "warning"}


class _Row(NamedTuple):
    title: str
    value: Callable[[float], str]
    change: Callable[[float], str]


def _with_sign(write: Callable[[float], str]) -> Callable[[float], str]:
    return lambda value: ("-" if value < 0 else "+" if value else "") + write(abs(value))


_ROWS = {
    "recall": _Row("recall", lambda share: percent(share, 1), points),
    "false_positives": _Row("false positives", lambda n: number(n, 2), lambda n: signed(n, 2)),
    "noise": _Row("noise", lambda n: number(n, 2), lambda n: signed(n, 2)),
    "tokens": _Row("tokens", number, signed),
    "cost_usd": _Row("cost", dollars, _with_sign(dollars)),
    "duration_ms": _Row("time", duration, _with_sign(duration)),
}


def comparisons_blocks(comparisons: Comparisons) -> list[Block]:
    return [block for section in comparisons.sections for block in comparison_blocks(section)]


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    """The section of one grader."""
    title = grader_title(comparison.grader_version)
    yield Heading(f"{title}: {comparison.a} (A) against {comparison.b} (B)")
    yield Paragraph(_verdict(comparison), TONES[comparison.verdict])
    if comparison.cases:
        rows = [_row(_ROWS[name], own) for name, own in comparison.differences.items()]
        yield Table(["", "A", "B", "B - A", "95% interval", "p"], rows)
        yield Paragraph(
            f"Paired on {counted(comparison.cases, 'case')}. Recall differs in points; the rest is "
            "per review. Noise is findings that match no gold. A dash means no evidence.",
            "muted",
        )
        yield Bullets(list(_together(comparison)))
    if (own := comparison.own_gold) and own.labels:
        yield Bullets([own_gold_sentence(comparison)], "plain" if own.verdict_holds else "warning")
    yield Bullets(comparison.notes, "warning")
    yield from change_blocks("Won by B", comparison.changes.won, "good")
    yield from change_blocks("Lost by B", comparison.changes.lost, "bad")
    yield from change_blocks("False positives raised by B", comparison.changes.raised, "bad")
    yield from herding_blocks(comparison.herding)


def _verdict(comparison: Comparison) -> str:
    text = f"Verdict: {comparison.verdict}, as {comparison.reason}."
    if comparison.own_gold and not comparison.own_gold.verdict_holds:
        text += " It does not hold without the labels made from the sides' own findings."
    return f"{text} {shortfall_sentence(comparison.shortfall)}" if comparison.shortfall else text


def _together(comparison: Comparison) -> Iterator[str]:
    both = comparison.together
    if both.recall is not None:
        costs = [] if both.cost_usd is None else [dollars(both.cost_usd)]
        costs += [] if both.tokens is None else [f"{number(both.tokens)} tokens"]
        price = f", for {' and '.join(costs)} a case" if costs else ""
        yield f"running both would find {percent(both.recall, 1)} of the true issues{price}"


def own_gold_sentence(comparison: Comparison) -> str:
    """How much of the gold came from either side, and the verdict without it."""
    own = comparison.own_gold
    if own is None or not (own.from_a or own.from_b):
        return "no label is known to come from either side's own findings"
    rest = "no true issue is left"
    if recall := own.recall_without:
        rest = f"recall is {percent(recall.before, 1)} against {percent(recall.after, 1)}"
    verdict = "holds" if own.verdict_holds else f"would be {own.verdict_without}"
    return (
        f"of {counted(own.labels, 'label')}, {own.from_a:,} came from the findings of "
        f"{comparison.a} and {own.from_b:,} from those of {comparison.b}; without them {rest}, "
        f"and the verdict {verdict}"
    )


def shortfall_sentence(shortfall: Shortfall) -> str:
    caveat = " (a rough guess, from so few)" if shortfall.is_rough else ""
    return (
        f"About {counted(shortfall.more_cases, 'more case')}{caveat} would settle whether they "
        f"are {100 * shortfall.difference:.0f} points apart."
    )


def _row(row: _Row, own: Difference | None) -> list[str]:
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


def effects_blocks(sections: Iterable[Effects]) -> list[Block]:
    return [block for section in sections for block in _section(section)]


def _section(section: Effects) -> Iterator[Block]:
    yield Heading(f"{grader_title(section.grader_version)}: effects on recall")
    if section.effects:
        rows = [[_name(effect), *_cells(effect.overall)] for effect in section.effects]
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
            yield Heading(f"{_name(effect)}, by stratum", level=2)
            rows = [[keyword(*stratum), *_cells(own)] for stratum, own in effect.strata.items()]
            yield Table(["stratum", *_FIGURES], rows)
    yield from herding_blocks(section.herding)


def _name(effect: Effect) -> str:
    return "{}: {} -> {}".format(*effect.contrast)


def _cells(estimate: Estimate) -> list[str | Cell]:
    recall = estimate.recall
    tone: Tone = "plain"
    if estimate.significant:
        tone = "good" if recall.difference > 0 else "bad"
    return [
        f"{recall.cases:,}",
        Cell(points(recall.difference), tone),
        interval(recall.interval, points),
        p_value(estimate.adjusted_p_value),
        Cell("*" if estimate.significant else "", tone),
    ]
