"""Reading the JSON that agents print, leniently, since its shape changes between releases."""

import json
from collections.abc import Iterable, Iterator, Sequence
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

    @classmethod
    def parse_lines(cls, output: str) -> Self:
        """The JSON lines of a program's output, as a list. Other lines are passed over."""
        # Not `splitlines`, which also splits at characters that JSON leaves unescaped.
        return cls([cls.parse(line).value for line in output.split("\n") if line.startswith("{")])

    def __getitem__(self, key: str) -> "Json":
        return Json(self.value.get(key) if isinstance(self.value, dict) else None)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __iter__(self) -> Iterator["Json"]:
        return map(Json, self.value if isinstance(self.value, list) else ())

    def of(self, *wanted: str, key: str = "type") -> "Json":
        """The entries of a list that have one of the `wanted` texts under `key`."""
        return Json([entry.value for entry in self if entry[key].text in wanted])

    def each(self, key: str) -> "Json":
        """What each entry of a list has under `key`."""
        return Json([entry[key].value for entry in self])

    def last(self, *types: str) -> "Json":
        """The last entry of a list, or the last that has one of these types."""
        return [Json(), *(self.of(*types) if types else self)][-1]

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


@dataclass(frozen=True)
class ToolCall:
    tool: str
    arguments: Json
    # What the model got back; None if the CLI does not tell.
    output: str | None
    # Whether the tool did not run. A command that ran and failed may still have printed files.
    was_refused: bool = False


# What the model said, or a tool that it called.
Action = str | ToolCall


def text_of(content: Json) -> str:
    """A message's content, which is text or a list of blocks. Blocks of thinking are left out."""
    return content.text or "".join(b["text"].text for b in content.of("text", "output_text", ""))


def total(*parts: Json) -> int | None:
    """The sum of token counts; None if the first one, which is the main part, is not reported."""
    return None if parts[0].count is None else sum(part.count or 0 for part in parts)


def usage_in(reports: Iterable[Json], keys: Sequence[str], *, adds_cache: bool = False) -> Usage:
    """The summed tokens under `keys`, which name input, output, cache reads and cache writes.

    `adds_cache` is for an agent whose input count leaves out cached tokens.
    """
    usage = Usage()
    for report in reports:
        given, output, read, written = (report[key] for key in keys)
        usage += Usage(
            input_tokens=total(given, read, written) if adds_cache else given.count,
            output_tokens=output.count,
            cache_read_tokens=read.count,
            cache_write_tokens=written.count,
        )
    return usage


def with_thinking(written: Json, read: Json, everything: Json) -> int | None:
    """The output tokens with thinking, which some agents count only in their total."""
    if written.count is None or read.count is None:
        return written.count
    return max(written.count, (everything.count or 0) - read.count)


def with_cost(usage: Usage, costs: Json) -> Usage:
    """Add the costs, unless they are zero, as some CLIs say of a model with an unknown price."""
    priced = sum((Usage(cost_usd=cost.amount) for cost in costs), usage)
    return usage if priced.cost_usd == 0 and usage.input_tokens else priced
