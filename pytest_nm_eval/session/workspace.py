"""A project opened outside a run: its options, its store, its graders and its agents."""

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache, cached_property
from typing import Any, Self

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.grading.grader import FindGrader, Grader
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.session.budget import Budget, read_budget
from pytest_nm_eval.session.judge import GraderChoice, choose_graders
from pytest_nm_eval.session.options import Configuration
from pytest_nm_eval.session.registry import ProjectPaths, Registry, command_agents
from pytest_nm_eval.store.sqlite import Store

Track = Callable[[list[Result]], Iterable[Result]]


class Workspace:
    """It is also a judge's cache and meter. The store is made once there is something to keep."""

    def __init__(self, configuration: Configuration, track: Track = iter, **given: Any) -> None:
        """`given` are options by their field names. `track` may show the progress of grading."""
        self.track = track
        self.options = options = configuration.options(**given)
        self.registry = Registry(
            configuration.hooks,
            lambda: command_agents(options.command, options.input),
            self._paths,
        )
        # It gives a grader that costs nothing to ask, or None for one that is not installed.
        self.find_grader: FindGrader = cache(lambda name: self.registry.free_grader(name, self))
        # What each answer of a judge has cost since this was opened.
        self.charges: list[ModelCall] = []
        self._opened = ExitStack()
        self._store: Store | None = None
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    @cached_property
    def corpus(self) -> Corpus:
        return self.options.find_corpus()

    @cached_property
    def budget(self) -> Budget:
        return read_budget(self.options, self.options.prices)

    @property
    def store(self) -> Store:
        with self._lock:
            self._store = self._store or self._opened.enter_context(Store(self.options.store))
            return self._store

    @property
    def has_store(self) -> bool:
        return self._store is not None or Store.exists(self.options.store)

    @cached_property
    def grader_choice(self) -> GraderChoice:
        return choose_graders(self.options, self.registry)

    def graders(self) -> list[Grader]:
        """Those that the options name, or the default one. A judge among them is paid."""
        return [self.paid_grader(name) for name in self.grader_choice.names]

    def paid_grader(self, name: int | str) -> Grader:
        return self.registry.grader(name, self, self.options, self)

    def asker(self, candidate: Candidate) -> Asker:
        """Something to put questions to the candidate, within the budget."""
        asker = self.registry.asker(candidate, self.options, self)
        asker.spending = self.budget
        return asker

    def _paths(self) -> ProjectPaths:
        options = self.options
        results = [options.ledger, options.baseline, options.html]
        return ProjectPaths(options.project, options.corpus, options.store, options.repo, results)

    def transcript(self, review: Review) -> Transcript | None:
        return self.store.transcript(review) if self.has_store else None

    def verdict(self, key: str) -> bool | None:
        return self.store.verdict(key) if self.has_store else None

    def add_verdict(self, key: str, same: bool) -> None:
        self.store.add_verdict(key, same)

    def charge(self, call: ModelCall) -> None:
        with self._lock:
            self.budget.spend(call)
            self.charges.append(call)
            self.store.add_charge(call)

    def why_not_ask(self) -> str | None:
        return self.budget.exhausted
