"""Blocks as GitHub-flavoured Markdown, for a pull request or a CI summary."""

import re
from collections.abc import Iterable

from pytest_nm_eval.render.document import Block, Bullets, Heading, Paragraph, Table
from pytest_nm_eval.text import one_line

# An underscore inside a word is no markup. The last three keep addresses from becoming links.
_MARKUP = re.compile(
    r"[\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_])|\$(?!\d)|:(?=//)|(?<=www)\.|@", re.IGNORECASE
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# What would start a list or a rule at the head of a line.
_OPENER = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+]))")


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
