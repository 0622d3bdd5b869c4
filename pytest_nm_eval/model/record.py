"""What all records share: leniency toward typed input, and errors that name the field."""

import difflib
import hashlib
import marshal
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from pytest_nm_eval.messages import NewerFormatError, NmEvalError, one_line

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_RECENT_VALUES = 1024

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_recent: dict[tuple[object, bytes], Any] = {}


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lowered)
Word = Annotated[str, AnyCase]


def shared(kind: object, data: Any, parse: Callable[[Any], _Value]) -> _Value:
    """`parse(data)`, reused for equal JSON of the same kind. The value must be immutable."""
    try:
        # The quickest way to a hashable key. Version 2 gives equal bytes for equal values.
        key = kind, marshal.dumps(data, 2)
    except ValueError:  # `data` holds parsed records, which marshal cannot dump
        return parse(data)
    if (value := _recent.get(key)) is None:
        if len(_recent) >= _RECENT_VALUES:
            _recent.clear()
        value = _recent[key] = parse(data)
    return value


class Record(BaseModel):
    """An immutable value."""

    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    @classmethod
    def read(cls, data: Any, where: object) -> Self:
        """The record in `data`, or an error that names `where` and the field."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise NmEvalError(f"{where}: {_explain(error.errors()[0])}") from error


class TypedRecord(Record):
    """A record that a person or a model types: keys in any letter case, null for absent."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        tidy = {
            str(key).strip().lower(): _whole_characters(value)
            for key, value in data.items()
            if value is not None
        }
        is_strict = cls.model_config.get("extra") == "forbid"
        if is_strict and (unknown := tidy.keys() - cls.model_fields.keys()):
            key, known = min(unknown)[:60], list(cls.model_fields)
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}"
            raise ValueError(f"unknown key {key!r}; {hint}")
        return tidy


class StrictRecord(TypedRecord):
    """A typed record that refuses an unknown key, which is likely misspelt."""

    model_config = ConfigDict(extra="forbid")


class CommandResult(Record):
    """What a command returns. Its fields, computed ones included, are the keys of `--json`."""

    # pydantic reserves the attribute `schema`.
    schema_version: Literal[1] = Field(default=1, serialization_alias="schema")
    # Remarks for the reader, which are printed after the result.
    notes: tuple[str, ...] = ()

    def with_notes(self, *notes: str) -> Self:
        return self.model_copy(update={"notes": tuple(dict.fromkeys((*self.notes, *notes)))})

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


def check_version(
    found: object, known: int, where: object, key: str = "version", *, oldest: int | None = None
) -> None:
    """Raise unless `found`, the value under `key`, is the version `known`, or from `oldest` on."""
    digits = str(found).strip().removesuffix(".0")
    version = int(digits) if digits.isdecimal() and len(digits) < 10 else None
    if version is None:
        raise NmEvalError(f"{where}: {key}: should be {known} (got {one_line(repr(found), 60)})")
    if version > known:
        raise NewerFormatError(where, version, known)
    if version < (oldest or known):
        raise NmEvalError(
            f"{where}: {key}: {version} is too old to read; make the file again, "
            f'or write "{key}": {known}'
        )


def fingerprint(*parts: str | bytes) -> str:
    """Sixteen hex digits that stand for the parts."""
    encoded = (p if isinstance(p, bytes) else p.encode(errors="surrogatepass") for p in parts)
    return hashlib.sha256(b"\0".join(encoded)).hexdigest()[:16]


def group(items: Iterable[_Value], key: Callable[[_Value], _Key]) -> dict[_Key, list[_Value]]:
    """The items under their keys, both in the order given."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _whole_characters(value: Any) -> Any:
    """Text, or a list of texts, without the halves of characters that JSON's `\\u` can spell."""
    if isinstance(value, list):
        return [_whole_characters(one) if isinstance(one, str) else one for one in value]
    is_suspect = isinstance(value, str) and not value.isascii()
    return _LONE_SURROGATE.sub("\ufffd", value) if is_suspect else value


def _explain(error: ErrorDetails) -> str:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        problem = "is required"
    elif error["type"] == "model_type":
        problem = "should be an object"
    elif error["type"] == "tuple_type":
        problem = "should be a list"
    elif error["type"] == "too_long":
        problem = f"is past the limit: it may have at most {error['ctx']['max_length']} entries"
    if isinstance(error["input"], str | int | float):
        problem += f" (got {one_line(repr(error['input']), 60)})"
    return f"{field.lstrip('.')}: {problem}" if field else problem
