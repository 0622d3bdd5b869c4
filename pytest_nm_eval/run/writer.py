"""What the controller writes as a run goes on: the store and the ledger."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.results.ledger import append_to_ledger, read_ledgers
from pytest_nm_eval.results.rescue import rescue
from pytest_nm_eval.results.store import Store, StoreError


class ResultWriter:
    """Once the run is open, a write that fails raises nothing: it is noted in `troubles`."""

    def __init__(self, store: Path, ledger: Path | None) -> None:
        self._folder, self._ledger = store, ledger
        self._in_ledger: set[tuple[str, int | str]] = set()
        self.store_failed = False
        self.troubles: dict[str, None] = {}

    @cached_property
    def store(self) -> Store:
        return Store(self._folder)

    def open(self, run: Run, reviews: Sequence[Review]) -> None:
        """Begin or take up a run with the reviews it already has. Raises NmEvalError."""
        if self._ledger:
            append_to_ledger(self._ledger, [])
            written = read_ledgers([self._ledger]).results if reviews else []
            self._in_ledger = {_line_key(result) for result in written if not result.score.ungraded}
        self.store.hold(run.id)
        self.store.add_run(run)
        self.store.add_reviews(reviews)

    def add_review(self, review: Review) -> None:
        with self._store_trouble():
            if not self.store_failed:
                self.store.add_reviews([review])
                return
        try:
            path = rescue(review, self._folder)
        except NmEvalError as error:
            self.troubles[f"a review could not be kept anywhere: {error}"] = None
        else:
            then = "" if path.parent == self._folder else f" once it is moved to {self._folder}"
            note = f"the reviews that the store lacks are in {path}; the next run takes it in{then}"
            self.troubles[note] = None

    def add_results(self, results: Sequence[Result]) -> None:
        with self._store_trouble():
            if not self.store_failed:
                self.store.add_scores(results)
        if self._ledger:
            try:
                new = [result for result in results if _line_key(result) not in self._in_ledger]
                append_to_ledger(self._ledger, new)
            except NmEvalError as error:
                self.troubles[f"the ledger is incomplete: {error}; resuming completes it"] = None

    def verdict(self, key: str) -> bool | None:
        with self._store_trouble():
            if not self.store_failed:
                return self.store.verdict(key)
        return None

    def add_verdict(self, key: str, same: bool) -> None:
        with self._store_trouble():
            if not self.store_failed:
                self.store.add_verdict(key, same)

    def mark_finished(self, run: Run) -> None:
        with self._store_trouble():
            if not self.troubles:
                self.store.close_run(run.id)

    def close(self) -> None:
        if "store" in vars(self):
            self.store.close()

    @contextmanager
    def _store_trouble(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.store_failed = True
            self.troubles[str(error)] = None


def _line_key(result: Result) -> tuple[str, int | str]:
    return result.review.review_id, result.score.grader_version
