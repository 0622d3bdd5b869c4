"""Reading a repository's commits, files and diffs. Each read costs a process, so it is cached."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from rapidfuzz.distance import Indel

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.files import scratch_folder
from pytest_nm_eval.parsers.diff import FileDiff, read_diff
from pytest_nm_eval.sources.mining.code import Code, is_product_code, parse
from pytest_nm_eval.sources.mining.messages import Commit, CommitReference, read_commits

_MAX_FILE = 400_000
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
    """A repository that is only read. Close it after use."""

    def __init__(self, git: Git, ignored: Collection[str] = ()) -> None:
        # The commits in .git-blame-ignore-revs.
        self.ignored = ignored
        self.git = git.using(GIT_LITERAL_PATHSPECS=1)
        self.commit = lru_cache(1024)(self._commit)
        self.reverted_by = lru_cache(1024)(self._reverted_by)
        self.code = lru_cache(128)(self._code)
        self.diff = lru_cache(64)(self._diff)
        self.line_log = lru_cache(1024)(self._line_log)
        self._parse = lru_cache(128)(parse)
        self._reader: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        if self._reader:
            self._reader.communicate()
            self._reader = None

    def diff_of(self, commit: Commit) -> Diff:
        return self.diff(commit.parents[0], commit.id)

    def resolve(self, commit: Commit, reference: CommitReference) -> Commit | None:
        """The earlier commit that a message names by hash, by title or as a pull request."""
        named = self.commit(reference.name) if reference.is_commit else None
        if named and named != commit and self.git.merge_base(named.id, commit.id) == named.id:
            return named
        text = reference.title if reference.is_commit else reference.name
        search = ("--fixed-strings", f"--grep={text}", "-200", *commit.parents)
        found = [
            other
            for other in (read_commits(self.git, *search) if text else ())
            if text == (other.subject if reference.is_commit else other.pull_request)
        ]
        return found[0] if len(found) == 1 else None

    def follow(self, commit: str, path: str, line: int, *, to: str) -> tuple[str, int] | None:
        """The path and number of a line in another commit, if it is much the same there."""
        file = self.diff(to, commit, path).file(path)
        if not file.old_path:
            renames = ("diff-tree", "-r", "-M", "-z", "--name-status", "--diff-filter=R")
            fields = os.fsdecode(self.git.run(*renames, to, commit)).split("\0")
            if not (old_path := dict(zip(fields[2::3], fields[1::3], strict=False)).get(path)):
                return None
            file = self.diff(to, commit, path, old_path).file(path)
        ours, code = self.code(commit, path).statement(line), self.code(to, file.old_path)
        hunk = next((hunk for hunk in file.hunks if line in hunk.new), None)
        similarity = {
            other: Indel.normalized_similarity(ours, code.statement(other))
            for other in (hunk.old if hunk else [old_line(file, line)])
            if code.span(other)
        }
        best = max(similarity, key=similarity.__getitem__, default=None)
        return (file.old_path, best) if best and similarity[best] >= _SAME_LINE else None

    def _commit(self, revision: str) -> Commit | None:
        try:
            return read_commits(self.git, "--no-walk", f"{revision}^{{commit}}")[0]
        except GitError:
            return None

    def _reverted_by(self, commit: Commit) -> Commit | None:
        """The commit that a revert undoes: the one that it names, or else the inverse change."""
        if not (commit.may_revert and commit.parents):
            return None
        named = commit.reverted and self.resolve(commit, CommitReference(commit.reverted))
        if named and named.parents:
            return named
        # Reverts made by hand or squashed by GitHub name no hash.
        diff = self.diff_of(commit)
        paths = tuple(file.path for file in diff.product_files[:1])
        recent = (f"-{_REVERT_SEARCH_DEPTH}", "--min-parents=1", commit.parents[0])
        earlier = read_commits(self.git, *recent, paths=paths) if paths else []
        return next((other for other in earlier if diff.undoes(self.diff_of(other))), None)

    def _code(self, commit: str, path: str) -> Code:
        text = self._text(f"{commit}:{path}") if path else ""
        return Code(text.split("\n")) if len(text) > _MAX_FILE else self._parse(path, text)

    def _text(self, name: str) -> str:
        if "\n" in name or name.endswith("\r"):
            return self.git.text("cat-file", "blob", name)
        self._reader = self._reader or subprocess.Popen(
            ["git", "cat-file", "--batch"],
            env=self.git.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        requests, replies = self._reader.stdin, self._reader.stdout
        assert requests is not None
        assert replies is not None
        requests.write(os.fsencode(name) + b"\n")
        requests.flush()
        size = replies.readline().rpartition(b" ")[2].strip()
        if not size.isdigit():
            self.close()
            raise GitError(f"cannot read {name!r}")
        return replies.read(int(size) + 1)[:-1].decode(errors="replace").removesuffix("\n")

    def _diff(self, old: str, new: str, *paths: str) -> Diff:
        options = ("-r", "-U0", "--patience", "-M", "--ignore-submodules")
        patch = self.git.text("diff-tree", *options, old, new, "--", *paths)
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


def main_line_merges(git: Git, tip: str) -> dict[str, str]:
    """For each commit, the first parent of `tip` that brought it: a merge, or the commit itself."""
    rows = map(str.split, git.text("rev-list", "--parents", tip, "--").split("\n"))
    parents = {commit: rest for commit, *rest in rows}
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
    with scratch_folder() as folder:
        scratch = Git.borrowing(Path(folder), [git], git.shallow)
        if fixes:
            with suppress(GitError):
                scratch.run(
                    "commit-graph", "write", "--stdin-commits", *filters, stdin=tip.encode()
                )
        yield scratch
