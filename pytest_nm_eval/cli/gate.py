"""`nm-eval gate`."""

import sys
from pathlib import Path

import click

from pytest_nm_eval.cli.loading import SOURCE, ledger_option, workspace_options
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.project import deciding
from pytest_nm_eval.project.workspace import Workspace

_GATE_FAILED = 1


@click.command("gate")
@workspace_options("baseline", "max_drop", "max_noise", "fail_under", *SOURCE, "cases")
@ledger_option
@click.option(
    "--run",
    metavar="ID",
    help="A run's id, `latest` or `all`. Default: a store's latest run, or all of a ledger.",
)
@output_options
def gate_command(
    space: Workspace, ledgers: tuple[Path, ...], run: str | None, output: Output
) -> None:
    """Fail, with exit status 1, if stored results are worse than a baseline or under a floor.

    The gate fails on a significant paired drop in recall, a rise in known false positives, or a
    flood of findings. It never passes on nothing: no case in common, a failed review, a run cut
    short and a withheld figure each fail. Each grader gets its own verdict, and all must pass.

    An option that is not given has the value of its twin in pytest's ini file.
    """
    shown = deciding.gate(space, ledgers, run)
    output.show(*shown)
    if not shown.data["passed"]:
        sys.exit(_GATE_FAILED)
