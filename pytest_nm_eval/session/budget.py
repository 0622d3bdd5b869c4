"""What calls to models have cost, against what they may, and what further ones will likely cost."""

from collections.abc import Mapping, Sequence
from statistics import fmean, linear_regression

from pytest_nm_eval.agents.no_model import Control, Recorded, Ruff
from pytest_nm_eval.analysis.cost import PriceTable, cost_of
from pytest_nm_eval.analysis.gate.verdict import ROUNDING
from pytest_nm_eval.files import read_json
from pytest_nm_eval.grading.judge import judge_of
from pytest_nm_eval.messages import counted
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import Record, group
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.report.document import dollars
from pytest_nm_eval.session.options import Options
from pytest_nm_eval.session.registry import Registry
from pytest_nm_eval.store.sqlite import Store

# How many of a candidate's latest reviews a forecast reads.
_HISTORY = 200
# Guesses at the tokens of a call that was never measured. A review also reads the diff.
_REVIEW_INPUT, _REVIEW_OUTPUT, _PER_CHANGED_LINE = 30_000, 2_000, 15
_JUDGE_INPUT, _JUDGE_OUTPUT = 5_000, 500

_Call = Review | ModelCall


class Budget:
    def __init__(self, options: Options) -> None:
        self.max_tokens, self.max_cost, file = options.max_tokens, options.max_cost, options.prices
        self.prices = PriceTable.read(read_json(file), file) if file else None
        # The totals spent; each is None until a call reports it.
        self.tokens: int | None = None
        self.cost: float | None = None
        self.warnings: dict[str, None] = {}

    def spend(self, *calls: _Call) -> float:
        """Count the calls, and return their dollars as far as they are known."""
        before = self.cost or 0
        for call in calls:
            tokens, cost = call.usage.tokens, cost_of(call, self.prices)
            if tokens is not None:
                self.tokens = (self.tokens or 0) + tokens
            if cost is not None:
                self.cost = (self.cost or 0) + cost
            if not call.failed and (isinstance(call, ModelCall) or call.tries):
                self.check_reporting(call.candidate, tokens is not None, cost is not None)
        return (self.cost or 0) - before

    @property
    def exhausted(self) -> str | None:
        """Which limit has been reached, if one has."""
        if self.max_tokens is not None and (self.tokens or 0) >= self.max_tokens:
            return f"the budget of {self.max_tokens:,} tokens is spent"
        if self.max_cost is not None and (self.cost or 0) + ROUNDING >= self.max_cost:
            return f"the budget of {dollars(self.max_cost)} is spent"
        return None

    def check_reporting(self, candidate: str, has_tokens: bool, has_cost: bool) -> None:
        """Warn if the candidate does not report what a limit counts."""
        if self.max_tokens is not None and not has_tokens:
            warning = f"the token budget cannot be held: {candidate} reports no token usage"
            self.warnings[warning] = None
        if self.max_cost is not None and not has_cost:
            warning = f"the cost budget cannot be held: {candidate} reports no usage in dollars"
            self.warnings[f"{warning}; --nm-eval-prices gives a price for tokens"] = None


def amounts(cost: float | None, tokens: float | None) -> str:
    """Dollars and tokens in words, as far as they are known."""
    known = [dollars(cost) if cost else "", f"{tokens:,.0f} tokens" if tokens else ""]
    return " and ".join(filter(None, known))


class CostPart(Record):
    """What one candidate or judge will likely use. `basis` says why, or how to find out."""

    name: str
    calls: int
    cost_usd: float | None
    tokens: int | None
    basis: str


