"""What a review cost."""

from typing import Annotated, Self

from pydantic import Field

from pytest_nm_eval.model.record import TypedRecord

Count = Annotated[int, Field(ge=0, lt=2**63)]


class Usage(TypedRecord):
    """Tokens and dollars, the same for every vendor. None means not reported.

    `input_tokens` is all input, cache reads and cache writes included, and `output_tokens`
    includes reasoning.
    """

    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    cost_usd: Annotated[float, Field(ge=0, lt=2**63)] | None = None

    @property
    def fresh_input_tokens(self) -> int | None:
        """Input that was not read from a cache, so cache writes count."""
        if self.input_tokens is None:
            return None
        return max(0, self.input_tokens - (self.cache_read_tokens or 0))

    @property
    def tokens(self) -> int | None:
        """Fresh input, cache writes and output: the figure that reports and budgets use."""
        fresh = self.fresh_input_tokens
        return None if fresh is None or self.output_tokens is None else fresh + self.output_tokens

    def __add__(self, other: Self) -> Self:
        """All that either side reported."""
        ours, theirs = self.model_dump(exclude_none=True), other.model_dump(exclude_none=True)
        return type(self)(**{key: ours.get(key, 0) + theirs.get(key, 0) for key in ours | theirs})


# The usage of a reviewer that asks no model: known to be zero, as opposed to unreported.
FREE = Usage(input_tokens=0, output_tokens=0, cache_read_tokens=0, cache_write_tokens=0, cost_usd=0)
