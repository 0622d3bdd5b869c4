"""Building a transcript from a CLI's events, and working out which files the model saw."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.agents.events import Action, ToolCall
from pytest_nm_eval.execution.setup import SUFFIX
from pytest_nm_eval.execution.worktree import files_in
from pytest_nm_eval.model.record import group
from pytest_nm_eval.model.review import Step, Transcript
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
# Programs that print whole lines of the files that they are given.
_READING = re.compile(r"cat|head|tail|sed|nl|tac|sort|uniq|diff|git blame")
# Programs that search for files, and print each file's name beside its lines.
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


def transcript_of(actions: Iterable[Action], prompt: str, worktree: Path) -> Transcript:
    """The actions as steps. If the prompt held a diff, a first step lists its files."""
    seen, steps = _FilesSeen(worktree), []
    if files := tuple(dict.fromkeys(seen.in_diff(prompt))):
        steps.append(Step(kind="tool", tool="prompt", text="the change", files=files))
    for action in actions:
        if isinstance(action, ToolCall):
            # A command or a lone argument is kept as it is, and other input as JSON.
            given, values = action.arguments, list(action.arguments.members.values())
            plain = given["command"].text or (values[0].text if len(values) == 1 else "")
            step = Step(
                kind="tool",
                tool=action.tool,
                text=plain or json.dumps(given.value, ensure_ascii=False),
                output=action.output or "",
                was_refused=action.was_refused,
                files=tuple(dict.fromkeys(seen.in_call(action))),
            )
            steps.append(step)
        elif action.strip():
            steps.append(Step(kind="said", text=action))
    return Transcript(steps=tuple(steps), tells_every_file=seen.is_complete)


class _FilesSeen:
    """Finds the files that a model was shown. It avoids git, whose settings may be altered."""

    def __init__(self, worktree: Path) -> None:
        # False once a tool call may have shown a file that we cannot identify.
        self.is_complete = True
        self._root = worktree.resolve()
        self._printed: set[str] = set()

    def in_call(self, call: ToolCall) -> list[str]:
        tool, output = call.tool.lower(), call.output or ""
        if call.was_refused or tool in _SHOWING_NO_FILE:
            return []
        path = next(filter(None, (call.arguments[key].text for key in _PATH_KEYS)), "")
        if tool in _READERS:
            # Reading a diff shows the files that it changes, and only the output tells which.
            if not path or (call.output is None and path.endswith(".diff")):
                self.is_complete = False
            return self._opened(path) + self.in_diff(output)
        names, patterns, is_understood = [path], list[str](), tool in _SEARCHERS
        if tool in _SHELLS:
            names, patterns, is_understood = _files_named(call.arguments["command"].text)
        self.is_complete &= is_understood and call.output is not None
        return self.in_diff(output) + self._in_output(output, names, patterns)

    def in_diff(self, text: str) -> list[str]:
        """The files whose changes the text shows, those that were deleted too."""
        files = []
        for name in map(unquoted, _DIFF_HEADER.findall(text)):
            files += self._opened(name) or ([name[2:]] if name[:2] in ("a/", "b/") else [])
        return files

    def _opened(self, name: str) -> list[str]:
        return [_SET_ASIDE.sub("", path) for path in self._real(name)]

    def _in_output(self, output: str, names: list[str], patterns: list[str]) -> list[str]:
        """The files with a line in `output`, among `names`, `patterns` and grep-style hits."""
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

        def shown(paths: Iterable[str]) -> list[str]:
            return [p for p in paths if p in self._printed or self._has_a_line(p, lines)]

        found = []
        for name in wanted:
            found += shown(self._real(name)) or shown(self._ending_in(name))
        for pattern in patterns:
            found += shown(self._matching(pattern))
        self._printed.update(found)
        return [_SET_ASIDE.sub("", path) for path in found]

    def _has_a_line(self, path: str, lines: set[str]) -> bool:
        with suppress(OSError), (self._root / path).open(encoding="utf-8", errors="replace") as own:
            return not lines.isdisjoint(map(str.strip, own.read(limits.FILE_BYTES).split("\n")))
        return False

    def _real(self, name: str) -> list[str]:
        """Its path from the root, links followed, if the name is that of a file of the worktree."""
        with suppress(OSError, ValueError):
            if (self._root / name).is_file():
                return [(self._root / name).resolve().relative_to(self._root).as_posix()]
        return []

    def _ending_in(self, name: str) -> list[str]:
        """The files that a name may mean, given that the command's working folder is unknown."""
        paths, ending = self._by_name.get(posixpath.basename(name), ()), _ending(name)
        return [real for path in paths if f"/{path}".endswith(ending) for real in self._real(path)]

    def _matching(self, pattern: str) -> list[str]:
        ending = "*" + _ending(pattern.removeprefix(f"{self._root}/"))
        names = (name for name in self._by_name if fnmatchcase(name, posixpath.basename(pattern)))
        paths = (p for name in names for p in self._by_name[name] if fnmatchcase(f"/{p}", ending))
        return [real for path in paths for real in self._real(path)]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return group(files_in(self._root), posixpath.basename)


def _ending(name: str) -> str:
    return "/" + posixpath.normpath(name).rpartition("../")[2]


def _files_named(command: str) -> tuple[list[str], list[str], bool]:
    """The names and patterns of files that a shell command may print, and whether that is all."""
    try:
        programs = list(_programs(command[:_LONGEST_COMMAND]))
    except ValueError:
        return _PATH.findall(command[:_LONGEST_COMMAND]), [], False
    has_substitution = _SUBSTITUTION.search(re.sub(r"'[^']*'", "", command))
    is_understood = len(command) <= _LONGEST_COMMAND and not has_substitution
    names, patterns, follows_a_diff = [], [], False
    for is_piped, program, words in programs:
        follows_a_diff &= is_piped
        is_understood &= not follows_a_diff or program in _KEEPING_HEADERS
        if _DIFFING.fullmatch(program):
            names += [word.partition(":")[2] for word in words if ":" in word]
            follows_a_diff = True
        elif _SEARCHING.fullmatch(program):
            names += words
            is_understood &= not any(map(_HIDES_FILE_NAMES.fullmatch, words))
        elif _READING.fullmatch(program):
            names += words
            patterns += [word for word in words if "*" in word or "?" in word]
        elif not _LISTING.fullmatch(program) or any(word in _EXEC_OPTIONS for word in words):
            names += [*words, *_PATH.findall(" ".join(words))]
            is_understood = False
    return names, patterns, is_understood


def _programs(command: str) -> Iterator[tuple[bool, str, list[str]]]:
    """For each program: whether a pipe feeds it, its name, as `git log`, and its arguments."""
    lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=";|&()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r<>", True, ""
    is_piped, words = False, list[str]()
    for token in (*lexer, ";"):
        if token == "&" or token.strip(";|&()\n") or not token:  # `&` is mostly a part of 2>&1
            words.append(token)
            continue
        if words := list(dropwhile(re.compile(r"\w+=").match, words)):
            program = words.pop(0).rpartition("/")[2]
            while program == "git" and words:
                if (word := words.pop(0)) in ("-C", "-c"):  # git's options that take a value
                    del words[:1]
                elif not word.startswith("-"):
                    program = f"git {word}"
            yield is_piped, program, words
        is_piped, words = token.strip() == "|", []
