"""The options that several commands share, and how they print."""

import json
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.project.pytest_config import Configuration
from pytest_nm_eval.text import printable

FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)


def configuration() -> Configuration:
    """The project around the working directory, read once for a command."""
    meta = click.get_current_context().meta
    if __name__ not in meta:
        meta[__name__] = Configuration(Path())
    found: Configuration = meta[__name__]
    return found


def _corpus(_: click.Context, __: click.Parameter, given: Path | None) -> Corpus:
    return configuration().options.given(corpus=given).corpus()


def _own_corpus(_: click.Context, __: click.Parameter, given: Path | None) -> Corpus:
    return configuration().options.given(corpus=given).corpus(own=True)


def _store(_: click.Context, __: click.Parameter, given: Path | None) -> Path:
    return given or configuration().options.store


corpus_option = click.option(
    "--corpus",
    type=FOLDER,
    callback=_corpus,
    help="The corpus. Default: corpus_fixtures/ if there, else the no-mistakes home's eval/.",
)
# For a command that brings cases in, where the no-mistakes home is never the place.
own_corpus_option = click.option(
    "--corpus", type=FOLDER, callback=_own_corpus, help="The corpus. Default: corpus_fixtures/."
)
store_option = click.option(
    "--store", type=FOLDER, callback=_store, help="The folder of results. Default: .nm-eval/."
)
command_option = click.option(
    "--command",
    "commands",
    multiple=True,
    metavar="NAME=COMMAND",
    help="Define the agent NAME, for a judge to use.",
)
repo_option = click.option(
    "--repo",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The git repository, which is only read. Default: the one around here.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def say(text: str = "") -> None:
    """Print a line that may hold untrusted text."""
    click.echo(printable(text))


def warn(text: str) -> None:
    """Print a warning where it does not mix with the command's result."""
    click.echo(f"warning: {printable(text)}", err=True)


def say_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))
