"""A question for a model that is not a review, its answer, and what the call cost."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field

from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.usage import Usage

T = TypeVar("T")
# Why a model is asked: to judge findings, or for the command of that name.
Purpose = Literal["judge", "mine", "verify", "plant"]

TEXT = {"type": "string"}


def strict_object(**properties: Any) -> dict[str, Any]:
    """The JSON Schema of an object. OpenAI's strict mode wants every property required."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def list_of(items: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


@dataclass(frozen=True)
class ModelQuestion(Generic[T]):
    """A prompt that asks for one JSON object."""

    # The prompt must hold no valid answer as an example: JSON quoted from it is ignored.
    prompt: str
    # JSON Schema of the answer, in the strict form that OpenAI's API demands.
    schema: Mapping[str, Any]
    # Turns a JSON object into the answer. Raises ValueError if the object is not a valid one.
    read: Callable[[dict[str, Any]], T]
    # The question is asked in this case's worktree. Without one, in an empty repository.
    case: Case | None = None
    # False for an answer that holds code, which masking would change.
    mask_secrets: bool = True
    purpose: Purpose = "judge"


@dataclass(frozen=True)
class ModelAnswer(Generic[T]):
    value: T
    # The model that answered.
    model: str


class ModelCall(Record):
    """One call to a model that is not a review, such as a judge's, with what it cost."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    run_id: str = ""
    candidate: str
    purpose: Purpose = "judge"
    requested_model: str = ""
    # The model that was served, if the agent tells.
    model: str | None = None
    usage: Usage = Field(default_factory=Usage)
    status: Literal["completed", "failed"] = "completed"

    @property
    def failed(self) -> bool:
        return self.status == "failed"
