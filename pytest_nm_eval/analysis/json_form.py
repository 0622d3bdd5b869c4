"""Figures as JSON. A record's field names are its keys."""

from typing import Any

from pydantic_core import to_jsonable_python


def as_json(value: Any, *fields: str) -> Any:
    """The value as it reads back from JSON; of a record, only `fields` if any are named."""
    return to_jsonable_python({name: getattr(value, name) for name in fields} if fields else value)
