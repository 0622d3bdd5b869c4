"""Reviews that say the same thing about different changes, which suggests a stock answer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review

_LISTED_TEXTS = 3


@dataclass(frozen=True)
class StockText:
    hash: str
    text: str
    cases: int


@dataclass(frozen=True)
class Herding:
    """Of the reviews that kept their findings, how many repeat a text used on another case."""

    reviews: int
    herded: int
    texts: list[StockText]


def herding_of(results: Iterable[Result]) -> Herding | None:
    """The herding of one candidate under one grader; None if no findings were kept.

    Texts are the same if they differ only in letter case and spacing. Repeats of one case are
    expected to agree, and do not count.
    """
    reviews = [r.review for r in results if not r.review.failed and r.review.findings is not None]
    if not reviews:
        return None
    cases: dict[str, set[str]] = defaultdict(set)
    for review in reviews:
        for key, _ in _hashed_texts(review):
            cases[key].add(review.case_id)
    stock: dict[str, StockText] = {}
    herded = 0
    for review in reviews:
        repeated = [(key, text) for key, text in _hashed_texts(review) if len(cases[key]) > 1]
        herded += bool(repeated)
        for key, text in repeated:
            stock.setdefault(key, StockText(key, text, len(cases[key])))
    commonest = sorted(stock.values(), key=lambda text: (-text.cases, text.hash))
    return Herding(len(reviews), herded, commonest[:_LISTED_TEXTS])


def _hashed_texts(review: Review) -> Iterator[tuple[str, str]]:
    for finding in review.findings or ():
        for text in (finding.description, finding.fix):
            if words := text.casefold().split():
                yield fingerprint(" ".join(words)), text
