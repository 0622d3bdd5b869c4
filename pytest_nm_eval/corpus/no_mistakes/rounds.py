"""Steps and rounds of a run, with the keys that a case's `original/` files give them."""

import json
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from pytest_nm_eval.corpus.no_mistakes.findings import Raised, parse_findings, parse_ids
from pytest_nm_eval.model.record import TypedRecord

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
