"""What the controller writes as a run goes on: the store and the ledger."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.store.ledger import append_to_ledger, read_ledgers
from pytest_nm_eval.store.sqlite import Store, rescue

_Value = TypeVar("_Value")


class ResultWriter:
    """Once the run is open, a write that fails raises nothing: it is noted in `troubles`."""

    def __init__(self, store: Path, ledger: Path | None) -> None:
        self._folder, self._ledger = store, ledger
        self._in_ledger: set[tuple[str, int | str]] = set()
        self._ledger_was_removed = False
        self.store_failed = False
        self.troubles: dict[str, None] = {}
        # What went wrong, and was mended.
        self.notes: dict[str, None] = {}

    @cached_property
    def store(self) -> Store:
        return Store(self._folder)

    def open(self, run: Run, reviews: Sequence[Review]) -> None:
        """Begin or take up a run with the reviews it already has. Raises NmEvalError."""
        if self._ledger:
            append_to_ledger(self._ledger, [])
            self._in_ledger = _keys_in(self._ledger) if reviews else set()
        self.store.hold(run.id)
        self.store.add_run(run)
        self.store.add_reviews(reviews)

    def add_review(self, review: Review, transcript: Transcript | None = None) -> None:
        self._in_store(lambda store: store.add_reviews([review]))
        if not self.store_failed:
            if transcript:
                self._in_store(lambda store: store.add_transcript(review, transcript))
            return
        try:
            path = rescue(review, self._folder)
        except NmEvalError as error:
            self.troubles[f"a review could not be kept anywhere: {error}"] = None
        else:
            note = f"the reviews that the store lacks are in {path}; the next run takes it in"
            self.troubles[note] = None

    def add_results(self, results: Sequence[Result]) -> None:
        self._in_store(lambda store: store.add_scores(results))
        if self._ledger and not self._ledger.exists():
            self._in_ledger, self._ledger_was_removed = set(), True
        self._append(results)

    def add_charge(self, call: ModelCall) -> None:
        self._in_store(lambda store: store.add_charge(call))

    def transcript(self, review: Review) -> Transcript | None:
        return self._in_store(lambda store: store.transcript(review))

    def verdict(self, key: str) -> bool | None:
        return self._in_store(lambda store: store.verdict(key))

    def add_verdict(self, key: str, same: bool) -> None:
        self._in_store(lambda store: store.add_verdict(key, same))

    def finish(self, run: Run, results: Sequence[Result], *, is_whole: bool) -> None:
        """See that the store and the ledger are still there, and close the run if it is whole."""
        if self._ledger and (self._ledger_was_removed or not self._ledger.exists()):
            self.notes[f"{self._ledger} was removed during the run; it has this run again"] = None
            self._in_ledger = _keys_in(self._ledger) if self._ledger.exists() else set()
            self._append(results)
        closes = is_whole and not self.troubles
        self._in_store(lambda store: store.close_run(run.id) if closes else None)

    def close(self) -> None:
        if "store" in vars(self):
            self.store.close()

    def _append(self, results: Iterable[Result]) -> None:
        if self._ledger:
            try:
                new = [result for result in results if _line_key(result) not in self._in_ledger]
                append_to_ledger(self._ledger, new)
            except NmEvalError as error:
                self.troubles[f"the ledger is incomplete: {error}; resuming completes it"] = None

    def _in_store(self, use: Callable[[Store], _Value]) -> _Value | None:
        if self.store_failed:
            return None
        try:
            value = use(self.store)
            if self.store.restore():
                self.notes[f"{self._folder} was removed during the run, and is put back"] = None
        except NmEvalError as error:
            self.store_failed = True
            self.troubles[str(error)] = None
            return None
        return value


def _keys_in(ledger: Path) -> set[tuple[str, int | str]]:
    return {_line_key(r) for r in read_ledgers([ledger]).results if not r.score.ungraded}


def _line_key(result: Result) -> tuple[str, int | str]:
    return result.review.review_id, result.score.grader_version
