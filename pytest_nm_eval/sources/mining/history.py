"""Reading a repository's commits, files and diffs. Each read costs a process, so it is cached."""

import os
import re
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, cast

from rapidfuzz.distance import Indel

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.files import scratch_folder
from pytest_nm_eval.parsers.diff import FileDiff, read_diff
from pytest_nm_eval.sources.mining.code import Code, Site, is_product_code, parse
from pytest_nm_eval.sources.mining.messages import Commit, read_commits

# A line with this share of tokens in common counts as the same line in another commit.
_SAME_LINE = 0.6
_REVERT_SEARCH_DEPTH = 20
# Building git's changed-path filters pays off if there is a fix per this many commits.
_COMMITS_PER_FIX = 200


@dataclass
class Diff:
    """The difference between two commits, without context lines."""

    old: str
    new: str
    files: list[FileDiff]

    @cached_property
    def product_files(self) -> list[FileDiff]:
        return [f for f in self.files if f.hunks and is_product_code(f.old_path or f.new_path)]

    def file(self, path: str) -> FileDiff:
        """The changes to the file that has this name afterwards, which may be none."""
        return next((file for file in self.files if file.new_path == path), FileDiff(path, path))

    def renames(self, old: str, new: str) -> bool:
        """Whether one name replaces another in several places, such as a definition and a use."""
        are_names = old.isidentifier() and new.isidentifier()
        return are_names and self._name_gains[old] <= -2 and self._name_gains[new] >= 2

    def undoes(self, other: "Diff") -> bool:
        """Whether it removes just the product code that `other` added, and the reverse."""
        removed, added = self._changed_lines
        return bool(removed or added) and (added, removed) == other._changed_lines

    @cached_property
    def _name_gains(self) -> Counter[str]:
        gains = Counter[str]()
        for hunk in (hunk for file in self.files for hunk in file.hunks):
            gains.update(re.findall(r"\w+", "\n".join(hunk.added)))
            gains.subtract(re.findall(r"\w+", "\n".join(hunk.removed)))
        return gains

    @cached_property
    def _changed_lines(self) -> tuple[Counter[str], Counter[str]]:
        hunks = [hunk for file in self.product_files for hunk in file.hunks]
        removed = Counter(line.strip() for hunk in hunks for line in hunk.removed)
        added = Counter(line.strip() for hunk in hunks for line in hunk.added)
        return removed - added, added - removed


