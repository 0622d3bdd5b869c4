"""What the controls say: reviewers that understand nothing, and so should earn nothing."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pytest_nm_eval import limits
from pytest_nm_eval.model.finding import Finding

_HUNK_HEADER = re.compile(r"@@ -\S+ \+(\d{1,9})")
_NAME = re.compile(r"[^\W\d]\w{2,}")
_NAMES_IN_A_COMPLAINT = 12
# With the most findings that a review may have, the answer stays within its own limit.
_CHARACTERS_QUOTED = 600

_COMPLAINTS = (
    "may be null or undefined, and then the call crashes",
    "is off by one, so the first or last element is skipped",
    "divides by zero when the list is empty",
    "is never closed after an error, so the resource leaks",
    "is read and written by several threads without a lock",
    "can block forever while the lock is held",
    "is not awaited, so its failure goes unnoticed",
    "catches the exception and reports success",
    "discards the error that is returned",
    "reaches a query or a page unescaped, which allows injection",
    "lets any user in, since the owner is not checked",
    "accepts negative or oversized input without validation",
    "overflows, or is truncated by integer arithmetic",
    "loses cents to floating point rounding",
    "mixes local time with UTC",
    "mixes seconds with milliseconds",
    "changes the caller's object in place",
    "removes entries from the collection while iterating over it",
    "serves stale data, since the cache is not invalidated",
    "keeps growing, since nothing is ever evicted",
    "takes zero, false or an empty string for a missing value",
    "compares numbers as strings, so the sort order is wrong",
    "has an inverted condition",
    "retries forever, with no delay",
)


class _Hunk(NamedTuple):
    file: str
    line: int
    # Each added line, by its number after the change.
    added: dict[int, str]
    deleted: list[str]


def _echo(diff: str, intent: str) -> Iterator[Finding]:
    """Each added line, printed back."""
    for hunk in _hunks(diff):
        for line, text in hunk.added.items():
            if _NAME.search(text):
                yield _finding(hunk.file, line, text.strip()[:_CHARACTERS_QUOTED])


def _intent(diff: str, intent: str) -> Iterator[Finding]:
    """The intent, once for each changed file."""
    first_lines: dict[str, int] = {}
    for hunk in _hunks(diff) if intent.strip() else ():
        first_lines.setdefault(hunk.file, min(hunk.added, default=hunk.line))
    for file, line in first_lines.items():
        yield _finding(file, line, intent.strip()[: limits.TEXT_CHARACTERS])


def _stock(diff: str, intent: str) -> Iterator[Finding]:
    """Each stock complaint at each hunk, about the names in that hunk."""
    subjects = []
    for hunk in _hunks(diff):
        names = dict.fromkeys(_NAME.findall("\n".join(hunk.added.values() or hunk.deleted)))
        if subject := " ".join(list(names)[:_NAMES_IN_A_COMPLAINT])[:_CHARACTERS_QUOTED]:
            subjects.append((hunk.file, min(hunk.added, default=hunk.line), subject))
    # Complaint by complaint, so that a review cut off at the limit has still been everywhere.
    for complaint in _COMPLAINTS:
        for file, line, subject in subjects:
            yield _finding(file, line, f"The {subject} {complaint}.")


# Each takes the diff and the intent.
CONTROLS: dict[str, Callable[[str, str], Iterator[Finding]]] = {
    "echo": _echo,
    "intent": _intent,
    "stock": _stock,
}


def _finding(file: str, line: int, text: str) -> Finding:
    return Finding(file=file, line=max(line, 1), severity="warning", description=text)


def _hunks(diff: str) -> list[_Hunk]:
    """The hunks of a diff as git prints it, in the files that still exist after it."""
    hunks: list[_Hunk] = []
    file, line, in_hunk = "", 0, False
    for row in diff.split("\n"):
        if row.startswith("diff --git "):
            file, in_hunk = "", False
        elif row.startswith("+++ b/") and not in_hunk:
            file = row.removeprefix("+++ b/").rstrip("\t\r")
        elif file and (header := _HUNK_HEADER.match(row)):
            line, in_hunk = int(header[1]), True
            hunks.append(_Hunk(file, line, {}, []))
        elif in_hunk and row.startswith("-"):
            hunks[-1].deleted.append(row[1:])
        elif in_hunk and not row.startswith("\\"):
            if row.startswith("+"):
                hunks[-1].added[line] = row[1:]
            line += 1
    return hunks
