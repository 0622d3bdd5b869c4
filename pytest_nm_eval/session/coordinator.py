"""Where an item asks whether to review, and hands its review in. There is one for a whole run."""

import re
import threading
import time
from collections.abc import Iterable
from typing import Literal, Protocol

from pytest_nm_eval.execution.asking import Meter
from pytest_nm_eval.execution.replay import Try, name_of
from pytest_nm_eval.grading.judge import JudgeCache
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.session.budget import Budget
from pytest_nm_eval.session.plan import RunState
from pytest_nm_eval.session.writer import ResultWriter

_CASES = 5
# Request ids, clock times and counts differ each time. An HTTP status is a part of the error.
_PASSING_DETAIL = re.compile(r"\b(?![45]\d\d\b)[\w-]*\d[\w-]*")


class Streaks:
    def __init__(self, earlier: Iterable[Review] = ()) -> None:
        # A resumed run tries these first. Were they to count again, it would never get past them.
        self._known = {(name_of(review), _gist(review)) for review in earlier if review.failed}
        # By candidate: the error, and the cases that gave it.
        self._streaks: dict[str, tuple[str, set[str]]] = {}

    def note(self, made: Try) -> str | None:
        """Why the candidate should stop after this try, if it should."""
        review, gist = made.review, _gist(made.review)
        is_retried = review.error_kind == "transient" and not made.agent_gave_up
        # A command has its exit statuses to say what an error means.
        if review.command_fingerprint or is_retried or (name_of(review), gist) in self._known:
            return None
        last, cases = self._streaks.pop(review.candidate, (gist, set()))
        if not made.agent_gave_up:
            return None
        cases = {*(cases if last == gist else ()), review.case_id}
        self._streaks[review.candidate] = gist, cases
        if len(cases) < _CASES:
            return None
        return f"its reviews of {_CASES} cases in a row failed alike: {review.error}"


def _gist(review: Review) -> str:
    return _PASSING_DETAIL.sub("", review.error or "")


class Go(Record):
    """Make the review; but with a `wait`, ask again after so many seconds."""

    kind: Literal["go"] = "go"
    wait: float = 0
    # Its earlier answer, which can now be read, so that no one need be asked.
    stored: Transcript | None = None


class Reuse(Record):
    kind: Literal["reuse"] = "reuse"
    review: Review


class Refuse(Record):
    kind: Literal["refuse"] = "refuse"
    reason: str


Permit = Go | Reuse | Refuse


class Coordinator(JudgeCache, Meter, Protocol):
    def begin(self, name: str) -> Permit:
        """What to do about the review of this name."""
        ...

    def record(self, made: Try) -> Review:
        """The review as a part of the run. It is on disk by the time this returns."""
        ...

    def halt(self, reason: str) -> None:
        """Let no further review start."""
        ...


class RunCoordinator:
    """The controller's coordinator. Each worker's requests arrive on a thread of its own."""

    def __init__(self, writer: ResultWriter, budget: Budget) -> None:
        self.writer, self.budget = writer, budget
        self._lock = threading.Lock()
        self._state: RunState | None = None
        self._halted: str | None = None
        self._streaks = Streaks()
        # By candidate, when its vendor will take a request again.
        self._quiet_until: dict[str, float] = {}
        self.reviews: dict[str, Review] = {}
        # What each answer of a judge cost.
        self.charges: list[ModelCall] = []
        self.refused_a_judge = False
        # They hold for this run only: a baseline is untrusted, so they stay out of the cache.
        self.baseline_verdicts: dict[str, bool] = {}
        # The error that stopped a candidate, by its name.
        self.stopped: dict[str, str] = {}

    def open(self, state: RunState) -> None:
        self._state, self._streaks = state, Streaks(state.earlier)
        self.reviews = {name_of(review): review for review in state.earlier}
        self.charges = list(state.charges)
        for review in state.earlier:
            self.budget.spend(review)
        for call in state.charges:
            self.budget.spend(call)

    @property
    def refusal(self) -> str | None:
        """Why no review may start now, if none may."""
        failure = "the store cannot be written" if self.writer.store_failed else None
        return self._halted or failure or self.budget.exhausted

    def halt(self, reason: str) -> None:
        self._halted = self._halted or reason

    def begin(self, name: str) -> Permit:
        assert self._state
        with self._lock:
            earlier = self.reviews.get(name)
            if earlier and not earlier.failed:
                return Reuse(review=earlier)
            if stored := self._state.readable.pop(name, None):
                return Go(stored=stored)
            candidate = self._state.replays[name].ready.name
            if reason := f"{candidate} was stopped" if candidate in self.stopped else self.refusal:
                return Refuse(reason=reason)
            return Go(wait=max(0, self._quiet_until.get(candidate, 0) - time.monotonic()))

    def record(self, made: Try) -> Review:
        assert self._state
        with self._lock:
            review, candidate = self._state.stamped(made.review), made.review.candidate
            self.budget.spend(review)
            fatal = review.error_kind == "fatal"
            if reason := (review.error or "it cannot run") if fatal else self._streaks.note(made):
                self.stopped.setdefault(candidate, reason)
            until = time.monotonic() + made.wait
            self._quiet_until[candidate] = max(until, self._quiet_until.get(candidate, 0))
            if failed := self.reviews.get(name_of(review)):
                review = review.replacing(failed)
            self.writer.add_review(review, made.transcript)
            self.reviews[name_of(review)] = review
            return review

    def charge(self, call: ModelCall) -> None:
        assert self._state
        with self._lock:
            self.budget.spend(call)
            self.charges.append(call.model_copy(update={"run_id": self._state.run.id}))
            self.writer.add_charge(self.charges[-1])

    def why_not_ask(self) -> str | None:
        reason = self.budget.exhausted
        self.refused_a_judge |= reason is not None
        return reason

    def verdict(self, key: str) -> bool | None:
        known = self.baseline_verdicts.get(key)
        return self.writer.verdict(key) if known is None else known

    def add_verdict(self, key: str, same: bool) -> None:
        self.writer.add_verdict(key, same)
