"""One run, from the plugin to the review.

1. The plugin makes a `RunPlan`, and gives pytest an item for each of its reviews.
2. After collection, a `RunSession` finds the reviews to reuse and checks the baseline.
3. Each item calls `ReviewRunner.run`, perhaps in an xdist worker. That asks the `Coordinator` for a
   permit, makes the review, has the coordinator store it, and grades it.
4. The item's report carries its scores to `RunSession.take`.
5. `RunSession.end` works out the figures and the gate's verdict.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pytest_nm_eval.analysis.gate.baseline import CurrentCase
from pytest_nm_eval.analysis.gate.early_stop import EarlyStop
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedRun
from pytest_nm_eval.analysis.gate.verdict import GateVerdict, parse_floors
from pytest_nm_eval.analysis.summary import Report, ReportOptions, summarize
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.corpus.verdicts import read_sample
from pytest_nm_eval.execution.agent import tries
from pytest_nm_eval.execution.layers import prepare
from pytest_nm_eval.execution.replay import NoRoomError, Replay, Replayer, Try
from pytest_nm_eval.execution.worktree import Worktrees, clear_leftovers
from pytest_nm_eval.grading.judge import verdicts_of
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Result, Review, Transcript
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.session.coordinator import Coordinator, Permit, lacks_score
from pytest_nm_eval.session.options import Options
from pytest_nm_eval.session.resuming import RunState, Selection, mention_unfinished, resume
from pytest_nm_eval.session.run_plan import RunPlan
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.store.sqlite import Store, import_rescued

# The exit statuses of pytest that a run may change.
_OK, _FAILED, _CUT_SHORT, _NOTHING_GRADED = 0, 1, 2, 5
# How often a waiting worker asks whether the run still wants its review.
_LONGEST_SLEEP_SECONDS = 5


class RunSession:
    """The whole run, in the one process that stores and judges its results."""

    def __init__(self, plan: RunPlan, coordinator: Coordinator, selection: Selection) -> None:
        """Look at the run, without starting it. Raises NmEvalError."""
        self.plan, self.coordinator, self._writer = plan, coordinator, coordinator.writer
        settings, self.state = plan.settings, RunState(plan, selection)
        # Each review's name by its item's id, which other pytest plugins may have changed.
        self.names = selection.items
        self.notes = list(plan.notes())
        # By the review's name, its result under each grader.
        self.results: dict[str, list[Result]] = {}
        # Known once the run has ended.
        self.report: Report | None = None
        self.verdict: GateVerdict | None = None
        self.html: Path | None = None
        self._early_stops: dict[str, EarlyStop] = {}
        self._stopped_early = False
        self._sample = read_sample(Corpus(settings.corpus))

        store = self._writer.store
        # With `--lf`, pytest runs only the items that failed, so the other reviews are reused.
        if settings.resume or len(selection.items) < len(selection.chosen):
            self.notes += resume(self.state, store)
        else:
            self.notes += mention_unfinished(self.state, store)
        due = set(self.names.values())
        self.to_make = [replay for replay in self.state.missing() if replay.name in due]
        coordinator.open(self.state)
        self._gate = self._checked_gate() if settings.gated else None

    def start(self, temporary: Path, packed: Callable[[int, int], None]) -> None:
        """Get ready for the first review. `temporary` is for worktrees. Raises NmEvalError."""
        settings, state = self.plan.settings, self.state
        prepare(list({replay.case.id: replay.case for replay in self.to_make}.values()), packed)
        baseline = os.path.relpath(settings.baseline, settings.store) if settings.baseline else ""
        corpus = self._writer.store.relative(Corpus(settings.corpus))
        places = {"corpus": corpus, "scratch": str(temporary / settings.worktree_prefix)}
        state.run = state.run.model_copy(update={**places, "baseline": baseline})
        self._writer.open(state)
        if self._gate and settings.stop_early and not self.coordinator.refusal:
            # This scores the baseline, for which a judge is paid.
            grader, plan = self.plan.graders[0], self._as_planned()
            self._early_stops = {c: EarlyStop(self._gate, grader, plan, c) for c in plan.cases}

    def take(self, name: str, scores: Sequence[Score]) -> list[Result]:
        """Store the scores that an item gave to its review."""
        review = self.plan.with_echo(self.state.reviews[name])
        view = self.plan.view(review.case_id)
        results = [Result(review, view.case.gold, score, view) for score in scores]
        self._writer.add_results(results)
        # Only now, so that `end` writes them if Ctrl-C came in between.
        self.results[name] = results
        if (stop := self._early_stops.get(review.candidate)) and (why := stop.observe(results[0])):
            self._stopped_early = True
            self.coordinator.halt(f"the gate has surely failed: {review.candidate}: {why}")
        return results

    def end(self) -> list[Result]:
        """Judge the run and write its page. Returns the results that no item had reported."""
        state, settings, late = self.state, self.plan.settings, list[Result]()
        for name, review in list(state.reviews.items()):
            known = self.results.get(name)
            if not known or known[0].review.review_id != review.review_id:
                self.results[name] = self.plan.graded(review, free=True)
                late += self.results[name]
        if state.replays:
            self._writer.add_results(late)
        # In the plan's order, so that the report is the same with any number of workers.
        self.results = {name: self.results[name] for name in state.replays if name in self.results}
        self.verdict = self._judge(self._gate) if self._gate else None
        results = [result for own in self.results.values() for result in own]
        options = ReportOptions(self.coordinator.budget.prices, settings.max_noise, self._sample)
        self.report = summarize(results, options, state.charges)
        if settings.html:
            self._write_html(settings.html, self.report.with_notes(*self.shortfalls()))
        if state.replays and self.is_whole:
            self._writer.in_store(lambda store: store.close_run(state.run.id))
        return late

    @property
    def deciding(self) -> list[Result]:
        """Each review's result under the first grader, which decides outcomes."""
        return [results[0] for results in self.results.values()]

    @property
    def is_whole(self) -> bool:
        """Whether resuming would have nothing to do."""
        return not (self.shortfalls() or any(result.review.failed for result in self.deciding))

    def shortfalls(self) -> list[str]:
        """What the run lacks and why, a sentence each."""
        stopped, refusal = self.coordinator.stopped, self.coordinator.refusal
        lines = [f"{name} was stopped: {error}" for name, error in stopped.items()]
        why = f": {refusal}" if refusal else ""
        if not_run := len(self.state.replays) - len(self.results):
            lines.append(f"{counted(not_run, 'review')} not run{why}")
        if ungraded := sum(map(lacks_score, self.deciding)):
            why = why if self.coordinator.refused_a_judge else ""
            lines.append(f"{counted(ungraded, 'review')} not fully graded{why}")
        return [*lines, *self._writer.errors]

    def exit_status(self, status: int, failed_items: int) -> int:
        """The run's exit status, given the one that pytest arrived at."""
        if status not in (_OK, _FAILED, _CUT_SHORT, _NOTHING_GRADED):
            return status
        results = self.deciding
        if self.verdict and not self.verdict.passed:
            return _FAILED
        # If nothing was reviewed, the failures are collection errors of ordinary tests.
        if failed_items and (results or status == _FAILED):
            return _FAILED
        if (
            any(replay.name not in self.results for replay in self.to_make)
            or (self.coordinator.refused_a_judge and any(map(lacks_score, results)))
            or self._writer.errors
            or any(result.review.failed for result in results)
            or status == _CUT_SHORT
        ):
            return _CUT_SHORT
        # A passed gate is enough, even if every item is pending, as the baseline's may be too.
        if self.verdict:
            return _OK
        if any(result.score.judge_error for result in results):
            return _FAILED
        is_graded = any(r.outcome != "pending" or r.score.open_pairs for r in results)
        return _OK if is_graded else _NOTHING_GRADED

    def _checked_gate(self) -> Gate:
        """Raises NmEvalError if the baseline cannot judge the selected reviews."""
        plan = self.plan
        gate, notes = read_gate(plan.settings)
        if plan.grader_choice.judges:
            # Reuse the baseline's judge verdicts, so a finding is judged alike on both sides.
            for result in gate.baseline or ():
                self.coordinator.baseline_verdicts.update(verdicts_of(result))
        self.notes += notes + gate.check_plan(self._as_planned(), plan.free(plan.graders[0]))
        return gate

    def _as_planned(self) -> PlannedRun:
        """The run with its cases as they are now."""
        state, briefs, repeats = self.state, self.plan.briefs, self.plan.settings.repeats
        now = {
            c.id: CurrentCase(c.gold, c.code_fingerprint, briefs[c.id].fingerprint, GitCaseView(c))
            for c in self.plan.cases.values()
        }
        cases = {n: {r.case.id: now[r.case.id] for r in rs} for n, rs in state.by_candidate.items()}
        return PlannedRun(cases, repeats, state.reviews.values(), state.run.subset)

    def _judge(self, gate: Gate) -> GateVerdict:
        run, cut_short = self.state.run, len(self.results) < len(self.state.replays)
        # A run cut short fails whatever a judge would say of the baseline, so none is paid.
        grader = self.plan.free(self.plan.graders[0]) if cut_short else self.plan.graders[0]
        # Add candidates that have no recorded review at all, so that they fail and do not vanish.
        planned = dict.fromkeys(self.state.unrecorded, 0) | run.planned
        early = self._stopped_early and cut_short
        return gate.judge(self.deciding, grader, planned, stopped_early=early, subset=run.subset)

    def _write_html(self, path: Path, report: Report) -> None:
        from pytest_nm_eval.report.html.page import write_html

        def transcript_of(review: Review) -> Transcript | None:
            return self._writer.in_store(lambda store: store.transcript(review))

        try:
            write_html(path, report, self.verdict, find_transcript=transcript_of)
            self.html = path
        except NmEvalError as error:
            self._writer.errors[f"the HTML report was not written: {error}"] = None


