"""Which reviews a label was made from.

A label made from a review's finding favours that review: it is sure to match, while the real bugs
that other reviews found have no label yet. A comparison needs this record to correct for that.
"""

from collections.abc import Iterable, Sequence

from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Review

_KEY_DIGITS = 6
# The sources of the labels that no-mistakes makes from the findings of the review it recorded.
_FROM_ORIGINAL = ("recorded-user-fix", "recorded-auto-fix-merged", "recorded-shipped-unfixed")
_FROM_A_REVIEW = ("adjudicated", *_FROM_ORIGINAL)


def review_key(review: Review) -> str:
    """A short name for a review within its case. Unlike its id, it survives a resume."""
    texts = (finding.description for finding in review.findings or ())
    key = fingerprint(review.candidate, str(review.repeat), str(review.started_at), *texts)
    return key[:_KEY_DIGITS]


def made_from(label: Gold, reviews: Iterable[Review]) -> Gold:
    """The new label, recording the reviews whose findings were available when it was made."""
    return label.model_copy(update={"made_from": joined_keys(label.made_from, reviews)})


def with_judged_reviews(gold: Sequence[Gold], reviews: Sequence[Review]) -> tuple[Gold, ...]:
    """A case's labels, with the record that every finding of these reviews has been judged.

    It is needed where an answer, such as `minor`, leaves the finding without a label.
    """
    return tuple(
        label.model_copy(update={"judged_reviews": joined_keys(label.judged_reviews, reviews)})
        if is_from_a_review(label)
        else label
        for label in gold
    )


def is_from_a_review(label: Gold) -> bool:
    """False for a label that was written or mined without a look at any review."""
    return bool(label.made_from or label.raised_by) or label.source in _FROM_A_REVIEW


def favoring(gold: Sequence[Gold], own: Sequence[Review], other: Sequence[Review]) -> set[int]:
    """The indexes of the labels that `own` had a chance to add, whether or not they raised them.

    Callers drop all of these: keeping those that only others raised would count against `own`.
    """
    keys = set(map(review_key, own)) if any(label.made_from for label in gold) else set()
    name_tells = not other or other[0].candidate != own[0].candidate
    return {
        index
        for index, label in enumerate(gold)
        if keys.intersection(label.made_from.split())
        or (not label.made_from and was_raised_by(label, own, name_tells=name_tells))
    }


def was_raised_by(label: Gold, reviews: Sequence[Review], *, name_tells: bool = True) -> bool:
    """Whether a finding of one candidate's reviews became the label, going by names and words.

    `name_tells` is False if other reviews have the same candidate, so the words must decide.
    """
    name = reviews[0].candidate
    if label.source in _FROM_ORIGINAL:
        return name.lower() == "recorded+original"
    if label.raised_by and name_tells:
        return name in label.raised_by
    if not is_from_a_review(label):
        return False
    wordings = {label.description, *(wording.description for wording in label.same_as)}
    return any(f.description in wordings for review in reviews for f in review.findings or ())


def offered_together(label: Gold, *sides: Sequence[Review], later: bool = False) -> bool:
    """Whether all these reviews were available when the label was made, or `later` judged."""
    keys = {*label.made_from.split(), *(label.judged_reviews.split() if later else ())}
    return all(review.failed or review_key(review) in keys for side in sides for review in side)


def judged_in(gold: Sequence[Gold], review: Review) -> bool:
    """Whether a case's labels record that every finding of the review has been judged."""
    keys = {key for label in gold for key in label.judged_reviews.split()}
    return bool(keys) and review_key(review) in keys


def joined_keys(keys: str, reviews: Iterable[Review]) -> str:
    return " ".join(sorted({*keys.split(), *map(review_key, reviews)}))
