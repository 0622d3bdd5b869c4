"""Every reach into the private parts of pytest and xdist. Each has a test of its own."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest


def temporary_root(config: pytest.Config) -> Path | None:
    """The folder that holds every `tmp_path`; None under `-p no:tmpdir`.

    The fixture's own folder would be named after the case.
    """
    factory: pytest.TempPathFactory | None = vars(config).get("_tmp_path_factory")
    return factory.getbasetemp() if factory else None


def load_root_conftest(config: pytest.Config) -> None:
    """Make the hooks of the root's conftest apply to our items, wherever the corpus is."""
    config.pluginmanager._loadconftestmodules(
        config.rootpath,
        config.getoption("importmode"),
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
    """xdist has no hook for this, and ends the run if a lost machine cannot be replaced."""
    import execnet

    session: Any = config.pluginmanager.get_plugin("dsession")
    clone = session._clone_node

    def clone_if_reachable(node: Any) -> None:
        with suppress(OSError, EOFError, execnet.HostNotFound):
            clone(node)

    session._clone_node = clone_if_reachable
