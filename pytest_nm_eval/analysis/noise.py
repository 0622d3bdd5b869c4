"""Findings that say little: too many unmatched ones, and texts that recur across cases."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

from pytest_nm_eval.model.record import Record, fingerprint, group
from pytest_nm_eval.model.review import Result

# This many unmatched findings a review are always allowed, however quiet the other side is.
USUAL_NOISE = 10
UNJUDGED = (
    "They are unjudged, not false: judge a sample with `nm-eval adjudicate --sample 30`, and set "
    "max-noise if they are worth reading"
)
_LISTED_TEXTS = 3


def noise_of(results: Iterable[Result]) -> float:
    """The findings that match no label, for each completed and graded review."""
    counts = [r.score.pending for r in results if not (r.review.failed or r.score.ungraded)]
    return fmean(counts or [0])


def noise_limit(other: float, max_noise: float | None) -> float:
    """The most noise that is allowed, beside a side whose noise is `other`."""
    return max(USUAL_NOISE, 2 * other) if max_noise is None else max_noise


def too_noisy(noises: Mapping[str, float], max_noise: float | None) -> dict[str, str]:
    """The reason for each side that is too noisy beside the quietest."""
    quietest = min(noises, key=noises.__getitem__, default="")
    least = noises.get(quietest, 0)
    limit = f"both {USUAL_NOISE} and twice the {least:.1f} of {quietest}"
    if max_noise is not None:
        limit = f"the max-noise of {max_noise:g}"
    return {
        label: f"{noise:.1f} findings a review match no label, more than {limit}"
        for label, noise in noises.items()
        if noise > noise_limit(least, max_noise)
    }


class RepeatedText(Record):
    hash: str
    text: str
    cases: int


class Herding(Record):
    """Of the reviews whose findings were stored, how many repeat a text used on another case."""

    reviews: int
    herded: int
    texts: list[RepeatedText]


def herding_of(results: Iterable[Result]) -> Herding | None:
    """The herding of one candidate under one grader; None if no findings were kept.

    Texts are the same if they differ only in letter case and spacing. Repeats of one case are
    expected to agree, and do not count.
    """
    reviews = [r.review for r in results if not r.review.failed and r.review.findings is not None]
    # Repeats often share one tuple of findings, which is then read once.
    answers = group(reviews, lambda review: (review.case_id, id(review.findings)))
    uses, spellings = defaultdict[str, list[tuple[str, int]]](list), dict[str, str]()
    for answer, (review, *_) in answers.items():
        for finding in review.findings or ():
            for text in filter(str.strip, (finding.description, finding.fix)):
                key = " ".join(text.casefold().split())
                uses[key].append(answer)
                spellings.setdefault(key, text)
    cases = {key: len({case_id for case_id, _ in own}) for key, own in uses.items()}
    repeated = sorted((key for key in cases if cases[key] > 1), key=lambda key: (-cases[key], key))
    listed = repeated[:_LISTED_TEXTS]
    texts = [RepeatedText(hash=fingerprint(k), text=spellings[k], cases=cases[k]) for k in listed]
    herded = sum(len(answers[answer]) for answer in {a for key in repeated for a in uses[key]})
    return Herding(reviews=len(reviews), herded=herded, texts=texts) if reviews else None
