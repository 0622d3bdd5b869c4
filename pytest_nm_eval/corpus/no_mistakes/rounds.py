"""Steps and rounds of a run, with the keys that a case's `original/` files give them."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from pytest_nm_eval.model.finding import Finding, Remark
from pytest_nm_eval.model.gold import Gold, Kind
from pytest_nm_eval.model.record import TypedRecord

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


REVIEW = "review"


def _as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, dict | list) else value


# no-mistakes keeps JSON as text; a person who writes a case nests it.
JsonText = Annotated[str, BeforeValidator(_as_text)]


class Row(TypedRecord):
    """A row of the pipeline's database."""

    def to_json(self) -> dict[str, Any]:
        """The row as a case keeps it, without what is unknown or blank."""
        return {key: value for key, value in self.model_dump().items() if value not in ("", None)}


class Step(Row):
    """One step of the pipeline."""

    id: str = ""
    name: str = Field("", validation_alias=AliasChoices("name", "step_name"))
    status: str = ""
    findings_json: JsonText = ""
    error: str = Field("", exclude=True)
    duration_ms: int | None = None


class Round(Row):
    """One pass of a step, with what was then selected for fixing."""

    id: str = ""
    step_name: str = ""
    round: int = 0
    trigger: str = Field("", validation_alias=AliasChoices("trigger", "trigger_type"))
    findings_json: JsonText = ""
    reviewed_head_sha: str = ""
    user_findings_json: JsonText = ""
    selected_finding_ids: JsonText = ""
    selection_source: str = ""
    fix_summary: str = ""
    duration_ms: int = 0
    created_at: int = 0

    # Provenance, which goes into the manifest and `config/` instead.
    starting_head_sha: str = Field("", exclude=True)
    trusted_config_sha: str = Field("", exclude=True)
    global_config_yaml: str = Field("", exclude=True)
    repo_config_yaml: str = Field("", exclude=True)

    @property
    def has_provenance(self) -> bool:
        commits = (self.starting_head_sha.strip(), self.trusted_config_sha.strip())
        return all((*commits, self.global_config_yaml, self.repo_config_yaml))

    def raised(self) -> tuple[Raised, ...]:
        return parse_findings(self.findings_json) or ()

    def user_findings(self) -> tuple[Raised, ...]:
        """The selected findings with a person's notes, then those that the person added."""
        return parse_findings(self.user_findings_json) or ()

    def selected_ids(self) -> list[str]:
        return parse_ids(self.selected_finding_ids)

    def selected(self) -> list[Raised]:
        """The findings that were sent to the fixer, in the order of selection."""
        known = {f.key: f for f in (*self.raised(), *self.user_findings()) if f.key}
        keys = dict.fromkeys(selected.strip() for selected in self.selected_ids())
        return [known[key] for key in keys if key in known]
