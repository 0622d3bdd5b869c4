"""The one printer of a command's result: terminal text, JSON or Markdown."""

import functools
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import click

from pytest_nm_eval.cli.options import configuration
from pytest_nm_eval.corpus.check import pool_warnings
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.report.document import Block, Paragraph
from pytest_nm_eval.report.printers import to_markdown, to_terminal
from pytest_nm_eval.text import one_line, printable


def say(text: str = "") -> None:
    """Print a line that may hold untrusted text."""
    click.echo(printable(text))


def warn(text: str) -> None:
    """Print a warning where it does not mix with the command's result."""
    click.echo(f"warning: {printable(text)}", err=True)


@dataclass(frozen=True)
class Output:
    """The form that the user asked for."""

    form: Literal["terminal", "json", "markdown"] = "terminal"

    def print(
        self, result: CommandResult, blocks: Iterable[Block], *, wrap_logs: bool = True
    ) -> None:
        """Print the result as JSON, or else its `blocks`, which are not read for JSON.

        Without `wrap_logs`, a sentence stays on one line in a file or a pipe, to be found by grep.
        """
        if self.form == "json":
            click.echo(json.dumps(result.to_json(), indent=2, allow_nan=False))
            for note in result.notes:
                warn(note)
            return
        blocks = [*blocks, *(Paragraph(f"Note: {note}", "warning") for note in result.notes)]
        if self.form == "markdown":
            click.echo(to_markdown(blocks))
        else:
            color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
            wraps = wrap_logs or sys.stdout.isatty()
            width = shutil.get_terminal_size().columns if wraps else sys.maxsize
            click.echo(to_terminal(blocks, width=width, color=color))

    def next_steps(self, corpus: Corpus, *commands: str) -> None:
        """Suggest commands to run next, naming the corpus unless they would find it."""
        if self.form != "terminal":
            return
        is_default = configuration().options().corpus.resolve() == corpus.root.resolve()
        say("Next:")
        for command in commands:
            option = "--nm-eval-corpus" if command.startswith("pytest") else "--corpus"
            suffix = "" if is_default else f" {option}={shlex.quote(shown_path(corpus))}"
            say(f"  {command}{suffix}")


def output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command --json and --markdown as one argument, `output`."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    @click.option("--markdown", is_flag=True, help="Print Markdown.")
    @functools.wraps(command)
    def with_output(as_json: bool, markdown: bool, **options: Any) -> Any:
        if as_json and markdown:
            raise click.UsageError("give --json or --markdown, not both")
        output = Output("json" if as_json else "markdown" if markdown else "terminal")
        return command(output=output, **options)

    return with_output


def shown_path(corpus: Corpus) -> str:
    """The corpus's folder, relative to here if it lies below."""
    relative = os.path.relpath(corpus.root)
    return str(corpus.root) if relative.startswith("..") else relative


def warn_of_pools(corpus: Corpus) -> None:
    """For a command that brings cases in: say if the corpus would be better linked."""
    for warning in pool_warnings(corpus):
        warn(warning)


_Item = TypeVar("_Item")


def tracked(items: Iterable[_Item], description: str) -> Iterator[_Item]:
    """The items, with a passing bar on standard error if that is a terminal.

    Print after the loop: a line written during it would be drawn over.
    """
    if not sys.stderr.isatty():
        yield from items
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        yield from bar.track(items, description=one_line(description))
