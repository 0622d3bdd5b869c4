"""Building a transcript from a CLI's events, and working out which files the model saw."""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.agents.events import Json
from pytest_nm_eval.execution.setup import SUFFIX
from pytest_nm_eval.execution.worktree import files_in
from pytest_nm_eval.model.transcript import Step, Transcript
from pytest_nm_eval.parsers.diff import unquoted

# Tools may put a line's number in front of it.
_NUMBER = r" *\d+(?:[\t→]|[:|.] ?| +)"
_DIFF_HEADER = re.compile(rf"^(?:{_NUMBER})?(?:\+\+\+|---) ([^\t\r\n]+)", re.MULTILINE)
_LINE_PREFIX = re.compile(rf"{_NUMBER}|\^?[0-9a-f]{{7,40}} [^)]{{0,200}}\)|[<>] ")
_SET_ASIDE = re.compile(rf"{re.escape(SUFFIX)}(?=/|$)")

# Shell programs that print no file's content.
_LISTING = re.compile(
    r"ls|find|fd|tree|wc|pwd|cd|echo|printf|true|false|test|\[|which|stat|file|du|set"
    r"|git (status|branch|tag|remote|rev-parse|rev-list|merge-base|ls-files|ls-tree|shortlog)"
)
# These print whole lines of the files that they are given.
_READING = re.compile(r"cat|head|tail|sed|nl|tac|sort|uniq|diff|git blame")
# These also find files by themselves, and then name each beside its lines.
_SEARCHING = re.compile(r"[ef]?grep|rg|git grep")
_DIFFING = re.compile(r"git (diff|show|log)")
# Piped through these, a diff keeps the headers that name its files.
_KEEPING_HEADERS = ("head", "cat", "wc")
# Options with which a search does not print each line beside its file's name.
_HIDES_FILE_NAMES = re.compile(
    r"-[a-zA-Z]{0,9}[hIop][a-zA-Z]{0,9}|--no-filename|--heading|--json|--only.*"
)
_EXEC_OPTIONS = ("-exec", "-execdir", "-x", "-X", "--exec")
_SUBSTITUTION = re.compile(r"\$[\w({]|`|\{[^\s{},]*,")
_PATH = re.compile(r"[\w./*?@+-]+")
_LONGEST_COMMAND = 20_000

# The CLIs' names for their tools, in lower case.
_SHELLS = ("bash", "shell")
_READERS = ("read", "read_file", "view")
_SEARCHERS = ("grep", "grep_search", "rg")
_SHOWING_NO_FILE = (
    *("glob", "find", "ls", "list_directory"),
    *("skill", "activate_skill", "structuredoutput"),
)
_PATH_KEYS = ("file_path", "filePath", "path")


class Checkout:
    """The files of a worktree after a review. It avoids git, whose settings may be altered."""

    def __init__(self, worktree: Path) -> None:
        self._root = worktree.resolve()
        self._shown: set[str] = set()

    def opened(self, name: str) -> list[str]:
        """The file that a tool opened under this name, if it is the worktree's."""
        path = self._inside(name)
        return [_SET_ASIDE.sub("", path)] if path else []

    def in_diff(self, text: str) -> list[str]:
        """The files whose changes the text shows, those that were deleted too."""
        files = []
        for name in map(unquoted, _DIFF_HEADER.findall(text)):
            files += self.opened(name) or ([name[2:]] if name[:2] in ("a/", "b/") else [])
        return files

    def printed(self, output: str, names: Iterable[str], patterns: Iterable[str] = ()) -> list[str]:
        """The files that are named here, or as a search names them, and have a line in `output`.

        A name also matches the end of a path, since the command's working folder may be unknown.
        """
        lines, wanted = set(), dict.fromkeys(names)
        for line in output.split("\n"):
            prefix = _LINE_PREFIX.match(line)
            lines.add(line[prefix.end() if prefix else 0 :].strip())
            # As in `path:text`, `path:12:text` and `revision:path:12:text`.
            fields = line.split(":", 3)
            lines.update(":".join(fields[start:]).strip() for start in range(len(fields)))
            wanted.update(dict.fromkeys(fields[:-1][:2]))
        # A brace alone could come from any file.
        lines = {line for line in lines if any(map(str.isalnum, line))}
        found = []
        for name in wanted:
            exact = self._inside(name)
            if exact and self._shows(exact, lines):
                found.append(exact)
            else:
                found += [path for path in self._ending_in(name) if self._shows(path, lines)]
        for pattern in patterns:
            found += [path for path in self._matching(pattern) if self._shows(path, lines)]
        self._shown.update(found)
        return [_SET_ASIDE.sub("", path) for path in found]

    def _shows(self, path: str, lines: set[str]) -> bool:
        if path in self._shown:
            return True
        try:
            with (self._root / path).open(encoding="utf-8", errors="replace") as file:
                own = file.read(limits.FILE_BYTES).split("\n")
        except OSError:
            return False
        return not lines.isdisjoint(map(str.strip, own))

    def _inside(self, name: str) -> str | None:
        """The path from the root, links followed, if it is a plain file of the worktree."""
        try:
            if not (self._root / name).is_file():
                return None
            return (self._root / name).resolve().relative_to(self._root).as_posix()
        except (OSError, ValueError):
            return None

    def _ending_in(self, name: str) -> Iterator[str]:
        ending = _ending(name)
        paths = self._by_name.get(posixpath.basename(name), ())
        return filter(None, (self._inside(path) for path in paths if f"/{path}".endswith(ending)))

    def _matching(self, pattern: str) -> Iterator[str]:
        ending = _ending(pattern.removeprefix(f"{self._root}/"))
        for name, paths in self._by_name.items():
            if fnmatchcase(name, posixpath.basename(pattern)):
                matches = (path for path in paths if fnmatchcase(f"/{path}", f"*{ending}"))
                yield from filter(None, map(self._inside, matches))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in files_in(self._root):
            paths[posixpath.basename(path)].append(path)
        return paths


