"""The blocks that a report is made of. A block's text is untrusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# Colour only repeats what the words say, so nothing is lost without it.
Tone = Literal["plain", "good", "bad", "warning", "muted"]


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
class Table:
    """Rows under column titles. The first `text_columns` align left, and the figures right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


Block = Heading | Paragraph | Bullets | Table
