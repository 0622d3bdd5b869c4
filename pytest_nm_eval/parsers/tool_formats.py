"""What the readers of all shapes need."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.parsers.diff import end_of_hunk


def part(value: Any, *steps: str | int) -> Any:
    """What stands at these keys and indexes. None if a step leads nowhere."""
    for step in steps:
        if isinstance(value, dict) and isinstance(step, str):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and 0 <= step < len(value):
            value = value[step]
        else:
            return None
    return value


def check_count(findings: int) -> None:
    """Refuse more findings than a review may have, before any work is spent on them."""
    if findings > limits.FINDINGS_PER_REVIEW:
        raise NmEvalError(
            f"the answer has {findings:,} findings; the limit is {limits.FINDINGS_PER_REVIEW:,}"
        )


_PRIORITY_TAG = re.compile(r"\s*\[P(\d)\]\s*")
_SEVERITY_OF_PRIORITY = {"0": "error", "1": "error", "2": "warning", "3": "info"}


def is_finding(value: Any) -> bool:
    """Whether a JSON value is one of the object's `findings`."""
    return isinstance(value, dict) and (
        "code_location" in value or ({"title", "body"} <= value.keys() and "priority" in value)
    )


def codex_finding(entry: dict[str, Any]) -> dict[str, Any]:
    """The entry with a finding's keys. Its title and body make the description."""
    title, body = (str(entry.get(key) or "") for key in ("title", "body"))
    tag = _PRIORITY_TAG.match(title)
    priority = entry.get("priority")
    if tag:
        title, priority = title[tag.end() :], tag[1] if priority is None else priority
    return {
        "file": part(entry, "code_location", "absolute_file_path"),
        "line": part(entry, "code_location", "line_range", "start"),
        "end_line": part(entry, "code_location", "line_range", "end"),
        "description": f"{title}\n\n{body}".strip(),
        "severity": _SEVERITY_OF_PRIORITY.get(str(priority)),
    }


# Protocol buffers may print an enum by its number.
_SEVERITIES = {"1": "error", "2": "warning", "3": "info"}


def is_report(value: Any) -> bool:
    """Whether a JSON value is rdjson. Protocol buffers leave an empty list out."""
    if not isinstance(value, dict) or "findings" in value:
        return False
    only_a_source = part(value, "source", "name") and value.keys() <= {"source", "severity"}
    return "diagnostics" in value or bool(only_a_source)


def is_diagnostic(value: Any) -> bool:
    """Whether a JSON value is one diagnostic, as a line of rdjsonl is."""
    return isinstance(part(value, "message"), str) and part(value, "location", "path") is not None


def findings(report: dict[str, Any]) -> list[dict[str, Any]]:
    """The report's diagnostics, with a finding's keys."""
    diagnostics = report.get("diagnostics")
    if not isinstance(diagnostics, list | None):
        raise NmEvalError('the answer\'s "diagnostics" is not a list')
    if not diagnostics and (report.get("error") or report.get("errors")):
        raise NmEvalError("the answer reports an error instead of findings")
    check_count(len(diagnostics or ()))
    return [
        reviewdog_finding(diagnostic, report.get("severity")) for diagnostic in diagnostics or ()
    ]


def reviewdog_finding(diagnostic: Any, usual_severity: Any = None) -> dict[str, Any]:
    """One diagnostic, with a finding's keys."""
    lines = part(diagnostic, "location", "range")
    end = part(lines, "end", "line")
    # A range stops before its end, so one that ends in the first column leaves that line out.
    if isinstance(end, int) and part(lines, "end", "column") == 1:
        end -= 1
    return {
        "file": part(diagnostic, "location", "path"),
        "line": part(lines, "start", "line") or None,
        "end_line": end,
        "description": part(diagnostic, "message"),
        "severity": _severity(part(diagnostic, "severity")) or _severity(usual_severity),
        "fix": part(diagnostic, "suggestions", 0, "text"),
    }


def _severity(given: Any) -> str | None:
    word = str(given).lower()
    return word if word in _SEVERITIES.values() else _SEVERITIES.get(word)


def is_comment(value: Any) -> bool:
    """Whether a JSON value is a review comment."""
    return isinstance(part(value, "path"), str) and isinstance(part(value, "body"), str)


def is_reply(value: Any) -> bool:
    """Whether a JSON value is a comment that answers another, and so is no finding."""
    return is_comment(value) and value.get("in_reply_to_id") is not None


def is_review(value: Any) -> bool:
    """Whether a JSON value is a review with its comments, as a bot would post it."""
    comments = part(value, "comments")
    if not isinstance(comments, list) or "findings" in value:
        return False
    return is_comment(comments[0]) if comments else "event" in value


def github_finding(comment: dict[str, Any]) -> dict[str, Any]:
    """The comment with a finding's keys."""
    first, last = lines_of(comment)
    return {
        "file": comment["path"],
        "line": first,
        "end_line": last,
        "description": comment["body"],
        "severity": comment.get("severity"),
    }


def lines_of(comment: Mapping[str, Any]) -> tuple[Any, Any]:
    """A comment's first and last line, in the new file of the commit that it was made on.

    `line` moves with later pushes, so the `original_` keys come first.
    """
    if comment.get("subject_type") == "file":
        return None, None
    prefix = "original_" if comment.get("original_line") else ""
    first, last = comment.get(f"{prefix}start_line"), comment.get(f"{prefix}line")
    if not last or comment.get("side") == "LEFT":
        first, last = None, end_of_hunk(str(comment.get("diff_hunk") or ""))
    return first if first and comment.get("start_side") != "LEFT" else last, last
