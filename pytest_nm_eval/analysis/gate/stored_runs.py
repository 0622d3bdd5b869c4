"""The gate on runs that are over: which results it judges, and each grader's verdict."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from pytest_nm_eval.analysis.gate.gate import Gate
from pytest_nm_eval.analysis.gate.verdict import GateVerdict
from pytest_nm_eval.analysis.grouping import by_grader, group
from pytest_nm_eval.analysis.runs import last_runs, missing_by_candidate, run_starts, subset_of
from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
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
    starts = run_starts(results, runs)
    if run not in (None, "all", "latest", *starts):
        raise NmEvalError(f"there is no run {run}; `nm-eval trials` lists the runs")
    pools_runs = run == "all" or not (run or runs)
    ids = list(starts) if pools_runs else [run] if run and run in starts else list(starts)[-1:]
    judged = [result for run_id in ids for result in by_run.get(run_id, ())]
    notes = []
    if run is None and len(runs) > 1:
        notes.append(f"this judges the latest run, {ids[0]}; --run names another")
    shown = last_runs(judged) if run is None and not runs else judged
    if len(shown) < len(judged):
        ids = list(dict.fromkeys(result.review.run_id for result in shown))
        judged = [result for run_id in ids for result in by_run[run_id]]
        notes.append("cases that ran again are judged by their last run; --run all pools them")
    own_runs = [own for own in runs if own.id in ids]
    verdicts = _verdicts(gate, shown, judged, own_runs, find_grader)
    named = {run_id: starts[run_id] for run_id in ids if run_id}
    return StoredVerdict(verdicts, named, None if pools_runs else next(iter(named), None), notes)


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
    # Anyone may have edited a ledger's counts, and to believe one side's would tilt the test.
    afresh = not runs and gate.has_baseline
    verdicts = []
    for version, own in sections.items():
        grader = RememberingGrader(find_grader(version) or UnaskedGrader(version))
        missing = missing_by_candidate(of_their_runs, runs, version)
        planned = Counter(result.review.candidate for result in own) + missing
        scored = [with_matches(rescored(r, grader, check=afresh), grader) for r in own]
        verdict = gate.judge(scored, grader, planned)
        verdicts.append(replace(verdict, subset=subset_of(own, runs)))
    unfit = [
        next((failure for failure in own.failures if failure.kind == "unfit_baseline"), None)
        for verdict in verdicts
        for own in verdict.candidates
    ]
    if all(unfit) and (first := next(iter(unfit), None)):
        raise NmEvalError(first.message)
    return verdicts
