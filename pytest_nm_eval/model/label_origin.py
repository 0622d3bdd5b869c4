"""Which reviews a label was made from.

A label made from a review's finding favours that review: it is sure to match, while the real bugs
that other reviews found have no label yet. A comparison needs this record to correct for that.
"""

from collections.abc import Iterable, Sequence

from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Review

_KEY_DIGITS = 6
# The sources of the labels that no-mistakes makes from the findings of the review it recorded.
_FROM_ORIGINAL = ("recorded-user-fix", "recorded-auto-fix-merged", "recorded-shipped-unfixed")


def review_key(review: Review) -> str:
    """A short name for a review within its case. Unlike its id, it survives a resume."""
    texts = (finding.description for finding in review.findings or ())
    key = fingerprint(review.candidate, str(review.repeat), str(review.started_at), *texts)
    return key[:_KEY_DIGITS]


def made_from(label: Gold, reviews: Iterable[Review]) -> Gold:
    """The new label, with all the reviews of its case whose findings were on offer."""
    return label.model_copy(update={"made_from": _joined(label.made_from, reviews)})


def with_judged_reviews(gold: Sequence[Gold], reviews: Sequence[Review]) -> tuple[Gold, ...]:
    """A case's labels, with the record that every finding of these reviews has been judged.

    It is needed where an answer, such as `minor`, leaves the finding without a label.
    """
    return tuple(
        label.model_copy(update={"judged_reviews": _joined(label.judged_reviews, reviews)})
        for label in gold
    )


def may_come_from_a_review(label: Gold) -> bool:
    """False for a label that was written, mined or planted without looking at any review."""
    has_record = bool(label.made_from or label.raised_by)
    return has_record or label.source in ("adjudicated", *_FROM_ORIGINAL)


def was_raised_by(label: Gold, reviews: Sequence[Review], *, name_tells: bool = True) -> bool:
    """Whether a finding of one candidate's reviews became the label, going by names and words.

    Without `name_tells`, other reviews have the same candidate, so only the words decide.
    """
    name = reviews[0].candidate
    if label.source in _FROM_ORIGINAL:
        return name.lower() == "recorded+original"
    if label.raised_by and (name_tells or name not in label.raised_by):
        return name in label.raised_by
    wordings = {label.description, *(wording.description for wording in label.same_as)}
    findings = (finding for review in reviews for finding in review.findings or ())
    return may_come_from_a_review(label) and any(f.description in wordings for f in findings)


def _joined(keys: str, reviews: Iterable[Review]) -> str:
    return " ".join(sorted({*keys.split(), *map(review_key, reviews)}))
