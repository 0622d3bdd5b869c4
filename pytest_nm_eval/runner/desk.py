"""Where an item asks whether to review, and hands its review in. There is one for a whole run."""

import threading
from typing import Protocol

from pytest_nm_eval.grading.judge import JudgeCache
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.replay.replayer import name_of
from pytest_nm_eval.runner.budget import Budget
from pytest_nm_eval.runner.journal import Journal
from pytest_nm_eval.runner.opening import Opening


class Desk(JudgeCache, Protocol):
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


class RunDesk:
    """The controller's desk. Each worker's requests arrive on a thread of its own."""

    def __init__(self, journal: Journal, budget: Budget) -> None:
        self._journal, self._budget = journal, budget
        self._lock = threading.Lock()
        self._opening: Opening | None = None
        self._halted: str | None = None
        self.reviews: dict[str, Review] = {}
        # The error that stopped a candidate, by its name.
        self.stopped: dict[str, str] = {}

    def open(self, opening: Opening) -> None:
        self._opening = opening
        for review in opening.earlier:
            self.reviews[name_of(review)] = review
            self._budget.spend(review)

    @property
    def refusal(self) -> str | None:
        """Why no review may start now, if none may."""
        failure = "the store cannot be written" if self._journal.store_failed else None
        return self._halted or failure or self._budget.exhausted

    def halt(self, reason: str) -> None:
        self._halted = self._halted or reason

    def begin(self, name: str) -> Review | str | None:
        assert self._opening
        with self._lock:
            earlier = self.reviews.get(name)
            if earlier and not earlier.failed:
                return earlier
            candidate = self._opening.replays[name].ready.name
            if candidate in self.stopped:
                return f"{candidate} was stopped"
            return self.refusal

    def record(self, review: Review) -> Review:
        assert self._opening
        with self._lock:
            self._budget.spend(review)
            if review.error_kind == "fatal":
                self.stopped.setdefault(review.candidate, review.error or "")
            review = self._opening.stamped(review)
            if failed := self.reviews.get(name_of(review)):
                review = review.replacing(failed)
            self._journal.add_review(review)
            self.reviews[name_of(review)] = review
            return review

    def charge(self, answer: Review) -> None:
        with self._lock:
            self._budget.spend(answer)

    def verdict(self, key: str) -> bool | None:
        return self._journal.verdict(key)

    def add_verdict(self, key: str, same: bool) -> None:
        self._journal.add_verdict(key, same)
