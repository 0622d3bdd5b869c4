"""What the judges were paid, which is no part of any candidate's cost."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pytest_nm_eval.analysis.prices import PriceTable
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.render.document import Block, Paragraph
from pytest_nm_eval.run.budget import Budget, amounts
from pytest_nm_eval.text import counted


class JudgeBill(NamedTuple):
    candidate: str
    calls: int
    tokens: int | None
    cost_usd: float | None


def bills_of(charges: Iterable[Review], prices: PriceTable | None) -> list[JudgeBill]:
    spent: dict[str, Budget] = {}
    for answer in charges:
        spent.setdefault(answer.candidate, Budget(prices=prices)).spend(answer)
    return [JudgeBill(name, own.calls, own.tokens, own.cost) for name, own in spent.items()]


def bills_json(bills: Iterable[JudgeBill]) -> dict[str, Any]:
    return {"judges": [bill._asdict() for bill in bills]}


def bills_blocks(bills: Iterable[JudgeBill]) -> Iterator[Block]:
    for bill in bills:
        usage = amounts(bill.cost_usd, bill.tokens) or "no usage reported"
        yield Paragraph(f"The judge {bill.candidate}: {counted(bill.calls, 'call')}, {usage}.")
