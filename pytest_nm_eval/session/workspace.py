"""A project opened outside a run: its options, its store, its graders and its stored results."""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pytest_nm_eval.analysis.cost import bills_of
from pytest_nm_eval.analysis.grouping import by_grader, on_cases
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.grading.judge import JudgeName
from pytest_nm_eval.grading.rescore import UnaskedGrader, scored_alike, without_change_notes
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.report.review import had_word_matching_by_default
from pytest_nm_eval.session.budget import Budget, amounts
from pytest_nm_eval.session.corpus import cases_of_set
from pytest_nm_eval.session.options import ProjectConfig
from pytest_nm_eval.session.registry import Registry, named_graders
from pytest_nm_eval.session.settings import check_outputs
from pytest_nm_eval.store.current import case_finder, under_current_labels, under_grader
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.store.sqlite import Store

Purpose = Literal["list", "report", "compare", "gate"]


class Workspace:
    """What a command works with outside a run: the options, store, corpus, registry and budget."""

    def __init__(self, config: ProjectConfig, ledgers: Sequence[Path] = (), **given: Any) -> None:
        """`ledgers` replace the store. `given` are options; its `html` is a page to write."""
        # The ini file's `html` is a run's page, which no other command may overwrite.
        self.html: Path | None = given.pop("html", None)
        self.ledgers, self.options = ledgers, config.options(**given)
        read = [("ledger", path) for path in (*ledgers, self.options.ledger)]
        check_outputs([("HTML page", self.html)], self.options, read)
        self.corpus, self.store = self.options.find_corpus(), Store(self.options.store)
        # A judge keeps its verdicts in the store, and charges its calls to this object.
        self.verdict, self.add_verdict = self.store.verdict, self.store.add_verdict
        self.registry = Registry(self.options, config.hooks, self)
        # Finds a grader that costs nothing to ask, or else a stand-in for it.
        self.find_grader = cache(lambda v: self.registry.free_grader(v) or UnaskedGrader(v))
        # What each answer of a judge has cost since this was opened.
        self.charges: list[ModelCall] = []

    def close(self) -> None:
        self.store.close()

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.options)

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

    def charge(self, call: ModelCall) -> float:
        cost = self.budget.spend(call)
        self.charges.append(call)
        self.store.add_charge(call)
        return cost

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
        # The judge that is typed on this command, which is the only one that may be paid.
        self.paid_judge: Grader | None = None
        if is_named := "corpus" in options.typed:
            corpus.case_folders()  # raises if the corpus path is misspelt
        self.runs = [] if ledgers else space.store.runs()
        results, self.notes = read_ledgers(ledgers) if ledgers else (space.store.results(), [])
        # A review's labels are those of its run's corpus, unless another corpus is named.
        used = {run.id: Corpus(space.store.corpus_of(run), options.repo) for run in self.runs}
        by_run = {run: own for run, own in used.items() if not is_named and own.cases.is_dir()}
        self.corpora = list(dict.fromkeys(by_run.values())) or [corpus]
        self.find_case = case_finder(lambda run_id: by_run.get(run_id, corpus))
        where = ", ".join(map(str, ledgers or [options.store]))
        if not results and not may_be_empty:
            way_out = "make some with `nm-eval run`"
            raise NmEvalError("; ".join([f"no results in {where}", *self.notes, way_out]))
        if case_id:
            results = [result for result in results if result.review.case_id == case_id]
        elif (name := options.cases) != "all" and not of_all_cases:
            ids = {case.id for own in self.corpora for case in cases_of_set(own, name)}
            results, self.runs = on_cases(results, self.runs, name, ids)
            what = f"the set {name} ({counted(len(ids), 'case')})"
            if not results and not may_be_empty:
                raise NmEvalError(f"{where} has no results on {what}; see `nm-eval sets`")
            self.notes.append(f"only {what} counts here")
        self.results, notes = under_current_labels(results, self.find_case, space.find_grader)
        self.notes += notes

    def graded_by(self, grader: Grader) -> list[Result]:
        graded = under_grader(self.results, grader)
        self.notes += graded.notes
        return graded.results

    def choose_scores(self, purpose: Purpose) -> Self:
        """Score each review with the graders that the options name, or else keep its scores.

        For `report` and `compare`, differently graded runs also get one grader in common.
        """
        space = self._space
        if choice := named_graders(space.options):
            self.notes += choice.notes
            names = dict.fromkeys(map(parse_grader_version, choice.names))
            self.results = [r for name in names for r in self._under_named(name, purpose)]
        else:
            self.results = _without_superseded(self.results)
            if purpose in ("report", "compare"):
                self.results = self._with_common_grader(purpose)
        self.results = scored_alike(self.results, space.find_grader)
        self.notes += without_change_notes(self.results)
        self.notes += space.spending_notes() if space.charges else []
        return self

    def _under_named(self, name: int | str, purpose: Purpose) -> list[Result]:
        paid = self._typed_judge(name)
        self.paid_judge = self.paid_judge or paid
        # The gate asks the judge itself, and only about the baseline and the run that it judges.
        if paid is None or purpose == "gate":
            return self.graded_by(self._free_grader(paid.version if paid else name))
        judged = self.graded_by(paid)
        if self.runs:
            self._space.store.add_scores(judged)
        return judged

    def _with_common_grader(self, purpose: Purpose) -> list[Result]:
        """Where runs were graded differently, the newest judge or grader 5 scores all, for free."""
        sections, common = by_grader(self.results), _newest_judge(self.results) or V5.version
        if purpose == "compare" and sections and had_word_matching_by_default(self.results):
            note = "an earlier release graded these by their words; --grader 4 shows that"
            self.notes.append(note)
            return self.graded_by(V5)
        if len(sections) < 2 or common not in sections:
            return self.results
        graded = self.graded_by(self._free_grader(common))
        others = sections.keys() - {common, V5.version}
        if purpose == "compare":
            # No verdict may rest on a grader that one side never chose.
            others = {version for version in others if len(sections[version]) >= len(graded)}
        return graded + [r for r in self.results if r.score.grader_version in others]

    def _typed_judge(self, name: int | str) -> Grader | None:
        """The grader, ready to be paid, if its judge is the one that is typed on this command."""
        judge, options = JudgeName.parse(name), self._space.options
        typed = options.judge if "judge" in options.typed else None
        if not (judge and typed and judge.candidate == Candidate.parse(typed)):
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
        # `free_grader` finds every judge, so the second call only raises "unknown grader".
        return self._space.registry.free_grader(name) or self._space.registry.grader(name)


def _without_superseded(results: list[Result]) -> list[Result]:
    """A judge's score is grader 5's with its open pairs settled, so it replaces that one."""
    if (judge := _newest_judge(results)) is None:
        return results
    older = {(r.review.review_id, V5.version) for r in results if r.score.grader_version == judge}
    return [r for r in results if (r.review.review_id, r.score.grader_version) not in older]


def _newest_judge(results: Sequence[Result], short_name: str = "") -> int | str | None:
    """The last grader with a judge: of this name if one is given, else of today's release."""
    for version in dict.fromkeys(result.score.grader_version for result in reversed(results)):
        judge = JudgeName.parse(version)
        if judge and (judge.short == short_name if short_name else not judge.is_retired):
            return version
    return None
