"""One run, from the plugin to the review.

1. The plugin makes a `RunSession`. Its `Plan` lists the reviews, and pytest gets an item for each.
2. After collection, `RunSession.open` finds the reviews to reuse and checks the baseline.
3. Each item calls `ReviewRunner.run`, perhaps in an xdist worker. That asks the `Coordinator` for a
   permit, makes the review, has the coordinator store it, and grades it.
4. The item's report carries its scores to `RunSession.take`.
5. `RunSession.end` gives the figures and the gate's verdict.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.corpus.verdicts import read_sample
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import tries
from pytest_nm_eval.execution.layers import prepare
from pytest_nm_eval.execution.replay import NoRoomError, Replay, Replayer, Try
from pytest_nm_eval.execution.worktree import Worktrees, clear_leftovers
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.session import resuming
from pytest_nm_eval.session.coordinator import Coordinator, Permit
from pytest_nm_eval.session.ending import Gating, RunEnding
from pytest_nm_eval.session.plan import Plan
from pytest_nm_eval.session.resuming import RunState, Selection
from pytest_nm_eval.session.settings import Settings
from pytest_nm_eval.store.sqlite import Store, import_rescued
from pytest_nm_eval.text import counted

# How often a waiting worker asks whether the run still wants its review.
_LONGEST_SLEEP_SECONDS = 5


class RunSession:
    """The whole run, in the one process that stores and judges its results."""

    def __init__(self, settings: Settings, hooks: Any, watch: Callable[[Result], None]) -> None:
        """`watch` is given each result once it is stored."""
        self.coordinator = Coordinator(settings)
        self.plan = Plan(settings, hooks, self.coordinator)
        self._writer, self._watch = self.coordinator.writer, watch
        # Each review's name by its item's id, which other pytest plugins may have changed.
        self.names: dict[str, str] = {}
        self.state: RunState | None = None
        self.store: Store | None = None
        self.gating: Gating | None = None
        self.ending: RunEnding | None = None
        # What the summary and the HTML page both need for their figures.
        self._figures: dict[str, Any] = {
            "prices": self.coordinator.budget.prices,
            "sample": read_sample(Corpus(settings.corpus)),
            "max_noise": settings.max_noise,
        }
        # By the review's name, its result under each grader.
        self._results: dict[str, list[Result]] = {}

    def open(
        self, selection: Selection, temporary: Path | None, packed: Callable[[int, int], None]
    ) -> RunState:
        """Start the run or, without a folder for worktrees, only look at it. Raises NmEvalError."""
        settings, state = self.plan.settings, RunState(self.plan, selection)
        self.names = selection.items
        state.notes += self.plan.notes()
        is_retry = len(state.due) < len(selection.chosen)
        if is_retry:
            planned = counted(len(state.replays), "review")
            state.notes.append(f"this retries a part of a run, and is judged on all its {planned}")
        if Store.exists(settings.store):
            self.store = store = self._writer.store
            if temporary and state.replays:
                _clean_up(store)
            if settings.resume or is_retry:
                resuming.resume(state, store)
            else:
                resuming.mention_unfinished(state, store)
        elif settings.resume:
            state.notes.append(resuming.NOTHING_TO_RESUME)
        if settings.gated:
            self.gating = Gating(self.plan, state, self.coordinator)
        if temporary and state.replays:
            prepare(list({each.case.id: each.case for each in state.to_make()}.values()), packed)
            self._begin(state, temporary)
        self.coordinator.open(state)
        self.state = state
        return state

    def take(self, name: str, scores: Sequence[Score]) -> None:
        """Keep the scores that an item gave to its review."""
        case = self.plan.replays[name].case
        review, view = self.plan.with_echo(self.coordinator.reviews[name]), self.plan.view(case)
        self._keep(name, [Result(review, case.gold, score, view) for score in scores])
        if self.gating:
            self.gating.observe(self._results[name][0])

    def end(self) -> RunEnding:
        """Grade the reviews that no item reported, judge the run, and write the HTML page."""
        state, coordinator = self.state, self.coordinator
        assert state
        for name, review in list(coordinator.reviews.items()):
            known = self._results.get(name)
            if not known or known[0].review.review_id != review.review_id:
                self._keep(name, self.plan.graded(review, free=True))
        deciding = {name: self._results[name][0] for name in state.replays if name in self._results}
        results = [result for name in deciding for result in self._results[name]]
        verdict = self.gating.judge(list(deciding.values())) if self.gating else None
        report = summarize(results, calls=coordinator.charges, **self._figures)
        ending = RunEnding(state, coordinator, deciding, report, verdict)
        if path := self.plan.settings.html:
            self._write_html(path, results, ending)
        if state.replays:
            self._writer.finish(state.run, results, is_whole=ending.is_whole)
        self.ending = ending
        return ending

    def _begin(self, state: RunState, temporary: Path) -> None:
        settings, store = self.plan.settings, self._writer.store
        baseline = os.path.relpath(settings.baseline, settings.store) if settings.baseline else ""
        places = {
            "corpus": store.relative(Corpus(settings.corpus)),
            "baseline": baseline,
            "scratch": str(temporary / settings.worktree_prefix),
        }
        state.run = state.run.model_copy(update=places)
        self._writer.open(state.run, state.earlier)
        if state.finishes_run and state.takes_all_its_reviews:
            store.close_run(state.finishes_run)

    def _keep(self, name: str, results: list[Result]) -> None:
        self._results[name] = results
        self._writer.add_results(results)
        for result in results:
            self._watch(result)

    def _write_html(self, path: Path, results: list[Result], ending: RunEnding) -> None:
        from pytest_nm_eval.report.html import write_html

        cases = {case.id: case for case in self.plan.cases}
        try:
            write_html(
                path,
                results,
                lambda review: cases.get(review.case_id),
                gate=ending.verdict,
                notes=ending.shortfalls(),
                find_transcript=lambda r: self._writer.in_store(lambda store: store.transcript(r)),
                **self._figures,
            )
        except NmEvalError as error:
            self._writer.errors[f"the HTML report was not written: {error}"] = None
        else:
            ending.html = path


class NotRunError(Exception):
    """An item gets no review. The message is the reason that pytest shows for the skip."""


class ReviewRunner:
    """Gets a review from an earlier run or from a reviewer, in the process that runs the items."""

    def __init__(self, plan: Plan, coordinator: Coordinator, temporary: Path) -> None:
        self._plan, self._coordinator = plan, coordinator
        settings = plan.settings
        self._corpus = Corpus(settings.corpus)
        worktrees = Worktrees(temporary / settings.worktree_prefix)
        self._replayer = Replayer(worktrees, plan.with_echo, settings.transcripts == "on")

    def close(self) -> None:
        self._replayer.worktrees.close()

    def run(self, replay: Replay) -> tuple[list[Result], Path | None]:
        """The last try's result under each grader, and the worktree if a failure left one."""
        if replay.lacks_recording:
            raise NotRunError("the case has no recorded review")
        review = kept = None
        for may_retry in tries(self._plan.settings.retries):
            while (permit := self._coordinator.begin(replay.name)).wait:
                time.sleep(min(permit.wait, _LONGEST_SLEEP_SECONDS))
            if permit.reuse or permit.refusal:
                review = permit.reuse or review
                break
            review, kept = self._try(replay, permit, may_retry=may_retry)
            if review.error_kind != "transient":
                break
        if review is None:
            raise NotRunError(f"not run: {permit.refusal}")
        return self._plan.graded(review), kept

    def _try(self, replay: Replay, permit: Permit, may_retry: bool) -> tuple[Review, Path | None]:
        def record(made: Try) -> Review:
            if self._case_edit(replay.case):
                # The code was edited mid-review. A unique fingerprint keeps this result apart.
                unknown = fingerprint(replay.case.code_fingerprint, made.review.review_id)
                review = made.review.model_copy(update={"code_fingerprint": unknown})
                made = made.model_copy(update={"review": review})
            return self._coordinator.record(made)

        if reason := self._case_edit(replay.case) or replay.ready.changed():
            self._halt(reason)
        try:
            review, kept = self._replayer.try_once(
                replay, record, may_retry=may_retry, stored=permit.stored
            )
        except NoRoomError as error:
            self._halt(str(error))
        planned = (replay.case.code_fingerprint, replay.ready.command_fingerprint)
        if (review.code_fingerprint, review.command_fingerprint) != planned:
            reason = self._case_edit(replay.case) or replay.ready.changed()
            self._halt(reason or f"{replay.name} was edited")
        return review, kept

    def _case_edit(self, case: Case) -> str | None:
        """A message if the case's code was edited. Only base/ and change.patch can be."""
        if not case.is_written:
            return None
        with suppress(NmEvalError):
            now = read_case(self._corpus, case.folder, as_unlabeled=True)
            if now.code_fingerprint == case.code_fingerprint:
                return None
        return f"the case {case.id} has changed during the run"

    def _halt(self, reason: str) -> NoReturn:
        self._coordinator.halt(reason)
        raise NotRunError(f"not run: {reason}")


def _clean_up(store: Store) -> None:
    """Import the rescued reviews of runs that died, and remove their worktrees."""
    import_rescued(store)
    for run in store.unfinished_runs():
        if run.scratch and not store.is_live(run.id):
            clear_leftovers(Path(run.scratch))
