"""From a JSON value in any known shape to entries that have a finding's keys."""

import re
from typing import Any

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.parsers import sarif, tool_formats
from pytest_nm_eval.parsers.tool_formats import check_count, part

# What models and small scripts write in the place of our keys.
_OTHER_NAMES = {
    "file": ("path", "file_path", "filepath", "filename"),
    "line": ("lines", "line_number", "start_line", "line_start", "line_range"),
    "description": ("message", "body", "comment"),
}
_ENTRY_KEYS = {*_OTHER_NAMES, "error"}.union(*_OTHER_NAMES.values(), tool_formats.DIAGNOSTIC_KEYS)
_NUMBER = re.compile(r"\d+")


def entries_of(answer: Any, root: str = "") -> list[Any]:
    """An answer's findings, not yet checked. `root` is the folder that was reviewed, if known."""
    if sarif.is_sarif(answer):
        return sarif.sarif_findings(answer, root)
    is_rdjson = tool_formats.is_rdjson(answer)
    entries = []
    for value in tool_formats.rdjson_diagnostics(answer) if is_rdjson else _listed(answer):
        # A list may hold whole reports, such as one from each linter.
        if _is_report(value) and not _has_all(value, "description"):
            entries += entries_of(value, root)
        elif not tool_formats.is_reply(value):
            entries.append(_entry(value))
    check_count(len(entries))
    return entries


def is_linter_report(answer: Any) -> bool:
    """Whether the answer is in a shape of linters, which exit with 1 when they find something."""
    values = answer if isinstance(answer, list) else [answer]
    return any(_is_report(value) or tool_formats.is_diagnostic(value) for value in values)


def is_linter_batch(value: Any) -> bool:
    """Whether this is a report or a list that only a linter would print, maybe one of several."""
    return _is_report(value) or part(value, 0, "location") is not None


def is_page(value: Any) -> bool:
    """Whether this is a list of findings with another tool's keys, maybe one of several."""
    return is_placed_entry(first := part(value, 0)) and value_of(first, "description") is None


def may_be_an_entry(value: Any) -> bool:
    """Whether this has any key of a finding, or reports an error in the place of one."""
    return isinstance(value, dict) and not _ENTRY_KEYS.isdisjoint(map(str.lower, value))


def is_tool_entry(value: Any) -> bool:
    """Whether this is a finding of a tool that prints them one, or one page, at a time."""
    return tool_formats.is_diagnostic(value) or tool_formats.is_comment(value)


def is_placed_entry(value: Any) -> bool:
    """Whether this has the keys of a finding about a file, which data from the code seldom has."""
    return (
        is_tool_entry(value)
        or tool_formats.is_codex_finding(value)
        or _has_all(value, "file", "description")
    )


def value_of(mapping: Any, key: str) -> Any:
    """What an object has under a key in any letter case. None if it is no object."""
    if not isinstance(mapping, dict):
        return None
    return next((value for name, value in reversed(mapping.items()) if name.lower() == key), None)


def _is_report(value: Any) -> bool:
    return sarif.is_sarif(value) or tool_formats.is_rdjson(value)


def _has_all(value: Any, *keys: str) -> bool:
    return all(any(value_of(value, name) for name in (key, *_OTHER_NAMES[key])) for key in keys)


def _listed(answer: Any) -> list[Any]:
    if tool_formats.is_review(answer):
        return list(answer["comments"])
    if isinstance(answer, list):
        # `gh api --paginate --slurp` prints a list of pages.
        if answer and all(isinstance(page, list) for page in answer):
            return [entry for page in answer for entry in page]
        return answer
    if not (isinstance(answer, dict) and {"findings", "items"} & set(map(str.lower, answer))):
        if is_placed_entry(answer):
            return [answer]
        raise NmEvalError('the answer is JSON, but has no "findings"')
    # `items` is the older name in no-mistakes, which also writes null for an empty list.
    for entries in (value_of(answer, "findings"), value_of(answer, "items")):
        if entries is not None and not isinstance(entries, list):
            raise NmEvalError('the answer\'s "findings" is not a list')
        if entries:
            return entries
    if any(value_of(answer, key) for key in ("error", "errors", "is_error")):
        raise NmEvalError("the answer reports an error instead of findings")
    return []


def _entry(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    if not value_of(entry, "description"):
        if tool_formats.is_diagnostic(entry):
            return tool_formats.reviewdog_finding(entry)
        if tool_formats.is_codex_finding(entry):
            return tool_formats.codex_finding(entry)
        if tool_formats.is_comment(entry):
            return tool_formats.github_finding(entry)
    entry = {name.strip().lower(): value for name, value in entry.items() if value is not None}
    for key, names in _OTHER_NAMES.items():
        other = next((name for name in names if name in entry), None)
        if other and key not in entry and (key == "line" or isinstance(entry[other], str)):
            entry[key] = entry.pop(other)
    entry = tool_formats.place_in(entry.get("location")) | entry
    if "line" in entry:
        entry["line"] = _first_line(entry["line"])
    return entry


def _first_line(lines: Any) -> Any:
    """The first of lines given as a list, a range or words."""
    if isinstance(lines, dict):
        lines = value_of(lines, "start")
    while isinstance(lines, list):
        lines = lines[0] if lines else None
    if isinstance(lines, str):
        return number[0] if (number := _NUMBER.search(lines)) else lines
    return lines
