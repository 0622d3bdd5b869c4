"""The options that several commands share. Those with a twin in pytest come from its fields."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pytest_nm_eval.session.option_fields import FLAGS

if TYPE_CHECKING:
    from pytest_nm_eval.corpus.layout import Corpus
    from pytest_nm_eval.session.options import Configuration
    from pytest_nm_eval.session.workspace import Workspace

Command = Callable[..., Any]

FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
# By metavar. They give text, so that an empty value is not read as the current folder.
_PATH_TYPES = {"DIR": click.Path(file_okay=False), "FILE": click.Path(dir_okay=False)}
_FOR_STORED_RESULTS = {"corpus": {"help": "Take the labels from here. Default: each run's corpus."}}


def configuration() -> "Configuration":
    """The project around the working directory, read once for a command."""
    # Imported late, so that `run` and `--help` load neither pytest nor pydantic.
    from pytest_nm_eval.session.options import Configuration

    meta = click.get_current_context().meta
    if __name__ not in meta:
        meta[__name__] = Configuration(Path())
    found: Configuration = meta[__name__]
    return found


def twin_option(name: str, **changes: Any) -> Callable[[Command], Command]:
    """The click option for a field of `Options`, which validates the value later."""
    flag = FLAGS[name]
    settings: dict[str, Any] = {"help": flag.help, "multiple": flag.is_repeatable}
    if flag.type is bool:
        settings |= {"is_flag": True, "default": None}
    else:
        settings |= {"metavar": flag.metavar, "type": _PATH_TYPES.get(flag.metavar, str)}
    return click.option(f"--{flag.name}", **settings | changes)


def twin_options(*names: str) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for name in reversed(names):
            command = twin_option(name)(command)
        return command

    return decorate


def open_workspace(**given: Any) -> "Workspace":
    """The project under these options, open until the running command ends."""
    # Imported late: it loads every agent and grader, which most commands do not need.
    from pytest_nm_eval.cli.output import tracked
    from pytest_nm_eval.session.workspace import Workspace

    space = Workspace(configuration(), lambda results: tracked(results, "Grading"), **given)
    return click.get_current_context().with_resource(space)


def workspace_options(*names: str) -> Callable[[Command], Command]:
    """Give a command these twins of pytest's options as one argument, `space`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_space(**options: Any) -> Any:
            space = open_workspace(**{name: options.pop(name) for name in names})
            return command(space=space, **options)

        for name in reversed(names):
            twin_option(name, **_FOR_STORED_RESULTS.get(name, {}))(with_space)
        return with_space

    return decorate


def repos_option(command: Command) -> Command:
    """Add the repositories that `--repo` names to the command's `corpus`."""

    @twin_option("repo", type=click.Path(exists=True, file_okay=False, path_type=Path))
    @functools.wraps(command)
    def with_repos(*, corpus: "Corpus", repo: tuple[Path, ...], **others: Any) -> None:
        command(corpus=replace(corpus, repos=(*repo, *corpus.repos)), **others)

    return with_repos


corpus_option = twin_option(
    "corpus", callback=lambda _, __, given: configuration().options(corpus=given).find_corpus()
)
# For a command that brings cases in, where the no-mistakes home is never the place.
own_corpus_option = twin_option(
    "corpus",
    callback=lambda _, __, given: configuration().options(corpus=given).find_corpus(own=True),
    help="The corpus. Default: corpus_fixtures/.",
)
store_option = twin_option(
    "store", callback=lambda _, __, given: configuration().options(store=given).store
)
repo_option = click.option(
    "--repo",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The git repository, which is only read. Default: the one around here.",
)
ledger_option = click.option(
    "--ledger", "ledgers", type=FILE, multiple=True, help="Read this ledger, not the store."
)
