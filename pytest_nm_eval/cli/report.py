"""`nm-eval report` and `nm-eval trials`."""

from pathlib import Path

import click

from pytest_nm_eval.analysis.prices import PriceTable
from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.analysis.trials import trials_json, trials_of
from pytest_nm_eval.cli.loading import ResultSource, prices_option, result_source
from pytest_nm_eval.cli.options import FILE, warn
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.render.csv import to_csv
from pytest_nm_eval.render.summary import summary_blocks
from pytest_nm_eval.render.trials import trials_blocks
from pytest_nm_eval.text import printable


@click.command("report")
@result_source
@prices_option
@click.option("--html", type=FILE, help="Also write the report as one page that works offline.")
@output_options
def report_command(
    source: ResultSource, prices: PriceTable | None, html: Path | None, output: Output
) -> None:
    """Print the figures of each candidate, in a section for each grader.

    Each cohort (one selection of cases and repeats) shows recall with its interval, precision,
    tokens, dollars, time, the frontier of recall against tokens, steadiness across repeats,
    and recall by stratum. A figure without evidence is withheld, with the reason.
    """
    loaded = source.load()
    report = summarize(loaded.results, prices=prices)
    output.show(summary_blocks(report, detailed=True), report.to_json(), loaded.notes)
    if html is not None:
        from pytest_nm_eval.render.html import write_html

        write_html(html, loaded.results, loaded.find_case, notes=loaded.notes, prices=prices)
        click.echo(printable(f"Wrote {html}"), err=True)


@click.command("trials")
@result_source
@prices_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every column.")
@output_options
def trials_command(
    source: ResultSource, prices: PriceTable | None, as_csv: bool, output: Output
) -> None:
    """List a row for each run, candidate and grader, the oldest run first.

    n counts the replays, tokens are per replay, and cost is the whole trial's. A dash means
    that a figure is not known.
    """
    if as_csv and output.form != "terminal":
        raise click.UsageError("give only one of --csv, --json and --markdown")
    loaded = source.load()
    trials = trials_of(loaded.results, prices=prices)
    if not as_csv:
        output.show(trials_blocks(trials), trials_json(trials), loaded.notes)
        return
    click.echo(to_csv([trial.to_json() for own in trials.values() for trial in own]), nl=False)
    for note in loaded.notes:
        warn(note)
