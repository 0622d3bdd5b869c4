"""Source files as tokens, without comments or layout, so that reformatting changes nothing."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import groupby, pairwise, takewhile
from pathlib import PurePosixPath

from pygments import lexers
from pygments.token import Comment, String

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
_MAX_FILE = 400_000
# An empty line before an unindented one, as between two definitions.
_GAP = r"\n(?=\n[\w@/#])"
_SUFFIX_OF_PROGRAM = {"python": ".py", "node": ".js", "ruby": ".rb", "sh": ".sh"}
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


@dataclass
class Code:
    """One version of a file. `lines[i]` is the line, from 1, on which `tokens[i]` stands."""

    text: list[str]
    tokens: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)

    def span(self, first: int, last: int | None = None) -> range:
        """The indexes of the tokens on a line, or on the lines up to `last`."""
        last = first if last is None else last
        return range(bisect_left(self.lines, first), bisect_right(self.lines, last))

    def at(self, span: range) -> list[str]:
        return self.tokens[max(span.start, 0) : span.stop]

    def indexes_of(self, token: str) -> list[int]:
        return [index for index, other in enumerate(self.tokens) if other == token]

    def statement(self, line: int) -> tuple[str, ...]:
        """A line's tokens; none for an import or a version number, which follow other changes."""
        text = self.text[line - 1] if line <= len(self.text) else ""
        is_ignored = _IMPORT.match(text) or _VERSION.match(text)
        return () if is_ignored else tuple(self.at(self.span(line)))

    def indent(self, line: int) -> int:
        text = self.text[line - 1].expandtabs()
        return len(text) - len(text.lstrip())

    def ends_block(self, line: int) -> bool:
        """Whether the line is indented less than the code before it."""
        first = next(iter(self.span(line)), 0)
        return first > 0 and self.indent(line) < self.indent(self.lines[first - 1])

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


@dataclass(frozen=True)
class Site:
    """A run of tokens in one version of a file, such as the line that a fix changes."""

    commit: str
    path: str
    code: Code
    span: range

    @property
    def line(self) -> int:
        return self.code.lines[self.span.start]

    @property
    def lines(self) -> range:
        return range(self.line, self.code.lines[self.span[-1]] + 1)

    def tokens(self, before: int = 0, after: int = 0) -> list[str]:
        """Its tokens, with this many of those on each side."""
        return self.code.at(range(self.span.start - before, self.span.stop + after))


def is_product_code(path: str) -> bool:
    """False for tests, docs, data, settings and vendored code."""
    if not path or _NOT_PRODUCT.search(path):
        return False
    return not PurePosixPath(path).suffix or bool(_file_type(path))


@lru_cache(128)
def parse(path: str, text: str) -> Code:
    """The file's tokens; none if it is huge or its language is unknown."""
    text = text.replace("\r", "")
    code, lines_before = Code(text.split("\n")), 0
    if len(text) > _MAX_FILE or not (file_type := _file_type(path, code.text[0])):
        return code
    # Split the text between definitions, where no string or comment is open, to cache each part.
    pattern = _pattern(file_type)
    gaps = [m.start() for m in pattern.finditer(text) if m.lastgroup == "gap"] if pattern else []
    for start, stop in pairwise([-1, *gaps, len(text)]):
        block = _parse_block(file_type, text[start + 1 : stop])
        code.tokens += block.tokens
        code.lines += [lines_before + line for line in block.lines]
        lines_before += len(block.text)
    return code


def _file_type(path: str, first_line: str = "") -> str:
    """Such as `.py` or `Makefile`, by the name or else the `#!` line. Empty if it is unknown."""
    file_type = PurePosixPath(path).suffix or PurePosixPath(path).name
    if _pattern(file_type) or _lexer(file_type):
        return file_type
    command = first_line if first_line.startswith("#!") else ""
    return next((suffix for name, suffix in _SUFFIX_OF_PROGRAM.items() if name in command), "")


@cache
def _pattern(file_type: str) -> re.Pattern[str] | None:
    for suffixes, (comment, string) in _COMMENT_AND_STRING.items():
        if file_type in suffixes:
            groups = f"(?P<gap>{_GAP})|(?P<comment>{comment})|(?P<string>{string})"
            return re.compile(groups, re.DOTALL | re.MULTILINE)
    return None


_lexer = cache(lexers.find_lexer_class_for_filename)


def _pieces(file_type: str, text: str) -> Iterator[tuple[str, str]]:
    """Each piece of the text with its role: "code", "string" or "comment"."""
    if pattern := _pattern(file_type):
        end = 0
        for found in pattern.finditer(text):
            yield "code", text[end : found.start()]
            yield found.lastgroup or "", found[0]
            end = found.end()
        yield "code", text[end:]
    elif lexer := _lexer(file_type):
        # Take only roles from Pygments, not tokens, since some lexers split even `<=`.
        for role, run in groupby(lexer(stripnl=False).get_tokens(text), lambda t: _role(t[0])):
            yield role, "".join(value for _, value in run)


@cache
def _role(kind: object) -> str:
    if kind in Comment.Preproc or kind in Comment.PreprocFile:
        return "code"
    if kind in Comment or kind in String.Doc:
        return "comment"
    return "string" if kind in String else "code"


# Cached, because two versions of a file share nearly all their definitions.
@lru_cache(8192)
def _parse_block(file_type: str, text: str) -> Code:
    code, brackets, start = Code(text.split("\n")), list[bool](), 1
    for role, piece in _pieces(file_type, text):
        rows = [] if role == "comment" else piece.split("\n")
        # Pygments adds a last line end, which is no line of the file.
        for line, row in zip(range(start, len(code.text) + 1), rows, strict=False):
            if role == "string":
                code.tokens += _TOKEN_IN_STRING.findall(row.replace("'", '"'))
            elif _LAYOUT.isdisjoint(tokens := _TOKEN.findall(row)):
                code.tokens += tokens
            else:
                _add_without_layout(code, tokens, code.text[line - 1], brackets)
            code.lines += [line] * (len(code.tokens) - len(code.lines))
        start += piece.count("\n")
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
