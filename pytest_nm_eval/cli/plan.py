"""`nm-eval plan`."""

from functools import partial
from typing import Any

import click

from pytest_nm_eval.cli import options, output
from pytest_nm_eval.session.api import Project
from pytest_nm_eval.session.estimate import OPTIONS, estimate_run


@click.command("plan")
@click.option("--drop", default=10.0, metavar="POINTS", help="The drop to detect. Default: 10.")
@click.option("--pilot", is_flag=True, help="First pay for reviews of three cases.")
@options.twins(*OPTIONS)
@output.formats
def plan_command(drop: float, pilot: bool, **given: Any) -> None:
    """Say what a run would cost, and what drop in recall it could detect.

    The cost comes from earlier reviews, or else from the cases' sizes and --prices. No model is
    called without --pilot.
    """
    run = partial(Project().run, **given) if pilot else None
    output.show(*estimate_run(options.open_workspace(**given), drop, run))
