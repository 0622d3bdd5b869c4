"""`nm-eval import`: cases that were labelled elsewhere."""

from functools import partial
from pathlib import Path

import click

from pytest_nm_eval.cli.github import github_command
from pytest_nm_eval.cli.no_mistakes import end_with_faults, home_option
from pytest_nm_eval.cli.options import FILE, own_corpus_option, repos_option, store_option
from pytest_nm_eval.cli.output import Output, output_options, tracked, warn, warn_of_pools
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.report.corpus import aacr_blocks, import_blocks
from pytest_nm_eval.sources.aacr import import_aacr
from pytest_nm_eval.sources.no_mistakes.home import Home
from pytest_nm_eval.sources.no_mistakes.importing import import_eval_store


@click.group("import")
def import_command() -> None:
    """Copy cases from GitHub, no-mistakes or the AACR benchmark."""


import_command.add_command(github_command)


@import_command.command("no-mistakes")
@home_option
@own_corpus_option
@repos_option
@store_option
@output_options
def _no_mistakes_command(home: Home, corpus: Corpus, store: Path, output: Output) -> None:
    """Copy the eval store of no-mistakes: cases, commits, pins and evaluations.

    The evaluations become results of grader v1. Importing again adds only what is new there,
    and leaves the labels here as they are. A damaged file is named and makes the exit status 1;
    the rest is copied.
    """
    result = import_eval_store(home, corpus, store, partial(tracked, description="Importing"))
    for text in result.warnings:
        warn(text)
    warn_of_pools(corpus)
    output.print(result, import_blocks(result), wrap_logs=False)
    if result.evaluations:
        output.next_steps(corpus, "nm-eval report")
    end_with_faults(result.faults)


@import_command.command("aacr")
@click.option("--positive", type=FILE, help="The correct comments: they become true issues.")
@click.option("--negative", type=FILE, help="The incorrect comments: they become false positives.")
@click.option(
    "--repo",
    "repos",
    multiple=True,
    required=True,
    metavar="OWNER/NAME=PATH",
    help="A clone, bare or not, that holds the commits. Repeatable.",
)
@own_corpus_option
@output_options
def _aacr_command(
    positive: Path | None,
    negative: Path | None,
    repos: tuple[str, ...],
    corpus: Corpus,
    output: Output,
) -> None:
    """Make a case of each pull request of AACR-Bench.

    Nothing is fetched: a pull request whose commits the clone lacks is named and skipped.
    Importing again adds only what is new.
    """
    watched = partial(tracked, description="Importing")
    result = import_aacr(corpus, positive, negative, repos, watched)
    warn_of_pools(corpus)
    output.print(result, aacr_blocks(result), wrap_logs=False)
    if result.imported:
        output.next_steps(corpus, "nm-eval check")
