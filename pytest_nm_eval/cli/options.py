"""The options that several commands share. Those with a twin in pytest come from its fields."""

import functools
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pytest_nm_eval.session.option_fields import FLAGS

if TYPE_CHECKING:
    from pytest_nm_eval.corpus.layout import Corpus
    from pytest_nm_eval.session.options import ProjectConfig
    from pytest_nm_eval.session.workspace import Workspace
    from pytest_nm_eval.sources.no_mistakes.home import Home

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

FILE = click.Path(dir_okay=False, path_type=Path)
FILE_OR_STDIN = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
_REPOSITORY = click.Path(exists=True, file_okay=False, path_type=Path)
# click's path types by metavar. They return str, since Path("") would mean the current folder.
_PATH_TYPES = {"DIR": click.Path(file_okay=False), "FILE": click.Path(dir_okay=False)}


def configuration() -> "ProjectConfig":
    """The project around the working directory, read once for a command."""
    # Imported late, so that `run` and `--help` load neither pytest nor pydantic.
    from pytest_nm_eval.session.options import ProjectConfig

    return click.get_current_context().find_root().ensure_object(ProjectConfig)


def twin(name: str, **changes: Any) -> Decorator:
    """The click option for a field of `Options`, which validates the value later."""
    flag = FLAGS[name]
    settings: dict[str, Any] = {"help": flag.help, "multiple": flag.is_repeatable}
    if flag.type is bool:
        settings |= {"is_flag": True, "default": None}
    else:
        settings |= {"metavar": flag.metavar, "type": _PATH_TYPES.get(flag.metavar, str)}
    return click.option(f"--{flag.name}", **settings | changes)


def twins(*names: str) -> Decorator:
    def decorate(command: Command) -> Command:
        for name in reversed(names):
            command = twin(name)(command)
        return command

    return decorate


def count(*names: str, least: int | None = 1, most: int | None = None, **others: Any) -> Decorator:
    """An option that takes a whole number."""
    kind = int if least is None else click.IntRange(least, most)
    return click.option(*names, type=kind, metavar="N", show_default=True, **others)


def open_workspace(**given: Any) -> "Workspace":
    """The project under these options, open until the running command ends."""
    # Imported late: it loads every agent and grader, which most commands do not need.
    from pytest_nm_eval.session.workspace import Workspace

    space = Workspace(configuration(), **given)
    return click.get_current_context().with_resource(closing(space))


def repos(command: Command) -> Command:
    """Add the repositories that `--repo` names to the command's `corpus`."""

    @twin("repo", type=_REPOSITORY)
    @functools.wraps(command)
    def with_repos(*, corpus: "Corpus", repo: tuple[Path, ...], **others: Any) -> None:
        command(corpus=replace(corpus, repos=(*repo, *corpus.repos)), **others)

    return with_repos


def _own_corpus(_: click.Context, __: click.Parameter, given: str | None) -> "Corpus":
    found = configuration().options(corpus=given).find_corpus(own=True)
    found.require_own()
    return found


def _home(_: click.Context, __: click.Parameter, given: Path | None) -> "Home":
    from pytest_nm_eval.corpus.layout import default_no_mistakes_home
    from pytest_nm_eval.sources.no_mistakes.home import Home

    return Home((given or default_no_mistakes_home()).expanduser())


corpus = twin("corpus", callback=lambda _, __, v: configuration().options(corpus=v).find_corpus())
# `--corpus` for commands that add cases: it never defaults to the no-mistakes home.
own_corpus = twin("corpus", callback=_own_corpus, help="The corpus. Default: corpus_fixtures/.")
store = twin("store", callback=lambda _, __, given: configuration().options(store=given).store)
repo = click.option(
    "--repo",
    type=_REPOSITORY,
    default=".",
    help="The git repository, which is only read. Default: the one around here.",
)
paths = click.option(
    "--path",
    "paths",
    multiple=True,
    metavar="PREFIX",
    help="Only this folder or file, from the repository's root. Repeatable.",
)
home = click.option(
    "--nm-home",
    "home",
    type=click.Path(file_okay=False, path_type=Path),
    callback=_home,
    help="The no-mistakes home, which is only read. Default: $NM_HOME, else ~/.no-mistakes.",
)
ledger = click.option(
    "--ledger", "ledgers", type=FILE, multiple=True, help="Read this ledger, not the store."
)
