"""`nm-eval gate`."""

import sys
from pathlib import Path

import click

from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
from pytest_nm_eval.cli.loading import ResultSource, result_source
from pytest_nm_eval.cli.options import FILE
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.cli.project import find_project
from pytest_nm_eval.gate.gate import Gate, parse_floors
from pytest_nm_eval.gate.stored_runs import select_run, verdicts_on
from pytest_nm_eval.render.gate import gate_blocks
from pytest_nm_eval.results.ledger import read_ledgers

_GATE_FAILED = 1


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
    judged = select_run(run or ("all" if source.ledgers else "latest"), loaded.results, loaded.runs)
    verdicts = verdicts_on(judged, gate, loaded.find_grader)
    passed = all(verdict.passed for verdict in verdicts)
    notes = [*(ledger.notes if ledger else ()), *loaded.notes]
    if judged.run_id and len(loaded.runs) > 1 and not run:
        notes.append(f"this judges the latest run, {judged.run_id}; --run names another")
    if not run and judged.pools_reruns:
        notes.append(
            "this pools several runs of the same cases; --run latest judges the last alone"
        )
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
