"""reviewdog's diagnostic format: rdjson is one report, and rdjsonl one diagnostic a line."""

from typing import Any

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.shapes.parts import check_count, part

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
    return [finding(diagnostic, report.get("severity")) for diagnostic in diagnostics or ()]


def finding(diagnostic: Any, usual_severity: Any = None) -> dict[str, Any]:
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
