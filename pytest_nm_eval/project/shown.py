"""What a command has worked out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pytest_nm_eval.render.document import Block


class Shown(NamedTuple):
    """One result in the forms that it is shown in."""

    blocks: Sequence[Block]
    data: dict[str, Any]
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {**self.data, "notes": [*self.data.get("notes", ()), *self.notes]}
