"""Source files as tokens, without comments or layout, so that reformatting changes nothing."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from itertools import groupby, pairwise, takewhile
from pathlib import PurePosixPath
from typing import Any

# Each piece of text with its role: "code", "string" or "comment".
Pieces = Iterator[tuple[str, str]]

_DOUBLE, _SINGLE = r'"(?:\\.|[^"\\\n])*"', r"'(?:\\.|[^'\\\n])*'"
_TRIPLE = r'''"""(?:\\.|[^\\])*?"""''' + r"""|'''(?:\\.|[^\\])*?'''"""
_SLASHES = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_CHARACTER = r"'(?:\\[^\n][^'\n]{0,8}|[^'\\\n])'"
_JS_PATTERN = r"(?:(?<=[(,=:])|(?<=[(,=:&|] ))/(?:\\.|\[[^\]\n]{0,99}\]|[^/\\\n\[]){1,200}/"
# Lexing takes most of mining's time, and these patterns are much faster than Pygments, which
# reads all other languages.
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
_PROGRAMS = (("python", ".py"), ("node", ".js"), ("ruby", ".rb"), ("sh", ".sh"))
_NOT_PRODUCT = re.compile(
    r"(?:^|/)(?:tests?|__tests__|testdata|specs?|e2e|fixtures|corpus_fixtures|docs?|documentation"
    r"|examples?|vendor|third_party|node_modules|(?:\w+[-_])?dist|generated|\.\w+)/"
    r"|(?:^|/)(?:test_[^/]*|tests?\.\w+|conftest\.py)$|[._-](?:tests?|spec|min|pb2?|gen)\.\w+$"
    r"|(?-i:[a-z]Tests?)\.\w+$"
    r"|\.(?:md|mdx|markdown|rst|txt|adoc|org|tex|po|json|ya?ml|toml|ini|cfg|lock|sum|mod|xml|svg"
    r"|csv|snap|patch|diff|properties|\d)$",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"\w+|[-+*/%&|^<>=!]=+|//|\*\*|<<|>>|\+\+|--|&&|\|\||\?\?|\.{2,3}|\S")
_TOKEN_IN_STRING = re.compile(r"\w+|.")
_IMPORT = re.compile(r"\s*(?:import\b|from \S+ import\b|use \S+;|using \S+;|#include|package )")
_VERSION = re.compile(
    r"""[^=:(]{0,60}version_*["']?\s*(?::?=|:)\s*["']v?\d+\.[\w.+-]+["'][,;]?\s*$""", re.IGNORECASE
)
_OPENERS, _CLOSERS = frozenset("([{"), frozenset(")]}")
_LAYOUT = _OPENERS | _CLOSERS | {";", "\\"}
_BEFORE_A_GROUP = frozenset(("return", "if", "elif", "while", "in", "assert", "=", "yield"))
_KEYWORDS = _BEFORE_A_GROUP | {"for", "func", "function", "switch", "catch"}


@dataclass(frozen=True)
class Language:
    cut: Callable[[str], Pieces]
    # Finds the comments, the strings and, as the group `gap`, the gaps between definitions.
    outline: re.Pattern[str] | None = None

    def blocks(self, text: str) -> Iterator[str]:
        """The text split between definitions, where no string or comment is open."""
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
            return Language(partial(_cut_by_pattern, pattern), outline)
    from pygments import lexers

    lexer = lexers.find_lexer_class_for_filename(name)
    return Language(partial(_cut_by_lexer, lexer)) if lexer else None


def _cut_by_pattern(pattern: re.Pattern[str], text: str) -> Pieces:
    end = 0
    for found in pattern.finditer(text):
        yield "code", text[end : found.start()]
        yield found.lastgroup or "", found[0]
        end = found.end()
    yield "code", text[end:]


def _cut_by_lexer(lexer: Any, text: str) -> Pieces:
    # Some lexers split even `<=`, so only the roles are taken from them.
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


@dataclass
class Code:
    """One version of a file. `lines[i]` is the line, from 1, on which `tokens[i]` stands."""

    text: list[str]
    tokens: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)

    def span(self, first: int, last: int | None = None) -> range:
        """The indexes of the tokens on a line, or on the lines up to `last`."""
        return range(
            bisect_left(self.lines, first),
            bisect_right(self.lines, first if last is None else last),
        )

    def at(self, span: range) -> list[str]:
        return self.tokens[max(span.start, 0) : span.stop]

    def statement(self, line: int) -> tuple[str, ...]:
        """A line's tokens; none for an import or a version number, which follow other changes."""
        text = self.text[line - 1] if line <= len(self.text) else ""
        return (
            () if _IMPORT.match(text) or _VERSION.match(text) else tuple(self.at(self.span(line)))
        )

    def indent(self, line: int) -> int:
        text = self.text[line - 1].expandtabs()
        return len(text) - len(text.lstrip())

    def ends_block(self, line: int) -> bool:
        """Whether the line is indented less than the code before it."""
        span = self.span(line)
        return bool(span and span.start) and self.indent(line) < self.indent(
            self.lines[span[0] - 1]
        )

    def function_name(self, line: int) -> tuple[str, ...]:
        """The tokens before the bracket in the head of the function around a line, if any."""
        lines = self.function_around(line)
        head = self.at(self.span(lines.start)) if len(lines) > 1 else []
        return tuple(takewhile("(".__ne__, head))

    def function_around(self, line: int) -> range:
        """The lines of the outermost function around a line; just the line if there is none."""
        index = bisect_right(self._functions, line, key=lambda lines: lines.start) - 1
        is_inside = index >= 0 and line in self._functions[index]
        return self._functions[index] if is_inside else range(line, line + 1)

    @cached_property
    def _functions(self) -> list[range]:
        """A function starts with a name and a bracket, and goes on while it is indented."""
        functions, start = [], 0
        for line in dict.fromkeys(self.lines):
            if start and self.indent(line) > self.indent(start):
                continue
            tokens = self.statement(line)
            # A bracket or a label at the margin belongs to the function.
            if tokens and tokens[0] not in (*_CLOSERS, "{") and tokens[1:] != (":",):
                functions += [range(start, line)] if start else []
                is_head = any(b == "(" and a not in _KEYWORDS for a, b in pairwise(tokens))
                start = line if is_head else 0
        return [*functions, range(start, len(self.text) + 1)] if start else functions


def is_product_code(path: str) -> bool:
    """False for tests, docs, data, settings and vendored code."""
    if not path or _NOT_PRODUCT.search(path):
        return False
    return not PurePosixPath(path).suffix or language_of(path) is not None


def parse(path: str, text: str) -> Code:
    """The file's tokens; none if its language is unknown."""
    text = text.replace("\r", "")
    code = Code(text.split("\n"))
    if language := language_of(path, code.text[0]):
        before = 0
        for block in map(partial(_parse_block, language), language.blocks(text)):
            code.tokens += block.tokens
            code.lines += [line + before for line in block.lines]
            before += len(block.text)
    return code


# Cached, because two versions of a file share nearly all their blocks.
@lru_cache(8192)
def _parse_block(language: Language, text: str) -> Code:
    code, brackets = Code(text.split("\n")), list[bool]()
    for tokens, line, is_string in _lex(language.cut(text), len(code.text)):
        if is_string:
            code.tokens += ['"' if token == "'" else token for token in tokens]
        elif _LAYOUT.isdisjoint(tokens):
            code.tokens += tokens
        else:
            _add_without_layout(code, tokens, code.text[line - 1], brackets)
        code.lines += [line] * (len(code.tokens) - len(code.lines))
    return code


def _add_without_layout(code: Code, tokens: list[str], line: str, brackets: list[bool]) -> None:
    """Leave out what formatters add: semicolons, trailing commas and wrapping brackets.

    `brackets` holds, for each open bracket, whether it only wraps a long line.
    """
    for token in tokens:
        previous, is_layout = code.tokens[-1] if code.tokens else "", token in _LAYOUT
        if token in _OPENERS:
            is_layout = token == "(" and previous in _BEFORE_A_GROUP and line.rstrip().endswith("(")
            brackets.append(is_layout)
        elif token in _CLOSERS:
            if previous == ",":
                del code.tokens[-1], code.lines[len(code.tokens) :]
            is_layout = bool(brackets) and brackets.pop()
        if not is_layout:
            code.tokens.append(token)


def _lex(pieces: Pieces, last_line: int) -> Iterator[tuple[list[str], int, bool]]:
    """Runs of tokens, each with its line and whether it is in a string."""
    line = 1
    for role, text in pieces:
        if role != "comment":
            find = (_TOKEN_IN_STRING if role == "string" else _TOKEN).findall
            for number, part in enumerate(text.split("\n"), line):
                if tokens := find(part):
                    yield tokens, min(number, last_line), role == "string"
        line += text.count("\n")