def _ending(name: str) -> str:
    return "/" + posixpath.normpath(name).rpartition("../")[2]


def _files_printed(command: str, output: str, checkout: Checkout) -> tuple[list[str], bool]:
    """The files that a shell command printed, and whether it could have printed no other."""
    try:
        programs = list(_programs(command[:_LONGEST_COMMAND]))
    except ValueError:
        return checkout.printed(output, _PATH.findall(command[:_LONGEST_COMMAND])), False
    has_substitution = _SUBSTITUTION.search(re.sub(r"'[^']*'", "", command))
    is_understood = len(command) <= _LONGEST_COMMAND and not has_substitution
    names, patterns, follows_a_diff = [], [], False
    for is_piped, program, words in programs:
        if is_piped and follows_a_diff and program not in _KEEPING_HEADERS:
            is_understood = False
        follows_a_diff = bool(_DIFFING.fullmatch(program)) or (is_piped and follows_a_diff)
        if _DIFFING.fullmatch(program):
            names += [word.partition(":")[2] for word in words if ":" in word]
        elif _SEARCHING.fullmatch(program):
            names += words
            is_understood &= not any(map(_HIDES_FILE_NAMES.fullmatch, words))
        elif _READING.fullmatch(program):
            names += words
            patterns += [word for word in words if "*" in word or "?" in word]
        elif not _LISTING.fullmatch(program) or any(word in _EXEC_OPTIONS for word in words):
            names += [*words, *_PATH.findall(" ".join(words))]
            is_understood = False
    return checkout.printed(output, names, patterns), is_understood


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


@dataclass(frozen=True)
class ToolCall:
    tool: str
    arguments: Json
    # What the model got back; None if the CLI does not tell.
    output: str | None
    # Whether the tool did not run. A command that ran and failed may still have printed files.
    was_refused: bool = False


# What the model said, or a tool that it called.
Action = str | ToolCall


def shown_in_prompt(files: Iterable[str]) -> tuple[Step, ...]:
    """The step that stands for the code in the prompt, if there was any."""
    names = tuple(dict.fromkeys(files))
    return (Step(kind="tool", tool="prompt", text="the change", files=names),) if names else ()


def transcript_of(actions: Iterable[Action], prompt: str, worktree: Path) -> Transcript:
    checkout = Checkout(worktree)
    steps = list(shown_in_prompt(checkout.in_diff(prompt)))
    tells_every_file = True
    for action in actions:
        if isinstance(action, ToolCall):
            files, is_all = _files_shown(action, checkout)
            tells_every_file &= is_all
            steps.append(
                Step(
                    kind="tool",
                    tool=action.tool,
                    text=_input_of(action),
                    output=action.output or "",
                    was_refused=action.was_refused,
                    files=tuple(dict.fromkeys(files)),
                )
            )
        elif action.strip():
            steps.append(Step(kind="said", text=action))
    return Transcript(steps=tuple(steps), tells_every_file=tells_every_file)


def _files_shown(call: ToolCall, checkout: Checkout) -> tuple[list[str], bool]:
    """The files that a call showed the model, and whether that list is complete."""
    tool, output = call.tool.lower(), call.output or ""
    if call.was_refused or tool in _SHOWING_NO_FILE:
        return [], True
    path = next(filter(None, (call.arguments[key].text for key in _PATH_KEYS)), "")
    files, has_output = checkout.in_diff(output), call.output is not None
    if tool in _READERS:
        # A diff shows other files than itself.
        is_known = has_output or not path.endswith(".diff")
        return checkout.opened(path) + files, bool(path) and is_known
    if tool in _SHELLS:
        printed, is_understood = _files_printed(call.arguments["command"].text, output, checkout)
        return files + printed, has_output and is_understood
    return files + checkout.printed(output, [path]), has_output and tool in _SEARCHERS


def _input_of(call: ToolCall) -> str:
    """A command or a lone argument as it is, and others as JSON."""
    values = list(call.arguments.members.values())
    plain = call.arguments["command"].text or (values[0].text if len(values) == 1 else "")
    return plain or json.dumps(call.arguments.value, ensure_ascii=False)
