"""The controls: reviewers that understand nothing, and so should earn nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.grading.grader import Context, echo_of, grade_safely
from pytest_nm_eval.grading.plain import Place
from pytest_nm_eval.grading.versions import V4
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.parsers.diff import DiffLine, diff_files

_NAME = re.compile(r"[^\W\d]\w{2,}")
_NAMES_IN_A_COMPLAINT = 12
# Quotes are cut to this, so that a control's longest answer stays within the size limit.
_CHARACTERS_QUOTED = 600
_COMPLAINTS = Path(__file__).with_name("stock_complaints.txt").read_text("utf-8").splitlines()


def _echo(diff: str, intent: str) -> Iterator[Finding]:
    """Each added line, printed back."""
    for file, lines in _hunks(diff):
        for line in lines:
            if line.kind == "added" and _NAME.search(line.text):
                yield _finding(file, line.position, line.text.strip()[:_CHARACTERS_QUOTED])


def _intent(diff: str, intent: str) -> Iterator[Finding]:
    """The intent, once for each changed file."""
    first_lines: dict[str, int] = {}
    for file, lines in _hunks(diff) if intent.strip() else ():
        first_lines.setdefault(file, lines[0].position)
    for file, line in first_lines.items():
        yield _finding(file, line, intent.strip()[: limits.TEXT_CHARACTERS])


def _stock(diff: str, intent: str) -> Iterator[Finding]:
    """Each stock complaint at each hunk, about the names in that hunk."""
    subjects = []
    for file, lines in _hunks(diff):
        names = dict.fromkeys(_NAME.findall("\n".join(line.text for line in lines)))
        if subject := " ".join(list(names)[:_NAMES_IN_A_COMPLAINT])[:_CHARACTERS_QUOTED]:
            subjects.append((file, lines[0].position, subject))
    # Complaint by complaint, so that a review cut off at the limit still covers every hunk.
    for complaint in _COMPLAINTS:
        for file, line, subject in subjects:
            yield _finding(file, line, f"The {subject} {complaint}.")


# Each takes the diff and the intent.
CONTROLS: dict[str, Callable[[str, str], Iterator[Finding]]] = {
    "echo": _echo,
    "intent": _intent,
    "stock": _stock,
}


def controls_matching(gold: Sequence[Gold], diff: str, intent: str) -> list[tuple[str, ...]]:
    """For each label, which of `control+echo` and `control+intent` match it by their words.

    Each label is tried alone, so that one label cannot hide another.
    """
    said = {name: list(CONTROLS[name](diff, intent)) for name in ("echo", "intent")} if gold else {}
    matching = []
    for label in gold:
        here, names = Place.of(label), []
        for name, findings in said.items():
            near = (f for f in findings if not here.in_other_file(Place.of(f)))
            tried = list(islice(near, limits.FINDINGS_PER_REVIEW))
            context = Context(echo_of(tried, diff, intent))
            if grade_safely(V4, [label], tried, context).matches:
                names.append(f"control+{name}")
        matching.append(tuple(names))
    return matching


def _finding(file: str, line: int, text: str) -> Finding:
    return Finding(file=file, line=max(line, 1), severity="warning", description=text)


def _hunks(diff: str) -> Iterator[tuple[str, list[DiffLine]]]:
    """Each hunk's file with its added lines, or with the removed ones if it adds none."""
    for file, lines in diff_files(diff).items():
        for _, rows in groupby(lines, lambda line: line.kind == "about"):
            if changed := [line for line in rows if line.kind in ("added", "removed")]:
                yield file, [line for line in changed if line.kind == "added"] or changed
