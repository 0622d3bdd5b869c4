"""Work that hundreds of tests would repeat with the same result, done once for each process."""

import copy
import importlib.metadata
import os
import shutil
import sys
import sysconfig
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import pytest
from support import write_case

from pytest_nm_eval.corpus import commits

# The files from which pytest takes its options and its root folder.
_PROJECT_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml")
_PROJECT_FILES += ("tox.ini", "setup.cfg", "setup.py")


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


def parsed_configurations(patch):
    """Each `nm-eval` command has pytest read the ini file. Unchanged files give the same result."""
    parse, parsed = pytest.Config.fromdictargs, {}

    def fromdictargs(options, args):
        # Only the call that empties `pythonpath` loads none of the project's code.
        is_ini_alone = "pythonpath=" in args and not any("--config-file" in arg for arg in args)
        if options or not is_ini_alone:
            return parse(options, args)
        here = Path.cwd()
        files = (f"{folder}/{name}" for folder in (here, *here.parents) for name in _PROJECT_FILES)
        found = [(here, file, Path(file).read_bytes()) for file in filter(os.path.isfile, files)]
        if (key := (*args, *found)) not in parsed:
            parsed[key] = parse(options, args)
        if found:
            return parsed[key]
        # Folders outside any project differ only in their own path.
        config = copy.copy(parsed[key])
        config.invocation_params = replace(config.invocation_params, dir=here)
        config._rootpath = here
        return config

    patch.setattr(pytest.Config, "fromdictargs", fromdictargs)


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
