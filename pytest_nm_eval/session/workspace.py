"""A project opened outside a run: its options, its store, its graders and its stored results."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

from pytest_nm_eval.analysis.cost import bills_of
from pytest_nm_eval.analysis.grouping import by_grader
from pytest_nm_eval.analysis.runs import on_cases
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.sample import read_sample
from pytest_nm_eval.corpus.sets import sets_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.grading.grader import FindGrader, Grader
from pytest_nm_eval.grading.judge import JudgeName
from pytest_nm_eval.grading.rescore import WITHOUT_CHANGE, scored_alike
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.session.budget import Budget, amounts
from pytest_nm_eval.session.corpus import diversified_ids
from pytest_nm_eval.session.options import Configuration
from pytest_nm_eval.session.registry import GraderChoice, Registry, named_graders
from pytest_nm_eval.store.current import CaseFinder, FindCase, under_current_labels, under_grader
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.store.sqlite import Store
from pytest_nm_eval.text import counted

Track = Callable[[list[Result]], Iterable[Result]]


class Workspace:
    """It is also a judge's cache and meter. The store is made once there is something to keep."""

    def __init__(
        self,
        configuration: Configuration,
        track: Track = iter,
        ledgers: Sequence[Path] = (),
        **given: Any,
    ) -> None:
        """`ledgers` are read in place of the store. `given` are options by their field names."""
        # `track` may show the progress of grading.
        self.track, self.ledgers = track, ledgers
        self.options = configuration.options(**given)
        self.registry = Registry(self.options, configuration.hooks, self)
        # It gives a grader that costs nothing to ask, or None for one that is not installed.
        self.find_grader: FindGrader = cache(self.registry.free_grader)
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
        return Budget(self.options)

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
        return self.registry.choose_graders()

    def asker(self, candidate: Candidate) -> Asker:
        """Something to put questions to the candidate, within the budget."""
        asker = self.registry.asker(candidate)
        asker.spending = self.budget
        return asker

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


@dataclass
class Loaded:
    """Results, oldest first, with notes for their reader."""

    find_case: FindCase
    find_grader: FindGrader
    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Empty when the results come from ledgers.
    runs: list[Run] = field(default_factory=list)
    corpora: list[Corpus] = field(default_factory=list)
    # The judge that the command names, which may be asked.
    paid_judge: Grader | None = None

    @property
    def sample(self) -> Sample | None:
        return read_sample(*self.corpora)


def load(space: Workspace, *, may_be_empty: bool = False, case_id: str = "") -> Loaded:
    """The results of the ledgers or else the store, on the options' set and under their graders."""
    cases = "all" if case_id else space.options.cases
    loaded = load_all(space, space.ledgers, cases=cases, may_be_empty=may_be_empty, case_id=case_id)
    return under_chosen_graders(space, loaded)


def load_all(
    space: Workspace,
    ledgers: Sequence[Path] = (),
    *,
    cases: str = "all",
    may_be_empty: bool = False,
    case_id: str = "",
) -> Loaded:
    """The results under each grader that has scored them."""
    options, corpus = space.options, space.corpus
    is_named = options.origins.get("corpus") == "command"
    corpora: dict[str, Corpus] = {}
    finder = CaseFinder(lambda run_id: corpora.get(run_id, corpus))
    loaded = Loaded(finder, space.find_grader)
    if is_named:
        corpus.case_folders()
    if ledgers:
        ledger = read_ledgers(ledgers)
        loaded.results, loaded.notes = ledger.results, ledger.notes
    elif space.has_store:
        loaded.runs, loaded.results = space.store.runs(), space.store.results()
        used = {run.id: Corpus(space.store.corpus_of(run), options.repo) for run in loaded.runs}
        if not is_named:
            corpora.update((run, own) for run, own in used.items() if own.cases.is_dir())
    loaded.corpora = list(dict.fromkeys(corpora.values())) or [corpus]
    where = ", ".join(map(str, ledgers or [options.store]))
    if not loaded.results and not may_be_empty:
        way_out = "run `pytest --nm-eval-candidate=...`"
        raise NmEvalError("; ".join([f"no results in {where}", *loaded.notes, way_out]))
    if case_id:
        loaded.results = [r for r in loaded.results if r.review.case_id == case_id]
    if cases != "all":
        ids = {case_id for own in loaded.corpora for case_id in _members(own, cases)}
        loaded.results, loaded.runs = on_cases(loaded.results, loaded.runs, cases, ids)
        what = f"the set {cases} ({counted(len(ids), 'case')})"
        if not loaded.results and not may_be_empty:
            raise NmEvalError(f"{where} has no results on {what}; `nm-eval sets` shows the sets")
        loaded.notes.append(f"only {what} counts here")
    current = under_current_labels(loaded.results, finder, space.find_grader, finder.if_unchanged)
    loaded.results = current.results
    loaded.notes += current.notes
    return loaded


