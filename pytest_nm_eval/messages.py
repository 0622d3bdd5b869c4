"""Messages for people: errors that need no traceback, text that is safe to print, and progress."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

# Control characters other than tab and newline, and the marks that reorder text on screen.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PART_OF_A_VALUE = re.compile(r"[\w.+\\-]*")
_Item = TypeVar("_Item")
# Only the `nm-eval` command turns this on, so that the plugin and the Python API draw nothing.
draws_progress = ContextVar("draws_progress", default=False)


class NmEvalError(ValueError):
    """Bad input or a refusal. The message names the culprit and, if there is one, the way out."""


class NewerFormatError(NmEvalError):
    """Stored data that a later release wrote."""

    def __init__(self, where: object, found: int, known: int) -> None:
        super().__init__(
            f"{where}: format version {found} is newer than this release reads ({known}); "
            "upgrade pytest-nm-eval"
        )


@contextmanager
def prefixed(where: object) -> Iterator[None]:
    """Put `where` before the message of an error that the block raises."""
    try:
        yield
    except NmEvalError as error:
        raise NmEvalError(f"{where}: {error}") from error


def printable(text: str) -> str:
    """Untrusted text with nothing left in it that a terminal would obey."""
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Untrusted text as one printable line, cut to `width` if one is given."""
    line = printable(" ".join(text.split()))
    return line if width is None or len(line) <= width else line[: width - 3] + "..."


def json_line(data: object) -> str:
    """One line of JSON for a prompt, which no text can break out of."""
    return re.sub("[\x85\u2028\u2029]", " ", json.dumps(data, ensure_ascii=False, sort_keys=True))


def ends_too_soon(error: Exception) -> bool:
    """Whether the JSON that raised `error` is sound as far as it goes, and only lacks its end."""
    if not isinstance(error, json.JSONDecodeError) or error.msg == "Extra data":
        return False
    in_a_string = error.msg.startswith("Unterminated string")
    return in_a_string or _PART_OF_A_VALUE.fullmatch(error.doc, error.pos) is not None


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun: "1 case", "2 cases"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def with_progress(description: str, items: Iterable[_Item]) -> Iterator[_Item]:
    """The items, under a progress bar. Print after the loop, or the bar draws over the line."""
    if not draws_progress.get():
        yield from items
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (description, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items)
