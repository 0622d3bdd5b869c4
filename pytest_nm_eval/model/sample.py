"""Which unmatched findings were drawn at random to be judged, and out of which."""

from pydantic import Field, NonNegativeInt

from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.model.review import Review

SAMPLE_VERSION = 1

_LABEL_DIGITS = 8


class FrameEntry(Record):
    """One review's part of a sampling frame. Findings are given by their index in the review."""

    pending: tuple[NonNegativeInt, ...]
    drawn: tuple[NonNegativeInt, ...] = ()
    # The `label_key` of each true issue that the review had already found, so none counts twice.
    found: tuple[str, ...] = ()


# One candidate's findings that were unmatched at one moment, by `sample_key`. A frame never
# changes, so later answers and reviews cannot change which findings could have been drawn.
SamplingFrame = dict[str, FrameEntry]


class Sample(Record):
    """The content of a corpus's `sample.json`."""

    version: int = SAMPLE_VERSION
    seed: int = 0
    frames: tuple[SamplingFrame, ...] = Field(default=(), validation_alias="lots")


def sample_key(review: Review) -> str:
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
