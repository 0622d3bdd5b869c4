"""The commands that take cases and gold from no-mistakes runs: capture, relabel and miss."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from pytest_nm_eval.cli.options import (
    FOLDER,
    corpus_option,
    own_corpus_option,
    repos_option,
    store_option,
)
from pytest_nm_eval.cli.output import Output, output_options, tracked, warn, warn_of_pools
from pytest_nm_eval.corpus.layout import Corpus, default_no_mistakes_home
from pytest_nm_eval.model.finding import SEVERITIES
from pytest_nm_eval.report.corpus import capture_blocks, ingest_blocks, relabel_blocks
from pytest_nm_eval.session.corpus import cases_in_use
from pytest_nm_eval.sources.no_mistakes.capture import (
    RunFault,
    capture_all,
    capture_run,
    ingest,
    relabel,
)
from pytest_nm_eval.sources.no_mistakes.gold import parse_miss
from pytest_nm_eval.sources.no_mistakes.home import Home
from pytest_nm_eval.text import counted, printable


def _home(_: click.Context, __: click.Parameter, given: Path | None) -> Home:
    return Home((given or default_no_mistakes_home()).expanduser())


home_option = click.option(
    "--nm-home",
    "home",
    type=FOLDER,
    callback=_home,
    help="The no-mistakes home, which is only read. Default: $NM_HOME, else ~/.no-mistakes.",
)


def end_with_faults(faults: Sequence[RunFault | str]) -> None:
    """Name what failed while the rest went on, and exit with status 1 if anything did."""
    for fault in faults:
        click.echo(f"Error: {printable(str(fault))}", err=True)
    if faults:
        sys.exit(1)


@click.command("capture")
@click.argument("run_id", required=False)
@click.option("--all", "every_run", is_flag=True, help="Capture every run, then prune.")
@click.option(
    "--max-cases",
    type=int,
    metavar="N",
    help="With --all: keep N captured cases, or all with 0. Default: the home's eval.max_cases.",
)
@home_option
@own_corpus_option
@repos_option
@store_option
@output_options
def capture_command(
    run_id: str | None,
    every_run: bool,
    max_cases: int | None,
    home: Home,
    corpus: Corpus,
    store: Path,
    output: Output,
) -> None:
    """Freeze each review round of a no-mistakes run as a case, with its gold.

    A case that is already there only has its gold brought up to date. --all suits a hook or a
    timer: a run with nothing to capture is skipped, and a fault makes the exit status 1 without
    stopping the other runs.
    """
    if every_run == (run_id is not None):
        raise click.UsageError("give a RUN_ID or --all")
    if max_cases is not None and not every_run:
        raise click.UsageError("--max-cases goes with --all")
    if run_id is not None:
        result = capture_run(home, corpus, run_id)
    else:
        watched = partial(tracked, description="Capturing")
        result = capture_all(home, corpus, max_cases, partial(cases_in_use, store), watched)
    warn_of_pools(corpus)
    output.print(result, capture_blocks(result), wrap_logs=False)
    end_with_faults(result.faults)


@click.command("relabel")
@click.argument("run_id", required=False)
@home_option
@corpus_option
@output_options
def relabel_command(run_id: str | None, home: Home, corpus: Corpus, output: Output) -> None:
    """Bring the gold of captured cases up to date, for one run or for all.

    A merge adds the gold that follows from it, and a merge undone takes that away. A label
    that a person made or edited always stays.
    """
    result = relabel(home, corpus, run_id, partial(tracked, description="Relabeling"))
    output.print(result, relabel_blocks(result), wrap_logs=False)
    if run_id is not None and not (result.relabeled or result.unchanged or result.faults):
        warn(f"run {run_id} is unknown, or has no case in the corpus")
    end_with_faults(result.faults)


@click.group("miss")
def miss_command() -> None:
    """Record a bug that a review let through."""


@miss_command.command("ingest")
@click.argument("run_id")
@click.option(
    "--finding",
    "findings",
    multiple=True,
    required=True,
    metavar="JSON",
    help='A miss: {"id", "description"}, and "file", "line", "severity" if known. Repeatable.',
)
@home_option
@corpus_option
@output_options
def ingest_command(
    run_id: str, findings: Sequence[str], home: Home, corpus: Corpus, output: Output
) -> None:
    """Add false-negative gold to a run whose review passed green.

    The run is captured first, and the misses go to the case of its last review round. A miss
    whose id the case already has is ignored.
    """
    misses = [parse_miss(text, f"--finding {number}") for number, text in enumerate(findings, 1)]
    result = ingest(home, corpus, run_id, misses)
    output.print(result, ingest_blocks(result), wrap_logs=False)
    if ignored := len(misses) - result.added:
        warn(f"ignored {counted(ignored, 'miss', 'misses')} whose id the case already has")
    for miss in misses:
        if miss.severity not in SEVERITIES:
            warn(f"{miss.id}: the severity {miss.severity!r} is none of {', '.join(SEVERITIES)}")
