"""`nm-eval regrade`: scoring the stored reviews again, without a reviewer."""

import click

from pytest_nm_eval.cli.loading import SOURCE, workspace_options
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.project import deciding
from pytest_nm_eval.project.workspace import Workspace


@click.command("regrade")
@workspace_options(*SOURCE, "command", "max_cost", "prices")
@output_options
def regrade_command(space: Workspace, output: Output) -> None:
    """Score the stored reviews with a grader, by default the newest, and keep the scores.

    No reviewer is called. A judge is asked about the pairs that it has not yet seen.
    """
    output.show(*deciding.regrade(space, lambda each: tracked(each, "Grading")))
