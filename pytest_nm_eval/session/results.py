"""What the deciding commands work out. `nm-eval` prints it, and Python gets its JSON."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_nm_eval.analysis.compare import compare_by_grader, sides_named
from pytest_nm_eval.analysis.effects import effects_json, effects_of
from pytest_nm_eval.analysis.gate.stored_runs import judge_stored
from pytest_nm_eval.analysis.runs import on_cases
from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.sample import read_sample
from pytest_nm_eval.corpus.sets import diversified_ids, sets_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.grading.rescore import WITHOUT_CHANGE, scored_alike
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.report.comparison import comparisons_blocks, effects_blocks
from pytest_nm_eval.report.document import Block
from pytest_nm_eval.report.gate import stored_gate_blocks
from pytest_nm_eval.report.summary import summary_blocks
from pytest_nm_eval.session.budget import bills_blocks
from pytest_nm_eval.session.ending import read_gate
from pytest_nm_eval.session.workspace import Workspace
from pytest_nm_eval.store.current import CaseFinder, FindCase, under_current_labels, under_grader
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.text import counted


class Shown(NamedTuple):
    """One result in the forms that it is shown in."""

    blocks: Sequence[Block]
    data: dict[str, Any]
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {**self.data, "notes": [*self.data.get("notes", ()), *self.notes]}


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
    cases = "all" if case_id else space.options.cases
    loaded = load_all(space, ledgers, cases=cases, may_be_empty=may_be_empty, case_id=case_id)
    if names := dict.fromkeys(map(parse_grader_version, space.options.grader)):
        stored, loaded.results = loaded.results, []
        for name in names:
            grader = space.find_grader(name) or space.registry.grader(
                name, space, space.options, space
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
    options, corpus = space.options, space.corpus
    is_named = options.origins.get("corpus") == "command"
    corpora: dict[str, Corpus] = {}
    loaded = Loaded(
        CaseFinder(lambda review: corpora.get(review.run_id, corpus)), space.find_grader
    )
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
    current = under_current_labels(loaded.results, loaded.find_case, space.find_grader)
    loaded.results = current.results
    loaded.notes += current.notes
    return loaded


def _members(corpus: Corpus, name: str) -> list[str]:
    cases = read_cases(corpus)
    return [case.id for case in sets_of(cases, diversified_ids(corpus, cases))[name]]


def report(space: Workspace, ledgers: Sequence[Path], html: Path | None = None) -> Shown:
    loaded, prices = load(space, ledgers), space.budget.prices
    figures = summarize(
        loaded.results,
        prices=prices,
        sample=loaded.sample,
        max_noise=space.options.max_noise,
        calls=[] if ledgers else space.store.charges(),
    )
    if html is not None:
        from pytest_nm_eval.report.html import write_html

        write_html(
            html,
            loaded.results,
            loaded.find_case,
            notes=loaded.notes,
            prices=prices,
            sample=loaded.sample,
            max_noise=space.options.max_noise,
            find_transcript=space.transcript,
        )
    blocks = [*summary_blocks(figures, detailed=True), *bills_blocks(figures.judges)]
    return Shown(blocks, figures.to_json(), loaded.notes)


def compare(space: Workspace, ledgers: Sequence[Path], a: str, b: str) -> Shown:
    loaded = load(space, ledgers)
    first, second = sides_named(a, b, loaded.results, space.find_grader)
    found = compare_by_grader(first, second, space.budget.prices, space.options.max_noise)
    return Shown(comparisons_blocks(found), found.to_json(), found.notes + loaded.notes)


def effects(space: Workspace, ledgers: Sequence[Path]) -> Shown:
    loaded = load(space, ledgers)
    sections = effects_of(loaded.results, space.find_grader)
    return Shown(effects_blocks(sections), effects_json(sections), loaded.notes)


def gate(space: Workspace, ledgers: Sequence[Path], run: str | None = None) -> Shown:
    if run is not None and not run.strip():
        raise NmEvalError("--run is empty; give it a value, or leave it out")
    options, baseline = space.options, space.options.baseline
    limits, notes = read_gate(baseline, options)
    if not (baseline or limits.floors or options.max_noise is not None):
        raise NmEvalError("give --baseline FILE, --fail-under FIGURE=VALUE, or both")
    if baseline and not run and {path.resolve() for path in ledgers} == {baseline.resolve()}:
        raise NmEvalError(
            f"{baseline} is both the baseline and the ledger to judge, so it could not fail; "
            "give each a file of its own, or name the judged run with --run"
        )
    loaded = load(space, ledgers)
    verdict = judge_stored(limits, loaded.results, loaded.runs, space.find_grader, run)
    notes += [*loaded.notes, *verdict.notes]
    return Shown(stored_gate_blocks(verdict), verdict.to_json(), notes)


def regrade(space: Workspace, watched: Callable[[list[Result]], Iterable[Result]]) -> Shown:
    """Score the stored reviews with the options' graders, and keep the scores."""
    loaded = load_all(space)
    results: dict[int | str, list[Result]] = {}
    for grader in space.graders():
        graded = under_grader(loaded.results, grader, watched)
        space.store.add_scores(graded.results)
        results[grader.version] = graded.results
        loaded.notes += graded.notes
    scored = [result for own in results.values() for result in own]
    figures = summarize(
        scored,
        prices=space.budget.prices,
        sample=loaded.sample,
        max_noise=space.options.max_noise,
        calls=space.charges,
    )
    if (spent := space.why_not_ask()) and any(result.score.ungraded for result in scored):
        loaded.notes.append(f"{spent}; regrade again to go on, which asks nothing twice")
    blocks = [*summary_blocks(figures), *bills_blocks(figures.judges)]
    return Shown(blocks, figures.to_json(), loaded.notes)
