"""Source files as the words that decide what they do: no comments, no layout."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import groupby, pairwise
from pathlib import PurePosixPath
from typing import Any

# Each stretch of text with its role: "code", "string" or "comment".
Pieces = Iterator[tuple[str, str]]

_DOUBLE, _SINGLE = r'"(?:\\.|[^"\\\n])*"', r"'(?:\\.|[^'\\\n])*'"
_TRIPLE = r'''"""(?:\\.|[^\\])*?"""''' + r"""|'''(?:\\.|[^\\])*?'''"""
_SLASHES = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_CHARACTER = r"'(?:\\[^\n][^'\n]{0,8}|[^'\\\n])'"
_JS_PATTERN = r"(?:(?<=[(,=:])|(?<=[(,=:&|] ))/(?:\\.|\[[^\]\n]{0,99}\]|[^/\\\n\[]){1,200}/"
# Lexing takes most of mining's time, and a pattern is ten times as fast as Pygments. Only the
# languages whose comments and strings are this regular have one.
_COMMENT_AND_STRING = {
    (".c", ".h", ".cc", ".cpp", ".hpp", ".java"): (_SLASHES, f"{_TRIPLE}|{_DOUBLE}|{_CHARACTER}"),
    (".go",): (_SLASHES, f"{_DOUBLE}|{_CHARACTER}|`[^`]*`"),
    (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx"): (
        _SLASHES,
        rf"{_DOUBLE}|{_SINGLE}|`(?:\\.|[^`\\])*`|{_JS_PATTERN}",
    ),
    (".py", ".pyi"): (
        rf"#[^\n]*|(?<![,(\[=+\\]\n)^[ \t]*[rRuU]?(?:{_TRIPLE})",
        f"{_TRIPLE}|{_DOUBLE}|{_SINGLE}",
    ),
}
_GAP = r"(?P<gap>\n(?=\n[\w@/#]))"
_INDENTED = {"Python", "Cython", "CoffeeScript", "Nimrod", "GDScript"}
_PROGRAMS = (("python", ".py"), ("node", ".js"), ("ruby", ".rb"), ("sh", ".sh"))


@dataclass(frozen=True)
class Language:
    cut: Callable[[str], Pieces]
    # Indentation is syntax.
    is_indented: bool
    # Finds the comments, the strings and, as the group `gap`, the gaps between definitions.
    outline: re.Pattern[str] | None = None

    def blocks(self, text: str) -> Iterator[str]:
        """The text in whole lines, parted where no string or comment is open."""
        start = 0
        for found in self.outline.finditer(text) if self.outline else ():
            if found.lastgroup == "gap":
                yield text[start : found.start()]
                start = found.end()
        yield text[start:]


def language_of(path: str, first_line: str = "") -> Language | None:
    """By the file's name, or else by its `#!` line."""
    name = PurePosixPath(path)
    if language := _language(f"file{name.suffix}" if name.suffix else name.name):
        return language
    for program, suffix in _PROGRAMS:
        if first_line.startswith("#!") and program in first_line:
            return _language(f"file{suffix}")
    return None


@cache
def _language(name: str) -> Language | None:
    for suffixes, (comment, string) in _COMMENT_AND_STRING.items():
        if name.endswith(suffixes):
            pattern = re.compile(f"(?P<comment>{comment})|(?P<string>{string})", re.S | re.M)
            outline = re.compile(f"{_GAP}|{comment}|{string}", re.S | re.M)
            return Language(partial(_cut_by_pattern, pattern), ".py" in suffixes, outline)
    from pygments import lexers

    lexer = lexers.find_lexer_class_for_filename(name)
    return Language(partial(_cut_by_lexer, lexer), lexer.name in _INDENTED) if lexer else None


def _cut_by_pattern(pattern: re.Pattern[str], text: str) -> Pieces:
    end = 0
    for found in pattern.finditer(text):
        yield "code", text[end : found.start()]
        yield found.lastgroup or "", found[0]
        end = found.end()
    yield "code", text[end:]


def _cut_by_lexer(lexer: Any, text: str) -> Pieces:
    # Lexers differ in where they cut, some even within `<=`, so only the roles are taken from them.
    for role, pieces in groupby(lexer(stripnl=False).get_tokens(text), lambda p: _role(p[0])):
        yield role, "".join(value for _, value in pieces)


