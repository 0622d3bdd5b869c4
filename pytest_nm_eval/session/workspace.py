"""A project opened outside a run: its options, its store, its graders and its stored results."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

from pytest_nm_eval.analysis.cost import bills_of
from pytest_nm_eval.analysis.grouping import by_grader, on_cases
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.grading.grader import FindGrader, Grader
from pytest_nm_eval.grading.judge import JudgeName
from pytest_nm_eval.grading.rescore import WITHOUT_CHANGE, scored_alike
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Run
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.report.review import had_word_matching_by_default
from pytest_nm_eval.session.budget import Budget, amounts
from pytest_nm_eval.session.corpus import cases_of_set
from pytest_nm_eval.session.options import Configuration
from pytest_nm_eval.session.registry import GraderChoice, Registry, named_graders
from pytest_nm_eval.store.current import CaseFinder, under_current_labels, under_grader
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.store.sqlite import Store
from pytest_nm_eval.text import counted

Track = Callable[[list[Result]], Iterable[Result]]


class Workspace:
    """Also serves as a judge's cache and cost meter."""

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
        self.store = Store(self.options.store)
        self.verdict, self.add_verdict = self.store.verdict, self.store.add_verdict
        self.registry = Registry(self.options, configuration.hooks, self)
        # Finds a grader that costs nothing to ask; gives None for one that is not installed.
        self.find_grader: FindGrader = cache(self.registry.free_grader)
        # What each answer of a judge has cost since this was opened.
        self.charges: list[ModelCall] = []
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    @cached_property
    def corpus(self) -> Corpus:
        return self.options.find_corpus()

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.options)

    @cached_property
    def grader_choice(self) -> GraderChoice:
        return self.registry.choose_graders()

    def asker(self, candidate: Candidate) -> Asker:
        """Something to put questions to the candidate, within the budget."""
        asker = self.registry.asker(candidate)
        asker.spending = self.budget
        return asker

    def spending_notes(self) -> list[str]:
        """What a judge has cost this command, and what the user should know of it."""
        notes = [
            f"the judge {bill.candidate} was paid for {counted(bill.calls, 'call')} "
            f"({amounts(bill.cost_usd, bill.tokens) or 'no usage reported'})"
            for bill in bills_of(self.charges, self.budget.prices)
        ]
        if self.charges and (spent := self.why_not_ask()):
            notes.append(f"{spent}; run this again to go on, which asks nothing twice")
        return [*notes, *self.budget.warnings, *self.registry.warnings]

    def charge(self, call: ModelCall) -> None:
        with self._lock:
            self.budget.spend(call)
            self.charges.append(call)
            self.store.add_charge(call)

    def why_not_ask(self) -> str | None:
        return self.budget.exhausted


