"""The options that several commands share, and how they print."""

import functools
import json
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.session.options import NAMES
from pytest_nm_eval.session.pytest_config import Configuration
from pytest_nm_eval.session.workspace import Workspace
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


Command = Callable[..., Any]

# The twins of pytest's options. One that is not given has its ini value.
_TWINS: dict[str, dict[str, Any]] = {
    "store": {"type": FOLDER, "help": "The folder of results. Default: .nm-eval/."},
    "corpus": {
        "type": FOLDER,
        "help": "Take today's labels from here. Default: each run's corpus.",
    },
    "repo": {"type": FOLDER, "help": "A further repository that holds linked commits."},
    "grader": {
        "metavar": "N",
        "help": "A version, a plugin's, judge:<candidate> or hybrid:<candidate>. Repeatable.",
    },
    "cases": {"metavar": "SET", "help": "Count only a set: labeled, diversified or tune."},
    "command": {"metavar": "NAME=COMMAND", "help": "Define the agent NAME, for a judge to use."},
    "max_cost": {"metavar": "DOLLARS", "help": "Ask a judge nothing more once it has cost this."},
    "prices": {
        "type": FILE,
        "help": "Dollars per million tokens, for reviews that report no cost: a JSON file such as "
        '{"opus": {"input": 5, "output": 25}}.',
    },
    "baseline": {"metavar": "FILE", "help": "The ledger to compare with."},
    "max_drop": {
        "metavar": "SHARE",
        "help": "Fail on any drop in recall above this, from 0 to 1, even if it could be chance.",
    },
    "max_noise": {"metavar": "N", "help": "The unmatched findings per review to put up with."},
    "fail_under": {
        "metavar": "FIGURE=VALUE",
        "help": "Fail if a figure is under this floor, such as recall=0.6. Repeatable.",
    },
}
SOURCE = ("store", "corpus", "repo", "grader")

ledger_option = click.option(
    "--ledger", "ledgers", type=FILE, multiple=True, help="Read this ledger, not the store."
)


def open_workspace(**given: Any) -> Workspace:
    """The project under these options, open until the running command ends."""
    return click.get_current_context().with_resource(Workspace(configuration(), **given))


def workspace_options(*names: str) -> Callable[[Command], Command]:
    """Give a command these twins of pytest's options as one argument, `space`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_space(**options: Any) -> Any:
            space = open_workspace(**{name: options.pop(name) for name in names})
            return command(space=space, **options)

        for name in reversed(names):
            flag = f"--{name.replace('_', '-')}"
            click.option(flag, multiple=NAMES[name] is list, **_TWINS[name])(with_space)
        return with_space

    return decorate


def repos_option(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the named repositories to the command's `corpus`."""

    @click.option(
        "--repo",
        "--nm-eval-repo",
        "repos",
        multiple=True,
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Where linked commits are, besides the repository around the corpus. Repeatable.",
    )
    @wraps(command)
    def with_repos(*, corpus: Corpus, repos: tuple[Path, ...], **others: Any) -> None:
        command(corpus=replace(corpus, repos=(*repos, *corpus.repos)), **others)

    return with_repos
