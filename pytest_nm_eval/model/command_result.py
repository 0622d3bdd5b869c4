"""The base class of what a command returns, which `--json` prints."""

from typing import Any, Literal, Self

from pydantic import Field

from pytest_nm_eval.model.record import Record


class CommandResult(Record):
    """A subclass's fields, computed ones included, are the keys of the command's JSON."""

    # pydantic reserves the attribute `schema`.
    schema_version: Literal[1] = Field(default=1, serialization_alias="schema")
    # Remarks for the reader, which are printed after the result.
    notes: tuple[str, ...] = ()

    def with_notes(self, *notes: str) -> Self:
        return self.model_copy(update={"notes": tuple(dict.fromkeys((*self.notes, *notes)))})

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)
