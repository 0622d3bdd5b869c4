"""A run: the controller's session from its start to its end, and getting one review for an item."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.corpus.sample import read_sample
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import tries
from pytest_nm_eval.execution.layers import prepare
from pytest_nm_eval.execution.replay import NoRoomError, Replay, Replayer, Try
from pytest_nm_eval.execution.worktree import clear_leftovers
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.session.coordinator import (
    Coordinator,
    Go,
    Permit,
    Refuse,
    Reuse,
    RunCoordinator,
)
from pytest_nm_eval.session.ending import Gating, RunEnding
from pytest_nm_eval.session.judge import baseline_verdicts
from pytest_nm_eval.session.plan import Plan
from pytest_nm_eval.session.resuming import (
    NOTHING_TO_RESUME,
    RunState,
    mention_unfinished,
    new_state,
    resume,
)
from pytest_nm_eval.store.sqlite import Store, import_rescued
from pytest_nm_eval.text import counted

# How often a waiting worker asks whether the run still wants its review.
_LONGEST_SLEEP_SECONDS = 5


class Selection(Record):
    """Which of the plan's reviews a run is about, by name."""

    # Those that the user chose.
    chosen: tuple[str, ...]
    # Those of them that have an item: fewer in a retry of what failed.
    due: tuple[str, ...]
    # How the user chose, if that was not by the set or by paths.
    filters: tuple[str, ...] = ()


class RunSession:
    """The whole run, in the one process that stores and judges its results."""

    def __init__(
        self, plan: Plan, coordinator: RunCoordinator, watch: Callable[[Result], None]
    ) -> None:
        """`watch` is given each result once it is stored."""
        self.plan, self.coordinator, self._watch = plan, coordinator, watch
        self._writer, self._gating = coordinator.writer, Gating(plan)
        if plan.grader_choice.judges:
            coordinator.baseline_verdicts = baseline_verdicts(plan.settings)
        self.state: RunState | None = None
        self.store: Store | None = None
        self._sample = read_sample(Corpus(plan.settings.corpus))
        self._due: Sequence[str] = ()
        # By name, one for each grader.
        self._results: dict[str, list[Result]] = {}

    def open(
        self, selection: Selection, temporary: Path | None, packed: Callable[[int, int], None]
    ) -> RunState:
        """Start the run or, without a folder for worktrees, only look at it. Raises NmEvalError."""
        plan, settings = self.plan, self.plan.settings
        chosen = [plan.replays[name] for name in selection.chosen]
        state = new_state(chosen, [g.version for g in plan.graders], self._subset(selection))
        state.notes += plan.notes
        writes = temporary is not None and bool(state.replays)
        is_retry = len(selection.due) < len(selection.chosen)
        if is_retry:
            planned = counted(len(state.replays), "review")
            state.notes.append(f"this retries a part of a run, and is judged on all its {planned}")
        if Store.exists(settings.store):
            self.store = store = self._writer.store
            if writes:
                _clean_up(store)
            (resume if settings.resume or is_retry else mention_unfinished)(state, store)
        elif settings.resume:
            state.notes.append(NOTHING_TO_RESUME)
        self._gating.check(state)
        if temporary and writes:
            due = set(selection.due)
            cases = {each.case.id: each.case for each in state.to_make() if each.name in due}
            prepare(list(cases.values()), packed)
            self._begin(state, temporary)
        self.coordinator.open(state)
        self.state, self._due = state, selection.due
        return state

    def to_make(self) -> list[Replay]:
        """The reviews that this run's items will have to pay for."""
        due = set(self._due)
        return (
            [replay for replay in self.state.to_make() if replay.name in due] if self.state else []
        )

    def watch_gate(self) -> None:
        """Get ready to stop early, which may cost a judge's fee."""
        if self.state and self.state.replays and not self.coordinator.refusal:
            self._gating.watch(self.state)

    def take(self, name: str, scores: Sequence[Score]) -> None:
        """Keep the scores that an item gave to its review."""
        case, review = self.plan.replays[name].case, self.coordinator.reviews[name]
        view = self.plan.view(case)
        review = self.plan.with_echo(review)
        self._keep(name, [Result(review, case.gold, score, view) for score in scores])
        if reason := self._gating.observe(self._results[name][0]):
            self.coordinator.halt(f"the gate has surely failed: {reason}")

    def end(self) -> RunEnding:
        state, coordinator = self.state, self.coordinator
        assert state
        for name, review in list(coordinator.reviews.items()):
            known = self._results.get(name)
            if not known or known[0].review.review_id != review.review_id:
                self._keep(name, self.plan.graded(review, free=True))
        by_name = {name: self._results[name] for name in state.replays if name in self._results}
        results = [result for own in by_name.values() for result in own]
        verdict = self._gating.judge([own[0] for own in by_name.values()], state)
        report = summarize(
            results,
            prices=coordinator.budget.prices,
            sample=self._sample,
            max_noise=self.plan.settings.max_noise,
            calls=coordinator.charges,
        )
        ending = RunEnding(
            state=state,
            deciding={name: own[0] for name, own in by_name.items()},
            report=report,
            verdict=verdict,
            stopped=coordinator.stopped,
            refusal=coordinator.refusal,
            write_errors=self._writer.errors,
            due=self._due,
            refused_a_judge=coordinator.refused_a_judge,
        )
        if path := self.plan.settings.html:
            self._write_html(path, results, ending)
        if state.replays:
            self._writer.finish(state.run, results, is_whole=ending.is_whole)
        return ending

    def _subset(self, selection: Selection) -> str:
        settings = self.plan.settings
        ways = [f"the set {settings.cases}"] if settings.cases != "all" else []
        if settings.names:
            ways.append(counted(len(settings.names), "path"))
        if len(selection.chosen) < len(self.plan.replays):
            ways += selection.filters or ["a plugin's choice of items"]
        return " and ".join(ways)

    def _begin(self, state: RunState, temporary: Path) -> None:
        settings, store = self.plan.settings, self._writer.store
        places = {
            "corpus": store.relative(Corpus(settings.corpus)),
            "baseline": os.path.relpath(settings.baseline, settings.store)
            if settings.baseline
            else "",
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
                prices=self.coordinator.budget.prices,
                sample=self._sample,
                max_noise=self.plan.settings.max_noise,
                find_transcript=self._writer.transcript,
            )
        except NmEvalError as error:
            self._writer.errors[f"the HTML report was not written: {error}"] = None
        else:
            ending.html = path


