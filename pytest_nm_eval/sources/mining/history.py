"""The questions that mining asks of a repository. Each costs a process, so answers are kept."""

import codecs
import os
import re
import subprocess
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Protocol

from rapidfuzz.distance import Indel

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.sources.mining.code import Code, parse
from pytest_nm_eval.sources.mining.fixes import Blame, Commit, read_commits

_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@(.*)", re.MULTILINE)
_OLD_PATH = re.compile(r'(?:--- ("?)a/|rename from ("?))(.*?)\t?$')
_NEW_PATH = re.compile(r'^(?:\+\+\+ ("?)b/|rename to ("?))(.*?)\t?$', re.MULTILINE)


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
    def lines(self) -> int:
        return sum(len(hunk.old) + len(hunk.new) for file in self.files for hunk in file.hunks)

    def file(self, path: str) -> FileDiff:
        """The changes to the file that has this name afterwards, which may be none."""
        return next((file for file in self.files if file.new_path == path), FileDiff(path, path))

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


def read_patch(patch: str) -> list[FileDiff]:
    """The files of a diff without context lines."""
    files: list[FileDiff] = []
    hunk = None
    for line in patch.split("\n"):
        if hunk and line.startswith(("-", "+")):
            (hunk.removed if line[0] == "-" else hunk.added).append(line[1:])
        elif line.startswith("diff --git "):
            files.append(FileDiff())
            hunk = None
        elif found := _HUNK.match(line):
            hunk = Hunk(_side(found[1], found[2]), _side(found[3], found[4]), found[5])
            files[-1].hunks.append(hunk)
        elif found := _OLD_PATH.match(line):
            files[-1].old_path = _path(found)
        elif found := _NEW_PATH.match(line):
            files[-1].new_path = _path(found)
    return files


def first_place(patch: str, likely_path: str) -> tuple[str, int] | None:
    """The file and the line at which a diff starts, afterwards."""
    name, hunk = _NEW_PATH.search(patch), _HUNK.search(patch)
    if not (name and hunk):
        return None
    # `git log -L` may leave a name unquoted, even one with a line break.
    is_likely = patch.startswith(f"+++ b/{likely_path}\n", name.start())
    return likely_path if is_likely else _path(name), int(hunk[3])


def _path(found: re.Match[str]) -> str:
    """A file's name from a diff's header, in which git puts an odd one in C's quotes."""
    if not (found[1] or found[2]):
        return found[3]
    return os.fsdecode(codecs.decode(found[3][:-1], "unicode_escape").encode("latin-1"))


def _side(start: str, count: str | None) -> range:
    size = 1 if count is None else int(count)
    first = int(start) + (size == 0)
    return range(first, first + size)


_LARGEST_FILE = 400_000
_SAME_LINE = 0.6
_PLAIN_DIFF = ("-M", "--ignore-submodules", "--no-ext-diff", "--no-textconv", "--no-color")
_ASCII_NAMES = ("-c", "core.quotePath=true")
_PREFIXES = ("--src-prefix=a/", "--dst-prefix=b/")


class _Words(Protocol):
    @property
    def commit(self) -> str: ...
    @property
    def path(self) -> str: ...
    @property
    def span(self) -> range: ...


