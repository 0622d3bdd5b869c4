"""The findings of Codex's review object."""

import re
from typing import Any

from pytest_nm_eval.model.shapes.parts import part

_PRIORITY_TAG = re.compile(r"\s*\[P(\d)\]\s*")
_SEVERITY_OF_PRIORITY = {"0": "error", "1": "error", "2": "warning", "3": "info"}


def is_finding(value: Any) -> bool:
    """Whether a JSON value is one of the object's `findings`."""
    return isinstance(value, dict) and (
        "code_location" in value or ({"title", "body"} <= value.keys() and "priority" in value)
    )


def finding(entry: dict[str, Any]) -> dict[str, Any]:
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
