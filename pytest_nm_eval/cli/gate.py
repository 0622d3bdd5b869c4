"""`nm-eval gate`."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from pytest_nm_eval.analysis.baseline import UnfitBaselineError
from pytest_nm_eval.analysis.changes import with_matches
from pytest_nm_eval.analysis.gate import Gate, parse_floors
from pytest_nm_eval.analysis.grouping import by_grader, missing_replays
from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
from pytest_nm_eval.analysis.verdict import Failure, GateVerdict
from pytest_nm_eval.cli.loading import Loaded, ResultSource, result_source
from pytest_nm_eval.cli.options import FILE
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.cli.project import find_project
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import Score, grader_title
from pytest_nm_eval.render.gate import gate_blocks
from pytest_nm_eval.results.ledger import read_ledgers

_GATE_FAILED = 1


@dataclass(frozen=True)
class _AbsentGrader:
    """Stands for a grader that is not installed, whose stored scores can still be compared."""

    version: int | str

    def grade(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Score:
        reason = f"{grader_title(self.version)} is not installed"
        return Score(grader_version=self.version, ungraded=reason)


@dataclass(frozen=True)
class _Judged:
    """The results to judge, and how many replays of each candidate its runs never got."""

    results: list[Result]
    missing: Mapping[str, int]
    graders: Sequence[int | str] = ()
    run_id: str | None = None


@click.command("gate")
@click.option("--baseline", type=FILE, help="The ledger to compare with.")
@click.option(
    "--max-drop",
    type=float,
    metavar="SHARE",
    help="Fail on any drop in recall above this, from 0 to 1, even if it could be chance.",
)
@click.option(
    "--fail-under",
    "floors",
    multiple=True,
    metavar="FIGURE=VALUE",
    help="Fail if a figure is under this floor, such as recall=0.6. Repeatable.",
)
@click.option(
    "--run",
    metavar="ID",
    help="A run's id, `latest` or `all`. Default: a store's latest run, or all of a ledger.",
)
@result_source
@output_options
def gate_command(
    baseline: Path | None,
    max_drop: float | None,
    floors: tuple[str, ...],
    run: str | None,
    source: ResultSource,
    output: Output,
) -> None:
    """Fail, with exit status 1, if stored results are worse than a baseline or under a floor.

    The gate fails on a significant paired drop in recall or rise in known false positives. It
    never passes on nothing: no case in common, a failed replay, a run cut short and a withheld
    figure each fail. Each grader gets its own verdict, and all must pass.

    With none of --baseline, --max-drop and --fail-under, it takes their twins in pytest's ini file.
    """
    if baseline is None and max_drop is None and not floors:
        baseline, max_drop, floors = _from_ini()
    limits = parse_floors(floors)
    if baseline is None and max_drop is None and not limits:
        raise click.UsageError("give --baseline FILE, --fail-under FIGURE=VALUE, or both")
    ledger = read_ledgers([baseline]) if baseline else None
    gate = Gate(baseline=ledger.results if ledger else None, max_drop=max_drop, floors=limits)
    loaded = source.load()
    judged = _select(loaded, run or ("all" if source.ledgers else "latest"))
    verdicts = _verdicts(gate, judged, loaded)
    passed = all(verdict.passed for verdict in verdicts)
    notes = [*(ledger.notes if ledger else ()), *loaded.notes]
    if judged.run_id and len(loaded.runs) > 1 and not run:
        notes.append(f"this judges the latest run, {judged.run_id}; --run names another")
    as_json = {"schema": REPORT_SCHEMA, "passed": passed, "run_id": judged.run_id}
    output.show(
        [block for verdict in verdicts for block in gate_blocks(verdict)],
        {**as_json, "graders": [verdict.to_json() for verdict in verdicts]},
        notes,
    )
    if not passed:
        sys.exit(_GATE_FAILED)


def _from_ini() -> tuple[Path | None, float | None, tuple[str, ...]]:
    root, ini = find_project()
    baseline, drop = ini.get("nm_eval_baseline"), ini.get("nm_eval_max_drop")
    floors = ini.get("nm_eval_fail_under", ())
    return (
        root / str(baseline) if baseline else None,
        None if drop in (None, "") else click.FLOAT.convert(drop, None, None),
        tuple(floors.splitlines() if isinstance(floors, str) else map(str, floors)),
    )


def _select(loaded: Loaded, name: str) -> _Judged:
    runs = {run.id: run for run in loaded.runs}
    ids = list(runs) or list(dict.fromkeys(result.review.run_id for result in loaded.results))
    if name not in ("all", "latest", *ids):
        raise NmEvalError(f"there is no run {name}; `nm-eval trials` lists the runs")
    chosen = set(ids) if name == "all" else {ids[-1] if name == "latest" and ids else name}
    results = [r for r in loaded.results if name == "all" or r.review.run_id in chosen]
    # A run's own record also knows of a candidate that never got to make a review.
    missing = Counter[str]()
    reviews = {r.review.review_id: r.review for r in results}.values()
    made = Counter((review.run_id, review.candidate) for review in reviews)
    own_runs = [run for run in loaded.runs if run.id in chosen]
    for run in own_runs:
        for candidate, planned in run.planned.items():
            missing[candidate] += max(0, planned - made[run.id, candidate])
    graders = [version for run in own_runs for version in run.graders]
    return _Judged(results, +missing, graders, None if name == "all" else chosen.pop() or None)


def _verdicts(gate: Gate, judged: _Judged, loaded: Loaded) -> list[GateVerdict]:
    sections = by_grader(judged.results) or {version: [] for version in judged.graders}
    verdicts, refusals = [], []
    for version, own in sections.items():
        grader = loaded.find_grader(version) or _AbsentGrader(version)
        missing = Counter[str]()
        for (_, variant), count in missing_replays(own).items():
            missing[variant.candidate] += count
        missing |= Counter(judged.missing)
        planned = Counter(result.review.candidate for result in own) + missing
        try:
            verdicts.append(gate.judge([with_matches(r, grader) for r in own], grader, planned))
        except UnfitBaselineError as error:
            refusals.append(error)
            verdicts.append(GateVerdict(version, [], [Failure("unfit_baseline", str(error))]))
    if len(refusals) == len(verdicts):
        raise refusals[0] if refusals else NmEvalError("there are no results to judge")
    return verdicts
