"""Blocks as terminal text, Markdown or CSV. A name is never cut, so that it can be copied."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.cells import cell_len
from rich.style import Style

from pytest_nm_eval.report.document import Block, Bullets, Cell, Heading, Paragraph, Table, Tone
from pytest_nm_eval.text import one_line

_GAP = 2
_NARROWEST = 20
_STYLES: dict[Tone, Style] = {
    "plain": Style(),
    "good": Style(color="green"),
    "bad": Style(color="red"),
    "warning": Style(color="yellow"),
    "muted": Style(dim=True),
}
# An underscore inside a word is no markup. The last three keep addresses from becoming links.
_MARKUP = re.compile(
    r"[\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_])|\$(?!\d)|:(?=//)|(?<=www)\.|@", re.IGNORECASE
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# What would start a list or a rule at the head of a line.
_OPENER = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+]))")
# The start of a spreadsheet formula. In some locales a semicolon begins a new cell.
_FORMULA = re.compile(r'(^|;)(?=[ "]*[-=+@])')


def to_terminal(blocks: Iterable[Block], *, width: int, color: bool) -> str:
    """The blocks within `width` columns, with no line end after the last."""
    screen = _Screen(max(width, _NARROWEST), color)
    lines: list[str] = []
    previous: Block | None = None
    for block in blocks:
        if drawn := list(screen.draw(block)):
            if previous and not _attached(previous, block):
                lines.append("")
            lines += drawn
            previous = block
    return "\n".join(lines)


def _attached(previous: Block, block: Block) -> bool:
    if isinstance(previous, Heading):
        return not isinstance(block, Heading)
    return isinstance(block, Bullets) and not isinstance(previous, Table)


class _Screen:
    def __init__(self, width: int, color: bool) -> None:
        self._width = width
        self._color = color

    def draw(self, block: Block) -> Iterator[str]:
        match block:
            case Heading(text, level, tone):
                lines = self._wrapped(text)
                yield from (self._styled(line, tone, bold=True) for line in lines)
                if level == 1 and lines:
                    yield self._styled("-" * min(max(map(cell_len, lines)), self._width), "muted")
            case Paragraph(text, tone):
                yield from (self._styled(line, tone) for line in self._wrapped(text))
            case Bullets(items, tone):
                for item in items:
                    yield from (self._styled(line, tone) for line in self._wrapped(item, "- "))
            case Table() if block.rows:
                yield from self._table(block)

    def _styled(self, text: str, tone: Tone, *, bold: bool = False) -> str:
        return (_STYLES[tone] + Style(bold=bold or None)).render(text) if self._color else text

    def _wrapped(self, text: str, bullet: str = "") -> list[str]:
        return textwrap.wrap(
            one_line(text),
            self._width,
            initial_indent=bullet,
            subsequent_indent=" " * len(bullet),
            break_long_words=False,
            break_on_hyphens=False,
        )

    def _table(self, table: Table) -> Iterator[str]:
        header = [Cell(title, "muted") for title in table.columns]
        rows = [[Cell(one_line(c.text), c.tone) for c in row] for row in [header, *table.cells()]]
        widths = [max(cell_len(cell.text) for cell in column) for column in zip(*rows, strict=True)]
        least = [
            cell_len(cell.text) if index < table.text_columns else widths[index]
            for index, cell in enumerate(rows[0])
        ]
        for count, part in enumerate(self._parts(widths, least)):
            if count:
                yield ""
            fitted = self._fitted([widths[i] for i in part], [least[i] for i in part])
            lefts = [index < table.text_columns for index in part]
            for row in rows:
                yield from self._row([row[index] for index in part], fitted, lefts)

    def _parts(self, widths: Sequence[int], least: Sequence[int]) -> list[list[int]]:
        """The columns in as few tables as the screen needs. Each starts with the first column."""
        if _span(least) <= self._width:
            return [list(range(len(widths)))]
        needs = [min(widths[0], self._width // 3), *least[1:]]
        parts = [[0]]
        for index in range(1, len(widths)):
            if parts[-1] != [0] and _span([needs[i] for i in [*parts[-1], index]]) > self._width:
                parts.append([0])
            parts[-1].append(index)
        return parts

    def _fitted(self, widths: list[int], least: Sequence[int]) -> list[int]:
        """The widths, with what the screen lacks taken from the widest text columns."""
        for index in sorted(range(len(widths)), key=lambda i: least[i] - widths[i]):
            excess = max(0, _span(widths) - self._width)
            widths[index] = max(least[index], widths[index] - excess)
        return widths

    def _row(
        self, cells: Sequence[Cell], widths: Sequence[int], lefts: Sequence[bool]
    ) -> Iterator[str]:
        """A text wider than its column ends the line, and the row goes on below it."""
        line, used, start = "", 0, 0
        for cell, width, left in zip(cells, widths, lefts, strict=True):
            length = cell_len(cell.text)
            pieces = [cell.text]
            if left and start + length > self._width:
                room = _Screen(max(self._width - start, _NARROWEST), self._color)
                pieces = room._wrapped(cell.text)
            for piece in filter(None, pieces):
                position = start if left else start + width - length
                if used and used + _GAP > position:
                    yield line
                    line, used = "", 0
                line += " " * (position - used) + self._styled(piece, cell.tone)
                used = position + cell_len(piece)
            start += width + _GAP
        yield line


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def to_markdown(blocks: Iterable[Block]) -> str:
    """The blocks, with no line end after the last. No text in them becomes markup."""
    return "\n\n".join(filter(None, map(_block, blocks)))


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * (level + 1)} {_inline(text)}"
        case Paragraph(text):
            return _line(text)
        case Bullets(items):
            return "\n".join(f"- {_line(item)}" for item in items)
        case Table(columns, rows, text_columns):
            rule = ["---" if index < text_columns else "---:" for index in range(len(columns))]
            body = [[_inline(cell.text) for cell in row] for row in block.cells()]
            lines = [[_inline(title) for title in columns], rule, *body] if rows else []
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text)).translate(_ENTITIES)


def _line(text: str) -> str:
    return _OPENER.sub(r"\1\\", _inline(text))


def to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """A header with the first row's keys, and a line for each row. None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(row.keys() for row in rows[:1])
    writer.writerows(map(_inert, row.values()) for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    return _FORMULA.sub(r"\1'", one_line(value)) if isinstance(value, str) else value
