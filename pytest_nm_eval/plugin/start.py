"""Putting a run together on the controller, and refusing it before anything is spent."""

from pathlib import Path

import pytest

from pytest_nm_eval.corpus.layout import in_no_mistakes_home
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.plugin.controller import Controller, as_usage_error, temporary_folder
from pytest_nm_eval.plugin.items import Items
from pytest_nm_eval.plugin.reports import OutcomeWords
from pytest_nm_eval.session.budget import read_budget
from pytest_nm_eval.session.coordinator import RunCoordinator
from pytest_nm_eval.session.options import OptionReader
from pytest_nm_eval.session.planning import make_plan
from pytest_nm_eval.session.settings import Settings, read_settings
from pytest_nm_eval.session.writer import ResultWriter


def start_run(config: pytest.Config) -> bool:
    """Register the plugins of a run, if the paths leave one. Raises pytest.UsageError."""
    if in_no_mistakes_home(config.rootpath):
        # A path into the home made it pytest's rootdir, and with that the place of its cache.
        compat.move_cache(config, temporary_folder(config) / "cache")
    paths = config.args if config.args_source == config.ArgsSource.ARGS else []
    with as_usage_error():
        options = OptionReader(config, config.option, config.invocation_params.dir).read()
        if settings := read_settings(options, paths, config.rootpath):
            _register(config, settings.model_copy(update={"reports": _reports(config)}))
    return settings is not None


def _reports(config: pytest.Config) -> tuple[Path, ...]:
    options = ("json_report_file", "xmlpath", "htmlpath", "report_log")
    named = filter(None, (config.getoption(option, None) for option in options))
    return tuple(config.invocation_params.dir / Path(name).expanduser() for name in named)


def _register(config: pytest.Config, settings: Settings) -> None:
    writer = ResultWriter(settings.store, settings.ledger)
    coordinator = RunCoordinator(writer, read_budget(settings, settings.prices))
    plan = make_plan(settings, config.hook, coordinator)
    controller = Controller(config, plan, coordinator)
    plugins = [controller, OutcomeWords(), Items(config, plan, coordinator, controller.open)]
    if config.pluginmanager.has_plugin("dsession"):
        from pytest_nm_eval.plugin.distribution import Distribution

        plugins.append(Distribution(config, controller))
    for plugin in plugins:
        config.pluginmanager.register(plugin)
