"""The plugin of the controller, which without xdist is also the process that runs the items."""

import signal
import tempfile
import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.plugin.console import Console
from pytest_nm_eval.plugin.reports import scores_in
from pytest_nm_eval.session import messages
from pytest_nm_eval.session.coordinator import RunCoordinator
from pytest_nm_eval.session.ending import RunEnding
from pytest_nm_eval.session.plan import Plan
from pytest_nm_eval.session.run import RunSession, Selection
from pytest_nm_eval.store.ledger import ledger_line
from pytest_nm_eval.text import printable


@contextmanager
def as_usage_error() -> Iterator[None]:
    """End pytest with status 4 and the message alone, if the block refuses."""
    try:
        yield
    except NmEvalError as error:
        raise pytest.UsageError(printable(str(error))) from error


_OWN = pytest.StashKey[Path]()


def temporary_folder(config: pytest.Config) -> Path:
    """The folder of every `tmp_path` or, under `-p no:tmpdir`, one of our own."""
    if root := compat.temporary_root(config):
        return root
    if _OWN not in config.stash:
        config.stash[_OWN] = Path(tempfile.mkdtemp(prefix="nm-eval-")).resolve()
        config.add_cleanup(lambda: _remove_if_empty(config.stash[_OWN]))
    return config.stash[_OWN]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):  # it holds the worktree of a failed review
        folder.rmdir()


_ONLY_LOOKING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")


class Controller:
    def __init__(self, config: pytest.Config, plan: Plan, coordinator: RunCoordinator) -> None:
        self._config = config
        self.session = RunSession(plan, coordinator, self._show_to_plugins)
        self.console = Console(config, self.session)
        # Each review's name by its item's id, which other plugins may have changed.
        self.names: Mapping[str, str] = {}
        self._ending: RunEnding | None = None

    def pytest_report_header(self) -> list[str]:
        return list(map(printable, messages.header(self.session.plan)))

    def open(self, selection: Selection, names: Mapping[str, str]) -> None:
        """Start the run, now that pytest has selected its items. Later calls do nothing."""
        if self.session.state:
            return
        self.names = names
        with as_usage_error():
            temporary = temporary_folder(self._config) if self._runs_items else None
            self.console.opened(self.session.open(selection, temporary, self.console.packed))
            if self._runs_items:
                self.session.watch_gate()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and (scores := scores_in(report)):
            self.session.take(self.names[report.nodeid], scores)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self.names:
            self.console.advanced(self.names[nodeid])

    # Around the others, so that the JSON report and the summary find the run's end settled.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and not session.shouldfail:
            self.session.coordinator.halt("the run was interrupted")
        if self.session.state and self._runs_items:
            self._ending = self.session.end()
            session.exitstatus = self._ending.exit_status(session.exitstatus, session.testsfailed)
        yield

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        if self._ending:
            json_report["nm_eval"] = self._ending.to_json()

    def pytest_terminal_summary(self) -> None:
        if self._ending:
            self.console.ended(self._ending)

    def pytest_unconfigure(self) -> None:
        self.session.coordinator.writer.close()

    @property
    def _runs_items(self) -> bool:
        return not any(self._config.getoption(name, False) for name in _ONLY_LOOKING)

    def _show_to_plugins(self, result: Result) -> None:
        try:
            self._config.hook.pytest_nm_eval_result(result=ledger_line(result))
        except Exception as error:  # a watcher must not end the reviews in flight
            self.console.warn(f"a plugin's pytest_nm_eval_result failed: {error!r}")


def end_signals_interrupt(config: pytest.Config) -> None:
    """Until pytest ends. A signal that something else handles or ignores is left alone."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
            config.add_cleanup(partial(_restore, number))


def _restore(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
