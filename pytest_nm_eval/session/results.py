"""What the deciding commands work out. `nm-eval` prints it, and Python gets its JSON."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_nm_eval.analysis.compare import compare_by_grader, sides_named
from pytest_nm_eval.analysis.cost import bills_of
from pytest_nm_eval.analysis.effects import effects_of
from pytest_nm_eval.analysis.gate.gate import judge_stored
from pytest_nm_eval.analysis.grouping import by_grader
from pytest_nm_eval.analysis.runs import on_cases
from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.sample import read_sample
from pytest_nm_eval.corpus.sets import diversified_ids, sets_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import FindGrader, Grader
from pytest_nm_eval.grading.judge import JudgeName
from pytest_nm_eval.grading.rescore import WITHOUT_CHANGE, scored_alike
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.report.comparison import comparisons_blocks, effects_blocks
from pytest_nm_eval.report.document import Block
from pytest_nm_eval.report.gate import stored_gate_blocks
from pytest_nm_eval.report.summary import summary_blocks
from pytest_nm_eval.session.budget import amounts
from pytest_nm_eval.session.ending import read_gate
from pytest_nm_eval.session.judge import named_graders
from pytest_nm_eval.session.outputs import check_page
from pytest_nm_eval.session.workspace import Workspace
from pytest_nm_eval.store.current import CaseFinder, FindCase, under_current_labels, under_grader
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.text import counted


class Shown(NamedTuple):
    """One result in the forms that it is shown in."""

    blocks: Iterable[Block]
    data: dict[str, Any]
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {**self.data, "notes": [*self.data.get("notes", ()), *self.notes]}


def _shown(result: CommandResult, blocks: Sequence[Block], notes: Sequence[str]) -> Shown:
    return Shown(blocks, result.to_json() | {"notes": []}, [*result.notes, *notes])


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


def load(
    space: Workspace, ledgers: Sequence[Path] = (), *, may_be_empty: bool = False, case_id: str = ""
) -> Loaded:
    """The results of the ledgers or else the store, on the options' set and under their graders."""
    cases = "all" if case_id else space.options.cases
    loaded = load_all(space, ledgers, cases=cases, may_be_empty=may_be_empty, case_id=case_id)
    return _under_chosen_graders(space, loaded)


def _under_chosen_graders(space: Workspace, loaded: Loaded, *, pays: bool = True) -> Loaded:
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
    loaded.notes += _spending_notes(space) if space.charges else []
    return loaded


def _typed_judge(
    space: Workspace, name: int | str, stored: Sequence[Result], notes: list[str]
) -> Grader | None:
    judge = JudgeName.parse(name)
    if judge is None or space.options.origins.get("judge") != "command":
        return None
    if judge.candidate != Candidate.parse(space.options.judge or ""):
        return None
    try:
        return space.paid_grader(name)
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
    return space.find_grader(name) or space.paid_grader(name)


def _newest_judge(results: Sequence[Result], short_name: str = "") -> int | str | None:
    """The last grader with a judge: of this name if one is given, else of today's release."""
    for version in dict.fromkeys(result.score.grader_version for result in reversed(results)):
        judge = JudgeName.parse(version)
        if judge and (judge.short == short_name if short_name else not judge.is_retired):
            return version
    return None


def _add_default_grader(space: Workspace, loaded: Loaded, *, to_compare: bool) -> None:
    """Where runs were graded differently, also score every review with one grader, for free.

    That is the newest judge, else grader 5. With `to_compare`, another grader's scores stay only
    if it scored every review, so that no verdict rests on a grader that one side never chose.
    """
    sections = by_grader(loaded.results)
    default = _newest_judge(loaded.results) or V5.version
    if len(sections) < 2 or default not in sections or named_graders(space.options):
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


