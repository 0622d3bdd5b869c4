"""What `nm-eval` adds to pytest: it loads the project's hooks, and nothing that only tests need.

The project's own packages may be missing here, as in an install by pipx or in a CI job.
"""

import sys
from pathlib import Path

import pytest

from pytest_nm_eval.plugin import compat

_LEFT_OUT = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "Like -p, but go on without a plugin that cannot be imported."
    parser.addoption("--optional-plugin", action="append", default=[], help=text)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    plugins, root = early_config.pluginmanager, early_config.rootpath
    left_out = early_config.stash[_LEFT_OUT] = []
    for name in early_config.known_args_namespace.optional_plugin:
        try:
            plugins.consider_pluginarg(name)
        except (ImportError, pytest.UsageError) as error:
            left_out.append(f"the plugin {name}: {error}")
    among_tests = filter(_has_our_hooks, root.glob("test*/conftest.py"))
    for path in (*root.glob("conftest.py"), *among_tests):
        try:
            compat.load_conftest(early_config, path.parent)
            plugins.check_pending()
        except Exception as error:  # a conftest may raise anything
            if _has_our_hooks(path):
                way_out = "install what it imports beside pytest-nm-eval"
                raise pytest.UsageError(f"{path} cannot be loaded: {error}; {way_out}") from error
            if plugins.has_plugin(str(path)):
                plugins.unregister(name=str(path))
            left_out.append(f"{path.name}: {error}")


def pytest_configure(config: pytest.Config) -> None:
    for text in () if hasattr(config, "workerinput") else config.stash[_LEFT_OUT]:
        sys.stderr.write(f"nm-eval: going on without {text}\n")


def _has_our_hooks(conftest: Path) -> bool:
    return b"nm_eval" in conftest.read_bytes()
