"""Source files as the words that decide what they do: no comments, no layout."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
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
_WORD = re.compile(r"\w+|[<>=!]=+|&&|\|\||\S")
_WORD_IN_STRING = re.compile(r"\w+|.")
_IMPORT = re.compile(r"\s*(?:import\b|from \S+ import\b|use \S+;|using \S+;|#include|package )")
_OPENERS, _CLOSERS = frozenset("([{"), frozenset(")]}")
_BEFORE_A_GROUP = frozenset(("return", "if", "elif", "while", "in", "assert", "=", "yield"))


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

    def at(self, indexes: range) -> list[str]:
        return self.words[max(indexes.start, 0) : indexes.stop]

    def statement(self, line: int) -> tuple[str, ...]:
        """A line's words, wherever it stands; none for an import, which follows other changes."""
        if _IMPORT.match(self.text[line - 1]):
            return ()
        return tuple(word for word in self.at(self.on_line(line)) if not word.startswith(DEPTH))

    def indent(self, line: int) -> int:
        text = self.text[line - 1].expandtabs()
        return len(text) - len(text.lstrip())

    def _add(self, word: str, line: int, *, quoted: bool = False) -> None:
        self.words.append(word)
        self.lines.append(line)
        self.quoted.append(quoted)

    def _drop_last(self) -> None:
        del self.words[-1], self.lines[-1], self.quoted[-1]


def is_product_code(path: str) -> bool:
    """False for tests, docs, data, settings and other people's code."""
    name = PurePosixPath(path)
    return not _NOT_PRODUCT.search(path) and (not name.suffix or _lexer(name.name) is not None)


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
    line = 1
    for kind, value in lexer(stripnl=False).get_tokens(text):
        directive = kind in token.Comment.Preproc or kind in token.Comment.PreprocFile
        if directive or not (kind in token.Comment or kind in token.String.Doc):
            quoted = kind in token.String
            for offset, part in enumerate(value.split("\n")):
                for word in (_WORD_IN_STRING if quoted else _WORD).findall(part):
                    yield word, line + offset, quoted
        line += value.count("\n")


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
