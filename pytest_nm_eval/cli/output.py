"""The forms in which the deciding commands print: terminal text, JSON or Markdown."""

import functools
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import click

from pytest_nm_eval.cli.options import json_option, say_json, warn
from pytest_nm_eval.project.shown import Shown
from pytest_nm_eval.render.document import Block, Paragraph
from pytest_nm_eval.render.markdown import to_markdown
from pytest_nm_eval.render.terminal import to_terminal


@dataclass(frozen=True)
class Output:
    """The form that the user asked for."""

    form: Literal["terminal", "json", "markdown"] = "terminal"

    def show(
        self, blocks: Sequence[Block], as_json: dict[str, Any], notes: Sequence[str] = ()
    ) -> None:
        """Print a command's result. `notes`, such as those from loading, come after it.

        In JSON they join the key `notes`, and are repeated on standard error.
        """
        if self.form == "json":
            say_json(Shown(blocks, as_json, notes).to_json())
            for note in notes:
                warn(note)
            return
        blocks = [*blocks, *(Paragraph(f"Note: {note}", "warning") for note in notes)]
        if self.form == "markdown":
            click.echo(to_markdown(blocks))
        else:
            color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
            click.echo(to_terminal(blocks, width=shutil.get_terminal_size().columns, color=color))


def output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command --json and --markdown as one argument, `output`."""

    @json_option
    @click.option("--markdown", is_flag=True, help="Print Markdown.")
    @functools.wraps(command)
    def with_output(as_json: bool, markdown: bool, **options: Any) -> Any:
        if as_json and markdown:
            raise click.UsageError("give --json or --markdown, not both")
        output = Output("json" if as_json else "markdown" if markdown else "terminal")
        return command(output=output, **options)

    return with_output
