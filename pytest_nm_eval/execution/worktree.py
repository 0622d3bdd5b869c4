"""Sealed worktrees: repositories that hold only the reviewed commit and its ancestors."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval.corpus.commits import IDENTITY, VERBATIM_ATTRIBUTES, open_commits, shallow_of
from pytest_nm_eval.corpus.git import Git, lines_of
from pytest_nm_eval.execution.layers import UNTOUCHED_NS, Layer, Layers
from pytest_nm_eval.execution.process import remove_at_exit
from pytest_nm_eval.files import errors_naming, remove_folder
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import Case

# The most failed reviews' worktrees left for debugging, so that they cannot fill the disk.
KEPT_PER_PROCESS = 50

_PACKS = "objects/pack"


class Worktree:
    """A new folder for a checkout of `head`, under a name that says nothing about the case."""

    def __init__(self, stem: Path) -> None:
        self.folder = stem.with_name(stem.name + os.urandom(6).hex())
        # `scratch` exists only while the worktree is in use.
        self.path, self.scratch = self.folder / "repo", self.folder / "scratch"
        self.base = self.head = ""
        # Set this to leave the checkout on disk.
        self.keep = False
        # Before the folder exists, so that an interrupt at any point leaves nothing behind.
        remove_at_exit(self.folder, marker=self.scratch)
        with errors_naming(stem.parent):
            self.folder.mkdir(mode=0o700)
            self.scratch.mkdir()


class _CaseObjects(NamedTuple):
    """All that a case's `.git` is made of."""

    case: Case
    base: str
    head: str
    shallow: list[str]
    layers: list[Layer]


class Worktrees:
    """Makes worktrees whose paths begin with `stem`, one at a time.

    Packs are copied from the cache, never linked, so that a reviewer can damage only its own copy.
    To save copying, the packs that it left untouched are moved to the next worktree.
    """

    def __init__(self, stem: Path) -> None:
        self.stem, self._layers, self._kept = stem, Layers(), 0
        self._stash_folder: Path | None = None
        self._last: _CaseObjects | None = None

    @contextmanager
    def checkout(self, case: Case | None) -> Iterator[Worktree]:
        """A new worktree. Without a case it has one empty commit, for agents that need one."""
        worktree = Worktree(self.stem)
        git_dir = worktree.path / ".git"
        try:
            if case is None:
                git = Git.create(git_dir, bare=False).using(**IDENTITY)
                commit = git.text("commit-tree", "-m", "Start", git.text("mktree"))
                (git_dir / "HEAD").write_text(f"{commit}\n")
                worktree.base = worktree.head = commit
                yield worktree
                return
            with errors_naming(worktree.path):
                self._last = self._populate(case, git_dir)
                states = {pack: _file_state(pack) for pack in (git_dir / _PACKS).iterdir()}
            worktree.base, worktree.head = self._last.base, self._last.head
            git_in(worktree.path).run("read-tree", "--reset", "-u", "HEAD")
            yield worktree
            worktree.keep &= self._kept < KEPT_PER_PROCESS
            self._kept += worktree.keep
            for pack, state in () if worktree.keep else states.items():
                with suppress(OSError):
                    if _file_state(pack) == state:
                        pack.rename(self._stash() / pack.name)
        finally:
            if not worktree.keep:
                # Remove the checkout first: after an interrupt, `scratch` marks what is left over.
                remove_folder(worktree.path)
            _remove(worktree.scratch if worktree.keep else worktree.folder)

    def close(self) -> None:
        if self._stash_folder:
            _remove(self._stash_folder.parent)
        self._last = self._stash_folder = None

    def _stash(self) -> Path:
        """Where packs wait between two worktrees. It is empty while a reviewer runs."""
        # An interrupt or a reviewer may have removed the stash folder.
        if self._stash_folder is None or not self._stash_folder.is_dir():
            self.close()
            self._stash_folder = Worktree(self.stem).scratch
        return self._stash_folder

    def _populate(self, case: Case, git_dir: Path) -> _CaseObjects:
        stash, last = self._stash(), self._last

        def fill_from(layers: Layers) -> _CaseObjects:
            commits = open_commits(case, Path(tempfile.mkdtemp(dir=stash)))
            git, base, head = commits.git, commits.base, commits.head
            history = _CaseObjects(
                case, base, head, git.shallow_behind(head), layers.stack(git, head)
            )
            return _fill(git_dir, history, stash)

        try:
            # The cache may be deleted at any time or be read-only, so fall back step by step.
            with suppress(OSError, NmEvalError):
                if last and last.case.folder == case.folder:
                    return _fill(git_dir, last, stash)
                # The quickest way, which does not open the case's repository.
                base, head = case.manifest.base, case.manifest.head
                if not shallow_of(case) and (layers := self._layers.ready((), head)):
                    history = _fill(git_dir, _CaseObjects(case, base, head, [], layers), stash)
                    if Git(git_dir).commit(base):
                        return history
            if not case.is_written:
                with suppress(OSError, NmEvalError):
                    return fill_from(self._layers)
            return fill_from(Layers(stash / "own"))
        finally:
            for path in stash.iterdir():
                _remove(path) if path.is_dir() else path.unlink()


def git_in(worktree: Path) -> Git:
    return Git(worktree / ".git").using(GIT_WORK_TREE=worktree)


def files_in(worktree: Path) -> Iterator[str]:
    """The worktree's files, listed without git, whose settings a reviewer may have changed."""
    for folder, folders, names in os.walk(worktree):
        folders[:] = sorted(name for name in folders if name != ".git")
        inside = f"{folder}/".removeprefix(f"{worktree}/")
        yield from (inside + name for name in sorted(names))


def clear_leftovers(stem: Path) -> None:
    """Remove the worktrees that a dead run left behind, except those saved for debugging."""
    for pattern in (f"{stem.name}*/scratch", f"*/{stem.name}*/scratch"):
        for scratch in list(stem.parent.glob(pattern)):
            _remove(scratch.parent)


def _fill(git_dir: Path, history: _CaseObjects, stash: Path) -> _CaseObjects:
    remove_folder(git_dir)
    Git.create(git_dir, bare=False)
    for name, source in (file for layer in history.layers for file in layer.files.items()):
        pack = git_dir / _PACKS / name
        try:
            (stash / name).rename(pack)
        except FileNotFoundError:
            shutil.copyfile(source, pack)
            if source.stat().st_mtime_ns != UNTOUCHED_NS:
                raise OSError(f"{source} was changed") from None
            os.utime(pack, ns=(UNTOUCHED_NS,) * 2)
    if history.shallow:
        (git_dir / "shallow").write_bytes(lines_of(history.shallow))
    branch = history.case.base_branch
    refs = (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}")
    (git_dir / "packed-refs").write_text("".join(f"{history.base} {ref}\n" for ref in refs))
    (git_dir / "HEAD").write_text(f"{history.head}\n")
    (git_dir / "info").mkdir()
    (git_dir / "info/attributes").write_text(VERBATIM_ATTRIBUTES)
    return history


def _file_state(file: Path) -> tuple[int, ...]:
    """Values that any write to the file changes. Not even root can set its ctime back."""
    status = file.lstat()
    return status.st_ino, status.st_nlink, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _remove(folder: Path) -> None:
    remove_folder(folder)
    if folder.exists():
        # A reviewer left read-only folders, which TemporaryDirectory can remove.
        with tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as trash:
            folder.rename(Path(trash) / "gone")
