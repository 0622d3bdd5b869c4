"""From JSON in any known shape to entries with a finding's keys.

The shapes are our own, and those of SARIF, reviewdog, Codex and GitHub's review comments.
"""

import re
from collections.abc import Mapping
from typing import Any

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.parsers.diff import end_of_hunk
from pytest_nm_eval.parsers.json_text import check_count, part, value_of
from pytest_nm_eval.parsers.sarif import is_sarif, sarif_findings

_PRIORITY_TAG = re.compile(r"\s*\[P(\d)\]\s*")
_SEVERITY_OF_PRIORITY = {"0": "error", "1": "error", "2": "warning", "3": "info"}
# Protocol buffers may print an enum by its number.
_SEVERITIES = {"1": "error", "2": "warning", "3": "info"}
_DIAGNOSTIC_KEYS = {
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
# Other keys that models and small scripts use for a finding's fields.
_OTHER_NAMES = {
    "file": ("path", "file_path", "filepath", "filename"),
    "line": ("lines", "line_number", "start_line", "line_start", "line_range"),
    "description": ("message", "body", "comment"),
}
_ENTRY_KEYS = {*_OTHER_NAMES, "error"}.union(*_OTHER_NAMES.values(), _DIAGNOSTIC_KEYS)


def entries_of(answer: Any, root: str = "") -> list[Any]:
    """An answer's findings, not yet checked. `root` is the folder that was reviewed, if known."""
    if is_sarif(answer):
        return sarif_findings(answer, root)
    entries = []
    for value in _listed(answer):
        # A list may hold whole reports, such as one from each linter.
        if _is_report(value) and not _has_all(value, "description"):
            entries += entries_of(value, root)
        # A comment that answers another is no finding.
        elif not (_is_comment(value) and value.get("in_reply_to_id") is not None):
            entries.append(_entry(value))
    check_count(len(entries))
    return entries


def is_linter_report(answer: Any) -> bool:
    """Whether the answer is in a shape of linters, which exit with 1 when they find something."""
    values = answer if isinstance(answer, list) else [answer]
    return any(_is_report(value) or _is_diagnostic(value) for value in values)


def is_batch(value: Any) -> bool:
    """Whether this is a report, or a list with another tool's keys: maybe one of several."""
    is_page = is_placed_entry(first := part(value, 0)) and value_of(first, "description") is None
    return is_page or _is_report(value) or part(first, "location") is not None


def is_from_a_tool(value: Any) -> bool:
    """Whether this is a finding, a report or a list that only a tool would print."""
    return is_tool_entry(value) or _is_report(value) or part(value, 0, "location") is not None


def may_be_an_entry(value: Any) -> bool:
    """Whether this has any key of a finding, or reports an error in the place of one."""
    return isinstance(value, dict) and not _ENTRY_KEYS.isdisjoint(map(str.lower, value))


def is_tool_entry(value: Any) -> bool:
    """Whether this is a finding of a tool that prints them one, or one page, at a time."""
    return _is_diagnostic(value) or _is_comment(value)


def is_placed_entry(value: Any) -> bool:
    """Whether this has the keys of a finding about a file, which data from the code seldom has."""
    return (
        is_tool_entry(value) or _is_codex_finding(value) or _has_all(value, "file", "description")
    )


def _is_report(value: Any) -> bool:
    return is_sarif(value) or _is_rdjson(value)


def _has_all(value: Any, *keys: str) -> bool:
    return all(any(value_of(value, name) for name in (key, *_OTHER_NAMES[key])) for key in keys)


def _listed(answer: Any) -> list[Any]:
    """The list that holds the answer's findings, wherever its shape has that."""
    if isinstance(answer, list):
        # `gh api --paginate --slurp` prints a list of pages.
        if all(isinstance(page, list) for page in answer):
            return [entry for page in answer for entry in page]
        return answer
    # `items` is the older name in no-mistakes, which also writes null for an empty list.
    keys = ["findings", "items"]
    if _is_rdjson(answer):
        keys = ["diagnostics"]
    elif _is_review(answer):
        return list(answer["comments"])
    elif not (isinstance(answer, dict) and set(keys) & set(map(str.lower, answer))):
        if is_placed_entry(answer):
            return [answer]
        raise NmEvalError('the answer is JSON, but has no "findings"')
    for entries in (value_of(answer, key) for key in keys):
        if not isinstance(entries, list | None):
            raise NmEvalError(f'the answer\'s "{keys[0]}" is not a list')
        if entries:
            return _with_severities(entries, answer) if _is_rdjson(answer) else entries
    if any(value_of(answer, key) for key in ("error", "errors", "is_error")):
        raise NmEvalError("the answer reports an error instead of findings")
    return []


def _entry(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    if not value_of(entry, "description"):
        if _is_diagnostic(entry):
            return _reviewdog_finding(entry)
        if _is_codex_finding(entry):
            return _codex_finding(entry)
        if _is_comment(entry):
            first, last = lines_of(entry)
            place = {"file": entry["path"], "line": first, "end_line": last}
            return place | {"description": entry["body"], "severity": entry.get("severity")}
    entry = {name.strip().lower(): value for name, value in entry.items() if value is not None}
    for key, names in _OTHER_NAMES.items():
        other = next((name for name in names if name in entry), None)
        if other and key not in entry and (key == "line" or isinstance(entry[other], str)):
            entry[key] = entry.pop(other)
    entry = _place_in(entry.get("location")) | entry
    if "line" in entry:
        # Of lines that are given as a range, a list or in words, the first counts.
        line = entry["line"]
        line = value_of(line, "start") if isinstance(line, dict) else line
        while isinstance(line, list):
            line = part(line, 0)
        number = re.search(r"\d+", line) if isinstance(line, str) else None
        entry["line"] = number[0] if number else line
    return entry


def _is_codex_finding(value: Any) -> bool:
    """Whether a JSON value is one of the `findings` of Codex's review object."""
    return isinstance(value, dict) and (
        "code_location" in value or ({"title", "body"} <= value.keys() and "priority" in value)
    )


def _codex_finding(entry: dict[str, Any]) -> dict[str, Any]:
    """The entry with a finding's keys. Its title and body make the description."""
    title, body = (str(entry.get(key) or "") for key in ("title", "body"))
    priority = entry.get("priority")
    if tag := _PRIORITY_TAG.match(title):
        title, priority = title[tag.end() :], tag[1] if priority is None else priority
    return {
        "file": part(entry, "code_location", "absolute_file_path"),
        "line": part(entry, "code_location", "line_range", "start"),
        "end_line": part(entry, "code_location", "line_range", "end"),
        "description": f"{title}\n\n{body}".strip(),
        "severity": _SEVERITY_OF_PRIORITY.get(str(priority)),
    }


def _is_rdjson(value: Any) -> bool:
    """Whether a JSON value is rdjson. Protocol buffers leave an empty list out."""
    if not isinstance(value, dict) or "findings" in value:
        return False
    only_a_source = part(value, "source", "name") and value.keys() <= {"source", "severity"}
    return "diagnostics" in value or bool(only_a_source)


def _is_diagnostic(value: Any) -> bool:
    """Whether a JSON value is one diagnostic, as a line of rdjsonl is."""
    if not isinstance(part(value, "message"), str):
        return False
    if part(value, "location", "path") is not None:
        return True
    # A diagnostic may lack a location, but a bare `message` is more likely a server's error.
    has_details = any(isinstance(value.get(key), dict) for key in ("location", "source", "code"))
    return value.keys() <= _DIAGNOSTIC_KEYS and (has_details or "severity" in value)


def _with_severities(diagnostics: list[Any], report: dict[str, Any]) -> list[Any]:
    """The diagnostics of an rdjson report. Those that name no severity get the report's."""
    check_count(len(diagnostics))
    for one in diagnostics:
        if isinstance(one, dict):
            one["severity"] = _severity(one.get("severity")) or _severity(report.get("severity"))
    return diagnostics


def _reviewdog_finding(diagnostic: dict[str, Any]) -> dict[str, Any]:
    """One diagnostic, with a finding's keys."""
    lines = part(diagnostic, "location", "range")
    end = part(lines, "end", "line")
    # A range stops before its end, so one that ends in the first column leaves that line out.
    if isinstance(end, int) and part(lines, "end", "column") == 1:
        end -= 1
    return {
        **_place_in(diagnostic.get("location")),
        "end_line": end,
        "description": diagnostic["message"],
        "severity": _severity(diagnostic.get("severity")),
        "fix": part(diagnostic, "suggestions", 0, "text"),
    }


def _place_in(location: Any) -> dict[str, Any]:
    """The file and the line in a linter's `location`, as far as it has them."""
    file = part(location, "path") or part(location, "file")
    line = next(filter(None, (part(location, *keys) for keys in _LINE_IN_A_LOCATION)), None)
    return {key: value for key, value in (("file", file), ("line", line)) if value}


def _severity(given: Any) -> str | None:
    word = str(given).lower()
    return word if word in _SEVERITIES.values() else _SEVERITIES.get(word)


def _is_comment(value: Any) -> bool:
    """Whether a JSON value is a review comment."""
    return isinstance(part(value, "path"), str) and isinstance(part(value, "body"), str)


def _is_review(value: Any) -> bool:
    """Whether a JSON value is a review with its comments, as a bot would post it."""
    comments = part(value, "comments")
    if not isinstance(comments, list) or "findings" in value:
        return False
    return _is_comment(comments[0]) if comments else "event" in value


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


def looks_like_an_answer(value: Any) -> bool:
    """Whether the value is an answer, not JSON quoted from the code, such as `{"items": []}`."""
    if is_sarif(value):
        return any(part(value, "runs", 0, key) is not None for key in ("results", "tool"))
    first = part(value if isinstance(value, list) else value_of(value, "items"), 0)
    return has_answer_keys(value) or value_of(first, "description") is not None


def has_answer_keys(value: Any) -> bool:
    """Whether it has keys that only an answer would have."""
    if isinstance(value, list):
        return is_placed_entry(part(value, 0))
    if _is_rdjson(value):
        return _is_diagnostic(part(value, "diagnostics", 0)) or "source" in value
    has_findings = isinstance(value, dict) and "findings" in map(str.lower, value)
    return has_findings or is_sarif(value) or _is_review(value)
