"""The controller: it puts a run together, starts it after collection, and ends it.

Without xdist, it is also the process that runs the items.
"""

from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.corpus.layout import in_no_mistakes_home
from pytest_nm_eval.messages import NmEvalError, printable
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.plugin.console import Console, header
from pytest_nm_eval.plugin.items import Items, scores_in
from pytest_nm_eval.session.coordinator import Coordinator
from pytest_nm_eval.session.options import Options, ProjectConfig, pytest_sources, read_options
from pytest_nm_eval.session.resuming import Selection
from pytest_nm_eval.session.run import RunSession, recover_dead_runs
from pytest_nm_eval.session.run_plan import RunPlan
from pytest_nm_eval.session.settings import RunSettings, settings_of
from pytest_nm_eval.store.ledger import ledger_line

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
    try:
        if settings := settings_of(_options(config, here), paths, here, config.rootpath):
            config.pluginmanager.register(Controller(config, settings))
    except NmEvalError as error:
        raise pytest.UsageError(printable(str(error))) from error
    return settings is not None


def _options(config: pytest.Config, here: Path) -> Options:
    sources = pytest_sources(config, config.option, here)
    # pytest looks for its ini file from any argument that is a path, even an option's value. If
    # that led it elsewhere, the working folder's gate, budget and sandbox must still apply.
    if not config.option.inifilename and compat.find_ini_file(here) not in (None, config.inipath):
        sources[:0] = ProjectConfig(here, config.option.override_ini or ()).sources
    named = filter(None, (config.getoption(option, None) for option in _REPORT_OPTIONS))
    reports = tuple(here / Path(name).expanduser() for name in named)
    return read_options(sources).model_copy(update={"reports": reports})


class Controller:
    def __init__(self, config: pytest.Config, settings: RunSettings) -> None:
        self._config, self.coordinator = config, Coordinator(settings)
        config.add_cleanup(self.coordinator.writer.store.close)
        self.plan = RunPlan(settings, config.hook, self.coordinator)
        # None until pytest has selected the items.
        self.run: RunSession | None = None
        self._is_dry = any(config.getoption(name, False) for name in _DRY_RUN_OPTIONS)
        config.pluginmanager.register(Items(config, self.plan, self.coordinator, self.open))
        if config.pluginmanager.has_plugin("dsession"):
            from pytest_nm_eval.plugin.distribution import Distribution

            config.pluginmanager.register(Distribution(config, self))

    def pytest_report_header(self) -> list[str]:
        return header(self.plan)

    def open(self, selection: Selection) -> None:
        """Start the run, now that pytest has selected its items. Later calls do nothing."""
        if self.run:
            return
        try:
            if not self._is_dry:
                recover_dead_runs(self.coordinator.writer.store)
            run = RunSession(self.plan, self.coordinator, selection)
            self.console = Console(self._config, run)
            if run.state.replays and not self._is_dry:
                run.start(compat.temporary_folder(self._config), self.console.packed)
        except NmEvalError as error:
            raise pytest.UsageError(printable(str(error))) from error
        self.run = run
        self._config.pluginmanager.register(self.console)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.run and (scores := scores_in(report)):
            self._show_to_plugins(self.run.take(self.run.names[report.nodeid], scores))

    # First, so that the run has ended by the time the JSON report and the summary are written.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and not session.shouldfail:
            self.coordinator.halt("the run was interrupted")
        if self.run and not self._is_dry:
            self._show_to_plugins(self.run.end())
            session.exitstatus = self.run.exit_status(session.exitstatus, session.testsfailed)
        yield

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        if (run := self.run) and run.report:
            gate = {"gate": run.verdict.model_dump(mode="json")} if run.verdict else {}
            json_report["nm_eval"] = run.report.to_json() | gate

    def _show_to_plugins(self, results: Iterable[Result]) -> None:
        for result in results:
            try:
                self._config.hook.pytest_nm_eval_result(result=ledger_line(result))
            except Exception as error:  # a watcher must not end the reviews in flight
                self.console.warn(f"a plugin's pytest_nm_eval_result failed: {error!r}")
