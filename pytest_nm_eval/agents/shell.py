"""What a reviewer's shell command may have printed, as far as its words tell."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import dropwhile

# These print no file's content.
_LISTING = re.compile(
    r"ls|find|fd|tree|wc|pwd|cd|echo|printf|true|false|test|\[|which|stat|file|du|set"
    r"|git (status|branch|tag|remote|rev-parse|rev-list|merge-base|ls-files|ls-tree|shortlog)"
)
# These print whole lines of the files that they are given.
_READING = re.compile(r"cat|head|tail|sed|nl|tac|sort|uniq|diff|git blame")
# These also find files by themselves, and then name each beside its lines.
_SEARCHING = re.compile(r"[ef]?grep|rg|git grep")
_DIFFING = re.compile(r"git (diff|show|log)")
# After these, a diff still names its files.
_KEEPING_THE_START = ("head", "cat", "wc")
_UNNAMING = re.compile(r"-[a-zA-Z]{0,9}[hIop][a-zA-Z]{0,9}|--no-filename|--heading|--json|--only.*")
_RUNNING = ("-exec", "-execdir", "-x", "-X", "--exec")
_SUBSTITUTION = re.compile(r"\$[\w({]|`|\{[^\s{},]*,")
_PATH = re.compile(r"[\w./*?@+-]+")
_LONGEST = 20_000


@dataclass
class Reading:
    """The words that may name a printed file, and whether the output would name any other."""

    names: list[str] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    is_plain: bool = True


def read_command(command: str) -> Reading:
    try:
        programs = list(_programs(command[:_LONGEST]))
    except ValueError:
        return Reading(_PATH.findall(command[:_LONGEST]), is_plain=False)
    unquoted = re.sub(r"'[^']*'", "", command)
    reading = Reading(is_plain=len(command) <= _LONGEST and not _SUBSTITUTION.search(unquoted))
    follows_a_diff = False
    for is_piped, program, words in programs:
        if is_piped and follows_a_diff and program not in _KEEPING_THE_START:
            reading.is_plain = False
        follows_a_diff = bool(_DIFFING.fullmatch(program)) or (is_piped and follows_a_diff)
        _add(reading, program, words)
    return reading


def _add(reading: Reading, program: str, words: list[str]) -> None:
    if _LISTING.fullmatch(program) and not any(word in _RUNNING for word in words):
        return
    if _DIFFING.fullmatch(program):
        reading.names += [word.partition(":")[2] for word in words if ":" in word]
    elif _SEARCHING.fullmatch(program):
        reading.names += words
        reading.is_plain &= not any(map(_UNNAMING.fullmatch, words))
    elif _READING.fullmatch(program):
        reading.names += words
        reading.patterns += [word for word in words if "*" in word or "?" in word]
    else:
        reading.names += [*words, *_PATH.findall(" ".join(words))]
        reading.is_plain = False


def _programs(command: str) -> Iterator[tuple[bool, str, list[str]]]:
    """For each program: whether a pipe feeds it, its name, and its arguments."""
    lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=";|&()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r<>", True, ""
    is_piped, words = False, list[str]()
    for token in (*lexer, ";"):
        if token == "&" or token.strip(";|&()\n") or not token:  # `&` is mostly a part of 2>&1
            words.append(token)
            continue
        if words := list(dropwhile(re.compile(r"\w+=").match, words)):
            yield is_piped, *_named(words)
        is_piped, words = token.strip() == "|", []


def _named(words: list[str]) -> tuple[str, list[str]]:
    program, rest = words[0].rpartition("/")[2], words[1:]
    if program != "git":
        return program, rest
    for index, word in enumerate(rest):
        if not word.startswith("-") and words[index] not in ("-C", "-c"):
            return f"git {word}", rest[index + 1 :]
    return program, rest
