"""Where an item asks whether to review, and hands its review in. There is one for a whole run."""

import threading
from typing import Protocol

from pytest_nm_eval.grading.judge import JudgeCache
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.replay.replayer import name_of
from pytest_nm_eval.run.budget import Budget
from pytest_nm_eval.run.state import RunState
from pytest_nm_eval.run.writer import ResultWriter


class Coordinator(JudgeCache, Protocol):
    def begin(self, name: str) -> Review | str | None:
        """The replay's earlier review to reuse, or why it must not start, or None to go ahead."""
        ...

    def record(self, review: Review) -> Review:
        """The review as a part of the run. It is on disk by the time this returns."""
        ...

    def halt(self, reason: str) -> None:
        """Let no further review start."""
        ...

    def charge(self, answer: Review) -> None:
        """Count a judge's answer toward the budget."""
        ...


class RunCoordinator:
    """The controller's coordinator. Each worker's requests arrive on a thread of its own."""

    def __init__(self, writer: ResultWriter, budget: Budget) -> None:
        self._writer, self._budget = writer, budget
        self._lock = threading.Lock()
        self._state: RunState | None = None
        self._halted: str | None = None
        self.reviews: dict[str, Review] = {}
        # The error that stopped a candidate, by its name.
        self.stopped: dict[str, str] = {}

    def open(self, state: RunState) -> None:
        self._state = state
        for review in state.earlier:
            self.reviews[name_of(review)] = review
            self._budget.spend(review)

    @property
    def refusal(self) -> str | None:
        """Why no review may start now, if none may."""
        failure = "the store cannot be written" if self._writer.store_failed else None
        return self._halted or failure or self._budget.exhausted

    def halt(self, reason: str) -> None:
        self._halted = self._halted or reason

    def begin(self, name: str) -> Review | str | None:
        assert self._state
        with self._lock:
            earlier = self.reviews.get(name)
            if earlier and not earlier.failed:
                return earlier
            candidate = self._state.replays[name].ready.name
            if candidate in self.stopped:
                return f"{candidate} was stopped"
            return self.refusal

    def record(self, review: Review) -> Review:
        assert self._state
        with self._lock:
            self._budget.spend(review)
            if review.error_kind == "fatal":
                self.stopped.setdefault(review.candidate, review.error or "")
            review = self._state.stamped(review)
            if failed := self.reviews.get(name_of(review)):
                review = review.replacing(failed)
            self._writer.add_review(review)
            self.reviews[name_of(review)] = review
            return review

    def charge(self, answer: Review) -> None:
        with self._lock:
            self._budget.spend(answer)

    def verdict(self, key: str) -> bool | None:
        return self._writer.verdict(key)

    def add_verdict(self, key: str, same: bool) -> None:
        self._writer.add_verdict(key, same)
