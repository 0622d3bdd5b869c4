"""What the commands that read a no-mistakes home share."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from pytest_nm_eval.cli.options import FOLDER
from pytest_nm_eval.corpus.layout import Corpus, default_no_mistakes_home
from pytest_nm_eval.corpus.no_mistakes.home import Home
from pytest_nm_eval.corpus.writing import CorpusWriter, refuse_no_mistakes_store, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.sources.no_mistakes.capture import Capture, Fault
from pytest_nm_eval.sources.no_mistakes.history import History, open_history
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


def end_with_faults(faults: Sequence[Fault | str]) -> None:
    """Name what failed while the rest went on, and exit with status 1 if anything did."""
    for fault in faults:
        click.echo(f"Error: {printable(str(fault))}", err=True)
    if faults:
        sys.exit(1)


@contextmanager
def naming_run(run_id: str, capture: Capture) -> Iterator[None]:
    """Say of an error which run it is about, and what was captured before it."""
    try:
        yield
    except NmEvalError as error:
        made = counted(len(capture.captured), "case")
        kept = f" ({made} captured before that, and kept)" if capture.captured else ""
        raise NmEvalError(f"run {run_id}: {error}{kept}") from error
