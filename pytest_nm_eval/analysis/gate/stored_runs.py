"""The gate on runs that are over: which results it judges, and each grader's verdict."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from pytest_nm_eval.analysis.gate.gate import Gate
from pytest_nm_eval.analysis.gate.verdict import GateVerdict
from pytest_nm_eval.analysis.grouping import by_grader, group, missing_replays
from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
from pytest_nm_eval.analysis.trials import start_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.grading.rescore import RememberingGrader, UnaskedGrader, rescored, with_matches
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.run import Run


@dataclass(frozen=True)
class StoredVerdict:
    """A verdict for each grader, and the runs that they are about."""

    verdicts: list[GateVerdict]
    # When each began, if that is known; oldest first.
    runs: Mapping[str, datetime | None]
    # None where several runs may have been pooled.
    run_id: str | None
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(verdict.passed for verdict in self.verdicts)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": REPORT_SCHEMA,
            "passed": self.passed,
            "run_id": self.run_id,
            "runs": [
                {"run_id": run, "started": started and started.isoformat(timespec="seconds")}
                for run, started in self.runs.items()
            ],
            "graders": [verdict.to_json() for verdict in self.verdicts],
        }


def judge_stored(
    gate: Gate,
    results: Sequence[Result],
    runs: Sequence[Run],
    find_grader: FindGrader,
    run: str | None = None,
) -> StoredVerdict:
    """The gate on the run with this id, the `latest`, or `all`. A ledger has no `runs`.

    By default it judges a store's latest run, and in ledgers the last run of each case.
    """
    by_run = group(results, lambda result: result.review.run_id)
    starts = {own.id: start_of([own.started_at]) for own in runs} or _ledger_runs(by_run)
    if run not in (None, "all", "latest", *starts):
        raise NmEvalError(f"there is no run {run}; `nm-eval trials` lists the runs")
    pools_runs = run == "all" or not (run or runs)
    ids = list(starts) if pools_runs else [run] if run and run in starts else list(starts)[-1:]
    judged = [result for run_id in ids for result in by_run.get(run_id, ())]
    notes = []
    if run is None and len(runs) > 1:
        notes.append(f"this judges the latest run, {ids[0]}; --run names another")
    shown = _last_runs(judged) if run is None and not runs else judged
    if len(shown) < len(judged):
        ids = list(dict.fromkeys(result.review.run_id for result in shown))
        judged = [result for run_id in ids for result in by_run[run_id]]
        notes.append("cases that ran again are judged by their last run; --run all pools them")
    own_runs = [own for own in runs if own.id in ids]
    verdicts = _verdicts(gate, shown, judged, own_runs, find_grader)
    named = {run_id: starts[run_id] for run_id in ids if run_id}
    return StoredVerdict(verdicts, named, None if pools_runs else next(iter(named), None), notes)


def _ledger_runs(by_run: Mapping[str, Sequence[Result]]) -> dict[str, datetime | None]:
    """Oldest first by the clock, where every run tells it, since files come in any order."""
    times = {run: [result.review.started_at for result in own] for run, own in by_run.items()}
    order = (
        sorted(times, key=lambda run: max(times[run])) if all(map(any, times.values())) else times
    )
    return {run: start_of(times[run]) for run in order}


def _last_runs(results: Sequence[Result]) -> list[Result]:
    """Less each case of a run that a later run made again: good old runs would hide a bad one."""
    last = {(r.review.candidate, r.review.case_id, r.review.repeat): r for r in results}
    outdone = {
        (review.run_id, review.candidate, review.case_id)
        for review in (result.review for result in results)
        if last[review.candidate, review.case_id, review.repeat].review.run_id != review.run_id
    }
    return [
        r for r in results if (r.review.run_id, r.review.candidate, r.review.case_id) not in outdone
    ]


def _verdicts(
    gate: Gate,
    results: Sequence[Result],
    of_their_runs: Sequence[Result],
    runs: Sequence[Run],
    find_grader: FindGrader,
) -> list[GateVerdict]:
    """A verdict for each grader. If the baseline is unfit for them all, that is an error."""
    sections = by_grader(results) or {version: [] for run in runs for version in run.graders}
    if not sections:
        raise NmEvalError("there are no results to judge")
    never_made, whole = _never_made(of_their_runs, runs), by_grader(of_their_runs)
    # Anyone may have edited a ledger's counts, and to believe one side's would tilt the test.
    afresh = not runs and gate.has_baseline
    verdicts = []
    for version, own in sections.items():
        grader = RememberingGrader(find_grader(version) or UnaskedGrader(version))
        missing = Counter[str]()
        for (_, variant), count in missing_replays(whole.get(version, ())).items():
            missing[variant.candidate] += count
        planned = Counter(result.review.candidate for result in own) + (missing | never_made)
        scored = [with_matches(rescored(r, grader, check=afresh), grader) for r in own]
        verdict = gate.judge(scored, grader, planned)
        subsets = "; ".join(dict.fromkeys(run.subset for run in runs if run.subset))
        verdicts.append(replace(verdict, subset=subsets or verdict.subset))
    unfit = [
        next((failure for failure in own.failures if failure.kind == "unfit_baseline"), None)
        for verdict in verdicts
        for own in verdict.candidates
    ]
    if all(unfit) and (first := next(iter(unfit), None)):
        raise NmEvalError(first.message)
    return verdicts


def _never_made(results: Sequence[Result], runs: Sequence[Run]) -> Counter[str]:
    """A run's own record also knows of a candidate that never got to make a review."""
    reviews = {r.review.review_id: r.review for r in results}.values()
    made = Counter((review.run_id, review.candidate) for review in reviews)
    missing = Counter[str]()
    for run in runs:
        for candidate, planned in run.planned.items():
            missing[candidate] += max(0, planned - made[run.id, candidate])
    return +missing
