"""Findings as no-mistakes reads them: one wrong type spoils the whole text."""

import json
from dataclasses import dataclass
from typing import Any

from pytest_nm_eval.model.finding import Finding, Remark
from pytest_nm_eval.model.gold import Gold, Kind

_FINDING_TEXTS = ("id", "severity", "file", "description", "action", "source", "review_scope")
_FINDING: dict[str, Any] = {
    **dict.fromkeys((*_FINDING_TEXTS, "user_instructions", "category"), str),
    "line": int,
    "requires_human_review": bool,
}
_ANSWER: dict[str, Any] = {
    **dict.fromkeys(("summary", "risk_level", "risk_rationale", "risk_scope"), str),
    "findings": [_FINDING],
    "items": [_FINDING],
    "tested": [str],
    "testing_summary": str,
    "artifacts": [{}],
}


@dataclass(frozen=True)
class Raised:
    """A finding of a recorded round, with its text untouched."""

    id: str = ""
    severity: str = ""
    file: str = ""
    line: int = 0
    description: str = ""
    action: str = ""
    source: str = ""
    review_scope: str = ""

    @property
    def key(self) -> str:
        """The id, as selections compare it."""
        return self.id.strip()

    @property
    def blocks(self) -> bool:
        return self.severity.strip().lower() in ("error", "warning")

    @property
    def asks_user(self) -> bool:
        return self.action in ("", "ask-user")

    def as_finding(self) -> Finding:
        return Finding.read({**vars(self), "line": self.line or None}, f"finding {self.id}")

    def as_gold(self, kind: Kind, source: str) -> Gold:
        remark = self.as_finding().model_dump(include=set(Remark.model_fields))
        return Gold(**remark, kind=kind, source=source)


def parse_findings(text: str) -> tuple[Raised, ...] | None:
    """The findings in a stored text; None if no-mistakes could not read it."""
    answer = _parsed(text, _ANSWER)
    if answer is None:
        return None
    return tuple(map(_raised, answer.get("findings") or answer.get("items") or ()))


def parse_ids(text: str) -> list[str]:
    """The ids of a stored selection; none if it cannot be read."""
    return _parsed(text, [str]) or []


def _raised(fields: dict[str, Any]) -> Raised:
    if not fields.get("action") and "requires_human_review" in fields:
        fields["action"] = "ask-user" if fields["requires_human_review"] else "auto-fix"
    return Raised(**{key: fields[key] for key in (*_FINDING_TEXTS, "line") if key in fields})


def _parsed(text: str, shape: Any) -> Any:
    try:
        # `int` refuses NaN and Infinity, which are not JSON.
        return _shaped(json.loads(text, parse_constant=int), shape)
    except (ValueError, RecursionError):
        return None


def _shaped(value: Any, shape: Any) -> Any:
    """The known parts of a value, with null as the empty value of its type."""
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if value is None:
        return kind()
    if type(value) is not kind or (kind is int and not abs(value) < 2**63):
        raise ValueError("wrong type")
    if kind is list:
        return [_shaped(item, shape[0]) for item in value]
    if kind is dict:
        given = ((key.lower(), item) for key, item in value.items() if item is not None)
        return {key: _shaped(item, shape[key]) for key, item in given if key in shape}
    return value
