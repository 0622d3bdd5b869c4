"""The places that hold the answer."""

import getpass
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_nm_eval.corpus.git import Git, GitError

# In the temporary folder: rescued ledgers, and cases that some command has open.
_STRAYS = ("unsaved-*.jsonl", "nm-eval-????????")
# No program runs without these. Each can be a rootdir: `pytest -c /dev/null` picks the last.
_SYSTEM = (Path("/"), Path("/usr"), Path("/dev"))


@dataclass(frozen=True)
class Hidden:
    """Real paths. A reviewer's own files are spared inside `trees`, and never inside `answers`."""

    answers: frozenset[Path] = frozenset()
    trees: frozenset[Path] = frozenset()
    # Folders that stay as they are, though they lie in a tree.
    spared: frozenset[Path] = frozenset()

    @classmethod
    def of(
        cls,
        project: Path,
        *,
        answers: Iterable[Path],
        repositories: Iterable[Path],
        folders: Iterable[Path] = (),
    ) -> Self:
        """These, the project, and all that git keeps of the project and of `repositories`."""
        trees = {project, *folders}
        # A report may be sent to /dev/null or to a pipe.
        secret = {p for p in answers if not (p.is_char_device() or p.is_fifo())}
        secret.add(project / ".pytest_cache")
        for path in _real({project, *repositories}):
            working_trees, git_folders = _repository(path)
            trees |= working_trees
            secret |= git_folders
        runs, project = _pytest_folder(), project.resolve()
        # A project that a test made has its programs and login around it.
        spared = {folder for folder in project.parents if folder.parent == runs}
        real_trees = _real({*trees, runs})
        # A corpus may be the project's own folder, with the reviewer's files in it.
        around = {path for path in _real(secret) if project.is_relative_to(path)}
        return cls(_real(secret) - around, real_trees | around, frozenset(spared))

    def with_worktrees_in(self, root: Path) -> Self:
        """Also the folder in which this run makes its worktrees, those of all its workers."""
        shared = root.parent if root.name.startswith("popen-gw") else root
        return type(self)(self.answers, self.trees | _real([shared]), self.spared)

    def present_answers(self) -> frozenset[Path]:
        """`answers`, and what any run has left in the temporary folder by now."""
        strays = _real(p for name in _STRAYS for p in Path(tempfile.gettempdir()).glob(name))
        in_use = {folder for tree in self.trees for folder in (tree, *tree.parents)}
        return self.answers | (strays - in_use)


def _real(paths: Iterable[Path]) -> frozenset[Path]:
    return frozenset(Path(os.path.realpath(path)) for path in paths).difference(_SYSTEM)


def _pytest_folder() -> Path:
    """Where pytest puts each run's worktrees, unless it is given `--basetemp`."""
    user = "unknown"
    with suppress(OSError, KeyError):
        user = getpass.getuser()
    root = os.environ.get("PYTEST_DEBUG_TEMPROOT") or tempfile.gettempdir()
    folder = Path(root, f"pytest-of-{user}")
    # Only a folder that exists can be covered before another run starts to use it.
    with suppress(OSError):
        folder.mkdir(mode=0o700)
    return folder.resolve()


def _repository(path: Path) -> tuple[set[Path], set[Path]]:
    """The working trees, and the folders of objects, of the repository that holds `path`."""
    # Not git's own search, which passes over a repository that another user owns.
    for top in (path, *path.parents):
        if os.path.lexists(top / ".git"):
            git, folders = Git(top / ".git").using(GIT_WORK_TREE=top), {top / ".git"}
            break
        if top == path and (top / "objects").is_dir() and (top / "HEAD").is_file():
            git, folders = Git(top), {top}
            break
    else:
        return set(), set()
    trees = {top}
    with suppress(GitError):
        folders.update(top / each for each in _listed(git, "", "rev-parse", "--git-common-dir"))
        folders.update(_listed(git, "alternate: ", "count-objects", "-v"))
        trees.update(_listed(git, "worktree ", "worktree", "list", "--porcelain"))
    return trees, folders


def _listed(git: Git, start: str, *command: str) -> list[Path]:
    lines = os.fsdecode(git.run("-c", "core.quotePath=false", *command)).split("\n")[:-1]
    return [Path(line.removeprefix(start)) for line in lines if line.startswith(start)]
