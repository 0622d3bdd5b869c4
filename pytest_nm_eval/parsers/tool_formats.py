"""Findings as other tools print them: Codex, reviewdog and GitHub's review comments."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.parsers.diff import end_of_hunk

_PRIORITY_TAG = re.compile(r"\s*\[P(\d)\]\s*")
_SEVERITY_OF_PRIORITY = {"0": "error", "1": "error", "2": "warning", "3": "info"}
# Protocol buffers may print an enum by its number.
_SEVERITIES = {"1": "error", "2": "warning", "3": "info"}
DIAGNOSTIC_KEYS = {
    *("message", "location", "severity", "source", "code", "suggestions"),
    *("original_output", "originalOutput", "related_locations", "relatedLocations"),
}
# Where reviewdog, Code Climate, ruff and others put the first line.
_LINE_IN_A_LOCATION = (
    ("range", "start", "line"),
    ("lines", "begin"),
    ("positions", "begin", "line"),
    ("row",),
    ("line",),
)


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


def is_codex_finding(value: Any) -> bool:
    """Whether a JSON value is one of the `findings` of Codex's review object."""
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


def is_rdjson(value: Any) -> bool:
    """Whether a JSON value is rdjson. Protocol buffers leave an empty list out."""
    if not isinstance(value, dict) or "findings" in value:
        return False
    only_a_source = part(value, "source", "name") and value.keys() <= {"source", "severity"}
    return "diagnostics" in value or bool(only_a_source)


def is_diagnostic(value: Any) -> bool:
    """Whether a JSON value is one diagnostic, as a line of rdjsonl is."""
    if not isinstance(part(value, "message"), str):
        return False
    if part(value, "location", "path") is not None:
        return True
    # It needs no location, but a message alone is more likely a server's error.
    has_details = any(isinstance(value.get(key), dict) for key in ("location", "source", "code"))
    return value.keys() <= DIAGNOSTIC_KEYS and (has_details or "severity" in value)


def rdjson_diagnostics(report: dict[str, Any]) -> list[Any]:
    """The report's diagnostics. Those that name no severity get the report's."""
    diagnostics = report.get("diagnostics")
    if not isinstance(diagnostics, list | None):
        raise NmEvalError('the answer\'s "diagnostics" is not a list')
    if not diagnostics and (report.get("error") or report.get("errors")):
        raise NmEvalError("the answer reports an error instead of findings")
    check_count(len(diagnostics or ()))
    usual = _severity(report.get("severity"))
    return [
        one | {"severity": _severity(one.get("severity")) or usual}
        if isinstance(one, dict)
        else one
        for one in diagnostics or ()
    ]


def reviewdog_finding(diagnostic: dict[str, Any]) -> dict[str, Any]:
    """One diagnostic, with a finding's keys."""
    lines = part(diagnostic, "location", "range")
    end = part(lines, "end", "line")
    # A range stops before its end, so one that ends in the first column leaves that line out.
    if isinstance(end, int) and part(lines, "end", "column") == 1:
        end -= 1
    return {
        **place_in(diagnostic.get("location")),
        "end_line": end,
        "description": diagnostic["message"],
        "severity": _severity(diagnostic.get("severity")),
        "fix": part(diagnostic, "suggestions", 0, "text"),
    }


def place_in(location: Any) -> dict[str, Any]:
    """The file and the line in a linter's `location`, as far as it has them."""
    file = part(location, "path") or part(location, "file")
    line = next(filter(None, (part(location, *keys) for keys in _LINE_IN_A_LOCATION)), None)
    return {key: value for key, value in (("file", file), ("line", line)) if value}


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
