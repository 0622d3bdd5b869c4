"""The controller: it puts a run together, opens it after collection, and ends it.

Without xdist, it is also the process that runs the items.
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.corpus.layout import in_no_mistakes_home
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.plugin.console import Console
from pytest_nm_eval.plugin.items import Items, scores_in
from pytest_nm_eval.session.options import Configuration, Options, pytest_sources, read_options
from pytest_nm_eval.session.resuming import Selection
from pytest_nm_eval.session.run import RunSession
from pytest_nm_eval.session.settings import Settings, read_settings
from pytest_nm_eval.store.ledger import ledger_line
from pytest_nm_eval.text import printable

# pytest's options under which no item runs.
_DRY_RUN_OPTIONS = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
# The options by which pytest and other plugins write reports, which hold scores too.
_REPORT_OPTIONS = ("json_report_file", "xmlpath", "htmlpath", "report_log")


def start_run(config: pytest.Config) -> bool:
    """Register the plugins of a run, if the paths leave one. Raises pytest.UsageError."""
    if in_no_mistakes_home(config.rootpath):
        # pytest's rootdir is in the no-mistakes home, where nothing may be written, even a cache.
        compat.move_cache(config, compat.temporary_folder(config) / "cache")
    here = config.invocation_params.dir
    paths = config.args if config.args_source == config.ArgsSource.ARGS else []
    with _as_usage_error():
        settings = read_settings(_options(config), paths, here, config.rootpath)
        if settings is None:
            return False
        controller = Controller(config, settings)
        session = controller.session
        items = Items(config, session.plan, session.coordinator, controller.open)
        plugins = [controller, controller.console, items]
        if config.pluginmanager.has_plugin("dsession"):
            from pytest_nm_eval.plugin.distribution import Distribution

            plugins.append(Distribution(config, controller))
    for plugin in plugins:
        config.pluginmanager.register(plugin)
    return True


def _options(config: pytest.Config) -> Options:
    here = config.invocation_params.dir
    sources = pytest_sources(config, config.option, here)
    # pytest looks for its ini file from any argument that is a path, even an option's value. If
    # that led it elsewhere, the working folder's gate, budget and sandbox must still apply.
    if not config.option.inifilename and compat.find_ini_file(here) not in (None, config.inipath):
        sources[:0] = Configuration(here, config.option.override_ini or ()).sources
    named = filter(None, (config.getoption(option, None) for option in _REPORT_OPTIONS))
    reports = tuple(here / Path(name).expanduser() for name in named)
    return read_options(sources).model_copy(update={"reports": reports})


@contextmanager
def _as_usage_error() -> Iterator[None]:
    """End pytest with status 4 and the message alone, if the block refuses."""
    try:
        yield
    except NmEvalError as error:
        raise pytest.UsageError(printable(str(error))) from error


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self.session = RunSession(settings, config.hook, self._show_to_plugins)
        self.console = Console(config, self.session)
        config.add_cleanup(self.session.coordinator.writer.close)
        self._runs_items = not any(config.getoption(name, False) for name in _DRY_RUN_OPTIONS)

    def open(self, selection: Selection) -> None:
        """Start the run, now that pytest has selected its items. Later calls do nothing."""
        if self.session.state:
            return
        with _as_usage_error():
            temporary = compat.temporary_folder(self._config) if self._runs_items else None
            self.console.opened(self.session.open(selection, temporary, self.console.packed))
            if self._runs_items and self.session.gating:
                self.session.gating.watch()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and (scores := scores_in(report)):
            self.session.take(self.session.names[report.nodeid], scores)

    # First, so that the run has ended by the time the JSON report and the summary are written.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and not session.shouldfail:
            self.session.coordinator.halt("the run was interrupted")
        if self.session.state and self._runs_items:
            ending = self.session.end()
            session.exitstatus = ending.exit_status(session.exitstatus, session.testsfailed)
        yield

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        if ending := self.session.ending:
            gate = {"gate": ending.verdict.model_dump(mode="json")} if ending.verdict else {}
            json_report["nm_eval"] = ending.report.to_json() | gate

    def _show_to_plugins(self, result: Result) -> None:
        try:
            self._config.hook.pytest_nm_eval_result(result=ledger_line(result))
        except Exception as error:  # a watcher must not end the reviews in flight
            self.console.warn(f"a plugin's pytest_nm_eval_result failed: {error!r}")
