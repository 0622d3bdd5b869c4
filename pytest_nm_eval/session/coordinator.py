"""The coordinator: it permits each review of a run, counts its cost, and stores it."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.replay import Try, name_of
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review, Run, Transcript
from pytest_nm_eval.session.budget import Budget
from pytest_nm_eval.session.options import Options
from pytest_nm_eval.session.resuming import RunState
from pytest_nm_eval.store.ledger import append_to_ledger, read_ledgers
from pytest_nm_eval.store.sqlite import Store, rescue

_BREAKER_CASES = 5
# Ids, times and counts, ignored when errors are compared. HTTP 4xx and 5xx codes still count.
_VARYING_DETAIL = re.compile(r"\b(?![45]\d\d\b)[\w-]*\d[\w-]*")

_Value = TypeVar("_Value")


class Permit(Record):
    """The answer to a request to make a review. With no field set, it is "go ahead"."""

    # Ask again after so many seconds.
    wait: float = 0
    # A stored answer that failed to parse before and parses now, so no new call is needed.
    stored: Transcript | None = None
    # With either of these, no review is to be made.
    reuse: Review | None = None
    refusal: str | None = None


class Coordinator:
    """Lives in the main pytest process. Each xdist worker calls it from a separate thread."""

    def __init__(self, options: Options) -> None:
        self.writer, self.budget = ResultWriter(options.store, options.ledger), Budget(options)
        self._lock = threading.Lock()
        self._halted: str | None = None
        # By candidate, when its vendor will take a request again.
        self._retry_at: dict[str, float] = {}
        self.reviews: dict[str, Review] = {}
        # The calls that judges were paid for.
        self.charges: list[ModelCall] = []
        self.refused_a_judge = False
        # The judge's verdicts from the baseline file, which is untrusted, so they are never stored.
        self.baseline_verdicts: dict[str, bool] = {}
        # The error that stopped a candidate, by its name.
        self.stopped: dict[str, str] = {}

    def open(self, state: RunState) -> None:
        """Called once, before the first review."""
        self._state, self._breaker = state, CircuitBreaker(state.earlier)
        self.reviews = {name_of(review): review for review in state.earlier}
        self.charges = list(state.charges)
        paid: list[Review | ModelCall] = [*state.earlier, *state.charges]
        for each in paid:
            self.budget.spend(each)

    @property
    def refusal(self) -> str | None:
        """Why no review may start now, if none may."""
        failure = "the store cannot be written" if self.writer.store_failed else None
        return self._halted or failure or self.budget.exhausted

    def halt(self, reason: str) -> None:
        """Let no further review start."""
        self._halted = self._halted or reason

    def begin(self, name: str) -> Permit:
        """What to do about the review of this name."""
        with self._lock:
            earlier = self.reviews.get(name)
            if earlier and not earlier.failed:
                return Permit(reuse=earlier)
            if stored := self._state.readable.pop(name, None):
                return Permit(stored=stored)
            candidate = self._state.replays[name].ready.name
            if reason := f"{candidate} was stopped" if candidate in self.stopped else self.refusal:
                return Permit(refusal=reason)
            return Permit(wait=max(0, self._retry_at.get(candidate, 0) - time.monotonic()))

    def record(self, made: Try) -> Review:
        """The review as a part of the run. It is on disk by the time this returns."""
        with self._lock:
            review, candidate = self._state.in_this_run(made.review), made.review.candidate
            self.budget.spend(review)
            if self._state.what_changed(review):
                # The case or reviewer changed mid-run. Store the review, but do not count it.
                self.writer.add_review(review, made.transcript)
                return review
            fatal = review.error_kind == "fatal"
            if reason := (review.error or "it cannot run") if fatal else self._breaker.note(made):
                self.stopped.setdefault(candidate, reason)
            until = time.monotonic() + made.wait
            self._retry_at[candidate] = max(until, self._retry_at.get(candidate, 0))
            if failed := self.reviews.get(name_of(review)):
                review = review.replacing(failed)
            self.writer.add_review(review, made.transcript)
            self.reviews[name_of(review)] = review
            return review

    def charge(self, call: ModelCall) -> None:
        with self._lock:
            self.budget.spend(call)
            self.charges.append(call.model_copy(update={"run_id": self._state.run.id}))
            self.writer.in_store(lambda store: store.add_charge(self.charges[-1]))

    def why_not_ask(self) -> str | None:
        reason = self.budget.exhausted
        self.refused_a_judge |= reason is not None
        return reason

    def verdict(self, key: str) -> bool | None:
        known = self.baseline_verdicts.get(key)
        return self.writer.in_store(lambda store: store.verdict(key)) if known is None else known

    def add_verdict(self, key: str, same: bool) -> None:
        self.writer.in_store(lambda store: store.add_verdict(key, same))


class CircuitBreaker:
    """Stops a candidate whose agent gave the same error on five cases in a row."""

    def __init__(self, earlier: Iterable[Review] = ()) -> None:
        # Earlier failures are ignored: a resumed run retries them first and would stop at once.
        self._known = {(name_of(review), _signature(review)) for review in earlier if review.failed}
        # By candidate: the error, and the cases that gave it.
        self._streaks: dict[str, tuple[str, set[str]]] = {}

    def note(self, made: Try) -> str | None:
        """Why the candidate should stop after this try, if it should."""
        review, error = made.review, _signature(made.review)
        is_retried = review.error_kind == "transient" and not made.agent_gave_up
        # A user's own command is exempt, since it can stop its candidate by its exit status.
        if review.command_fingerprint or is_retried or (name_of(review), error) in self._known:
            return None
        last, cases = self._streaks.pop(review.candidate, (error, set()))
        if not made.agent_gave_up:
            return None
        cases = {*(cases if last == error else ()), review.case_id}
        self._streaks[review.candidate] = error, cases
        if len(cases) < _BREAKER_CASES:
            return None
        return f"its reviews of {_BREAKER_CASES} cases in a row failed alike: {review.error}"


def _signature(review: Review) -> str:
    return _VARYING_DETAIL.sub("", review.error or "")


class ResultWriter:
    """Writes the store and the ledger. Once the run is open, failures only go to `errors`."""

    def __init__(self, store: Path, ledger: Path | None) -> None:
        self._folder, self._ledger = store, ledger
        self._in_ledger: set[tuple[str, int | str]] = set()
        self._ledger_was_removed = False
        self.store_failed = False
        self.errors: dict[str, None] = {}
        # Problems that were repaired.
        self.notes: dict[str, None] = {}

    @cached_property
    def store(self) -> Store:
        return Store(self._folder)

    def open(self, run: Run, reviews: Sequence[Review]) -> None:
        """Begin or resume a run with the reviews it already has. Raises NmEvalError."""
        if self._ledger:
            append_to_ledger(self._ledger, [])
            self._in_ledger = _keys_in(self._ledger) if reviews else set()
        self.store.hold(run.id)
        self.store.add_run(run)
        self.store.add_reviews(reviews)

    def add_review(self, review: Review, transcript: Transcript | None = None) -> None:
        self.in_store(lambda store: store.add_reviews([review]))
        if not self.store_failed:
            if transcript:
                self.in_store(lambda store: store.add_transcript(review, transcript))
            return
        try:
            path = rescue(review, self._folder)
            error = f"the reviews that the store lacks are in {path}; the next run imports it"
        except NmEvalError as cause:
            error = f"a review could not be kept anywhere: {cause}"
        self.errors[error] = None

    def add_results(self, results: Sequence[Result]) -> None:
        self.in_store(lambda store: store.add_scores(results))
        if self._ledger and not self._ledger.exists():
            self._in_ledger, self._ledger_was_removed = set(), True
        self._append(results)

    def finish(self, run: Run, results: Sequence[Result], *, is_whole: bool) -> None:
        """Restore a removed store or ledger, and close the run if nothing is left to do."""
        if self._ledger and (self._ledger_was_removed or not self._ledger.exists()):
            self.notes[f"{self._ledger} was removed during the run; it has this run again"] = None
            self._in_ledger = _keys_in(self._ledger) if self._ledger.exists() else set()
            self._append(results)
        closes = is_whole and not self.errors
        self.in_store(lambda store: store.close_run(run.id) if closes else None)

    def close(self) -> None:
        if "store" in vars(self):
            self.store.close()

    def _append(self, results: Iterable[Result]) -> None:
        if self._ledger:
            try:
                new = [result for result in results if _line_key(result) not in self._in_ledger]
                append_to_ledger(self._ledger, new)
            except NmEvalError as error:
                self.errors[f"the ledger is incomplete: {error}; resuming completes it"] = None

    def in_store(self, use: Callable[[Store], _Value]) -> _Value | None:
        """What `use` returns, or None once the store has failed."""
        if self.store_failed:
            return None
        try:
            value = use(self.store)
            if self.store.restore():
                self.notes[f"{self._folder} was removed during the run, and is put back"] = None
        except NmEvalError as error:
            self.store_failed = True
            self.errors[str(error)] = None
            return None
        return value


def _keys_in(ledger: Path) -> set[tuple[str, int | str]]:
    """The review id and grader of each line whose score is final, and so is not written again."""
    results = read_ledgers([ledger]).results
    return {_line_key(r) for r in results if not (r.score.ungraded or r.score.judge_error)}


def _line_key(result: Result) -> tuple[str, int | str]:
    return result.review.review_id, result.score.grader_version
