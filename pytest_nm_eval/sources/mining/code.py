"""Source files as the words that decide what they do: no comments, no layout."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby, pairwise
from pathlib import PurePosixPath
from typing import Any

from pygments import lexers, token

# Opens each statement where indentation is syntax, followed by the depth of its block.
DEPTH = "\t"

_NOT_PRODUCT = re.compile(
    r"(?:^|/)(?:tests?|__tests__|testdata|specs?|e2e|fixtures|corpus_fixtures|docs?|documentation"
    r"|examples?|vendor|third_party|node_modules|dist|generated|\.\w+)/"
    r"|(?:^|/)(?:test_[^/]*|tests?\.\w+|conftest\.py)$|[._-](?:tests?|spec|min|pb2?|gen)\.\w+$"
    r"|(?-i:[a-z]Tests?)\.\w+$"
    r"|\.(?:md|mdx|markdown|rst|txt|adoc|org|tex|po|json|ya?ml|toml|ini|cfg|lock|sum|mod|xml|svg"
    r"|csv|snap|patch|diff|properties|\d)$",
    re.IGNORECASE,
)
_INDENTED = {"Python", "Cython", "CoffeeScript", "Nimrod", "GDScript"}
_WORD = re.compile(r"\w+|[-+*/%&|^<>=!]=+|//|\*\*|<<|>>|\+\+|--|&&|\|\||\?\?|\.{2,3}|\S")
_WORD_IN_STRING = re.compile(r"\w+|.")
_IMPORT = re.compile(r"\s*(?:import\b|from \S+ import\b|use \S+;|using \S+;|#include|package )")
_VERSION = re.compile(
    r"""[^=:(]{0,60}version_*["']?\s*(?::?=|:)\s*["']v?\d+\.[\w.+-]+["'][,;]?\s*$""", re.IGNORECASE
)
_OPENERS, _CLOSERS = frozenset("([{"), frozenset(")]}")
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
        return self._owners[self.lines[index]]

    def defines(self, index: int) -> bool:
        """Whether the word names a function or a type at its definition."""
        before = self.at(range(index - 1, index))
        return self.words[index] == self.owner(index) or not _DEFINERS.isdisjoint(before)

    def is_key(self, index: int) -> bool:
        """Whether the word is a whole string by which something is looked up."""
        around = "".join(self.at(range(index - 3, index + 2)))
        return around.endswith((f'["{self.words[index]}"', f'get("{self.words[index]}"'))

    @cached_property
    def _owners(self) -> dict[int, str]:
        owners, around = {}, list[tuple[int, str]]()
        for line in dict.fromkeys(self.lines):
            indent, words = self.indent(line), self.statement(line)
            if words and words[0] not in (*_CLOSERS, "{"):
                around = [block for block in around if block[0] < indent]
                called = (a for a, b in pairwise(words) if b == "(" and a not in _KEYWORDS)
                around.append((indent, next(called, "")))
            owners[line] = next((name for _, name in around if name), "")
        return owners

    def _add(self, word: str, line: int, *, quoted: bool = False) -> None:
        self.words.append(word)
        self.lines.append(line)
        self.quoted.append(quoted)

    def _drop_last(self) -> None:
        del self.words[-1], self.lines[-1], self.quoted[-1]


def is_product_code(path: str) -> bool:
    """False for tests, docs, data, settings and other people's code."""
    if not path or _NOT_PRODUCT.search(path):
        return False
    name = PurePosixPath(path)
    return not name.suffix or _lexer(name.name) is not None


def parse(path: str, text: str) -> Code:
    """The file's words, without what a formatter adds or takes: last commas, wrapping brackets."""
    text = text.replace("\r", "")
    code = Code(text.split("\n"))
    lexer = _lexer(PurePosixPath(path).name) or _script_lexer(code.text[0])
    if lexer is None:
        return code
    indents, brackets, last_line = [0], list[bool](), 0
    for word, line, quoted in _lex(lexer, text):
        line = min(line, len(code.text))
        previous = code.words[-1] if code.words else ""
        goes_on = brackets or previous == "\\" or (quoted and code.quoted[-1:] == [True])
        if lexer.name in _INDENTED and line != last_line and not goes_on:
            indent = code.indent(line)
            indents = [*(outer for outer in indents if outer < indent), indent]
            code._add(f"{DEPTH}{len(indents)}", line)
        last_line = line
        if quoted:
            code._add('"' if word == "'" else word, line, quoted=True)
            continue
        if previous == "\\" or (previous == "," and word in _CLOSERS):
            code._drop_last()
        only_wraps = False
        if word in _OPENERS:
            ends_line = code.text[line - 1].rstrip().endswith("(")
            only_wraps = word == "(" and previous in _BEFORE_A_GROUP and ends_line
            brackets.append(only_wraps)
        elif word in _CLOSERS and brackets:
            only_wraps = brackets.pop()
        if not only_wraps and word != ";":
            code._add(word, line)
    return code


def _lex(lexer: Any, text: str) -> Iterator[tuple[str, int, bool]]:
    """Each word with its line, and whether it is in a string."""
    line = 1
    # Lexers differ in where they cut, some even within `<=`, so only the roles are taken from them.
    for role, pieces in groupby(lexer(stripnl=False).get_tokens(text), lambda p: _role(p[0])):
        parts = "".join(value for _, value in pieces).split("\n")
        for offset, part in enumerate(parts if role != "comment" else ()):
            for word in (_WORD_IN_STRING if role == "string" else _WORD).findall(part):
                yield word, line + offset, role == "string"
        line += len(parts) - 1


@cache
def _role(kind: Any) -> str:
    if kind in token.Comment.Preproc or kind in token.Comment.PreprocFile:
        return "code"
    if kind in token.Comment or kind in token.String.Doc:
        return "comment"
    return "string" if kind in token.String else "code"


@cache
def _lexer(name: str) -> Any:
    suffix = PurePosixPath(name).suffix
    if suffix and name != f"file{suffix}":
        return _lexer(f"file{suffix}")  # the search is slow, so each suffix gets one
    return lexers.find_lexer_class_for_filename(name)


def _script_lexer(first_line: str) -> Any:
    for program, suffix in (("python", "py"), ("node", "js"), ("ruby", "rb"), ("sh", "sh")):
        if first_line.startswith("#!") and program in first_line:
            return _lexer(f"file.{suffix}")
    return None
