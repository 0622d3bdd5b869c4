"""`nm-eval show`."""

from pathlib import Path

import click

from pytest_nm_eval.cli.loading import SOURCE, ledger_option, workspace_options
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.project.showing import show
from pytest_nm_eval.project.workspace import Workspace


@click.command("show")
@click.argument("case")
@click.option("--candidate", metavar="NAME", help="Show only this candidate's reviews.")
@click.option("--full", is_flag=True, help="Shorten nothing, and add answers and tools' output.")
@workspace_options(*SOURCE)
@ledger_option
@output_options
def show_command(
    case: str,
    candidate: str | None,
    full: bool,
    space: Workspace,
    ledgers: tuple[Path, ...],
    output: Output,
) -> None:
    """Print a case's gold, and each review of it with its steps.

    Each miss has the reason that the evidence supports: the review failed; the file was never
    opened or shown; it was seen, and nothing was said there; or what was said did not match.
    """
    output.show(*show(space, ledgers, Path(case).name, candidate, full=full))
