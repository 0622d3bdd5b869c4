"""`nm-eval report` and `nm-eval trials`."""

from pathlib import Path

import click

from pytest_nm_eval.analysis.trials import trials_json, trials_of
from pytest_nm_eval.cli.loading import SOURCE, ledger_option, workspace_options
from pytest_nm_eval.cli.options import FILE, warn
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.project import deciding
from pytest_nm_eval.project.loading import load
from pytest_nm_eval.project.workspace import Workspace
from pytest_nm_eval.render.csv import to_csv
from pytest_nm_eval.render.trials import trials_blocks
from pytest_nm_eval.text import printable


@click.command("report")
@workspace_options(*SOURCE, "cases", "prices")
@ledger_option
@click.option("--html", type=FILE, help="Also write the report as one page that works offline.")
@output_options
def report_command(
    space: Workspace, ledgers: tuple[Path, ...], html: Path | None, output: Output
) -> None:
    """Print the figures of each candidate, in a section for each grader.

    Each cohort (one selection of cases and repeats) shows recall with its interval, precision,
    tokens, dollars, time, the frontier of recall against tokens, steadiness across repeats,
    and recall by stratum. A figure without evidence is withheld, with the reason.
    """
    output.show(*deciding.report(space, ledgers, html))
    if html is not None:
        click.echo(printable(f"Wrote {html}"), err=True)


@click.command("trials")
@workspace_options(*SOURCE, "prices")
@ledger_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every column.")
@output_options
def trials_command(
    space: Workspace, ledgers: tuple[Path, ...], as_csv: bool, output: Output
) -> None:
    """List a row for each run, candidate and grader, the oldest run first.

    n counts the reviews, tokens are per review, and cost is the whole trial's. A dash means
    that a figure is not known.
    """
    if as_csv and output.form != "terminal":
        raise click.UsageError("give only one of --csv, --json and --markdown")
    loaded = load(space, ledgers)
    trials = trials_of(loaded.results, prices=space.budget.prices)
    if not as_csv:
        output.show(trials_blocks(trials), trials_json(trials), loaded.notes)
        return
    click.echo(to_csv([trial.to_json() for own in trials.values() for trial in own]), nl=False)
    for note in loaded.notes:
        warn(note)
