"""The words of a comment, without what only dresses them up on GitHub's pages."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.token import Token

# GitHub takes no longer comment.
LONGEST_BODY = 65_536

_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# Only real tags, so that `List<String>` in a sentence stays.
_TAG = re.compile(
    r"<(/?)(details|summary|sub|sup|a|b|i|p|br|hr|em|strong|code|pre|div|span|img|picture|source"
    r"|blockquote|h[1-6]|[ou]l|li|table|thead|tbody|t[rdh]|kbd|small)(?:\s[^<>]*+|/)?>",
    re.IGNORECASE,
)
# A line of labels, a plea for feedback, or a note added after the review.
_BOILERPLATE = re.compile(
    r"_[^_\n]{1,40}_(?: \| _[^_\n]{1,40}_)+$|_[^\w\s]+ [\w ]{1,30}_$|\*\*\w+ Severity\*\*$"
    r"|\W*(?:Useful\? React with|Addressed in commits? |Was this (?:helpful|useful)\?)"
    r"|\W*Copilot uses AI\.|(?:\[[^\[\]\n]*+\]\([^()\s]*+\)\W*?)+$"
)
_LEADING_SIGNS = re.compile(r"\A(?:[^\w\x00-\x7f]|\s|\[(?:nitpick|P\d)\])+")


@dataclass(frozen=True)
class Words:
    """What a comment says in sentences, and the code that it offers."""

    text: str
    code: str


def bots_words(body: str) -> Words:
    """A bot's comment without badges, buttons, hidden notes, folded sections or emphasis."""
    reader = _Reader(skip_folded=True)
    words = reader.read(body)
    return words if words.text else _Reader(skip_folded=False).read(body)


def persons_words(body: str) -> Words:
    """A person's comment as typed, less its suggestions: a star in it is seldom emphasis."""
    lines = re.split(r"\r\n?|\n", body[:LONGEST_BODY])
    code = []
    for token in _MARKDOWN.parse("\n".join(lines)):
        is_hidden = token.type == "html_block" and not _HIDDEN.sub("", token.content).strip()
        if token.map and (_is_suggestion(token) or is_hidden):
            start, end = token.map
            lines[start:end] = [""] * (end - start)
            code += [] if is_hidden else [token.content]
    return Words(_tidied("\n".join(lines)), "\n".join(code).strip("\n"))


class _Reader:
    def __init__(self, *, skip_folded: bool) -> None:
        self._folding_tags = ("details", "sup") if skip_folded else ("summary",)
        self._depth = 0

    def read(self, body: str) -> Words:
        paragraphs, code = [], []
        for token in _MARKDOWN.parse(body[:LONGEST_BODY]):
            if _is_suggestion(token):
                code.append(token.content)
            elif token.type == "html_block":
                paragraphs.append(html.unescape(self._without_tags(token.content)))
            elif token.type == "inline" and not _BOILERPLATE.match(token.content[:500]):
                paragraphs.append("".join(self._inline(token)))
        text = _tidied("\n\n".join(paragraph.strip() for paragraph in paragraphs))
        return Words(_LEADING_SIGNS.sub("", text), "\n".join(code).strip("\n"))

    def _inline(self, paragraph: Token) -> Iterator[str]:
        for token in paragraph.children or ():
            if token.type == "html_inline":
                yield self._without_tags(token.content)
            elif self._depth:
                continue
            elif token.type == "text":
                yield token.content
            elif token.type == "code_inline":
                yield f"`{token.content}`"
            elif token.type.endswith("break"):
                yield "\n"
            elif token.markup == "__":  # more likely `__init__` than bold type
                yield token.markup

    def _without_tags(self, markup: str) -> str:
        markup, position, kept = _HIDDEN.sub("", markup), 0, []
        for tag in _TAG.finditer(markup):
            kept.append("" if self._depth else markup[position : tag.start()])
            position, name = tag.end(), tag[2].lower()
            if name in self._folding_tags:
                self._depth = max(0, self._depth + (-1 if tag[1] else 1))
            elif name in ("br", "p", "li", "td") and not self._depth:
                kept.append("\n")
        return "".join([*kept, "" if self._depth else markup[position:]])


def _is_suggestion(token: Token) -> bool:
    return token.type == "fence" and token.info.startswith("suggestion")


def _tidied(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, text.split("\n")))).strip()
