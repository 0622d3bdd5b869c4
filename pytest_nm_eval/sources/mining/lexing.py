"""Cutting a source file into code, strings and comments."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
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
