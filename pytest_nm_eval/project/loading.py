"""Loading stored results, under today's labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nm_eval.analysis.subsets import on_cases
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.sample import read_sample
from pytest_nm_eval.corpus.sets import diversified_ids, sets_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.protocol import FindGrader
from pytest_nm_eval.grading.rescore import WITHOUT_CHANGE, scored_alike
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.project.workspace import Workspace
from pytest_nm_eval.results.current import CaseFinder, FindCase, under_current_labels, under_grader
from pytest_nm_eval.results.ledger import read_ledgers
from pytest_nm_eval.text import counted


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

    @property
    def sample(self) -> Sample | None:
        return read_sample(*self.corpora)


def load(
    space: Workspace, ledgers: Sequence[Path] = (), *, may_be_empty: bool = False, case_id: str = ""
) -> Loaded:
    """The results of the ledgers or else the store, on the options' set and under their graders."""
    cases = "all" if case_id else space.choices.cases
    loaded = load_all(space, ledgers, cases=cases, may_be_empty=may_be_empty, case_id=case_id)
    if names := dict.fromkeys(map(parse_grader_version, space.choices.grader)):
        stored, loaded.results = loaded.results, []
        for name in names:
            grader = space.find_grader(name) or space.registry.grader(
                name, space, space.choices, space
            )
            graded = under_grader(stored, grader)
            loaded.results += graded.results
            loaded.notes += graded.notes
    if blind := {r.review.case_id for r in loaded.results if r.score.without_change}:
        loaded.results = scored_alike(loaded.results, space.find_grader)
        loaded.notes.append(f"{counted(len(blind), 'case')} {WITHOUT_CHANGE}")
    return loaded


def load_all(
    space: Workspace,
    ledgers: Sequence[Path] = (),
    *,
    cases: str = "all",
    may_be_empty: bool = False,
    case_id: str = "",
) -> Loaded:
    """The results under each grader that has scored them."""
    options, corpus = space.options, space.options.corpus()
    corpora: dict[str, Corpus] = {}
    loaded = Loaded(
        CaseFinder(lambda review: corpora.get(review.run_id, corpus)), space.find_grader
    )
    if "corpus" in options.own:
        corpus.case_folders()
    if ledgers:
        ledger = read_ledgers(ledgers)
        loaded.results, loaded.notes = ledger.results, ledger.notes
    elif space.has_store:
        loaded.runs, loaded.results = space.store.runs(), space.store.results()
        used = {run.id: options.corpus_at(space.store.corpus_of(run)) for run in loaded.runs}
        if "corpus" not in options.own:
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
    current = under_current_labels(loaded.results, loaded.find_case, space.find_grader)
    loaded.results = current.results
    loaded.notes += current.notes
    return loaded


def _members(corpus: Corpus, name: str) -> list[str]:
    cases = read_cases(corpus)
    return [case.id for case in sets_of(cases, diversified_ids(corpus, cases))[name]]
