"""Progress of long commands, shown where it does not mix with their result."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from pytest_nm_eval.text import one_line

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
