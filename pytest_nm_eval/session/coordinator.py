"""The coordinator: it permits each review of a run, counts its cost, and stores it."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from pytest_nm_eval.execution.replay import Try, name_of
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.review import Result, Review, Transcript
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
        self._lock = threading.RLock()
        self._halted: str | None = None
        # By candidate: when its vendor will take a request again, and the error that stopped it.
        self._retry_at: dict[str, float] = {}
        self.stopped: dict[str, str] = {}
        self.refused_a_judge = False
        # The judge's verdicts from the baseline file, which is untrusted, so they are never stored.
        self.baseline_verdicts: dict[str, bool] = {}

    def open(self, state: RunState) -> None:
        """Called once, before the first review."""
        self._state, self._breaker = state, CircuitBreaker(state.reviews.values())
        self.budget.spend(*state.reviews.values(), *state.charges)
        # Warn now of the agents that are known to report nothing that a limit could count.
        for name, replays in state.by_candidate.items():
            agent, has_prices = replays[0].ready.agent, self.budget.prices is not None
            has_cost = agent.reports_cost or (agent.reports_tokens and has_prices)
            self.budget.check_reporting(name, agent.reports_tokens, has_cost)

    @property
    def refusal(self) -> str | None:
        """Why no review may start now, if none may."""
        failure = "the store cannot be written" if self.writer.store_failed else None
        return self._halted or failure or self.budget.exhausted

    def halt(self, reason: str) -> None:
        """Let no further review start, and wait for one that another thread is storing."""
        with self._lock:
            self._halted = self._halted or reason

    def begin(self, name: str) -> Permit:
        """What to do about the review of this name."""
        with self._lock:
            earlier, candidate = self._state.reviews.get(name), self._state.replays[name].ready.name
            if earlier and not earlier.failed:
                return Permit(reuse=earlier)
            if stored := self._state.readable.pop(name, None):
                return Permit(stored=stored)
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
            if failed := self._state.reviews.get(name_of(review)):
                review = review.replacing(failed)
            try:
                self._keep(review, made.transcript)
            except KeyboardInterrupt:  # it is paid for, and storing it twice does no harm
                self._keep(review, made.transcript)
                raise
            return review

    def _keep(self, review: Review, transcript: Transcript | None) -> None:
        self.writer.add_review(review, transcript)
        self._state.reviews[name_of(review)] = review

    # A judge calls the four methods below, for its budget and its cache.

    def charge(self, call: ModelCall) -> float:
        call = call.model_copy(update={"run_id": self._state.run.id})
        with self._lock:
            self._state.charges.append(call)
            self.writer.in_store(lambda store: store.add_charge(call))
            return self.budget.spend(call)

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
        if made.agent_gave_up:
            cases = {*(cases if last == error else ()), review.case_id}
            self._streaks[review.candidate] = error, cases
            if len(cases) >= _BREAKER_CASES:
                return f"its reviews of {len(cases)} cases in a row failed alike: {review.error}"
        return None


def _signature(review: Review) -> str:
    return _VARYING_DETAIL.sub("", review.error or "")


class ResultWriter:
    """Writes the store and the ledger. Once the run is open, a failure never raises."""

    def __init__(self, store: Path, ledger: Path | None) -> None:
        self.store, self._ledger = Store(store), ledger
        # Every result so far, in case the ledger is removed and must be written again.
        self._results: list[Result] = []
        # The review id and grader of each ledger line whose score is final, from before resuming.
        self._in_ledger: set[tuple[str, int | str]] = set()
        self.store_failed = False
        # What could not be written, as an ordered set of messages.
        self.errors: dict[str, None] = {}

    def open(self, state: RunState) -> None:
        """Begin or resume a run with the reviews that it already has. Raises NmEvalError."""
        if self._ledger:
            append_to_ledger(self._ledger, [])
            lines = read_ledgers([self._ledger]).results if state.reviews else ()
            self._in_ledger = {_key(line) for line in lines if not lacks_score(line)}
        self.store.hold(state.run.id)
        self.store.add_run(state.run)
        self.store.add_reviews(state.reviews.values())
        if state.finishes_run and state.takes_all_its_reviews:
            self.store.close_run(state.finishes_run)

    def add_review(self, review: Review, transcript: Transcript | None) -> None:
        self.in_store(lambda store: store.add_reviews([review]))
        if self.store_failed:
            try:
                path = rescue(review, self.store.folder)
                error = f"the reviews that the store lacks are in {path}; the next run imports it"
            except NmEvalError as cause:
                error = f"a review could not be kept anywhere: {cause}"
            self.errors[error] = None
        elif transcript:
            self.in_store(lambda store: store.add_transcript(review, transcript))

    def add_results(self, results: Sequence[Result]) -> None:
        """Also restores a store or a ledger that was removed."""
        self.in_store(lambda store: store.add_scores(results))
        if not self._ledger:
            return
        self._results += results
        new = [result for result in results if _key(result) not in self._in_ledger]
        if not self._ledger.exists():
            new, self._in_ledger = self._results, set()
        try:
            append_to_ledger(self._ledger, new)
        except NmEvalError as error:
            self.errors[f"the ledger is incomplete: {error}; resuming completes it"] = None

    def in_store(self, use: Callable[[Store], _Value]) -> _Value | None:
        """What `use` returns, or None once the store has failed."""
        if self.store_failed:
            return None
        try:
            value = use(self.store)
            self.store.restore()  # in case it was removed during the run
        except NmEvalError as error:
            self.store_failed, self.errors[str(error)] = True, None
            return None
        return value


def lacks_score(result: Result) -> bool:
    """Whether a grader or a judge failed on the review, so that resuming asks again."""
    return bool(result.score.ungraded or result.score.judge_error)


def _key(result: Result) -> tuple[str, int | str]:
    return result.review.review_id, result.score.grader_version
