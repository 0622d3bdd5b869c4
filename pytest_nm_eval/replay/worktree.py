"""Sealed worktrees: real repositories that hold the reviewed commit, its ancestors and no more."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_nm_eval.corpus.commits import IDENTITY, VERBATIM_ATTRIBUTES, Commits, open_commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.files import errors_naming
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.replay.process import removed_if_killed

# A run in which every review fails must not fill the disk.
KEPT_PER_PROCESS = 50

_BRANCH = re.compile(r"\w[\w-]*([./]\w[\w-]*)*")


@dataclass
class Worktree:
    """A checkout of `head`, with an empty folder beside it. Set `keep` to leave it on disk."""

    folder: Path
    base: str = ""
    head: str = ""
    keep: bool = False

    @property
    def path(self) -> Path:
        return self.folder / "repo"

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"


class Worktrees:
    """Makes worktrees whose paths begin with `stem`. The latest case stays packed for its next."""

    def __init__(self, stem: Path) -> None:
        self._stem = stem
        self._held = ExitStack()
        self._sealed: tuple[Path, Commits] | None = None
        self._kept = 0

    @contextmanager
    def checkout(self, case: Case) -> Iterator[Worktree]:
        """A new worktree of the case, under a name that says nothing about it."""
        sealed = self._seal(case)
        with _folder(self._stem) as worktree:
            worktree.base, worktree.head = sealed.base, sealed.head
            git_dir = worktree.path / ".git"
            with errors_naming(worktree.path):
                # A copy, never a link: one reviewer must not be able to damage the next one's.
                shutil.copytree(sealed.git.git_dir, git_dir, copy_function=shutil.copyfile)
            Git(git_dir).using(GIT_WORK_TREE=worktree.path).run(
                "read-tree", "--reset", "-u", "HEAD"
            )
            yield worktree
            worktree.keep &= self._kept < KEPT_PER_PROCESS
            self._kept += worktree.keep

    def close(self) -> None:
        self._sealed = None
        self._held.close()

    def _seal(self, case: Case) -> Commits:
        # An interrupt or a reviewer may have removed it.
        if self._sealed and self._sealed[0] == case.folder and self._sealed[1].git.git_dir.is_dir():
            return self._sealed[1]
        self.close()
        scratch = self._held.enter_context(_folder(self._stem)).scratch
        with errors_naming(scratch):
            source = open_commits(case, scratch / "source")
            sealed = _sealed_copy(source, scratch / "sealed", default_branch(case))
        _remove(source.git.git_dir)
        self._sealed = case.folder, sealed
        return sealed


def default_branch(case: Case) -> str:
    """The branch that stands at the base of the change in its worktree."""
    name = case.manifest.default_branch
    return name if _BRANCH.fullmatch(name) and not name.endswith(".lock") else "main"


@contextmanager
def empty_worktree() -> Iterator[Worktree]:
    """A worktree with one empty commit, for agents that insist on a repository."""
    with _folder(Path(tempfile.gettempdir(), "question-")) as worktree:
        git = Git.create(worktree.path / ".git", bare=False).using(**IDENTITY)
        worktree.base = worktree.head = git.text("commit-tree", "-m", "Start", git.text("mktree"))
        (git.git_dir / "HEAD").write_text(f"{worktree.head}\n")
        yield worktree


def clear_leftovers(stem: Path) -> None:
    """Remove the worktrees that a dead run and its workers were using, but not those they kept."""
    for pattern in (f"{stem.name}*/scratch", f"*/{stem.name}*/scratch"):
        for scratch in list(stem.parent.glob(pattern)):
            _remove(scratch.parent)


def _sealed_copy(source: Commits, git_dir: Path, branch: str) -> Commits:
    git = Git.create(git_dir, bare=False)
    if (boundary := source.git.git_dir / "shallow").exists():
        ancestors = set(source.git.text("rev-list", source.head).split())
        ends = ancestors.intersection(boundary.read_text().split())
        if ends:
            (git.git_dir / "shallow").write_text("".join(f"{end}\n" for end in sorted(ends)))
    # Borrowed for this one command: run in the pool, git would write its temporary files there.
    borrowing = git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=_quoted(source.git.objects))
    packing = ("pack-objects", "--revs", "--delta-base-offset", "--quiet", "objects/pack/pack")
    borrowing.run("-c", "pack.writeReverseIndex=false", *packing, stdin=f"{source.head}\n".encode())
    refs = (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}")
    (git.git_dir / "packed-refs").write_text("".join(f"{source.base} {ref}\n" for ref in refs))
    (git.git_dir / "HEAD").write_text(f"{source.head}\n")
    (git.git_dir / "info").mkdir()
    (git.git_dir / "info/attributes").write_text(VERBATIM_ATTRIBUTES)
    return Commits(git, source.base, source.head)


def _quoted(path: Path) -> str:
    """A path for one of git's lists, in which a colon would end it."""
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", str(path)))


@contextmanager
def _folder(stem: Path) -> Iterator[Worktree]:
    with errors_naming(stem.parent):
        worktree = Worktree(Path(tempfile.mkdtemp(prefix=stem.name, dir=stem.parent)))
        worktree.scratch.mkdir()
    with removed_if_killed(worktree.folder):
        try:
            yield worktree
        finally:
            _remove(worktree.scratch if worktree.keep else worktree.folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # A reviewer left read-only folders, which this class knows how to remove.
        with tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as trash:
            folder.rename(Path(trash) / "gone")
