"""What a reviewer says about a change."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from pytest_nm_eval.model.record import TypedRecord, Word

SEVERITIES = ("error", "warning", "info")
ACTIONS = ("auto-fix", "ask-user", "no-op")

_LINE_AS_TEXT = re.compile(r"\s*L?(\d{1,18})(?:\s*[-:\u2013]\s*L?\d+)?\s*", re.IGNORECASE)


def _line_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a line number")
    if not isinstance(value, str):
        return value
    if found := _LINE_AS_TEXT.fullmatch(value):
        return int(found[1])
    return value.strip() or None


Line = Annotated[Annotated[int, Field(gt=-(2**63), lt=2**63)] | None, BeforeValidator(_line_number)]


class Remark(TypedRecord):
    """What a finding and a gold label have in common. Absent text is empty."""

    id: str = ""
    file: str = ""
    line: Line = None
    description: str = ""
    severity: Word = ""
    action: Word = ""

    @property
    def place(self) -> str:
        """`file:line`, or as much of it as is known."""
        return f"{self.file}:{self.line}" if self.file and self.line else self.file


class Finding(Remark):
    """One issue that a reviewer raised."""

    cause: str = ""
    fix: str = ""


def plain_path(file: str) -> str:
    """A path in a repository as git spells it, without a leading `./`."""
    return re.sub(r"^(\./+)+", "", file.strip())
