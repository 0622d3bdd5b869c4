"""Taking the words of a comment out of its Markdown, HTML and boilerplate."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from pytest_nm_eval.model.issue import Finding

# A comment is read only up to this many characters.
LONGEST_BODY = 65_536
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# Markup inside a fence or a code span is only text, so patterns match this first.
CODE = r"(?P<code>(?P<fence>```++).*?(?:(?P=fence)|\Z)|``[^\n]{1,300}?``|`[^`\n]*+`)"

_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u2060\ufeff]|&#8203;|&#x200b;|<wbr ?/?>", re.I)
_TYPESET = "\u2018\u2019\u02bc\u201c\u201d\u2010\u2011\xa0\u2009\u202f"
_AS_TYPED = dict(zip(_TYPESET, "'''\"\"--   ", strict=True))
_CODE_OR_TYPOGRAPHY = re.compile(rf"{CODE}|<!--.*?(?:(?P<hidden>-->)|\Z)|[{_TYPESET}]", re.DOTALL)
# Only real tags, so that `List<String>` in a sentence stays.
_TAG = re.compile(
    r"<(/?)(details|summary|sub|sup|a|b|i|p|br|hr|em|strong|code|pre|div|span|img|picture|source"
    r"|blockquote|h[1-6]|[ou]l|li|table|thead|tbody|t[rdh]|kbd|small)(?:\s[^<>]*+|/)?>",
    re.IGNORECASE,
)
# A row of labels in italics, or of links.
_LABELS_OR_LINKS = re.compile(
    r"([_*])[^_*\n]{1,40}\1(?: \| \1[^_*\n]{1,40}\1)+$|_[^\w\s]+ [\w ]{1,30}_$"
    r"|(?:\[[^\[\]\n]*+\]\([^()\s]*+\)\W*?)+$"
)
# A plea for feedback, an advertisement, or a note added after the review.
_FOOTER = re.compile(
    r"(?:^[^\w\n]{0,9}|(?<=[.!?]) )(?:(?:Useful|Helpful)\? React|React with [^\w\s]"
    r"|Was this (?:\w+ ){0,2}(?:helpful|useful)\?|Did we get this right|Help me be more useful"
    r"|Addressed in commits? |Copilot uses AI\.|Add Copilot custom instructions).*",
    re.IGNORECASE | re.MULTILINE,
)
_LEVEL = r"(?:critical|high|major|medium|minor|low|trivial|important|P\d)"
_CATEGORY = (
    rf"(?:(?:potential |possible )?(?:issue|bug)|(?:refactor )?suggestion|nit(?:pick)?|blocking"
    rf"|{_LEVEL}(?: severity| priority)?|(?:severity|priority): {_LEVEL}|verification agent"
    r"|logic(?: error)?|syntax|style|correctness|security|performance|maintainability|reliability"
    r"|best ?practices?|code quality|error handling|documentation|testing|pre-existing|quick win)"
)
# Emoji, also as `:name:`, and categories such as "Nitpick (assertive)" or "issue (bug_risk):".
_LEADING_LABELS = re.compile(
    rf"\A(?:[^\w\x00-\x7f]|[\s|]|:[a-z_]+:|\[{_CATEGORY}\]"
    rf"|(?:__)?{_CATEGORY}(?: ?\([\w -]{{1,30}}\))?(?:__)? *"
    r"(?::(?:__)?\s|[|\n]|[-\u2013\u2014] ))+",
    re.IGNORECASE,
)
_SEVERITY_OF_MARK = {
    r"P[01] Badge|!\[(?:critical|high)|🔴|🟠|(?:critical|high) severity"
    r"|severity: (?:critical|high)|^\W*P[01]\b": "error",
    r"P2 Badge|!\[medium|🟡 Minor|medium severity|severity: medium|^\W*P2\b": "warning",
    r"P3 Badge|!\[low|🟡|🟣|🔵|🧹|:broom:|^\W*nitpick|low severity|severity: low|^\W*P3\b": "info",
}
# Chinese and Japanese have no spaces, so each of their characters counts.
WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


class CommentText(NamedTuple):
    """A comment's prose, and the code that it suggests."""

    text: str
    code: str


def normalized(body: str) -> str:
    """The Markdown without hidden comments or invisible characters, and with plain quotes."""

    def plain(match: re.Match[str]) -> str:
        return "" if match["hidden"] else _AS_TYPED.get(match[0], match[0])

    visible = _INVISIBLE.sub("", re.sub(r"\r\n?", "\n", body[:LONGEST_BODY]))
    return _CODE_OR_TYPOGRAPHY.sub(plain, visible).strip()


def finding_of(file: str, line: int | None, body: str) -> list[Finding]:
    """A bot's comment as a finding, if it says anything."""
    words = bot_text(body)
    top = re.findall(r".+", re.sub(r"[*_]", "", normalized(body).partition("<details")[0]))[:2]
    marks = _SEVERITY_OF_MARK.items()
    severity = next((s for row in top for mark, s in marks if re.search(mark, row, re.I)), "")
    description = words.text or words.code
    if not description.strip():
        return []
    fix = words.code if words.text else ""
    return [Finding(file=file, line=line, description=description, severity=severity, fix=fix)]


def bot_text(body: str) -> CommentText:
    """A bot's comment without badges, buttons, hidden notes, folded sections or emphasis."""
    words = _MarkupStripper(skip_folded=True).read(body)
    return words if words.text else _MarkupStripper(skip_folded=False).read(body)


def person_text(body: str) -> CommentText:
    """A person's comment as typed, less its suggestions: its `*` is seldom emphasis."""
    lines = re.split(r"\r\n?|\n", body[:LONGEST_BODY])
    code = []
    for token in MARKDOWN.parse("\n".join(lines)):
        is_hidden = token.type == "html_block" and not _HIDDEN.sub("", token.content).strip()
        if token.map and (is_suggestion(token) or is_hidden):
            start, end = token.map
            lines[start:end] = [""] * (end - start)
            code += [] if is_hidden else [token.content]
    return CommentText(_tidied("\n".join(lines)), "\n".join(code).strip("\n"))


class _MarkupStripper:
    def __init__(self, *, skip_folded: bool) -> None:
        self._folding_tags = ("details", "sup") if skip_folded else ("summary",)
        self._depth = 0

    def read(self, body: str) -> CommentText:
        paragraphs, code = [], []
        for token in MARKDOWN.parse(normalized(body)):
            if is_suggestion(token):
                code.append(token.content)
            elif token.type == "html_block":
                paragraphs.append(html.unescape(self._without_tags(token.content)))
            elif token.type == "inline" and not _LABELS_OR_LINKS.match(token.content[:500]):
                paragraphs.append("".join(self._inline(token)))
        said = (one.strip() for one in paragraphs if _LEADING_LABELS.sub("", f"{one}\n"))
        text = _tidied(_FOOTER.sub("", "\n\n".join(said)))
        text = _LEADING_LABELS.sub("", f"{text}\n").strip()
        return CommentText(text, "\n".join(code).strip("\n"))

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


def is_suggestion(token: Token) -> bool:
    return token.type == "fence" and token.info.startswith("suggestion")


def _tidied(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, text.split("\n")))).strip()