def recover_dead_runs(store: Store) -> None:
    """Import the reviews that dead runs left outside the store, and remove their worktrees."""
    import_rescued(store)
    for run in store.unfinished_runs():
        if run.scratch and not store.is_live(run.id):
            clear_leftovers(Path(run.scratch))


def read_gate(options: Options) -> tuple[Gate, list[str]]:
    """The gate that the options set, with notes on its baseline's file."""
    baseline, notes = read_ledgers([options.baseline]) if options.baseline else (None, [])
    gate = Gate(
        baseline=baseline,
        max_drop=options.max_drop,
        floors=parse_floors(options.fail_under),
        max_noise=options.max_noise,
    )
    return gate, notes


class NotRunError(Exception):
    """An item gets no review. The message is the reason that pytest shows for the skip."""


class ReviewRunner:
    """Gets a review from an earlier run or from a reviewer, in the process that runs the items."""

    def __init__(self, plan: RunPlan, coordinator: Coordinator, temporary: Path) -> None:
        self._plan, self._coordinator = plan, coordinator
        self.worktrees = Worktrees(temporary / plan.settings.worktree_prefix)
        self._replayer = Replayer(self.worktrees, plan.with_echo, plan.settings.transcripts == "on")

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
            now = read_case(Corpus(self._plan.settings.corpus), case.folder, as_unlabeled=True)
            if now.code_fingerprint == case.code_fingerprint:
                return None
        return f"the case {case.id} has changed during the run"

    def _halt(self, reason: str) -> NoReturn:
        self._coordinator.halt(reason)
        raise NotRunError(f"not run: {reason}")
