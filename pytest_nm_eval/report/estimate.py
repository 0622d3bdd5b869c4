"""What `nm-eval plan` prints."""

from collections.abc import Iterator

from pytest_nm_eval.analysis.power import ASSUMED_RECALL
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.report.document import Block, Bullets, Paragraph, dollars, percent
from pytest_nm_eval.text import counted


class CostPart(Record):
    """The share of one candidate or judge."""

    name: str
    calls: int
    cost_usd: float | None
    # What the cost rests on, or how to learn it.
    basis: str


class RunEstimate(CommandResult):
    """Drops and recall are shares. `recall` is None where it is only assumed."""

    cases: int
    repeats: int
    reviews: int
    cost_usd: float | None
    costs: list[CostPart]
    cases_with_issues: int
    true_issues: int
    recall: float | None
    detectable_drop: float | None
    drop: float
    cases_needed: int | None


def estimate_blocks(own: RunEstimate) -> Iterator[Block]:
    run = f"{counted(own.cases, 'case')}, {counted(own.repeats, 'repeat')}"
    cost = "Its cost is not known" if own.cost_usd is None else "It will likely cost "
    cost += "" if own.cost_usd is None else dollars(own.cost_usd)
    yield Paragraph(f"A run makes {counted(own.reviews, 'review')} ({run}). {cost}.")
    yield Bullets(list(map(_cost_line, own.costs)))
    gold = f"{counted(own.true_issues, 'true issue')} in {counted(own.cases_with_issues, 'case')}"
    if own.detectable_drop is None:
        yield Paragraph(f"With {gold}, the gate cannot reliably detect any drop.", "warning")
    else:
        drop = counted(max(1, round(100 * own.detectable_drop)), "point")
        yield Paragraph(f"With {gold}, the gate detects a drop in recall of about {drop}.")
    wanted = f"A drop of {100 * own.drop:g} points"
    if own.cases_needed is None:
        yield Paragraph(f"{wanted} is more than the recall that there is to lose.")
    else:
        yield Paragraph(f"{wanted} needs about {counted(own.cases_needed, 'case')} with issues.")
    recall = f"an assumed recall of {percent(ASSUMED_RECALL)}"
    if own.recall is not None:
        recall = f"the recall of {own.costs[0].name} so far, {percent(own.recall)}"
    yield Paragraph(f"That is 4 times in 5, against a baseline as large with {recall}.", "muted")
    if (own.cases_needed or 0) > own.cases_with_issues:
        yield Paragraph("Next: `nm-eval mine` and `nm-eval plant` make more cases.")


def _cost_line(part: CostPart) -> str:
    cost = "" if part.cost_usd is None else f"{dollars(part.cost_usd)}, "
    return f"{part.name}, {counted(part.calls, 'call')}: {cost}{part.basis}"
