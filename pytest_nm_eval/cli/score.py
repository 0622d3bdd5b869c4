"""`nm-eval score`: grading findings that were made anywhere."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import click
from pydantic import BeforeValidator

from pytest_nm_eval import limits
from pytest_nm_eval.cli.options import workspace_options
from pytest_nm_eval.cli.output import warn
from pytest_nm_eval.execution.findings import KnownPaths, scrubbed
from pytest_nm_eval.files import numbered_lines, parse_json_line
from pytest_nm_eval.grading.grader import Context, Grader, echo_of, grade_safely, needs
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.model.score import COUNTS, Score
from pytest_nm_eval.parsers.answer import given_findings
from pytest_nm_eval.session.option_fields import JUDGE
from pytest_nm_eval.session.workspace import Workspace
from pytest_nm_eval.text import printable

_SHOWN_IF_SET = {"likely_found", "open_pairs", "judge_error", "doubts", "unreadable"}


def _at_most(limit: int) -> BeforeValidator:
    def check(entries: Any) -> Any:
        if isinstance(entries, list) and len(entries) > limit:
            raise ValueError(f"has {len(entries):,} entries; the limit is {limit:,}")
        return entries

    return BeforeValidator(check)


class _InputLine(TypedRecord):
    gold: Annotated[tuple[Gold, ...], _at_most(limits.GOLD_PER_CASE)]
    findings: tuple[Finding, ...]
    diff: str = ""
    intent: str = ""


@click.command("score")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@workspace_options("grader", *JUDGE, "store")
def score_command(file: Path, space: Workspace) -> None:
    """Grade findings that were made anywhere.

    FILE (- is standard input) holds one review a line: {"gold": [...], "findings": [...]}.
    Gold needs no id, and its kind defaults to true-positive. The findings may be in any shape
    that a reviewer may print. Add the change as "diff" and "intent", so that paths are resolved
    against it and what a finding only repeats from it earns nothing.

    Each review gets a line of JSON with its counts and matches. If the grader gives no score,
    the counts are null and "ungraded" says why. If a judge leaves pairs unsettled, "judge_error"
    says why. Both make the exit status 1. Only a judge uses the store, for its verdicts.
    """
    complete = True
    choice = space.grader_choice
    grader = space.paid_grader(choice.names[0])
    if choice.source:
        click.echo(printable(f"note: {choice.describe()}"), err=True)
    for note in (*choice.notes, *space.registry.warnings):
        warn(note)
    for number, line in numbered_lines(file):
        where = f"{'standard input' if str(file) == '-' else file}, line {number}"
        score = _grade(grader, _read(parse_json_line(line, where), where))
        click.echo(json.dumps(_as_json(score)))
        if reason := score.ungraded or score.judge_error:
            warn(f"{where} is {'ungraded' if score.ungraded else 'unsettled'}: {reason}")
            complete = False
    if not complete:
        sys.exit(1)


def _grade(grader: Grader, review: _InputLine) -> Score:
    findings = list(review.findings)
    if review.diff:
        known = KnownPaths.of_diff(review.diff, [label.file for label in review.gold if label.file])
        findings = list(map(known.resolved, findings))
    findings = list(map(scrubbed, findings))
    echo = echo_of(findings, review.diff, review.intent) if "echo" in needs(grader) else None
    return grade_safely(grader, review.gold, findings, Context(echo, diff=review.diff))


def _read(data: Any, where: str) -> _InputLine:
    if isinstance(data, dict):
        # Go writes null for an empty list. A key that is left out is more likely misspelt.
        empty = (key for key in data if data[key] is None and key.lower() in ("gold", "findings"))
        data = data | {key: [] for key in empty}
        given = (key for key in data if key.strip().lower() == "findings")
        data = data | {key: given_findings(data[key], where) for key in given}
    return _InputLine.read(data, where)


def _as_json(score: Score) -> dict[str, Any]:
    counts = (*COUNTS, "unsettled")
    if score.ungraded:
        figures = dict.fromkeys((*counts, "matches")) | {"ungraded": score.ungraded}
    else:
        figures = score.model_dump(mode="json", include={*counts, "matches", "keyword_flags"})
        for match in figures["matches"] or ():
            if match["probability"] is None:
                del match["probability"]
        figures |= score.model_dump(include=_SHOWN_IF_SET, exclude_defaults=True)
    return {"grader_version": score.grader_version, **figures}
