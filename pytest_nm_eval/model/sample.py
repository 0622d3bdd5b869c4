"""Which pending findings were drawn at random to be judged, and from which."""

from pydantic import NonNegativeInt

from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.model.review import Review

SAMPLE_VERSION = 1

_LABEL_DIGITS = 8


class Entry(Record):
    """One review's part of a lot. Findings go by their index in the review."""

    pending: tuple[NonNegativeInt, ...]
    drawn: tuple[NonNegativeInt, ...] = ()
    # The `label_key` of each true issue that it had found already. Saying one again adds nothing.
    found: tuple[str, ...] = ()


# One candidate's findings that were pending at one moment, by `review_key`. A lot never gains or
# loses a finding, so what is judged or reviewed later cannot change who could have been drawn.
Lot = dict[str, Entry]


class Sample(Record):
    """The content of a corpus's `sample.json`."""

    version: int = SAMPLE_VERSION
    seed: int = 0
    lots: tuple[Lot, ...] = ()


def review_key(review: Review) -> str:
    """A review's name in a sample: the same in a store and in a ledger, with or without an id."""
    return fingerprint(
        review.case_id,
        review.candidate,
        review.prompt_fingerprint,
        review.command_fingerprint,
        review.setup_fingerprint,
        str(review.repeat),
        *(f"{finding.place} {finding.description}" for finding in review.findings or ()),
    )


def label_key(label: Gold) -> str:
    return fingerprint(label.id or label.description)[:_LABEL_DIGITS]
