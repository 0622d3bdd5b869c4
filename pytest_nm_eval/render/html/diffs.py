"""A case's change as numbered lines, with its secrets masked."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.scrub import scrub

DIFF_CHARACTERS = 100_000

_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d+)")
_KINDS = {"+": "added", "-": "removed", " ": "kept"}


@dataclass(frozen=True)
class DiffLine:
    kind: str
    text: str
    # The line's number after the change, which is what findings and gold name.
    number: int | None = None


@dataclass
class DiffFile:
    path: str
    lines: list[DiffLine] = field(default_factory=list)


@dataclass(frozen=True)
class Diff:
    files: list[DiffFile]
    # Why the diff is absent or not whole.
    note: str = ""


def diff_of(case: Case | None) -> Diff:
    """The case's diff. One that cannot be made is empty, and says why."""
    if case is None:
        return Diff([], "The case cannot be read from the corpus, so its change is not shown.")
    try:
        with TemporaryDirectory(prefix="nm-eval-") as scratch:
            text = open_commits(case, Path(scratch) / "git").diff()
    except NmEvalError as error:
        return Diff([], scrub(f"The change cannot be shown: {error}"))
    cut = f"Only the first {DIFF_CHARACTERS:,} characters of the change are shown."
    return Diff(_files(scrub(text, DIFF_CHARACTERS)), cut if len(text) > DIFF_CHARACTERS else "")


def _files(text: str) -> list[DiffFile]:
    """Read git's own output, in which no line of a hunk can pass for a header."""
    files: list[DiffFile] = []
    number = None
    for line in text.replace("\r\n", "\n").split("\n"):
        if line.startswith("diff --git "):
            files.append(DiffFile(line.rpartition(" b/")[2].removeprefix("diff --git ")))
            number = None
        elif not files or not line:
            continue
        elif hunk := _HUNK.match(line):
            files[-1].lines.append(DiffLine("about", line))
            number = int(hunk[1])
        elif number is None or line[0] not in _KINDS:
            if not line.startswith(("index ", "--- ", "+++ ")):
                files[-1].lines.append(DiffLine("about", line))
        elif line[0] == "-":
            files[-1].lines.append(DiffLine(_KINDS["-"], line))
        else:
            files[-1].lines.append(DiffLine(_KINDS[line[0]], line, number))
            number += 1
    return files
