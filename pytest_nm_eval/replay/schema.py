"""The JSON Schema of a review's answer."""

from typing import Any

from pytest_nm_eval.model.finding import ACTIONS, SEVERITIES


def _strict_object(**properties: Any) -> dict[str, Any]:
    # OpenAI's strict mode wants every property required, so an optional one is nullable.
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_TEXT = {"type": "string"}
_OPTIONAL_TEXT = {"type": ["string", "null"]}

ANSWER_SCHEMA = _strict_object(
    findings={
        "type": "array",
        "items": _strict_object(
            file=_OPTIONAL_TEXT,
            line={"type": ["integer", "null"]},
            severity={"type": "string", "enum": list(SEVERITIES)},
            action={"type": "string", "enum": list(ACTIONS)},
            description=_TEXT,
            cause=_OPTIONAL_TEXT,
            fix=_OPTIONAL_TEXT,
        ),
    },
    risk_level={"type": "string", "enum": ["low", "medium", "high"]},
    risk_rationale=_TEXT,
)
