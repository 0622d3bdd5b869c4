"""A comparison: the verdict, the differences behind it, and the issues won and lost."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pytest_nm_eval.analysis.compare.advice import Comparison, Comparisons, Shortfall
from pytest_nm_eval.analysis.compare.rule import Advice
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.render.differences import (
    change_blocks,
    herding_blocks,
    interval,
    p_value,
    points,
    signed,
)
from pytest_nm_eval.render.document import Block, Bullets, Heading, Paragraph, Table, Tone
from pytest_nm_eval.render.figures import WITHHELD, dollars, duration, number, percent
from pytest_nm_eval.stats.difference import Difference
from pytest_nm_eval.text import counted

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