def _spending_notes(space: Workspace) -> list[str]:
    """What a judge has cost this command, and what the user should know of it."""
    notes = [
        f"the judge {bill.candidate} was paid for {counted(bill.calls, 'call')} "
        f"({amounts(bill.cost_usd, bill.tokens) or 'no usage reported'})"
        for bill in bills_of(space.charges, space.budget.prices)
    ]
    if space.charges and (spent := space.why_not_ask()):
        notes.append(f"{spent}; run this again to go on, which asks nothing twice")
    return [*notes, *space.budget.warnings, *space.registry.warnings]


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
    loaded = Loaded(CaseFinder(lambda run_id: corpora.get(run_id, corpus)), space.find_grader)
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
    if html is not None:
        check_page(html, space.options, ledgers)
    loaded, prices = load(space, ledgers), space.budget.prices
    _add_default_grader(space, loaded, to_compare=False)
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
    blocks = summary_blocks(
        figures, detailed=True, prices=prices, max_noise=space.options.max_noise
    )
    return Shown(blocks, figures.to_json(), loaded.notes)


def compare(space: Workspace, ledgers: Sequence[Path], a: str, b: str) -> Shown:
    loaded = load_all(space, ledgers, cases=space.options.cases)
    sides = [_results_of(name, loaded.results) for name in (a, b)]
    if all(sides):
        names = {result.review.candidate for side in sides for result in side}
        loaded.results = [r for r in loaded.results if r.review.candidate in names]
    else:
        sides_named(a, b, loaded.results, space.find_grader)  # raises, before a judge is paid
    _add_default_grader(space, _under_chosen_graders(space, loaded), to_compare=True)
    first, second = sides_named(a, b, loaded.results, space.find_grader)
    found = compare_by_grader(first, second, space.budget.prices, space.options.max_noise)
    return _shown(found, comparisons_blocks(found), loaded.notes)


def _results_of(label: str, results: Sequence[Result]) -> list[Result]:
    """Those of the candidate that `label` spells, with or without its variant's suffix."""
    names = {label, label.rpartition(":")[0]}
    with suppress(NmEvalError):
        names.add(Candidate.parse(label).name)
    return [result for result in results if result.review.candidate in names]


def effects(space: Workspace, ledgers: Sequence[Path]) -> Shown:
    loaded = load(space, ledgers)
    _add_default_grader(space, loaded, to_compare=True)
    sections = effects_of(loaded.results, space.find_grader)
    return _shown(sections, effects_blocks(sections), loaded.notes)


def gate(space: Workspace, ledgers: Sequence[Path], run: str | None = None) -> Shown:
    if run is not None and not run.strip():
        raise NmEvalError("--run is empty; give it a value, or leave it out")
    options, baseline = space.options, space.options.baseline
    limits, notes = read_gate(baseline, options)
    if not (baseline or options.fail_under or options.max_noise is not None):
        raise NmEvalError("give --baseline FILE, --fail-under FIGURE=VALUE, or both")
    if baseline and not run and {path.resolve() for path in ledgers} == {baseline.resolve()}:
        raise NmEvalError(
            f"{baseline} is both the baseline and the ledger to judge, so it could not fail; "
            "give each a file of its own, or name the judged run with --run"
        )
    loaded = load_all(space, ledgers, cases=options.cases)
    # The gate itself asks the judge, and only about the baseline and the run that it judges.
    paid = _under_chosen_graders(space, loaded, pays=False).paid_judge

    def find_grader(version: int | str) -> Grader | None:
        return paid if paid and paid.version == version else space.find_grader(version)

    verdict = judge_stored(limits, loaded.results, loaded.runs, find_grader, run)
    notes += [*loaded.notes, *_spending_notes(space)]
    return _shown(verdict, stored_gate_blocks(verdict), notes)


def regrade(space: Workspace) -> Shown:
    """Score the stored reviews with the options' graders, and keep the scores."""
    loaded = load_all(space)
    loaded.notes += space.grader_choice.notes
    results: dict[int | str, list[Result]] = {}
    for grader in space.graders():
        graded = under_grader(loaded.results, grader, space.track)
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
    if (spent := space.why_not_ask()) and any(result.score.judge_error for result in scored):
        loaded.notes.append(f"{spent}; regrade again to go on, which asks nothing twice")
    blocks = summary_blocks(figures, prices=space.budget.prices, max_noise=space.options.max_noise)
    return Shown(blocks, figures.to_json(), loaded.notes)
