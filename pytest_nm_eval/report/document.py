"""The blocks that a report is made of, and its number formats. A block's text is untrusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from pytest_nm_eval.text import counted

# Colour only repeats what the words say, so nothing is lost without it.
Tone = Literal["plain", "good", "bad", "warning", "muted"]

# Stands for a figure for which there is no data.
WITHHELD = "-"

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}


@dataclass(frozen=True)
class Heading:
    """Level 1 opens a section, such as a grader's; deeper levels divide it."""

    text: str
    level: int = 1
    tone: Tone = "plain"


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Bullets:
    """A list, which belongs to the block before it. An empty one shows nothing."""

    items: Sequence[str]
    tone: Tone = "plain"


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    """Rows under column titles. The first `text_columns` align left, and the figures right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    text_columns: int = 1

    def cells(self) -> list[list[Cell]]:
        return [[c if isinstance(c, Cell) else Cell(c) for c in row] for row in self.rows]


Block = Heading | Paragraph | Bullets | Table


def percent(share: float | None, digits: int = 0) -> str:
    """A share as a percentage. Only all reads as 100%, and only none as 0%."""
    if share is None:
        return WITHHELD
    step = 10.0**-digits
    text = f"{100 * share:.{digits}f}"
    if 0 < share < 1 and float(text) in (0, 100):
        return f"<{step:g}%" if share < 0.5 else f">{100 - step:g}%"
    return f"{text}%"


def percent_range(bounds: tuple[float, float] | None) -> str:
    """Two shares as `40-90%`, or as one percentage if they round alike."""
    if bounds is None:
        return WITHHELD
    if percent(bounds[0]) == percent(bounds[1]):
        return percent(bounds[1])
    # Only all reads as 100 at the low end, and only none as 0 at the high end.
    return f"{min(100 * bounds[0], 99):.0f}-{max(100 * bounds[1], 1):.0f}%"


def number(value: float | None, digits: int = 0) -> str:
    return WITHHELD if value is None else f"{value:,.{digits}f}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return WITHHELD
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return WITHHELD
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