class History:
    """A repository that is only read. What git cannot read raises GitError."""

    def __init__(self, git: Git, ignored: Collection[str] = ()) -> None:
        # The commits in .git-blame-ignore-revs.
        self.ignored = ignored
        self.git = git.using(GIT_LITERAL_PATHSPECS=1)
        self.commit = lru_cache(1024)(self._commit)
        self.reverted_by = lru_cache(1024)(self._reverted_by)
        self.code = lru_cache(128)(self._code)
        self.diff = lru_cache(64)(self._diff)
        self.line_log = lru_cache(1024)(self._line_log)

    def diff_of(self, commit: Commit) -> Diff:
        return self.diff(commit.parents[0], commit.id)

    def resolve(self, commit: Commit, name: str, title: str = "") -> Commit | None:
        """The earlier commit that a message names by hash, by title or as a pull request."""
        is_hash = not name.startswith("#")
        with suppress(GitError):  # a rebase may have changed the hash
            named = self.commit(name) if is_hash else commit
            if named != commit and self.git.merge_base(named.id, commit.id) == named.id:
                return named
        text = title if is_hash else name
        search = ("--fixed-strings", f"--grep={text}", "-200", *commit.parents)
        mentions = read_commits(self.git, *search) if text else []
        found = [one for one in mentions if text == (one.subject if is_hash else one.pull_request)]
        return found[0] if len(found) == 1 else None

    def follow(self, commit: str, path: str, line: int, *, to: str) -> Site | None:
        """A line as another commit has it, if it is much the same there."""
        file = self.diff(to, commit, "--", path).file(path)
        if not file.old_path:
            renamed = self.diff(to, commit, "--diff-filter=R").files
            file = next((other for other in renamed if other.new_path == path), file)
        ours, code = self.code(commit, path).statement(line), self.code(to, file.old_path)
        similarity = {
            other: Indel.normalized_similarity(ours, code.statement(other))
            for other in old_lines(file, line)
            if code.span(other)
        }
        best = max(similarity, key=similarity.__getitem__, default=0)
        is_same = similarity.get(best, 0) >= _SAME_LINE
        return Site(to, file.old_path, code, code.span(best)) if is_same else None

    def _commit(self, revision: str) -> Commit:
        return read_commits(self.git, "--no-walk", f"{revision}^{{commit}}")[0]

    def _reverted_by(self, commit: Commit) -> Commit | None:
        """The commit that a revert undoes: the one that it names, or else the inverse change."""
        if not (commit.may_revert and commit.parents):
            return None
        named = commit.reverted and self.resolve(commit, commit.reverted)
        if named and named.parents:
            return named
        # Reverts made by hand or squashed by GitHub name no hash.
        diff = self.diff_of(commit)
        paths = [file.path for file in diff.product_files[:1]]
        recent = (f"-{_REVERT_SEARCH_DEPTH}", "--min-parents=1", commit.parents[0], "--", *paths)
        earlier = read_commits(self.git, *recent) if paths else []
        return next((other for other in earlier if diff.undoes(self.diff_of(other))), None)

    def _code(self, commit: str, path: str) -> Code:
        return parse(path, self._text(f"{commit}:{path}") if path else "")

    def _text(self, name: str) -> str:
        if "\n" in name or name.endswith("\r"):  # a request to `--batch` is one line
            return self.git.text("cat-file", "blob", name)
        requests, replies = self._reader
        requests.write(os.fsencode(name) + b"\n")
        requests.flush()
        if not (header := replies.readline()):
            del self._reader  # git has ended, so the next file needs a new process
        if not (size := header.rpartition(b" ")[2].strip()).isdigit():
            raise GitError(f"cannot read {name!r}")
        return replies.read(int(size) + 1)[:-1].decode(errors="replace").removesuffix("\n")

    @cached_property
    def _reader(self) -> tuple[IO[bytes], IO[bytes]]:
        """The pipes of one git process that serves all files, since there are thousands."""
        command, env = ["git", "cat-file", "--batch"], self.git.environment()
        git = Popen(command, env=env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        weakref.finalize(self, git.communicate)
        return cast(IO[bytes], git.stdin), cast(IO[bytes], git.stdout)

    def _diff(self, old: str, new: str, *filters: str) -> Diff:
        options = ("-r", "-U0", "--patience", "-M", "--ignore-submodules")
        patch = self.git.text("diff-tree", *options, old, new, *filters)
        return Diff(old, new, read_diff(patch, errors="surrogateescape"))

    def _line_log(
        self, commit: str, path: str, lines: range, most: int
    ) -> list[tuple[str, str, int]]:
        """The last commits to change these lines, each with the lines' path and start in it.

        Unlike `git blame`, `git log -L` also sees a commit that only deleted between them.
        """
        where = f"-L{lines.start},{lines[-1]}:{path}"
        log = self.git.run("log", f"-{most}", "--format=%x00%H", "-M", where, commit)
        found = []
        for entry in os.fsdecode(log).split("\0")[1:]:
            # A merge whose two sides both changed the lines has no diff.
            for file in [f for f in read_diff(entry, errors="surrogateescape") if f.hunks][:1]:
                # `git log -L` may leave a name unquoted, even one with a line break.
                name = path if f"\n+++ b/{path}\n" in entry else file.new_path
                found.append((entry.split()[0], name, file.hunks[0].new.start))
        return found


def old_line(file: FileDiff, line: int) -> int:
    """Where a line stood before the change; only roughly if the change wrote it."""
    shift = 0
    for hunk in file.hunks:
        if line in hunk.new:
            return hunk.old.start + (line - hunk.new.start) * len(hunk.old) // len(hunk.new)
        if line >= hunk.new.stop:
            shift = hunk.old.stop - hunk.new.stop
    return line + shift


def old_lines(file: FileDiff, line: int) -> Collection[int]:
    """Where a line may have stood before the change: anywhere in the hunk that wrote it."""
    return next((hunk.old for hunk in file.hunks if line in hunk.new), [old_line(file, line)])


def main_line_merges(git: Git, tip: str) -> dict[str, str]:
    """For each commit, the first parent of `tip` that brought it: a merge, or the commit itself."""
    parents = {id_: rest for id_, *rest in map(str.split, git.rev_list([tip], (), "--parents"))}
    merges: dict[str, str] = {}
    for merge in git.rev_list([tip], (), "--first-parent", "--reverse"):
        unseen = [merge]
        while unseen:
            if (commit := unseen.pop()) not in merges:
                merges[commit] = merge
                unseen += parents[commit]
    return merges


@contextmanager
def scratch_repository(git: Git, tip: str, fixes: int) -> Iterator[Git]:
    """A repository that shares the user's objects, and none of their settings or attributes.

    So a file that .gitattributes marks as binary still has a diff. It also gets a commit graph,
    which makes `git log -L` ten times as fast.
    """
    commits = int(git.text("rev-list", "--count", tip, "--"))
    filters = ["--changed-paths"] if fixes * _COMMITS_PER_FIX >= commits else []
    write_graph = ("commit-graph", "write", "--stdin-commits", *filters)
    with scratch_folder() as folder:
        scratch = Git.borrowing(Path(folder), [git], git.shallow)
        if fixes:
            with suppress(GitError):
                scratch.run(*write_graph, stdin=tip.encode())
        yield scratch
