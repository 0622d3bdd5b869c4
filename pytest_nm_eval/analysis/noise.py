"""A flood: so many findings that some match a label by chance. No grader can stop it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review

# Unmatched findings a review that are put up with, however quiet the other side is.
USUAL_NOISE = 10
UNJUDGED = (
    "They are unjudged, not false: judge a sample with `nm-eval adjudicate --sample 30`, and set "
    "max-noise if they are worth reading"
)


def check_max_noise(max_noise: float | None) -> None:
    if max_noise is not None and not max_noise >= 0:
        raise NmEvalError(f"max-noise is a number of findings, 0 or more (got {max_noise:g})")


def noise_of(results: Iterable[Result]) -> float:
    """The findings that match no label, for each completed and graded review."""
    counts = [r.score.pending for r in results if not (r.review.failed or r.score.ungraded)]
    return fmean(counts or [0])


def noise_limit(other: float, max_noise: float | None) -> float:
    """The most noise that is no flood, beside a side whose noise is `other`."""
    return max(USUAL_NOISE, 2 * other) if max_noise is None else max_noise


def floods_among(pools: Mapping[str, Sequence[Result]], max_noise: float | None) -> dict[str, str]:
    """What makes it one, for each side that is a flood beside the quietest."""
    noises = {label: noise_of(own) for label, own in pools.items()}
    quietest = min(noises, key=noises.__getitem__, default="")
    return {
        label: why
        for label, noise in noises.items()
        if (why := flood(noise, noises[quietest], quietest, max_noise))
    }


def flood(noise: float, other: float, other_name: str, max_noise: float | None) -> str | None:
    """What makes this noise a flood; None if it is not one."""
    if noise <= noise_limit(other, max_noise):
        return None
    limit = f"both {USUAL_NOISE} and twice the {other:.1f} of {other_name}"
    if max_noise is not None:
        limit = f"the max-noise of {max_noise:g}"
    return f"{noise:.1f} findings a review match no label, more than {limit}"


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