def under_chosen_graders(space: Workspace, loaded: Loaded, *, pays: bool = True) -> Loaded:
    """Only a judge that is typed on this command is paid, and only with `pays`."""
    stored = loaded.results
    if choice := named_graders(space.options):
        loaded.results = []
        loaded.notes += choice.notes
        for name in dict.fromkeys(map(parse_grader_version, choice.names)):
            paid = _typed_judge(space, name, stored, loaded.notes)
            grader = paid or _free_grader(space, name, stored)
            grader = grader if pays else space.find_grader(grader.version) or grader
            graded = under_grader(stored, grader, space.track)
            if paid and pays and loaded.runs:
                space.store.add_scores(graded.results)
            loaded.paid_judge = loaded.paid_judge or paid
            loaded.results += graded.results
            loaded.notes += graded.notes
    elif version := _newest_judge(stored):
        # A judge's score is grader 5's with its open pairs settled, so it takes that one's place.
        judged = {r.review.review_id for r in stored if r.score.grader_version == version}
        loaded.results = [
            r
            for r in stored
            if r.score.grader_version != V5.version or r.review.review_id not in judged
        ]
    if blind := {r.review.case_id for r in loaded.results if r.score.without_change}:
        loaded.results = scored_alike(loaded.results, space.find_grader)
        loaded.notes.append(f"{counted(len(blind), 'case')} {WITHOUT_CHANGE}")
    loaded.notes += spending_notes(space) if space.charges else []
    return loaded


def add_default_grader(space: Workspace, loaded: Loaded, *, to_compare: bool) -> None:
    """Where runs were graded differently, also score every review with one grader, for free.

    That is the newest judge, else grader 5. With `to_compare`, another grader's scores stay only
    if it scored every review, so that no verdict rests on a grader that one side never chose.
    """
    sections = by_grader(loaded.results)
    default = _newest_judge(loaded.results) or V5.version
    if named_graders(space.options):
        return
    if to_compare and _had_word_matching_by_default(loaded.results):
        loaded.notes.append("an earlier release graded these by their words; --grader 4 shows that")
        sections = {}
    elif len(sections) < 2 or default not in sections:
        return
    graded = under_grader(loaded.results, _free_grader(space, default, ()), space.track)
    kept = {
        version
        for version, own in sections.items()
        if version not in (default, V5.version)
        and not (to_compare and len(own) < len(graded.results))
    }
    loaded.results = graded.results + [r for r in loaded.results if r.score.grader_version in kept]
    loaded.notes += graded.notes


def _had_word_matching_by_default(results: Sequence[Result]) -> bool:
    """Whether grader 4 alone scored the results, in a release where it was the default."""
    # Only those releases wrote a brief's fingerprint in one part.
    return all(
        r.score.grader_version == 4 and r.review.brief_fingerprint.isalnum() for r in results
    )


def spending_notes(space: Workspace) -> list[str]:
    """What a judge has cost this command, and what the user should know of it."""
    notes = [
        f"the judge {bill.candidate} was paid for {counted(bill.calls, 'call')} "
        f"({amounts(bill.cost_usd, bill.tokens) or 'no usage reported'})"
        for bill in bills_of(space.charges, space.budget.prices)
    ]
    if space.charges and (spent := space.why_not_ask()):
        notes.append(f"{spent}; run this again to go on, which asks nothing twice")
    return [*notes, *space.budget.warnings, *space.registry.warnings]


def _typed_judge(
    space: Workspace, name: int | str, stored: Sequence[Result], notes: list[str]
) -> Grader | None:
    judge = JudgeName.parse(name)
    if judge is None or space.options.origins.get("judge") != "command":
        return None
    if judge.candidate != Candidate.parse(space.options.judge or ""):
        return None
    try:
        return space.registry.grader(name)
    except NmEvalError as error:
        if not _newest_judge(stored, judge.short):
            raise
        notes.append(f"only the judge's stored verdicts count, since it cannot be asked: {error}")
        return None


def _free_grader(space: Workspace, name: int | str, stored: Sequence[Result]) -> Grader:
    """A judge that is named without its fingerprint is the one that graded last."""
    if (judge := JudgeName.parse(name)) and not judge.fingerprint:
        name = _newest_judge(stored, judge.short) or name
    # A judge always has a free form, so the second call can only raise "unknown grader".
    return space.find_grader(name) or space.registry.grader(name)


def _newest_judge(results: Sequence[Result], short_name: str = "") -> int | str | None:
    """The last grader with a judge: of this name if one is given, else of today's release."""
    for version in dict.fromkeys(result.score.grader_version for result in reversed(results)):
        judge = JudgeName.parse(version)
        if judge and (judge.short == short_name if short_name else not judge.is_retired):
            return version
    return None


def _members(corpus: Corpus, name: str) -> list[str]:
    cases = read_cases(corpus)
    return [case.id for case in sets_of(cases, diversified_ids(corpus, cases))[name]]