@cache
def _role(kind: Any) -> str:
    from pygments import token

    if kind in token.Comment.Preproc or kind in token.Comment.PreprocFile:
        return "code"
    if kind in token.Comment or kind in token.String.Doc:
        return "comment"
    return "string" if kind in token.String else "code"


# Opens each statement where indentation is syntax, followed by the depth of its block.
DEPTH = "\t"

_NOT_PRODUCT = re.compile(
    r"(?:^|/)(?:tests?|__tests__|testdata|specs?|e2e|fixtures|corpus_fixtures|docs?|documentation"
    r"|examples?|vendor|third_party|node_modules|(?:\w+[-_])?dist|generated|\.\w+)/"
    r"|(?:^|/)(?:test_[^/]*|tests?\.\w+|conftest\.py)$|[._-](?:tests?|spec|min|pb2?|gen)\.\w+$"
    r"|(?-i:[a-z]Tests?)\.\w+$"
    r"|\.(?:md|mdx|markdown|rst|txt|adoc|org|tex|po|json|ya?ml|toml|ini|cfg|lock|sum|mod|xml|svg"
    r"|csv|snap|patch|diff|properties|\d)$",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w+|[-+*/%&|^<>=!]=+|//|\*\*|<<|>>|\+\+|--|&&|\|\||\?\?|\.{2,3}|\S")
_WORD_IN_STRING = re.compile(r"\w+|.")
_IMPORT = re.compile(r"\s*(?:import\b|from \S+ import\b|use \S+;|using \S+;|#include|package )")
_VERSION = re.compile(
    r"""[^=:(]{0,60}version_*["']?\s*(?::?=|:)\s*["']v?\d+\.[\w.+-]+["'][,;]?\s*$""", re.IGNORECASE
)
_OPENERS, _CLOSERS = frozenset("([{"), frozenset(")]}")
_LAYOUT = _OPENERS | _CLOSERS | {";", "\\"}
_BEFORE_A_GROUP = frozenset(("return", "if", "elif", "while", "in", "assert", "=", "yield"))
_KEYWORDS = _BEFORE_A_GROUP | {"for", "func", "function", "switch", "catch"}
_DEFINERS = frozenset(("def", "class", "func", "function", "fn", "type", "struct", "interface"))


@dataclass
class Code:
    """One version of a file. `lines[i]` is the line, from 1, on which `words[i]` stands."""

    text: list[str]
    words: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    quoted: list[bool] = field(default_factory=list)
    _heads: dict[int, int] = field(default_factory=dict)
    _names: dict[int, str] = field(default_factory=dict)

    def on(self, lines: range) -> range:
        """The indexes of the words on these lines."""
        return range(bisect_left(self.lines, lines.start), bisect_right(self.lines, lines.stop - 1))

    def on_line(self, line: int) -> range:
        return self.on(range(line, line + 1))

    def lines_of(self, span: range) -> range:
        return range(self.lines[span.start], self.lines[span[-1]] + 1)

    def at(self, indexes: range) -> list[str]:
        return self.words[max(indexes.start, 0) : indexes.stop]

    def statement(self, line: int) -> tuple[str, ...]:
        """A line's words; none for an import or a version number, which follow other changes."""
        text = self.text[line - 1] if line <= len(self.text) else ""
        if _IMPORT.match(text) or _VERSION.match(text):
            return ()
        return tuple(word for word in self.at(self.on_line(line)) if not word.startswith(DEPTH))

    def indent(self, line: int) -> int:
        text = self.text[line - 1].expandtabs()
        return len(text) - len(text.lstrip())

    def indexes_of(self, word: str) -> list[int]:
        return [index for index, other in enumerate(self.words) if other == word]

    def owner(self, index: int) -> str:
        """The name of the function in which a word stands, as far as indentation tells."""
        head = self._head(self.lines[index])
        if head not in self._names:
            self._names[head] = self._called(head) if head else ""
        return self._names[head]

    def defines(self, index: int) -> bool:
        """Whether the word names a function or a type at its definition."""
        before = self.at(range(index - 1, index))
        return self.words[index] == self.owner(index) or not _DEFINERS.isdisjoint(before)

    def is_key(self, index: int) -> bool:
        """Whether the word is a whole string by which something is looked up."""
        around = "".join(self.at(range(index - 3, index + 2)))
        return around.endswith((f'["{self.words[index]}"', f'get("{self.words[index]}"'))

    def function_around(self, line: int) -> range:
        """The lines of the function that holds a line; just the line if none does."""
        head = self._head(line)
        if not head:
            return range(line, line + 1)
        last = line
        while last < len(self.text) and self._head(last + 1) == head:
            last += 1
        return range(head, last + 1)

    def _head(self, line: int) -> int:
        """The line that names the outermost function around this one, or 0."""
        if line not in self._heads:
            # Upward to a line that is known or stands at the margin, then down again.
            first = line
            while first > 1 and first not in self._heads and not self._opens_at_margin(first):
                first -= 1
            head = self._heads.get(first, 0)
            for at in range(first + (first in self._heads), line + 1):
                is_inside = head and (not self.text[at - 1] or self.indent(at) > self.indent(head))
                if not is_inside and self._opens(at):
                    head = at if self._called(at) else 0
                self._heads[at] = head
        return self._heads[line]

    def _opens_at_margin(self, line: int) -> bool:
        return self.text[line - 1][:1].strip() != "" and self._opens(line)

    def _opens(self, line: int) -> bool:
        """False for a line with no code, a bracket that goes on a statement, or a label."""
        words = self.statement(line)
        return bool(words) and words[0] not in (*_CLOSERS, "{") and words[1:] != (":",)

    def _called(self, line: int) -> str:
        words = pairwise(self.statement(line))
        return next((name for name, after in words if after == "(" and name not in _KEYWORDS), "")

    def _add(self, words: list[str], line: int, *, quoted: bool = False) -> None:
        self.words += words
        self.lines += [line] * len(words)
        self.quoted += [quoted] * len(words)

    def _drop_last(self) -> None:
        del self.words[-1], self.lines[-1], self.quoted[-1]


def is_product_code(path: str) -> bool:
    """False for tests, docs, data, settings and other people's code."""
    if not path or _NOT_PRODUCT.search(path):
        return False
    return not PurePosixPath(path).suffix or language_of(path) is not None


def parse(path: str, text: str) -> Code:
    """The file's words, without what a formatter adds or takes: last commas, wrapping brackets."""
    text = text.replace("\r", "")
    code = Code(text.split("\n"))
    language = language_of(path, code.text[0])
    if language is None:
        return code
    before = 0
    for block in map(partial(_parse_block, language), language.blocks(text)):
        code.words += block.words
        code.lines += [line + before for line in block.lines]
        code.quoted += block.quoted
        before += len(block.text)
    return code


# Two versions of a file share nearly all their blocks.
@lru_cache(8192)
def _parse_block(language: Language, text: str) -> Code:
    code = Code(text.split("\n"))
    indents, brackets, last_line, is_joined = [0], list[bool](), 0, False
    for words, line, is_string in _lex(language.cut(text), len(code.text)):
        if language.is_indented and line != last_line:
            goes_on = brackets or is_joined or (is_string and code.quoted[-1:] == [True])
            if not goes_on:
                indent = code.indent(line)
                indents = [*(outer for outer in indents if outer < indent), indent]
                code._add([f"{DEPTH}{len(indents)}"], line)
        last_line, is_joined = line, not is_string and words[-1] == "\\"
        if is_string:
            code._add(['"' if word == "'" else word for word in words], line, quoted=True)
        elif _LAYOUT.isdisjoint(words):
            code._add(words, line)
        else:
            code._add(_without_layout(code, words, line, brackets), line)
    return code


def _without_layout(code: Code, words: list[str], line: int, brackets: list[bool]) -> list[str]:
    """`brackets` holds, for each open one, whether it only wraps a long line."""
    kept: list[str] = []
    for word in words:
        if word in _OPENERS:
            previous = (kept or code.words or [""])[-1]
            ends_line = previous in _BEFORE_A_GROUP and code.text[line - 1].rstrip().endswith("(")
            brackets.append(word == "(" and ends_line)
            if brackets[-1]:
                continue
        elif word in _CLOSERS:
            if kept[-1:] == [","]:
                kept.pop()
            elif not kept and code.words[-1:] == [","]:
                code._drop_last()
            if brackets and brackets.pop():
                continue
        elif word in _LAYOUT:
            continue
        kept.append(word)
    return kept


def _lex(pieces: Pieces, last_line: int) -> Iterator[tuple[list[str], int, bool]]:
    """Runs of words, each with its line and whether it is in a string."""
    line = 1
    for role, text in pieces:
        if role != "comment":
            find = (_WORD_IN_STRING if role == "string" else _WORD).findall
            for number, part in enumerate(text.split("\n"), line):
                if words := find(part):
                    yield words, min(number, last_line), role == "string"
        line += text.count("\n")
