"""The blocks that a report is made of, whose text is untrusted, and how numbers are written."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from pytest_nm_eval.messages import counted

# Colour only repeats what the words say, so nothing is lost without it.
Tone = Literal["plain", "good", "bad", "warning", "muted"]


class Heading(NamedTuple):
    """Level 1 opens a section, such as a grader's; deeper levels divide it."""

    text: str
    level: int = 1
    tone: Tone = "plain"


class Paragraph(NamedTuple):
    text: str
    tone: Tone = "plain"


class Bullets(NamedTuple):
    """A list, which belongs to the block before it. An empty one shows nothing."""

    items: Sequence[str]
    tone: Tone = "plain"


class Verbatim(NamedTuple):
    """A line that keeps its spacing, such as one of code. It belongs to the block before it."""

    text: str
    tone: Tone = "plain"


class Table(NamedTuple):
    """Rows under column titles. The first `text_columns` align left, and the figures right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


Block = Heading | Paragraph | Bullets | Verbatim | Table

# Stands for a figure for which there is no data.
DASH = "-"

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}


def percent(share: float | None, digits: int = 0) -> str:
    """A share as a percentage. It never rounds up to 100% or down to 0%."""
    if share is None:
        return DASH
    step = 10.0**-digits
    text = f"{100 * share:.{digits}f}"
    if 0 < share < 1 and float(text) in (0, 100):
        return f"<{step:g}%" if share < 0.5 else f">{100 - step:g}%"
    return f"{text}%"


def percent_range(bounds: tuple[float, float] | None) -> str:
    """Two shares as `40-90%`, or as one percentage if they round alike."""
    if bounds is None:
        return DASH
    if percent(bounds[0]) == percent(bounds[1]):
        return percent(bounds[1])
    # Never round the low end up to 100, or the high end down to 0.
    return f"{min(100 * bounds[0], 99):.0f}-{max(100 * bounds[1], 1):.0f}%"


def number(value: float | None, digits: int = 0) -> str:
    return DASH if value is None else f"{value:,.{digits}f}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return DASH
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return DASH
    seconds = milliseconds / 1000
    if seconds < 0.1:
        return f"{milliseconds:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s"


def age(span: timedelta) -> str:
    seconds = max(0, int(span.total_seconds()))
    unit = next((unit for unit, length in _UNITS.items() if seconds >= length), "second")
    return counted(seconds // _UNITS.get(unit, 1), unit)


def signed(value: float, write: Callable[[float], str]) -> str:
    """A difference, with its sign unless it rounds to zero."""
    size = write(abs(value))
    return size if size == write(0) else f"{'-' if value < 0 else '+'}{size}"


def points(share: float) -> str:
    """A difference between shares, in percentage points."""
    return signed(100 * share, "{:.1f}".format)


def interval(bounds: tuple[float, float] | None, write: Callable[[float], str]) -> str:
    return DASH if bounds is None else f"{write(bounds[0])} to {write(bounds[1])}"


def p_value(value: float | None) -> str:
    if value is None:
        return DASH
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def p_phrase(value: float | None) -> str:
    return f"p = {p_value(value)}".replace("= <", "< ")
