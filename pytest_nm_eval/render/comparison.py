"""A comparison: the verdict, the differences behind it, and the issues won and lost."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pytest_nm_eval.analysis.compare.advice import Advice, Comparison, Comparisons, Shortfall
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
    yield Bullets(comparison.notes, "warning")
    yield from change_blocks("Won by B", comparison.changes.won, "good")
    yield from change_blocks("Lost by B", comparison.changes.lost, "bad")
    yield from change_blocks("False positives raised by B", comparison.changes.raised, "bad")
    yield from herding_blocks(comparison.herding)


def _verdict(comparison: Comparison) -> str:
    text = f"Verdict: {comparison.verdict}, as {comparison.reason}."
    return f"{text} {shortfall_sentence(comparison.shortfall)}" if comparison.shortfall else text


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
