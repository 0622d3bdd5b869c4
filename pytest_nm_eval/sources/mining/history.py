"""The questions that mining asks of a repository. Each costs a process, so answers are kept."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.sources.mining.code import Code, parse
from pytest_nm_eval.sources.mining.fixes import Commit, read_commits

_LARGEST_FILE = 400_000
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@(.*)", re.MULTILINE)
# A name that git has to quote matches neither, so its file is not read.
_OLD_PATH = re.compile(r'(?:--- a/|rename from (?!"))(.*?)\t?$')
_NEW_PATH = re.compile(r'^(?:\+\+\+ b/|rename to (?!"))(.*?)\t?$', re.MULTILINE)
_PLAIN_DIFF = ("-M", "--ignore-submodules", "--no-ext-diff", "--no-textconv", "--no-color")
_PREFIXES = ("--src-prefix=a/", "--dst-prefix=b/")


@dataclass
class Hunk:
    """Lines that were replaced. An empty side starts at the line that follows it."""

    old: range
    new: range
    # The function around it, as git guesses.
    heading: str
    removed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)


@dataclass
class FileDiff:
    """A path is empty where the file does not exist."""

    old_path: str = ""
    new_path: str = ""
    hunks: list[Hunk] = field(default_factory=list)

    def old_line(self, line: int) -> int:
        """Where a line stood before the change; only roughly if the change wrote it."""
        shift = 0
        for hunk in self.hunks:
            if line in hunk.new:
                return hunk.old.start + (line - hunk.new.start) * len(hunk.old) // len(hunk.new)
            if line >= hunk.new.stop:
                shift = hunk.old.stop - hunk.new.stop
        return line + shift


@dataclass
class Diff:
    """The text that differs between two commits."""

    old: str
    new: str
    files: list[FileDiff]

    @cached_property
    def gains(self) -> Counter[str]:
        """How much more often each name occurs afterwards; negative if less often."""
        gains = Counter[str]()
        for hunk in (hunk for file in self.files for hunk in file.hunks):
            gains.update(re.findall(r"\w+", "\n".join(hunk.added)))
            gains.subtract(re.findall(r"\w+", "\n".join(hunk.removed)))
        return gains

    def renames(self, old: str, new: str) -> bool:
        """Whether one name gives way to another in several places, as a definition and its use."""
        names = old.isidentifier() and new.isidentifier()
        return names and self.gains[old] <= -2 and self.gains[new] >= 2


class History:
    """A repository that is only read."""

    def __init__(self, git: Git) -> None:
        self.git = git
        self.commit = lru_cache(1024)(self._commit)
        self.code = lru_cache(64)(self._code)
        self.diff = lru_cache(16)(self._diff)
        self.last_touch = lru_cache(256)(self._last_touch)
        self._parse = lru_cache(64)(parse)

    def reverted_by(self, commit: Commit) -> Commit | None:
        """The commit that a revert undoes."""
        reverted = self.ancestor(commit, commit.reverted)
        return reverted if reverted and reverted.parents else None

    def ancestor(self, commit: Commit, name: str | None) -> Commit | None:
        """The commit that a message names. After a rebase, it is no longer in the history."""
        named = self.commit(name) if name else None
        return named if named and self.git.merge_base(named.id, commit.id) == named.id else None

    def _commit(self, revision: str) -> Commit | None:
        try:
            return read_commits(self.git, "--no-walk", f"{revision}^{{commit}}")[0]
        except GitError:
            return None

    def _code(self, commit: str, path: str) -> Code:
        text = self.git.text("cat-file", "blob", f"{commit}:{path}") if path else ""
        if len(text) > _LARGEST_FILE:
            return Code(text.split("\n"))
        return self._parse(path, text)

    def _diff(self, old: str, new: str) -> Diff:
        command = ("-c", "core.quotePath=false", "diff-tree", "-r", "-U0", "--patience")
        files: list[FileDiff] = []
        for line in self.git.text(*command, *_PLAIN_DIFF, *_PREFIXES, old, new).split("\n"):
            if line.startswith("diff --git "):
                files.append(FileDiff())
            elif found := _HUNK.match(line):
                sides = _side(found[1], found[2]), _side(found[3], found[4])
                files[-1].hunks.append(Hunk(*sides, found[5]))
            elif files and files[-1].hunks:
                if line.startswith(("-", "+")):
                    hunk = files[-1].hunks[-1]
                    (hunk.removed if line[0] == "-" else hunk.added).append(line[1:])
            elif found := _OLD_PATH.match(line):
                files[-1].old_path = found[1]
            elif found := _NEW_PATH.match(line):
                files[-1].new_path = found[1]
        return Diff(old, new, files)

    def _last_touch(self, commit: str, path: str, lines: range) -> tuple[str, str, int] | None:
        """The last commit to change these lines, with the file's name and their start in it.

        Unlike `git blame`, `git log -L` also sees a commit that only deleted between them.
        None if that was a merge whose two sides had both changed them.
        """
        settings = ("core.quotePath=false", "diff.noprefix=false", "log.follow=false")
        shown = self.git.text(
            *(part for setting in settings for part in ("-c", setting)),
            *(
                "log",
                "-1",
                "--format=%H",
                "--encoding=UTF-8",
                "--no-show-signature",
                *_PLAIN_DIFF,
                *_PREFIXES,
            ),
            *(f"-L{lines.start},{lines[-1]}:{path}", commit),
        )
        name, hunk = _NEW_PATH.search(shown), _HUNK.search(shown)
        return (shown.split()[0], name[1], int(hunk[3])) if name and hunk else None


def _side(start: str, count: str | None) -> range:
    size = 1 if count is None else int(count)
    first = int(start) + (size == 0)
    return range(first, first + size)
