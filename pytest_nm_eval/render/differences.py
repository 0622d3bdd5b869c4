"""How paired differences, and the issues behind them, are written."""

from collections.abc import Callable, Mapping, Sequence

from pytest_nm_eval.analysis.compare.changes import Change
from pytest_nm_eval.analysis.compare.herding import Herding
from pytest_nm_eval.render.document import Block, Bullets, Paragraph, Tone
from pytest_nm_eval.render.figures import WITHHELD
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
