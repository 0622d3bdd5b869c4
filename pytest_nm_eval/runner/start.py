"""Putting a run together on the controller, and refusing it before anything is spent."""

import os
from pathlib import Path

import pytest

from pytest_nm_eval.analysis.prices import PriceTable
from pytest_nm_eval.corpus.layout import in_no_mistakes_home
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json
from pytest_nm_eval.run.budget import Budget
from pytest_nm_eval.run.coordinator import RunCoordinator
from pytest_nm_eval.run.plan import make_plan
from pytest_nm_eval.run.settings import Settings, read_settings
from pytest_nm_eval.run.writer import ResultWriter
from pytest_nm_eval.runner.controller import Controller
from pytest_nm_eval.runner.errors import as_usage_error
from pytest_nm_eval.runner.items import Collection, temporary_root
from pytest_nm_eval.runner.reports import OutcomeWords


def start_run(config: pytest.Config) -> None:
    """Register the plugins of a run. Raises pytest.UsageError if it cannot be made."""
    if in_no_mistakes_home(config.rootpath) and hasattr(config, "cache"):
        # A path into the home made it pytest's rootdir, and with that the place of its cache.
        config.cache._cachedir = temporary_root(config) / "cache"
    with as_usage_error():
        settings = read_settings(config)
        if settings is not None:
            _register(config, settings)


def _register(config: pytest.Config, settings: Settings) -> None:
    if settings.html:
        _check_writable(settings.html)
    path = settings.prices
    prices = PriceTable.read(read_json(path), path) if path else None
    writer = ResultWriter(settings.store, settings.ledger)
    budget = Budget(settings.max_tokens, settings.max_cost, prices)
    coordinator = RunCoordinator(writer, budget)
    plan = make_plan(settings, config.pluginmanager, coordinator)
    controller = Controller(config, plan, writer, coordinator, budget)
    plugins = [controller, OutcomeWords(), Collection(config, plan, coordinator)]
    if config.pluginmanager.has_plugin("dsession"):
        from pytest_nm_eval.runner.distribution import Distribution

        plugins.append(Distribution(config, plan, coordinator, controller))
    for plugin in plugins:
        config.pluginmanager.register(plugin)


def _check_writable(file: Path) -> None:
    folder = next(parent for parent in file.parents if parent.exists())
    if file.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise NmEvalError(f"{file}: cannot be written; name another file")
