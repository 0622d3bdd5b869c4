"""What a grader makes of a review."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.usage import Count

COUNTS = (
    "true_positive",
    "true_positive_exact",
    "true_positive_fuzzy",
    "false_negative",
    "false_positive",
    "false_positive_gold",
    "pending",
)


def parse_grader_version(value: Any) -> Any:
    """A built-in version as its number, however it is typed (`3`, `"v3"`); else the name."""
    if isinstance(value, str):
        digits = value.strip().lower().removeprefix("v")
        return int(digits) if digits.isdecimal() and len(digits) < 10 else value.strip()
    return value


GraderVersion = Annotated[int | str, BeforeValidator(parse_grader_version)]


def grader_title(version: int | str) -> str:
    """How headings name a grader: `grader v3`, `grader judge:...`."""
    return f"grader v{version}" if isinstance(version, int) else f"grader {version}"


class IndexedPair(Record):
    """A gold label and a finding, each by its index."""

    gold: int
    finding: int


class Match(IndexedPair):
    """A pair that is the same issue, and why."""

    tier: str
    score: float = 1.0
    shared_words: tuple[str, ...] = ()
    # The chance that the two are the same issue, from a grader that estimates it.
    probability: float | None = None


class Doubt(IndexedPair):
    """A pair that grader 4 is not sure of, matched or not."""

    probability: float


class OpenPair(IndexedPair):
    """A pair that nobody has settled as the same issue or not."""

    # The same for every pair of this label and this finding text, so one ruling settles all.
    key: str
    # Grader v4's estimate, for asking the likeliest first. It settles nothing.
    probability: float = 0


class JudgeVerdict(IndexedPair):
    same: bool


class KeywordFlags(Record):
    """How close a review came to one label that lists keywords."""

    gold: int
    on_topic: bool
    cause_right: bool


class Score(Record):
    """One grader's confusion matrix for one review.

    When `ungraded` gives a reason, the counts mean nothing and stay out of every figure.
    """

    grader_version: GraderVersion = 1
    true_positive: Count = 0
    true_positive_exact: Count = 0
    true_positive_fuzzy: Count = 0
    false_negative: Count = 0
    false_positive: Count = 0
    false_positive_gold: Count = 0
    # Findings with no match. Since one finding may match two true issues, no sum of these counts
    # need be the number of findings.
    pending: Count = 0
    # True issues that are neither found nor missed, because they have an open pair.
    unsettled: Count = 0
    # How many unsettled issues grader 4 estimates as found. A hint only: no verdict uses it.
    likely_found: Count = 0
    # Includes pairs with known false positives. Each label's likeliest pairs come first.
    open_pairs: tuple[OpenPair, ...] = ()
    verdicts: tuple[JudgeVerdict, ...] = ()
    # The error that kept the judge from answering about `open_pairs`.
    judge_error: str | None = None
    # None for a score from elsewhere that kept only its counts.
    matches: tuple[Match, ...] | None = None
    keyword_flags: tuple[KeywordFlags, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    # Findings that the grader could not read well enough to credit, as in another language.
    unreadable: Count = 0
    # Whether the grader needed the diff and the intent, and scored without them.
    without_change: bool = False
    ungraded: str | None = None

    @property
    def true_issues(self) -> int:
        return self.true_positive + self.false_negative + self.unsettled

    @property
    def open_labels(self) -> set[int]:
        """The indexes of the labels, true or false, that have an open pair."""
        return {pair.gold for pair in self.open_pairs}

    def fits(self, gold: Sequence[Gold]) -> bool:
        """Whether the counts could have been made under these labels.

        The number of known false positives is checked only if the record states it.
        """
        issues = sum(label.is_true_issue for label in gold)
        false = len(gold) - issues
        told = "false_positive_gold" in self.model_fields_set
        return self.true_issues == issues and (self.false_positive_gold == false or not told)