class StoredResults:
    """The results of the ledgers or else the store, oldest first, under today's labels."""

    def __init__(
        self,
        space: Workspace,
        ledgers: Sequence[Path],
        *,
        may_be_empty: bool = False,
        case_id: str = "",
        of_all_cases: bool = False,
    ) -> None:
        """Only those on the options' set of cases or, given a `case_id`, on that case."""
        self._space, options, corpus = space, space.options, space.corpus
        self.results: list[Result] = []
        self.notes: list[str] = []
        # Empty when the results come from ledgers.
        self.runs: list[Run] = []
        # The judge that the command names, which may be asked.
        self.paid_judge: Grader | None = None
        is_named = options.origins.get("corpus") == "command"
        if is_named:
            corpus.case_folders()  # raises if the corpus path is misspelt
        if ledgers:
            ledger = read_ledgers(ledgers)
            self.results, self.notes = ledger.results, ledger.notes
        else:
            self.runs, self.results = space.store.runs(), space.store.results()
        used = {run.id: Corpus(space.store.corpus_of(run), options.repo) for run in self.runs}
        by_run = {run: own for run, own in used.items() if not is_named and own.cases.is_dir()}
        self.corpora = list(dict.fromkeys(by_run.values())) or [corpus]
        self.find_case = finder = CaseFinder(lambda run_id: by_run.get(run_id, corpus))
        where = ", ".join(map(str, ledgers or [options.store]))
        if not self.results and not may_be_empty:
            way_out = "make some with `nm-eval run`"
            raise NmEvalError("; ".join([f"no results in {where}", *self.notes, way_out]))
        if case_id:
            self.results = [r for r in self.results if r.review.case_id == case_id]
        elif (name := options.cases) != "all" and not of_all_cases:
            ids = {case.id for own in self.corpora for case in cases_of_set(own, name)}
            self.results, self.runs = on_cases(self.results, self.runs, name, ids)
            what = f"the set {name} ({counted(len(ids), 'case')})"
            if not self.results and not may_be_empty:
                raise NmEvalError(
                    f"{where} has no results on {what}; `nm-eval sets` shows the sets"
                )
            self.notes.append(f"only {what} counts here")
        current = under_current_labels(self.results, finder, space.find_grader)
        self.results = current.results
        self.notes += current.notes

    def graded_by(self, grader: Grader) -> list[Result]:
        graded = under_grader(self.results, grader, self._space.track)
        self.notes += graded.notes
        return graded.results

    def use_chosen_graders(self, *, pays: bool = True) -> Self:
        """Only a judge that is typed on this command is paid, and only with `pays`."""
        space, results = self._space, self.results
        if choice := named_graders(space.options):
            results = []
            self.notes += choice.notes
            for name in dict.fromkeys(map(parse_grader_version, choice.names)):
                paid = self._typed_judge(name)
                grader = paid or self._free_grader(name)
                own = self.graded_by(
                    grader if pays else space.find_grader(grader.version) or grader
                )
                if paid and pays and self.runs:
                    space.store.add_scores(own)
                self.paid_judge = self.paid_judge or paid
                results += own
        elif version := _newest_judge(results):
            # A judge's score is grader 5's with its open pairs settled, so it replaces that one.
            judged = {r.review.review_id for r in results if r.score.grader_version == version}
            results = [
                r
                for r in results
                if r.score.grader_version != V5.version or r.review.review_id not in judged
            ]
        if blind := {r.review.case_id for r in results if r.score.without_change}:
            results = scored_alike(results, space.find_grader)
            self.notes.append(f"{counted(len(blind), 'case')} {WITHOUT_CHANGE}")
        self.results = results
        self.notes += space.spending_notes() if space.charges else []
        return self

    def add_default_grader(self, *, to_compare: bool) -> None:
        """Where runs were graded differently, also score every review with one grader, for free.

        That is the newest judge, else grader 5. With `to_compare`, another grader's scores stay
        only if it scored every review, so that no verdict rests on one that a side never chose.
        """
        if named_graders(self._space.options):
            return
        sections, default = by_grader(self.results), _newest_judge(self.results) or V5.version
        if to_compare and had_word_matching_by_default(self.results):
            self.notes.append(
                "an earlier release graded these by their words; --grader 4 shows that"
            )
            sections = {}
        elif len(sections) < 2 or default not in sections:
            return
        graded = self.graded_by(self._free_grader(default))
        kept = {
            version
            for version, own in sections.items()
            if version not in (default, V5.version) and not (to_compare and len(own) < len(graded))
        }
        self.results = graded + [r for r in self.results if r.score.grader_version in kept]

    def _typed_judge(self, name: int | str) -> Grader | None:
        judge, options = JudgeName.parse(name), self._space.options
        if judge is None or options.origins.get("judge") != "command":
            return None
        if judge.candidate != Candidate.parse(options.judge or ""):
            return None
        try:
            return self._space.registry.grader(name)
        except NmEvalError as error:
            if not _newest_judge(self.results, judge.short):
                raise
            note = f"only the judge's stored verdicts count, since it cannot be asked: {error}"
            self.notes.append(note)
            return None

    def _free_grader(self, name: int | str) -> Grader:
        """A judge that is named without its fingerprint is the one that graded last."""
        if (judge := JudgeName.parse(name)) and not judge.fingerprint:
            name = _newest_judge(self.results, judge.short) or name
        # `find_grader` finds every judge, so the second call only raises "unknown grader".
        return self._space.find_grader(name) or self._space.registry.grader(name)


def _newest_judge(results: Sequence[Result], short_name: str = "") -> int | str | None:
    """The last grader with a judge: of this name if one is given, else of today's release."""
    for version in dict.fromkeys(result.score.grader_version for result in reversed(results)):
        judge = JudgeName.parse(version)
        if judge and (judge.short == short_name if short_name else not judge.is_retired):
            return version
    return None
