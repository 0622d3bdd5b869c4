"""The one printer of a command's result: terminal text, JSON or Markdown."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Literal

import click

from pytest_nm_eval.cli.options import Command, configuration
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.messages import NmEvalError, printable
from pytest_nm_eval.model.record import CommandResult
from pytest_nm_eval.report.document import Block, Paragraph
from pytest_nm_eval.report.printers import to_markdown, to_terminal


def say(text: str = "") -> None:
    """Print a line that may hold untrusted text."""
    click.echo(printable(text))


def warn(*texts: str) -> None:
    """Print warnings where they do not mix with the command's result."""
    for text in texts:
        click.echo(f"warning: {printable(text)}", err=True)


def formats(command: Command) -> Command:
    """Give a command --json and --markdown, which `show` then obeys."""

    def choose(context: click.Context, option: click.Parameter, is_given: bool) -> None:
        if is_given and context.meta.setdefault(__name__, option.name) != option.name:
            raise click.UsageError("give --json or --markdown, not both")

    flag = partial(click.option, is_flag=True, expose_value=False, callback=choose)
    return flag("--json", help="Print JSON.")(flag("--markdown", help="Print Markdown.")(command))


def form() -> Literal["terminal", "json", "markdown"]:
    """The form that the user asked the running command for."""
    return click.get_current_context().meta.get(__name__) or "terminal"


def show(result: CommandResult, blocks: Iterable[Block], *, wrap_logs: bool = True) -> None:
    """Print the result as JSON, or else its `blocks`, which are not read for JSON.

    Without `wrap_logs`, a sentence stays on one line in a file or a pipe, to be found by grep.
    """
    if form() == "json":
        click.echo(json.dumps(result.to_json(), indent=2, allow_nan=False))
        warn(*result.notes)
        return
    blocks = [*blocks, *(Paragraph(f"Note: {note}", "warning") for note in result.notes)]
    if form() == "markdown":
        click.echo(to_markdown(blocks))
    else:
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        wraps = wrap_logs or sys.stdout.isatty()
        width = shutil.get_terminal_size().columns if wraps else sys.maxsize
        click.echo(to_terminal(blocks, width=width, color=color))


def next_steps(corpus: Corpus, *commands: str) -> None:
    """Suggest commands to run next, naming the corpus unless they would find it."""
    if form() != "terminal":
        return
    is_default = configuration().options().corpus.resolve() == corpus.root.resolve()
    say("Next:")
    suffix = "" if is_default else f" --corpus={shlex.quote(shown_path(corpus))}"
    for command in commands:
        say(f"  {command}{suffix}")


def free_run(corpus: Corpus) -> str:
    """A first run that needs no key: ruff if it has Python to read, or else a control."""
    has_python = False
    with suppress(NmEvalError):
        cases = (read_case(corpus, folder) for folder in corpus.case_folders())
        has_python = any(case.changes_python for case in cases)
    return f"nm-eval run --candidate={'ruff+default' if has_python else 'control+echo'}"


def shown_path(corpus: Corpus) -> str:
    """The corpus's folder, relative to here if it lies below."""
    relative = os.path.relpath(corpus.root)
    return str(corpus.root) if relative.startswith("..") else relative
