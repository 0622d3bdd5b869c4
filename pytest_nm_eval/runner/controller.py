"""The one process that keeps the run: it stores results, judges them and sets the exit status."""

from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.protocol import grade_review
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.replay.replayer import name_of
from pytest_nm_eval.replay.worktree import clear_leftovers
from pytest_nm_eval.results.ledger import ledger_line
from pytest_nm_eval.results.rescue import take_in_rescued
from pytest_nm_eval.results.store import Store
from pytest_nm_eval.run.budget import Budget
from pytest_nm_eval.run.coordinator import RunCoordinator
from pytest_nm_eval.run.ending import RunEnding
from pytest_nm_eval.run.gating import Gating
from pytest_nm_eval.run.plan import Plan
from pytest_nm_eval.run.resuming import mention_unfinished, resume
from pytest_nm_eval.run.state import RunState, new_state
from pytest_nm_eval.run.writer import ResultWriter
from pytest_nm_eval.runner.console import Console
from pytest_nm_eval.runner.errors import as_usage_error
from pytest_nm_eval.runner.items import temporary_root
from pytest_nm_eval.runner.reports import scores_in

_ONLY_LOOKING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")


class Controller:
    """The plugin of the controller, which without xdist is also the process that runs the items."""

    def __init__(
        self,
        config: pytest.Config,
        plan: Plan,
        writer: ResultWriter,
        coordinator: RunCoordinator,
        budget: Budget,
    ) -> None:
        self._config, self._plan = config, plan
        self._writer, self._coordinator, self._budget = writer, coordinator, budget
        self._gating = Gating(plan)
        self.console = Console(config, plan, budget)
        self._state: RunState | None = None
        # By replay name, one for each grader.
        self._results: dict[str, list[Result]] = {}
        self._ending: RunEnding | None = None

    def pytest_report_header(self) -> list[str]:
        return self.console.header()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.open(item.nodeid for item in session.items)

    def open(self, node_ids: Iterable[str]) -> None:
        """Start the run, now that pytest has selected its items. Later calls do nothing."""
        if self._state:
            return
        selected = list(filter(None, map(self._plan.replay_of, node_ids)))
        state = new_state(selected, [grader.version for grader in self._plan.graders])
        settings = self._plan.settings
        writes = bool(state.replays) and self._runs_items
        with as_usage_error():
            self._gating.check(state)
            store = self._writer.store if writes or Store.exists(settings.store) else None
            if store and writes:
                _tidy(store)
            if store:
                (resume if settings.resume else mention_unfinished)(state, store)
            if store and writes:
                self._begin(state, store)
            self._coordinator.open(state)
            self.console.opened(state, store)
            if writes and not self._coordinator.refusal:
                self._gating.watch(state)
        self._state = state

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        replay = self._plan.replay_of(report.nodeid)
        if replay is None or report.when != "call":
            return
        if scores := scores_in(report):
            review = self._coordinator.reviews[replay.name]
            results = [Result(review, replay.case.gold, score) for score in scores]
            self._take(replay.name, results)
            if reason := self._gating.observe(results[0]):
                self._coordinator.halt(f"the gate has surely failed: {reason}")

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if replay := self._plan.replay_of(nodeid):
            self.console.advanced(replay)

    # Around the others, so that the JSON report and the summary find the run's end settled.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and not session.shouldfail:
            self._coordinator.halt("the run was interrupted")
        if self._state and self._runs_items:
            self._ending = self._end(self._state)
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
        self._writer.close()

    def grade_cached(self, review: Review) -> list[Result]:
        """The results of a review whose item gave none. A judge answers from its cache alone."""
        gold = self._plan.replays[name_of(review)].case.gold
        free = (
            self._plan.registry.free_grader(g.version, self._coordinator)
            for g in self._plan.graders
        )
        return [grade_review(review, gold, grader) for grader in free if grader]

    @property
    def _runs_items(self) -> bool:
        return not any(self._config.getoption(name, False) for name in _ONLY_LOOKING)

    def _begin(self, state: RunState, store: Store) -> None:
        settings = self._plan.settings
        places = {
            "corpus": store.relative(Corpus(settings.corpus)),
            "scratch": str(temporary_root(self._config) / settings.worktree_prefix),
        }
        state.run = state.run.model_copy(update=places)
        self._writer.open(state.run, state.earlier)
        if state.finishes_run and state.empties_it:
            store.close_run(state.finishes_run)

    def _take(self, name: str, results: list[Result]) -> None:
        self._results[name] = results
        self._writer.add_results(results)
        for result in results:
            try:
                self._config.hook.pytest_nm_eval_result(result=ledger_line(result))
            except Exception as error:  # a watcher must not end the reviews in flight
                self.console.warn(f"a plugin's pytest_nm_eval_result failed: {error!r}")

    def _end(self, state: RunState) -> RunEnding:
        for name, review in list(self._coordinator.reviews.items()):
            if name not in self._results or self._results[name][0].review is not review:
                self._take(name, self.grade_cached(review))
        by_name = {name: self._results[name] for name in state.replays if name in self._results}
        results = [result for own in by_name.values() for result in own]
        ending = RunEnding(
            state=state,
            deciding={name: own[0] for name, own in by_name.items()},
            report=summarize(results, prices=self._budget.prices),
            verdict=self._gating.judge(
                [own[0] for own in by_name.values()], state, self._coordinator
            ),
            stopped=self._coordinator.stopped,
            refusal=self._coordinator.refusal,
            troubles=self._writer.troubles,
        )
        if path := self._plan.settings.html:
            self._write_html(path, results, ending)
        if state.replays and ending.is_whole:
            self._writer.mark_finished(state.run)
        return ending

    def _write_html(self, path: Path, results: list[Result], ending: RunEnding) -> None:
        from pytest_nm_eval.render.html import write_html

        cases = {case.id: case for case in self._plan.cases}
        try:
            write_html(
                path,
                results,
                lambda review: cases.get(review.case_id),
                gate=ending.verdict,
                notes=ending.shortfalls(),
                prices=self._budget.prices,
            )
        except NmEvalError as error:
            self._writer.troubles[f"the HTML report was not written: {error}"] = None
        else:
            ending.html = path


def _tidy(store: Store) -> None:
    """Take in and clear away what dead runs have left."""
    take_in_rescued(store)
    for run in store.unfinished_runs():
        if run.scratch and not store.is_live(run.id):
            clear_leftovers(Path(run.scratch))
