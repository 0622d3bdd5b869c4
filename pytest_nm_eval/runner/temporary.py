"""The folder of a process's worktrees."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_nm_eval.runner import compat

_OWN = pytest.StashKey[Path]()


def temporary_folder(config: pytest.Config) -> Path:
    """The folder of every `tmp_path` or, under `-p no:tmpdir`, one of our own."""
    if root := compat.temporary_root(config):
        return root
    if _OWN not in config.stash:
        config.stash[_OWN] = Path(tempfile.mkdtemp(prefix="nm-eval-")).resolve()
        config.add_cleanup(lambda: _remove_if_empty(config.stash[_OWN]))
    return config.stash[_OWN]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):  # it holds the worktree of a failed review
        folder.rmdir()
