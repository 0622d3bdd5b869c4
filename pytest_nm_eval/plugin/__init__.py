"""The pytest entry point. It declares the options, and imports more once a candidate is named."""

from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.plugin import hookspecs
from pytest_nm_eval.session.option_table import GATE_OPTIONS, OPTIONS, declare_flags


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    declare_flags(parser.getgroup("nm_eval", "measuring code reviewers").addoption)
    for name, kind, _, text in OPTIONS:
        ini = f"nm_eval_{name.replace('-', '_')}"
        if kind is bool:
            parser.addini(ini, text, "bool")
        elif kind is list:
            parser.addini(ini, text, "linelist")
        # From pytest 9, a number in TOML is refused unless it is declared as one.
        elif kind is str or pytest.version_tuple < (9,):
            parser.addini(ini, text, default=None)
        else:
            number: Any = kind.__name__
            parser.addini(ini, text, number, default=None)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if options.nm_eval_candidate or _ini_candidates(early_config):
        from pytest_nm_eval.session.targets import outside_cases

        here = early_config.invocation_params.dir
        options.file_or_dir = [outside_cases(arg, here) for arg in options.file_or_dir]


# By now xdist has decided whether this process leads workers, but has not yet started them.
@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workerinput"):
        if "nm_eval" in config.workerinput:
            from pytest_nm_eval.plugin.worker import start_worker

            start_worker(config, config.workerinput["nm_eval"])
        return
    if config.option.nm_eval_candidate or _ini_candidates(config):
        from pytest_nm_eval.plugin.start import start_run

        if start_run(config):
            return
    typed = {str(arg).partition("=")[0] for arg in config.invocation_params.args}
    for flag in (f"--nm-eval-{name}" for name in GATE_OPTIONS):
        if flag in typed:
            raise pytest.UsageError(
                f"{flag} gates a review run, and this is none, so it would pass on nothing; "
                "add --nm-eval-candidate, or gate stored results with `nm-eval gate`"
            )


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Keep pytest out of cases, whose tests and conftests are code under review."""
    return True if collection_path.parent.name == "cases" and _is_case(collection_path) else None


def _ini_candidates(config: pytest.Config) -> object:
    try:
        return config.getini("nm_eval_candidate")
    except TypeError as error:
        raise pytest.UsageError(str(error)) from error


def _is_case(folder: Path) -> bool:
    return (folder / "manifest.json").is_file() and any(
        (folder / name).exists() for name in ("change.patch", "base", "labels.json", "original")
    )