class Reviewed(NamedTuple):
    # One for each grader.
    results: list[Result]
    # The worktree, if a failure left one to look at.
    kept: Path | None


class ReviewRunner:
    """Gets a review from an earlier run or from a reviewer, in the process that runs the items."""

    def __init__(self, plan: Plan, coordinator: Coordinator, temporary: Path) -> None:
        self._plan, self._coordinator = plan, coordinator
        settings = plan.settings
        self._corpus = Corpus(settings.corpus)
        self._replayer = Replayer(
            temporary / settings.worktree_prefix,
            timeout=settings.timeout,
            hidden=(settings.corpus, settings.store),
            add_echo=plan.with_echo,
            keeps_transcripts=settings.transcripts == "on",
        )

    def close(self) -> None:
        self._replayer.close()

    def run(self, replay: Replay) -> Reviewed | Refuse:
        """The last try's review, graded, or why no try may start."""
        review: Review | None = None
        kept = None
        for may_retry in tries(self._plan.settings.retries):
            permit = self._permit(replay)
            if isinstance(permit, Go):
                if reason := self._what_changed(replay):
                    return self._halt(reason)
                try:
                    review, kept = self._replayer.try_once(
                        replay,
                        partial(self._record, replay.case),
                        may_retry=may_retry,
                        stored=permit.stored,
                    )
                except NoRoomError as error:
                    return self._halt(str(error))
                planned = (replay.case.code_fingerprint, replay.ready.command_fingerprint)
                if (review.code_fingerprint, review.command_fingerprint) != planned:
                    return self._halt(self._what_changed(replay) or f"{replay.name} was edited")
                if review.error_kind == "transient":
                    continue
            elif isinstance(permit, Reuse):
                review = permit.review
            elif review is None:
                return permit
            break
        assert review
        return Reviewed(self._plan.graded(review), kept)

    def _what_changed(self, replay: Replay) -> str | None:
        if _has_changed(replay.case, self._corpus):
            return f"the case {replay.case.id} has changed during the run"
        return replay.ready.changed()

    def _record(self, case: Case, made: Try) -> Review:
        if _has_changed(case, self._corpus):
            # It may have seen either version of the code, so it must pool with neither.
            unknown = fingerprint(case.code_fingerprint, made.review.review_id)
            review = made.review.model_copy(update={"code_fingerprint": unknown})
            made = made.model_copy(update={"review": review})
        return self._coordinator.record(made)

    def _halt(self, reason: str) -> Refuse:
        self._coordinator.halt(reason)
        return Refuse(reason=reason)

    def _permit(self, replay: Replay) -> Permit:
        while isinstance(permit := self._coordinator.begin(replay.name), Go) and permit.wait:
            time.sleep(min(permit.wait, _LONGEST_SLEEP_SECONDS))
        return permit


def _has_changed(case: Case, corpus: Corpus) -> bool:
    """Only a written case can change, since its code is read from its folder at each checkout."""
    if not case.is_written:
        return False
    try:
        now = read_case(corpus, case.folder, as_unlabeled=True)
    except NmEvalError:
        return True
    return now.code_fingerprint != case.code_fingerprint


def _clean_up(store: Store) -> None:
    """Import the rescued reviews of runs that died, and remove their worktrees."""
    import_rescued(store)
    for run in store.unfinished_runs():
        if run.scratch and not store.is_live(run.id):
            clear_leftovers(Path(run.scratch))
