"""What the user's clone knows of a pull request: its commits, its base, and what changed later."""

import os
import re
import subprocess
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from pytest_nm_eval.corpus.commits import Commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.messages import NmEvalError, one_line
from pytest_nm_eval.parsers.diff import FileDiff, end_of_hunk, read_diff, renames
from pytest_nm_eval.sources.forges import Discussion, ReviewThread
from pytest_nm_eval.sources.freezing import SkippedError, storable

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_FETCH_SECONDS = 1_800
# `--text` overrides a `-diff` or `binary` in .gitattributes.
_DIFF = ("diff", "-U0", "--inter-hunk-context=0", "--text", "--no-ext-diff", "--no-textconv")


class TracedLine(NamedTuple):
    path: str
    line: int | None
    is_unchanged: bool


class Clone:
    """A clone of OWNER/NAME. With `fetch`, missing commits are fetched, and no ref changes."""

    def __init__(self, git: Git, name: str, *, fetch: bool) -> None:
        self.git = git
        self.remote = _remote_of(git, name) if fetch else None
        self._fetch_errors: dict[str, str] = {}
        self._present: set[str] = set()
        self.file = lru_cache(8)(lambda commit, path: git.file(commit, path) or "")
        self._file_diff = lru_cache(self._read_file_diff)
        self._renames = lru_cache(lambda *ends: renames(git.diff(*ends, "-M", "--diff-filter=R")))

    def need(self, commit: str) -> None:
        """Raise SkippedError unless the commit is there, or can be fetched."""
        if not self._has(commit):
            said = self._fetch_errors.get(commit)
            way_out = f"and fetching it failed: {said}" if said else "which --fetch can get"
            raise SkippedError(f"the clone lacks {commit[:10]}, {way_out}")

    def base(self, discussion: Discussion, commit: str) -> str | None:
        """The commit's merge base with the base branch as it was before the merge.

        `pull.base` may be older than a rebase, so the branch just before the merge counts too.
        """
        if self._has(shown := discussion.bases.get(commit, "")):
            return self.git.merge_base(shown, commit)
        pull = discussion.pull
        tips = [pull.base] if self._has(pull.base) else []
        # Add the merge's parent, except after a fast-forward: that is the pull request's own.
        if pull.merge_commit not in ("", pull.head) and self.git.commit(f"{pull.merge_commit}^"):
            tips.append(f"{pull.merge_commit}^")
        if (fork := self._fork(commit, tips)) or not re.fullmatch(r"\w[\w./+-]*", pull.base_branch):
            return fork
        refs = (f"refs/heads/{pull.base_branch}", f"refs/remotes/*/{pull.base_branch}")
        branches = self.git.text("for-each-ref", "--format=%(objectname)", *refs)
        return self._fork(commit, branches.split())

    def last_state(self, discussion: Discussion, then: Commits) -> Commits | None:
        """The pull request's change after its last push. None if the clone lacks that."""
        head = next(filter(self._has, (discussion.pull.head, discussion.pull.merge_commit)), None)
        return Commits(self.git, self.base(discussion, head) or then.base, head) if head else None

    def later_change(self, thread: ReviewThread, then: Commits, last: Commits) -> str:
        """What the pull request did to the thread's lines, or to its file if it has none."""
        # A rebase also brings others' changes to the base branch, which answer no comment.
        theirs = {tuple(h.rows) for h in self._file_diff(thread.path, then.base, last.base).hunks}
        hunks = self._file_diff(thread.path, then.head, last.head).hunks
        if (start := thread.line) and (end := thread.end_line):
            hunks = [hunk for hunk in hunks if hunk.old.start <= end and start < hunk.old.stop]
        return "".join(hunk.text for hunk in hunks if tuple(hunk.rows) not in theirs)

    def made_at(self, commit: str) -> datetime:
        """The committer's date, which a rebase renews."""
        date = self.git.text("rev-list", "-1", "--no-commit-header", "--format=%cI", commit, "--")
        return datetime.fromisoformat(date)

    def as_opened(self, thread: ReviewThread) -> ReviewThread:
        """The thread at its place in its own commit, if the clone has what it takes to find it."""
        if not (self._has(thread.numbered_at) and self._has(thread.commit)):
            return thread
        path, line, _ = self.trace(thread.path, thread.line, thread.numbered_at, thread.commit)
        _, end_line, _ = self.trace(thread.path, thread.end_line, thread.numbered_at, thread.commit)
        place = {"path": path, "line": line, "end_line": end_line, "numbered_at": ""}
        return thread.model_copy(update=place)

    def trace(self, path: str, line: int | None, old: str, new: str) -> TracedLine:
        """Where a line of one commit is in another; if it was changed, the line in its place."""
        if not self._has(old):
            return TracedLine(path, line, is_unchanged=False)
        file = self._file_diff(path, old, new)
        hunk = next((h for h in reversed(file.hunks) if line and h.old.start <= line), None)
        if not (hunk and line):
            return TracedLine(file.path, line, is_unchanged=bool(line or not file.hunks))
        if line in hunk.old:
            offset = min(line - hunk.old.start, max(len(hunk.new) - 1, 0))
            return TracedLine(file.path, hunk.new.start + offset, is_unchanged=False)
        return TracedLine(file.path, line + hunk.new.stop - hunk.old.stop, is_unchanged=True)

    def lines_of(self, thread: ReviewThread) -> tuple[int | None, int | None]:
        """A thread's first and last line, checked against the file that it was opened on."""
        first, last, text = thread.line, thread.end_line, self.file(thread.commit, thread.path)
        if not (text and first and last):
            return None, None
        lines = dict(enumerate(text.removesuffix("\n").split("\n"), 1))
        # On some old comments the host's number is wrong, while the hunk ends at the right line.
        quoted, end = thread.hunk.rpartition("\n")[2][1:], end_of_hunk(thread.hunk)
        if end and first == last and lines.get(last) != quoted == lines.get(end):
            return end, end
        return max(1, min(first, last, len(lines))), max(1, min(last, len(lines)))

    def follow(self, thread: ReviewThread, commit: str) -> int | None:
        """The line of `commit` that has the code of an earlier thread, if that is unchanged."""
        if not (thread.hunk or thread.is_on_removed_line or thread.numbered_at):
            path, line, is_unchanged = self.trace(thread.path, thread.line, thread.commit, commit)
            return line if is_unchanged and path == thread.path else None
        # The commented line and the three before it are enough to recognise the place.
        rows = [row for row in thread.hunk.split("\n") if row[:1] in ("+", " ")][-4:]
        quoted = "".join(f"\n{row[1:]}" for row in rows) + "\n"
        text = f"\n{self.file(commit, thread.path)}\n"
        if not rows or thread.is_on_removed_line or text.count(quoted) != 1:
            return None
        return text.count("\n", 0, text.index(quoted)) + len(rows)

    def _read_file_diff(self, path: str, old: str, new: str) -> FileDiff:
        """Only this file is compared: after a rebase in a monorepo, the whole diff is huge."""
        if not self.file(old, path):
            return FileDiff(path, path)
        new_path = self._renames(old, new).get(path, path)
        paths = (f":(literal){name}" for name in (path, new_path))
        files = read_diff(self.git.text(*_DIFF, "--no-color", "-M", old, new, "--", *paths))
        return FileDiff(path, new_path, [h for f in files for h in f.hunks if "\0" not in h.text])

    def _fork(self, commit: str, tips: list[str]) -> str | None:
        """The newest commit that `commit` shares with any of the tips, other than itself."""
        forks = {self.git.merge_base(tip, commit) or commit for tip in tips} - {commit}
        return self.git.merge_base(commit, *sorted(forks)) if forks else None

    def _has(self, commit: str) -> bool:
        if not commit or commit in self._fetch_errors:
            return False
        if commit not in self._present:
            if self.remote and not self.git.commit(commit):
                self._fetch(self.remote, commit)
            if not self.git.commit(commit):
                return False
            self._present.add(commit)
        return True

    def _fetch(self, remote: str, commit: str) -> None:
        # The fetch uses the user's own git settings and credentials, and never the API's token.
        command = ["git", f"--git-dir={self.git.git_dir}", *_FETCH, "--no-auto-gc", remote, commit]
        env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
        try:
            subprocess.check_output(
                command, env=env, input=b"", stderr=subprocess.PIPE, timeout=_FETCH_SECONDS
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            said = (error.stderr or b"").decode(errors="replace").strip().partition("\n")[0]
            self._fetch_errors[commit] = one_line(storable(said, self.git), 160) or "no answer"


def _remote_of(git: Git, name: str) -> str:
    """The remote whose URL ends in OWNER/NAME. In a clone of a fork, that is not `origin`."""
    urls = dict(re.findall(r"^(\S+)\t(\S+)", git.text("remote", "-v"), re.MULTILINE))
    ending = re.compile(rf"[:/]{re.escape(name)}(\.git)?/?\Z", re.IGNORECASE)
    likely = [remote for remote, url in urls.items() if ending.search(url)]
    remote = next((r for r in (*likely, "origin", *urls) if r in urls and r[0] != "-"), None)
    if remote is None:
        raise NmEvalError(f"--fetch: the clone has no remote; add {name} with `git remote add`")
    return remote
