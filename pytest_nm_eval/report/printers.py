"""Blocks as terminal text, Markdown or CSV. A name is never cut, so that it can be copied."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.cells import cell_len, set_cell_size
from rich.style import Style

from pytest_nm_eval.messages import one_line, printable
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph, Table, Verbatim

_GAP = 2
_NARROWEST = 20
_STYLES = {"plain": "", "good": "green", "bad": "red", "warning": "yellow", "muted": "dim"}
# Markdown to escape. `_` inside a word is safe. `://`, `www.` and `@` would become links.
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
    lines: list[str] = []
    previous: Block | None = None
    for block in blocks:
        if drawn := list(_styled_lines(block, max(width, _NARROWEST))):
            if previous and not _attached(previous, block):
                lines.append("")
            lines += (Style.parse(style).render(text) if color else text for text, style in drawn)
            previous = block
    return "\n".join(lines)


def _attached(previous: Block, block: Block) -> bool:
    if isinstance(previous, Heading):
        return not isinstance(block, Heading)
    return isinstance(block, Bullets | Verbatim) and not isinstance(previous, Table)


def _styled_lines(block: Block, width: int) -> Iterator[tuple[str, str]]:
    """Each line of the block, with its style as rich spells it."""
    match block:
        case Heading(text, level, tone):
            lines = _wrapped(text, width)
            yield from ((line, f"bold {_STYLES[tone]}") for line in lines)
            if level == 1 and lines:
                yield "-" * min(max(map(cell_len, lines)), width), "dim"
        case Paragraph(text, tone):
            yield from ((line, _STYLES[tone]) for line in _wrapped(text, width))
        case Bullets(items, tone):
            yield from ((line, _STYLES[tone]) for i in items for line in _wrapped(i, width, "- "))
        case Verbatim(text, tone):
            line = printable(text).replace("\n", " ").rstrip()
            cut = line if cell_len(line) <= width else set_cell_size(line, width - 3) + "..."
            yield cut, _STYLES[tone]
        case Table() if block.rows:
            yield from _table(block, width)


def _wrapped(text: str, width: int, bullet: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    wrapper.initial_indent, wrapper.subsequent_indent = bullet, " " * len(bullet)
    return wrapper.wrap(one_line(text))


def _table(table: Table, width: int) -> Iterator[tuple[str, str]]:
    # Not rich's Table, which cuts or folds a name that does not fit.
    rows = [list(map(one_line, row)) for row in [table.columns, *table.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    # A column of text can shrink to its title, and one of figures not at all.
    least = [*map(cell_len, rows[0][: table.text_columns]), *widths[table.text_columns :]]
    for count, part in enumerate(_parts(widths[0], least, width)):
        if count:
            yield "", ""
        fitted = {index: widths[index] for index in part}
        for index in sorted(part, key=lambda i: least[i] - widths[i]):
            excess = max(0, _span(list(fitted.values())) - width)
            fitted[index] = max(least[index], widths[index] - excess)
        header, *body = (_row(row, fitted, table.text_columns, width) for row in rows)
        yield from ((line, "dim") for line in header)
        yield from ((line, "") for lines in body for line in lines)


def _parts(first: int, least: Sequence[int], width: int) -> list[list[int]]:
    """The columns in as few tables as the screen needs. Each starts with the first column."""
    needs = least if _span(least) <= width else [min(first, width // 3), *least[1:]]
    parts = [[0]]
    for index in range(1, len(least)):
        if parts[-1] != [0] and _span([needs[i] for i in [*parts[-1], index]]) > width:
            parts.append([0])
        parts[-1].append(index)
    return parts


def _row(row: list[str], widths: dict[int, int], text_columns: int, width: int) -> list[str]:
    """A text wider than its column ends the line, and the row goes on below it."""
    lines, start = [""], 0
    for index, room in widths.items():
        position = start if index < text_columns else start + room - cell_len(row[index])
        for piece in _wrapped(row[index], max(width - start, _NARROWEST)):
            if lines[-1] and cell_len(lines[-1]) + _GAP > position:
                lines.append("")
            lines[-1] += " " * (position - cell_len(lines[-1])) + piece
        start += room + _GAP
    return lines


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def to_markdown(blocks: Iterable[Block]) -> str:
    """The blocks, with no line end after the last. No text in them becomes markup."""
    return "\n\n".join(filter(None, map(_block, blocks)))


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * (level + 1)} {_inline(text)}"
        case Paragraph(text) | Verbatim(text):
            return _line(text)
        case Bullets(items):
            return "\n".join(f"- {_line(item)}" for item in items)
        case Table(columns, rows, text_columns):
            rule = ["---" if index < text_columns else "---:" for index in range(len(columns))]
            body = [map(_inline, row) for row in rows]
            lines = [map(_inline, columns), rule, *body] if rows else []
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