class History:
    """A repository that is only read. Close it after use."""

    def __init__(self, git: Git, ignored: Collection[str] = ()) -> None:
        # The commits that the project holds to have changed nothing but the form.
        self.ignored = ignored
        self.git = git.using(GIT_LITERAL_PATHSPECS=1)
        self.commit = lru_cache(1024)(self._commit)
        self.code = lru_cache(128)(self._code)
        self.diff = lru_cache(64)(self._diff)
        self.last_touch = lru_cache(1024)(self._last_touch)
        self._parse = lru_cache(128)(parse)
        self._reader: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        if self._reader:
            self._reader.communicate()
            self._reader = None

    def reverted_by(self, commit: Commit) -> Commit | None:
        """The commit that a revert undoes."""
        reverted = self.ancestor(commit, commit.reverted)
        return reverted if reverted and reverted.parents else None

    def ancestor(self, commit: Commit, name: str | None) -> Commit | None:
        """The commit that a message names. After a rebase, it is no longer in the history."""
        named = self.commit(name) if name else None
        if named is None or named.id == commit.id:
            return None
        return named if self.git.merge_base(named.id, commit.id) == named.id else None

    def blamed_by(self, fix: Commit, blame: Blame) -> Commit | None:
        """The change that a fix names: by its hash, by its title, or as a pull request."""
        if blame.is_a_commit and (named := self.ancestor(fix, blame.name)):
            return named
        text = blame.title if blame.is_a_commit else blame.name
        search = ("--fixed-strings", f"--grep={text}", "-200", *fix.parents)
        found = [
            commit
            for commit in (read_commits(self.git, *search) if text else ())
            if (commit.subject == text if blame.is_a_commit else commit.pull_request == text)
        ]
        return found[0] if len(found) == 1 else None

    def line_of(self, words: _Words) -> int:
        return self.code(words.commit, words.path).lines[words.span.start]

    def follow(self, commit: str, path: str, line: int, *, to: str) -> tuple[str, int] | None:
        """Where a line of one commit stands in another, if it is much the same there."""
        file = self.diff(to, commit, path).file(path)
        if not file.old_path:
            renames = ("diff-tree", "-r", "-M", "-z", "--name-status", "--diff-filter=R")
            fields = os.fsdecode(self.git.run(*renames, to, commit)).split("\0")
            old_path = dict(zip(fields[2::3], fields[1::3], strict=False)).get(path)
            file = self.diff(to, commit, path, old_path).file(path) if old_path else file
        if not file.old_path:
            return None
        ours, code = self.code(commit, path).statement(line), self.code(to, file.old_path)
        hunk = next((hunk for hunk in file.hunks if line in hunk.new), None)
        likeness = {
            other: Indel.normalized_similarity(ours, code.statement(other))
            for other in (hunk.old if hunk else [file.old_line(line)])
            if code.on_line(other)
        }
        best = max(likeness, key=likeness.__getitem__, default=None)
        return (file.old_path, best) if best and likeness[best] >= _SAME_LINE else None

    def touches(
        self, commit: str, path: str, lines: range, most: int
    ) -> list[tuple[str, str, int]]:
        """The last commits to change these lines, as `last_touch` gives one."""
        entries = self._log_of_lines(commit, path, lines, most).split("\0")[1:]
        places = ((entry.split()[0], first_place(entry, path)) for entry in entries)
        return [(id_, *place) for id_, place in places if place]

    def text(self, commit: str, path: str) -> str:
        """A file as a commit has it. Raises GitError if it has none."""
        name = f"{commit}:{path}"
        if "\n" in name or name.endswith("\r"):
            return self.git.text("cat-file", "blob", name)
        if self._reader is None:
            self._reader = subprocess.Popen(
                ["git", "cat-file", "--batch"],
                env=self.git.environment(),
                cwd=self.git.git_dir,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        questions, answers = self._reader.stdin, self._reader.stdout
        assert questions is not None
        assert answers is not None
        questions.write(os.fsencode(name) + b"\n")
        questions.flush()
        size = answers.readline().rpartition(b" ")[2].strip()
        if not size.isdigit():
            self.close()
            raise GitError(f"{commit[:10]} has no file {path!r} that can be read")
        return answers.read(int(size) + 1)[:-1].decode(errors="replace").removesuffix("\n")

    def _commit(self, revision: str) -> Commit | None:
        try:
            return read_commits(self.git, "--no-walk", f"{revision}^{{commit}}")[0]
        except GitError:
            return None

    def _code(self, commit: str, path: str) -> Code:
        text = self.text(commit, path) if path else ""
        if len(text) > _LARGEST_FILE:
            return Code(text.split("\n"))
        return self._parse(path, text)

    def _diff(self, old: str, new: str, *paths: str) -> Diff:
        command = (*_ASCII_NAMES, "diff-tree", "-r", "-U0", "--patience", *_PLAIN_DIFF, *_PREFIXES)
        return Diff(old, new, read_patch(self.git.text(*command, old, new, "--", *paths)))

    def _last_touch(self, commit: str, path: str, lines: range) -> tuple[str, str, int] | None:
        """The last commit to change these lines, with the file's name and their start in it.

        Unlike `git blame`, `git log -L` also sees a commit that only deleted between them.
        None if that was a merge whose two sides had both changed them.
        """
        return next(iter(self.touches(commit, path, lines, 1)), None)

    def _log_of_lines(self, commit: str, path: str, lines: range, most: int) -> str:
        settings = (*_ASCII_NAMES, "-c", "diff.noprefix=false", "-c", "log.follow=false")
        layout = ("--format=%x00%H", "--encoding=UTF-8", "--no-show-signature", *_PREFIXES)
        where = f"-L{lines.start},{lines[-1]}:{path}"
        # Unlike other diffs, this one may hold a file's name as its raw bytes.
        log = self.git.run(*settings, "log", f"-{most}", *layout, *_PLAIN_DIFF, where, commit)
        return os.fsdecode(log)


class MainLine:
    """The first parents of `tip`."""

    def __init__(self, git: Git, tip: str) -> None:
        self._git, self._tip = git, tip

    def merge_of(self, commit: str) -> str:
        """The merge that brought a commit; the commit itself if it was made on the main line."""
        return self._merges.get(commit, commit)

    def holds(self, commit: str) -> bool:
        return self._merges.get(commit) == commit

    @cached_property
    def _merges(self) -> dict[str, str]:
        rows = map(str.split, self._git.text("rev-list", "--parents", self._tip, "--").split("\n"))
        parents = {commit: rest for commit, *rest in rows}
        line = [self._tip]
        while parents[line[-1]]:
            line.append(parents[line[-1]][0])
        merges: dict[str, str] = {}
        for merge in reversed(line):
            unseen = [merge]
            while unseen:
                if (commit := unseen.pop()) not in merges:
                    merges[commit] = merge
                    unseen += parents[commit]
        return merges
