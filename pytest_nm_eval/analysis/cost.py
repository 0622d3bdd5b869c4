"""What a review cost in dollars: as its agent reported, or else by the user's price table."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.record import Record, StrictRecord, group
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.usage import Usage

_EXAMPLE = '{"opus": {"input": 5, "output": 25}}'


def _amount(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number of dollars")
    return value.strip().removeprefix("$") if isinstance(value, str) else value


_Dollars = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_amount)]


class Price(StrictRecord):
    """Dollars for a million tokens. Cached input without a price of its own costs as input does."""

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None

    def of(self, usage: Usage) -> float | None:
        if usage.fresh_input_tokens is None or usage.output_tokens is None:
            return None
        written = usage.cache_write_tokens or 0
        charges = (
            (max(0, usage.fresh_input_tokens - written), self.input),
            (written, self.cache_write),
            (usage.cache_read_tokens or 0, self.cache_read),
            (usage.output_tokens, self.output),
        )
        return sum(n * (self.input if price is None else price) for n, price in charges) / 1e6


class PriceTable(dict[str, Price]):
    """Prices under the lower-cased name of a candidate or a model."""

    @classmethod
    def read(cls, data: Any, where: object) -> Self:
        """The table in a parsed JSON file, or an error that names `where` and the entry."""
        if not isinstance(data, Mapping):
            raise NmEvalError(f"{where}: should give each model its prices, as in {_EXAMPLE}")
        prices = cls()
        for name, entry in data.items():
            price = Price.read(entry, f"{where}: {name}")
            if prices.setdefault(name.strip().lower(), price) != price:
                raise NmEvalError(f"{where}: {name} has two different prices; keep one")
        return prices


def cost_of(review: Review | ModelCall, prices: PriceTable | None = None) -> float | None:
    """A review's dollars; None if they were not reported and cannot be worked out."""
    if review.usage.cost_usd is not None or prices is None:
        return review.usage.cost_usd
    agent, _, rest = review.candidate.partition("+")
    asked = review.requested_model or rest.partition("+")[0]
    # The most exact name that has a price decides.
    for name in (review.candidate, f"{agent}+{asked}", review.model, asked):
        if name and (price := prices.get(name.lower())):
            return price.of(review.usage)
    return None


class JudgeBill(Record):
    """What a judge's calls cost. A total is None if no call reported it."""

    candidate: str
    calls: int
    tokens: int | None
    cost_usd: float | None


def bills_of(calls: Iterable[ModelCall], prices: PriceTable | None) -> list[JudgeBill]:
    bills, judged = [], (call for call in calls if call.purpose == "judge")
    for name, own in group(judged, lambda call: call.candidate).items():
        tokens = [n for call in own if (n := call.usage.tokens) is not None]
        costs = [cost for call in own if (cost := cost_of(call, prices)) is not None]
        total, cost = sum(tokens) if tokens else None, sum(costs) if costs else None
        bills.append(JudgeBill(candidate=name, calls=len(own), tokens=total, cost_usd=cost))
    return bills
