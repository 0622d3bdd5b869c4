"""What the commands that read a no-mistakes home share."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from pytest_nm_eval.cli.options import FOLDER
from pytest_nm_eval.corpus.layout import Corpus, default_no_mistakes_home
from pytest_nm_eval.corpus.sources.no_mistakes.history import History, open_history
from pytest_nm_eval.corpus.sources.no_mistakes.home import Home
from pytest_nm_eval.corpus.writing import CorpusWriter, refuse_no_mistakes_store, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.results.store import Store
from pytest_nm_eval.text import printable


def _home(_: click.Context, __: click.Parameter, given: Path | None) -> Home:
    return Home((given or default_no_mistakes_home()).expanduser())


home_option = click.option(
    "--nm-home",
    "home",
    type=FOLDER,
    callback=_home,
    help="The no-mistakes home, which is only read. Default: $NM_HOME, else ~/.no-mistakes.",
)


@contextmanager
def writing_from(home: Home, corpus: Corpus) -> Iterator[tuple[CorpusWriter, History]]:
    """The corpus's lock, and the pipeline's history as it is once the lock is ours."""
    refuse_no_mistakes_store(corpus, home.root)
    if not home.state.is_file():
        raise NmEvalError(
            f"{home.root} is not a no-mistakes home: it has no {home.state.name}. "
            "Name the home with --nm-home or NM_HOME"
        )
    with writing(corpus) as writer, open_history(home) as history:
        yield writer, history


def end_with_faults(faults: Sequence[str]) -> None:
    """Name what failed while the rest went on, and exit with status 1 if anything did."""
    for fault in faults:
        click.echo(f"Error: {printable(fault)}", err=True)
    if faults:
        sys.exit(1)


def cases_in_use(store: Path) -> set[str]:
    """The cases that a prune must leave for the sake of this store, which is not made for it."""
    if not Store.exists(store):
        return set()
    with Store(store) as results:
        return results.cases_in_use()
