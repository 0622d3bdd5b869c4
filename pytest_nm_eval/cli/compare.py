"""`nm-eval compare` and `nm-eval effects`."""

from pathlib import Path

import click

from pytest_nm_eval.cli.loading import SOURCE, ledger_option, workspace_options
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.project import deciding
from pytest_nm_eval.project.workspace import Workspace


@click.command("compare")
@click.argument("a")
@click.argument("b")
@workspace_options(*SOURCE, "cases", "prices", "max_noise")
@ledger_option
@output_options
def compare_command(
    a: str, b: str, space: Workspace, ledgers: tuple[Path, ...], output: Output
) -> None:
    """Say whether to switch from candidate A to candidate B.

    The two are paired on the cases that both ran, and each grader gets its own verdict: adopt B,
    reject B, or inconclusive. The exit status is 0 for all three.

    A name that ran with several prompts or command lines has a label for each, such as
    claude+opus:1a2b3c, as `report` shows. With just two, give the name twice to compare the
    older with the newer.
    """
    output.show(*deciding.compare(space, ledgers, a, b))


@click.command("effects")
@workspace_options(*SOURCE, "cases")
@ledger_option
@output_options
def effects_command(space: Workspace, ledgers: tuple[Path, ...], output: Output) -> None:
    """Show the effect on recall of each factor that varies: agent, model, effort, prompt, set-up.

    An effect is paired by case, between candidates that differ in that factor alone, and is
    given overall and by stratum. Intervals and p-values allow for the number of comparisons.
    """
    output.show(*deciding.effects(space, ledgers))