class Forecast:
    """Estimates what calls will cost: from the store's earlier calls, or else from the prices."""

    def __init__(self, store: Store, prices: PriceTable | None, registry: Registry) -> None:
        self._store, self._prices, self._registry = store, prices, registry
        self._runs = store.runs()

    def of(self, due: Mapping[Candidate, list[Case]], judges: list[Candidate]) -> list[CostPart]:
        """A part for each candidate, then for each judge. `due` has a case once for each review."""
        # A judge gets at most one call a review, and none where there is no label.
        labeled = sum(bool(case.gold) for cases in due.values() for case in cases)
        parts = [self._reviewing(candidate, cases) for candidate, cases in due.items()]
        return parts + [self._judging(judge, labeled) for judge in judges if labeled]

    def _reviewing(self, candidate: Candidate, cases: Sequence[Case]) -> CostPart:
        if isinstance(self._registry.agent(candidate.agent), Control | Recorded | Ruff):
            return _part(candidate.name, len(cases), [], 0, "it asks no model")
        past, whose = self._completed({candidate.name}), "its own"
        if not past:
            model = f"{candidate.agent}+{candidate.model}+"
            alike = {n for run in self._runs for n in run.planned if f"{n}+".startswith(model)}
            past, whose = self._completed(alike), "the same model"
        if paid := [review for review in past if cost_of(review, self._prices) is not None]:
            basis = f"from {counted(len(paid), 'earlier review')} of {whose}"
            return _part(candidate.name, len(cases), past, self._total(paid, cases), basis)
        inputs = sum(_REVIEW_INPUT + _PER_CHANGED_LINE * case.changed_lines for case in cases)
        cost = self._priced(candidate, inputs, _REVIEW_OUTPUT * len(cases))
        basis = "a rough guess from the cases' sizes; --pilot measures it on three cases"
        return _part(candidate.name, len(cases), past, cost, basis)

    def _judging(self, judge: Candidate, calls: int) -> CostPart:
        asked = [call for call in self._store.charges() if call.purpose == "judge"]
        past = [call for call in asked if call.candidate == judge.name and not call.failed]
        cost = self._priced(judge, _JUDGE_INPUT * calls, _JUDGE_OUTPUT * calls)
        basis = "a rough guess from its price; --pilot measures it on three cases"
        judges = {judge_of(grader) for run in self._runs for grader in run.graders}
        if costs := [c for call in past if (c := cost_of(call, self._prices)) is not None]:
            cost, basis = calls * fmean(costs), f"at most, from {counted(len(costs), 'call')}"
        elif cost is None and not asked and judge in judges:
            cost, basis = 0, "no review has needed it so far"
        return _part(f"the judge {judge.name}", calls, past, cost, basis)

    def _completed(self, names: set[str]) -> list[Review]:
        return [r for n in names for r in self._store.recent_reviews(n, _HISTORY) if not r.failed]

    def _total(self, paid: Sequence[Review], cases: Sequence[Case]) -> float:
        """A case costs what it did before, and a new one follows a linear fit of cost to size."""
        known = {
            case_id: fmean(cost_of(review, self._prices) or 0 for review in own)
            for case_id, own in group(paid, lambda review: review.case_id).items()
        }
        points = {c.id: (c.changed_lines, known[c.id]) for c in cases if c.id in known}.values()
        slope, size, cost = 0.0, 0.0, fmean(known.values())
        if len({lines for lines, _ in points}) > 1:
            sizes, costs = zip(*points, strict=True)
            size, cost = fmean(sizes), fmean(costs)
            # A larger change costs no less, and no more than in proportion.
            slope = min(max(linear_regression(sizes, costs).slope, 0), cost / size)
        return sum(known.get(c.id, cost + slope * (c.changed_lines - size)) for c in cases)

    def _priced(self, candidate: Candidate, inputs: int, outputs: int) -> float | None:
        usage = Usage(input_tokens=inputs, output_tokens=outputs)
        call = ModelCall(candidate=candidate.name, requested_model=candidate.model, usage=usage)
        return cost_of(call, self._prices)


def _part(name: str, calls: int, past: Sequence[_Call], cost: float | None, basis: str) -> CostPart:
    if cost is None and past:
        basis = "not known, as it reported no dollars; --prices gives a price for its tokens"
    elif cost is None:
        basis = "not known: run with --pilot to measure it on three cases, or give --prices"
    counts = [call.usage.tokens for call in past if call.usage.tokens is not None]
    tokens = round(calls * fmean(counts)) if counts else None
    return CostPart(name=name, calls=calls, cost_usd=cost, tokens=tokens, basis=basis)
