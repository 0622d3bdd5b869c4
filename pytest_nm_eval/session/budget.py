"""What a run has spent, against what it may."""

from collections.abc import Iterable

from pytest_nm_eval.analysis.cost import PriceTable, cost_of
from pytest_nm_eval.execution.replay import ReadyCandidate
from pytest_nm_eval.files import read_json
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.report.document import dollars
from pytest_nm_eval.session.options import Options

# A tolerance for limits: in floating point, 0.1 added eight times is just under 0.8.
_ROUNDING = 1e-9


class Budget:
    def __init__(self, options: Options) -> None:
        self.max_tokens, self.max_cost, file = options.max_tokens, options.max_cost, options.prices
        self.prices = PriceTable.read(read_json(file), file) if file else None
        # The totals spent; each is None until a review reports it.
        self.tokens: int | None = None
        self.cost: float | None = None
        self.warnings: dict[str, None] = {}

    def foresee(self, candidates: Iterable[ReadyCandidate]) -> None:
        """Warn of the agents that are known to report nothing that a limit could count."""
        for ready in candidates:
            agent = ready.agent
            priced = agent.reports_cost or (agent.reports_tokens and self.prices is not None)
            self._warn(ready.name, tokens=agent.reports_tokens, cost=priced)

    def spend(self, review: Review | ModelCall) -> None:
        tokens, cost = review.usage.tokens, cost_of(review, self.prices)
        if tokens is not None:
            self.tokens = (self.tokens or 0) + tokens
        if cost is not None:
            self.cost = (self.cost or 0) + cost
        was_asked = isinstance(review, ModelCall) or review.tries
        if was_asked and not review.failed:
            self._warn(review.candidate, tokens=tokens is not None, cost=cost is not None)

    @property
    def exhausted(self) -> str | None:
        """Which limit has been reached, if one has."""
        if self.max_tokens is not None and (self.tokens or 0) >= self.max_tokens:
            return f"the budget of {self.max_tokens:,} tokens is spent"
        if self.max_cost is not None and (self.cost or 0) + _ROUNDING >= self.max_cost:
            return f"the budget of {dollars(self.max_cost)} is spent"
        return None

    def _warn(self, candidate: str, *, tokens: bool, cost: bool) -> None:
        if self.max_tokens is not None and not tokens:
            warning = f"the token budget cannot be held: {candidate} reports no token usage"
            self.warnings[warning] = None
        if self.max_cost is not None and not cost:
            way_out = "; give its price with --nm-eval-prices" if tokens else ""
            warning = f"the cost budget cannot be held: {candidate} reports no usage in dollars"
            self.warnings[warning + way_out] = None


def amounts(cost: float | None, tokens: float | None) -> str:
    """Dollars and tokens in words, as far as they are known."""
    known = [dollars(cost) if cost else "", f"{tokens:,.0f} tokens" if tokens else ""]
    return " and ".join(filter(None, known))
