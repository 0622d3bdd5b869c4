"""What the deciding commands work out. `nm-eval` prints it, and Python gets its JSON."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pytest_nm_eval.analysis.compare.advice import compare_by_grader
from pytest_nm_eval.analysis.compare.effects import effects_json, effects_of
from pytest_nm_eval.analysis.compare.lookup import sides_named
from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.gate.stored_runs import judge_stored
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.project.loading import load, load_all
from pytest_nm_eval.project.shown import Shown
from pytest_nm_eval.project.workspace import Workspace
from pytest_nm_eval.render.comparison import comparisons_blocks
from pytest_nm_eval.render.effects import effects_blocks
from pytest_nm_eval.render.gate import stored_gate_blocks
from pytest_nm_eval.render.summary import summary_blocks
from pytest_nm_eval.results.current import under_grader
from pytest_nm_eval.run.gating import read_gate
from pytest_nm_eval.run.judges import bills_blocks, bills_json, bills_of


def report(space: Workspace, ledgers: Sequence[Path], html: Path | None = None) -> Shown:
    loaded, prices = load(space, ledgers), space.budget.prices
    figures = summarize(
        loaded.results, prices=prices, sample=loaded.sample, max_noise=space.choices.max_noise
    )
    bills = bills_of([] if ledgers else space.store.charges(), prices)
    if html is not None:
        from pytest_nm_eval.render.html import write_html

        write_html(
            html,
            loaded.results,
            loaded.find_case,
            notes=loaded.notes,
            prices=prices,
            sample=loaded.sample,
            max_noise=space.choices.max_noise,
            find_transcript=space.transcript,
        )
    blocks = [*summary_blocks(figures, detailed=True), *bills_blocks(bills)]
    return Shown(blocks, figures.to_json() | bills_json(bills), loaded.notes)


def compare(space: Workspace, ledgers: Sequence[Path], a: str, b: str) -> Shown:
    loaded = load(space, ledgers)
    first, second = sides_named(a, b, loaded.results, space.find_grader)
    found = compare_by_grader(first, second, space.budget.prices, space.choices.max_noise)
    return Shown(comparisons_blocks(found), found.to_json(), found.notes + loaded.notes)


def effects(space: Workspace, ledgers: Sequence[Path]) -> Shown:
    loaded = load(space, ledgers)
    sections = effects_of(loaded.results, space.find_grader)
    return Shown(effects_blocks(sections), effects_json(sections), loaded.notes)


def gate(space: Workspace, ledgers: Sequence[Path], run: str | None = None) -> Shown:
    if run is not None and not run.strip():
        raise NmEvalError("--run is empty; give it a value, or leave it out")
    choices, baseline = space.choices, space.options.path("baseline")
    limits, notes = read_gate(baseline, choices)
    if not (baseline or limits.floors or choices.max_noise is not None):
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
        scored, prices=space.budget.prices, sample=loaded.sample, max_noise=space.choices.max_noise
    )
    bills = bills_of(space.charges, space.budget.prices)
    if (spent := space.why_not_ask()) and any(result.score.ungraded for result in scored):
        loaded.notes.append(f"{spent}; regrade again to go on, which asks nothing twice")
    blocks = [*summary_blocks(figures), *bills_blocks(bills)]
    return Shown(blocks, figures.to_json() | bills_json(bills), loaded.notes)
