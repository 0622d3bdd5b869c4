"""Work that hundreds of tests would repeat with the same result, done once for each process."""

import importlib.metadata
import shutil
import sys
import sysconfig
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from support import write_case

from pytest_nm_eval.corpus import commits


class _ReadOnce(importlib.metadata.PathDistribution):
    entry_points = cached_property(importlib.metadata.Distribution.entry_points.fget)
    files = cached_property(importlib.metadata.Distribution.files.fget)
    metadata = cached_property(importlib.metadata.Distribution.metadata.fget)


def installed_packages(patch):
    """Each nested pytest looks for plugins in the metadata of every installed package."""
    site, search = sysconfig.get_path("purelib"), importlib.metadata.distributions
    installed = [_ReadOnce(path) for path in Path(site).glob("*.*-info")]

    def distributions(**options):
        if options:
            return search(**options)
        found = (installed if folder == site else search(path=[folder]) for folder in sys.path)
        return chain.from_iterable(found)

    patch.setattr(importlib.metadata, "distributions", distributions)


def commits_of_sample_case(patch, folder):
    """Git takes six processes to commit a written case. That of `write_case` gets a copy.

    A case that differs from it in any way is committed as usual.
    """
    make, sample = commits.written_commits, write_case(folder, "sample")
    made, content = make(sample, folder / "git"), _code_of(sample)

    def written_commits(case, scratch):
        if _code_of(case) != content:
            return make(case, scratch)
        shutil.copytree(made.git.git_dir, scratch, dirs_exist_ok=True)
        return replace(made, git=replace(made.git, git_dir=scratch.absolute()))

    patch.setattr(commits, "written_commits", written_commits)


def _code_of(case):
    """The modes and bytes of a case's code. None unless it is a short patch to calc.py alone."""
    base, files = case / "base", (case / "base/calc.py", case / "change.patch")
    with suppress(OSError):
        is_short = all(file.is_file() and file.stat().st_size < 1000 for file in files)
        if is_short and not base.is_symlink() and len(list(base.iterdir())) == 1:
            return [(file.lstat().st_mode, file.read_bytes()) for file in files]
    return None
