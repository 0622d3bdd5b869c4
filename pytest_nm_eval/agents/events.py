"""Reading the JSON that agents print, leniently, since its shape changes between releases."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pytest_nm_eval.model.usage import Usage

# Far above any real count, and low enough that sums of them still fit the store.
_LARGEST_COUNT = 2**40


@dataclass(frozen=True)
class Json:
    """A JSON value in which a missing or wrongly typed part reads as empty."""

    value: Any = None

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls(json.loads(text))
        except (ValueError, RecursionError):
            return cls()

    def __getitem__(self, key: str) -> "Json":
        return Json(self.value.get(key) if isinstance(self.value, dict) else None)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __iter__(self) -> Iterator["Json"]:
        return map(Json, self.value if isinstance(self.value, list) else ())

    @property
    def members(self) -> dict[str, "Json"]:
        return {key: self[key] for key in self.value} if isinstance(self.value, dict) else {}

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def count(self) -> int | None:
        return self.value if type(self.value) is int and 0 <= self.value < _LARGEST_COUNT else None

    @property
    def amount(self) -> float | None:
        is_valid = type(self.value) in (int, float) and 0 <= self.value < _LARGEST_COUNT
        return float(self.value) if is_valid else None


class Events:
    """The JSON lines of a program's output. Other lines are passed over."""

    def __init__(self, output: str) -> None:
        # Not `splitlines`, which also splits at characters that JSON leaves unescaped.
        self.all = [Json.parse(line) for line in output.split("\n") if line.startswith("{")]

    def of(self, *types: str) -> list[Json]:
        return [event for event in self.all if event["type"].text in types]

    def last(self, *types: str) -> Json:
        return last(self.of(*types))


def last(values: list[Json]) -> Json:
    return values[-1] if values else Json()


def text_of(content: Json) -> str:
    """A message's content, which is text or a list of blocks. Blocks of thinking are left out."""
    blocks = (block for block in content if block["type"].text in ("text", "output_text", ""))
    return content.text or "".join(block["text"].text for block in blocks)


def total(*parts: Json) -> int | None:
    """The sum of token counts; None if the first one, which is the main part, is not reported."""
    return None if parts[0].count is None else sum(part.count or 0 for part in parts)


def usage_in(counts: Json, keys: Sequence[str], *, adds_cache: bool = False) -> Usage:
    """The tokens under `keys`, which name the input, the output, cache reads and cache writes.

    `adds_cache` is for an agent whose input count leaves out cached tokens.
    """
    given, output, read, written = (counts[key] for key in keys)
    return Usage(
        input_tokens=total(given, read, written) if adds_cache else given.count,
        output_tokens=output.count,
        cache_read_tokens=read.count,
        cache_write_tokens=written.count,
    )


def with_thinking(written: Json, read: Json, everything: Json) -> int | None:
    """The output tokens with thinking, which some agents count only in their total."""
    if written.count is None or read.count is None:
        return written.count
    return max(written.count, (everything.count or 0) - read.count)


def unpriced_as_unknown(usage: Usage) -> Usage:
    """Drop a cost of zero, which some CLIs report for a model whose price they do not know."""
    unpriced = usage.cost_usd == 0 and usage.input_tokens
    return usage.model_copy(update={"cost_usd": None}) if unpriced else usage
