"""The project's configuration and plugins, as pytest itself finds them."""

import argparse
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.session.option_table import declare_flags
from pytest_nm_eval.session.options import Options

_QUIETLY = ("-p", "no:capture", "--assert=plain")
# Reading the ini file must run none of the project's code.
_INI_ALONE = (
    *("--noconftest", "-p", "nm_eval", "-p", "no:warnings"),
    *("-o", "required_plugins=", "-o", "pythonpath="),
)


def options_of(config: pytest.Config, given: object = None) -> Options:
    """The options of a pytest run. `given` stands in for its command line."""
    here, root = config.invocation_params.dir, config.rootpath
    # Without a project file, pytest derives its rootdir from the paths, and it may be anywhere.
    marked = config.inipath or config.option.rootdir or (root / "setup.py").is_file()

    def ini(name: str) -> Any:
        try:
            return config.getini(name)
        except pytest.UsageError as error:
            raise ValueError(str(error)) from error

    given = vars(given or config.option)
    return Options(given, ini, here=here, root=root if marked else here, ini_file=config.inipath)


class Configuration:
    """What plain `pytest` would find in a folder, for the commands and for Python."""

    def __init__(self, folder: Path) -> None:
        config = _parsed(folder, _INI_ALONE, autoload=False)
        self._added = _added_options(config)
        if overrides := [f"--override-ini={text}" for text in self._added.overrides]:
            config = _parsed(folder, [*overrides, *_INI_ALONE], autoload=False)
        # With `here` as it was given, so that messages show a path as it was typed.
        self.options = replace(options_of(config, self._added), here=folder)

    def hooks(self) -> Any:
        """The hooks, with the installed plugins and the project's conftests loaded."""
        args = [f"--import-mode={self._added.import_mode}"]
        args += [part for name in self._added.plugins for part in ("-p", name)]
        # From the root, since a conftest further down may be code under review.
        return _parsed(self.options.root, args, autoload=True).hook


def _parsed(folder: Path, args: Sequence[str], *, autoload: bool) -> pytest.Config:
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        if not autoload:
            patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
            patch.delenv("PYTEST_PLUGINS", raising=False)
        try:
            return pytest.Config.fromdictargs({}, [*_QUIETLY, *args])
        except Exception as error:  # a conftest may raise anything
            raise NmEvalError(f"pytest cannot load the project in {Path.cwd()}: {error}") from error


def _added_options(config: pytest.Config) -> argparse.Namespace:
    """Our part of `addopts`. The rest stays unread, or `--cov` would start to measure."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    declare_flags(parser.add_argument)
    parser.add_argument("-p", dest="plugins", action="append", default=[])
    parser.add_argument("-o", "--override-ini", dest="overrides", action="append", default=[])
    parser.add_argument("--import-mode", default="prepend")
    try:
        words = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
        return parser.parse_known_args(words)[0]
    except (argparse.ArgumentError, TypeError, ValueError) as error:
        raise NmEvalError(f"{config.inipath or 'PYTEST_ADDOPTS'}: addopts: {error}") from error
