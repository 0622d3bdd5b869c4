"""What reviews will likely cost, going by earlier ones."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_nm_eval.analysis.prices import PriceTable, cost_of
from pytest_nm_eval.model.review import Review


@dataclass
class Forecast:
    """Sums over the candidates whose history tells. `covers_all` is false if one has none."""

    tokens: float = 0
    cost: float = 0
    covers_all: bool = True


def forecast(
    candidates: Iterable[str], history: Callable[[str], Sequence[Review]], prices: PriceTable | None
) -> Forecast:
    """The likely usage of one review for each time that a candidate is named."""
    likely = Forecast()
    for name, count in Counter(candidates).items():
        past = [review for review in history(name) if not review.failed]
        tokens = [n for review in past if (n := review.usage.tokens) is not None]
        costs = [cost for review in past if (cost := cost_of(review, prices)) is not None]
        likely.tokens += count * fmean(tokens or [0])
        likely.cost += count * fmean(costs or [0])
        likely.covers_all &= bool(past)
    return likely
