"""Moving a worktree's files out of an agent's way, without a change in what git shows."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from pytest_nm_eval.corpus.git import Git

SUFFIX = ".inert"


def tracked_files(worktree: Path) -> list[str]:
    return [os.fsdecode(path) for path in _git(worktree).run("ls-files", "-z").split(b"\0")[:-1]]


def make_inert(worktree: Path, paths: Collection[str]) -> None:
    """Add `SUFFIX` to the names of these files and folders."""
    if not paths:
        return
    for path in sorted(paths, key=len, reverse=True):
        # On a disk that ignores letter case, two tracked names can be one file.
        if os.path.lexists(worktree / path):
            target = path + SUFFIX
            while os.path.lexists(worktree / target):
                target += SUFFIX
            (worktree / path).rename(worktree / target)
    # Or git would show the reviewer that they were deleted.
    moved = (path for path in tracked_files(worktree) if not os.path.lexists(worktree / path))
    listing = b"".join(os.fsencode(path) + b"\0" for path in moved)
    _git(worktree).run("update-index", "--skip-worktree", "-z", "--stdin", stdin=listing)
    hide_untracked(worktree, ())


def hide_untracked(worktree: Path, paths: Collection[str]) -> None:
    """Keep untracked files out of `git status`, and have git ignore `paths` altogether."""
    with (worktree / ".git/config").open("a") as config:
        config.write("[status]\n\tshowUntrackedFiles = no\n")
    (worktree / ".git/info").mkdir(exist_ok=True)
    with (worktree / ".git/info/exclude").open("ab") as exclude:
        for path in paths:
            exclude.write(b"\n/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", os.fsencode(path)))


def _git(worktree: Path) -> Git:
    return Git(worktree / ".git").using(GIT_WORK_TREE=worktree)
