"""Every use of a private API of pytest or xdist. Each has a test of its own."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import execnet
import pytest
from _pytest.config.findpaths import locate_config


def temporary_folder(config: pytest.Config) -> Path:
    """The folder that holds every `tmp_path`.

    The `tmp_path` fixture is no use here: its name would tell the reviewer the case.
    """
    # Under `-p no:tmpdir` pytest has no factory, so give it one with its usual settings.
    usual = pytest.TempPathFactory(None, 3, "all", config.trace.get("tmpdir"), _ispytest=True)
    factory: pytest.TempPathFactory = vars(config).setdefault("_tmp_path_factory", usual)
    return factory.getbasetemp()


def find_ini_file(folder: Path) -> Path | None:
    """The ini file that plain `pytest` would read in a folder."""
    return locate_config(folder, [folder])[1]


def load_conftest(config: pytest.Config, folder: Path) -> None:
    """Load the conftests from the root down to a folder. The root's hooks apply to our items."""
    plugins = config.pluginmanager
    # pytest may not have set `_confcutdir` yet. Set it so that no conftest above the root loads.
    plugins._confcutdir = plugins._confcutdir or config.rootpath
    plugins._loadconftestmodules(
        folder,
        config.known_args_namespace.importmode,
        config.rootpath,
        consider_namespace_packages=config.getini("consider_namespace_packages"),
    )


def move_cache(config: pytest.Config, folder: Path) -> None:
    if hasattr(config, "cache"):
        config.cache._cachedir = folder


def collect_only_from(config: pytest.Config, args: Sequence[str]) -> None:
    """Have pytest collect these paths, and nothing if there are none."""
    config.args = list(args)
    config.args_source = config.ArgsSource.ARGS


def send_to_workers(config: pytest.Config, args: Sequence[str]) -> None:
    """Replace the command line that xdist hands to its workers."""
    config.invocation_params = dataclasses.replace(config.invocation_params, args=tuple(args))


def outlive_lost_machines(config: pytest.Config) -> None:
    """Go on if a lost machine cannot be replaced. xdist would end the run, and has no hook."""
    session: Any = config.pluginmanager.get_plugin("dsession")
    clone = session._clone_node

    def clone_if_reachable(node: Any) -> None:
        with suppress(OSError, EOFError, execnet.HostNotFound):
            clone(node)

    session._clone_node = clone_if_reachable
