"""The pytest entry point. It declares the options, and imports more once a candidate is named."""

from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.plugin import hookspecs
from pytest_nm_eval.session.option_fields import FLAGS, GATE_OPTIONS, STANDALONE, add_pytest_flags


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_pytest_flags(parser.getgroup("nm_eval", "measuring code reviewers").addoption)
    for name, flag in FLAGS.items():
        kind: Any = "linelist" if flag.is_repeatable else "string"
        # From pytest 9, a number in TOML is refused unless it is declared as one.
        if flag.type is bool or (flag.type in (int, float) and pytest.version_tuple >= (9,)):
            kind = flag.type.__name__
        parser.addini(f"nm_eval_{name}", flag.help, kind, default=None)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if options.nm_eval_candidate or _ini_candidates(early_config):
        from pytest_nm_eval.session.settings import locate

        # A path into a case is replaced by its corpus, so that no case's conftest is loaded.
        here = early_config.invocation_params.dir
        located = {arg: locate(arg, here) for arg in options.file_or_dir}
        options.file_or_dir = [str(found[0]) if found else arg for arg, found in located.items()]


# By now xdist has decided whether this process leads workers, but has not yet started them.
@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workerinput"):
        if "nm_eval" in config.workerinput:
            from pytest_nm_eval.plugin.distribution import start_worker

            start_worker(config, config.workerinput["nm_eval"])
        return
    way_out = "give --candidate, such as claude+opus, or set nm_eval_candidate"
    if config.option.nm_eval_candidate or _ini_candidates(config):
        from pytest_nm_eval.plugin.controller import start_run

        if start_run(config):
            return
        way_out = "name a corpus or a case, or leave the path out"
    typed = {str(arg).partition("=")[0] for arg in config.invocation_params.args}
    if STANDALONE in typed:  # or `nm-eval run` would run the project's own tests
        raise pytest.UsageError(f"there is nothing to review; {way_out}")
    for flag in (f"--nm-eval-{FLAGS[name].name}" for name in (*GATE_OPTIONS, "stop_early")):
        if flag in typed:
            raise pytest.UsageError(
                f"{flag} gates a review run, and this is none, so it would pass on nothing; "
                "add --nm-eval-candidate, or gate stored results with `nm-eval gate`"
            )


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Keep pytest out of cases, whose tests and conftests are code under review."""
    if collection_path.parent.name != "cases" or not (collection_path / "manifest.json").is_file():
        return None
    parts = ("change.patch", "base", "labels.json", "original")
    return any((collection_path / name).exists() for name in parts) or None


def _ini_candidates(config: pytest.Config) -> object:
    try:
        return config.getini("nm_eval_candidate")
    except TypeError as error:
        raise pytest.UsageError(str(error)) from error
