"""What each set of cases holds, and whether it is fit to judge a reviewer by."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer

from pytest_nm_eval.analysis.figures import Figures, as_json, figures_of
from pytest_nm_eval.model.case import Case, Strata
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import COUNTS

# In a smaller set, a majority says nothing.
_FEWEST_FOR_SKEW = 3
# A language or repository with this share of the labeled cases should be in both halves.
_MAJOR_SHARE = 0.25
_SELF_SCORE = (
    *("cases", *COUNTS),
    *("recall", "exact_recall", "precision", "precision_lower", "f1", "f1_lower"),
)
_WHY_EMPTY = {
    "all": "bring cases in with `nm-eval capture`, `add` or `mine`",
    "labeled": "no case has gold; see `nm-eval adjudicate`",
    "tune": "the one labeled case is held out; label more to have some to tune on",
}


@dataclass(frozen=True)
class SetSummary:
    """One set. `self_score` grades its recorded reviews, and is None if it has none."""

    cases: Sequence[Case]
    self_score: Figures | None
    queued_findings: int

    @property
    def gold(self) -> Counter[str]:
        """The number of labels of each kind."""
        return Counter(label.kind for case in self.cases for label in case.gold)

    @property
    def labeled(self) -> int:
        return sum(bool(case.gold) for case in self.cases)

    @property
    def strata(self) -> Counter[Strata]:
        return Counter(case.strata for case in self.cases)

    def to_json(self) -> dict[str, Any]:
        return {
            "cases": len(self.cases),
            "gold_cases": self.labeled,
            "unlabeled": len(self.cases) - self.labeled,
            "true_positive": self.gold["true-positive"],
            "false_negative": self.gold["false-negative"],
            "false_positive": self.gold["false-positive"],
            "queued_findings": self.queued_findings,
            "self_score": self.self_score and as_json(self.self_score, *_SELF_SCORE),
            "strata": [{**key.model_dump(), "cases": n} for key, n in self.strata.most_common()],
            "case_ids": [case.id for case in self.cases],
        }


class Sets(CommandResult):
    """The result of `sets`. `size` is the most cases that are held out."""

    grader_version: int | str
    size: int
    sets: dict[str, Annotated[SetSummary, PlainSerializer(SetSummary.to_json)]]
    warnings: list[str]


def summarize_set(
    cases: Sequence[Case], recorded: Sequence[Result], stored: Sequence[Result]
) -> SetSummary:
    """A set, given the results of every case's recorded review and of every stored review."""
    ids = {case.id for case in cases}
    own = [result for result in recorded if result.review.case_id in ids]
    queued = sum(r.score.pending for r in stored if r.review.case_id in ids)
    return SetSummary(cases, figures_of(own) if own else None, queued)


def set_warnings(sets: Mapping[str, SetSummary]) -> Iterator[str]:
    """Which sets are empty or skewed. Of sets that are empty for one cause, the first says it."""
    for name, summary in sets.items():
        if not summary.cases:
            also = " (and so are diversified and tune)" if name == "labeled" else ""
            why, labeled = _WHY_EMPTY[name], len(sets["labeled"].cases)
            if name == "tune" and labeled > 1:
                why = f"every labeled case is held out; {split_advice((labeled + 1) // 2, labeled)}"
            yield f"the set {name} is empty{also}: {why}"
            return
        if name != "all":
            for skew in _skews(summary, sets["labeled"].cases):
                yield f"the set {name} is skewed: {skew}"


def split_advice(size: int, labeled: int) -> str:
    """Only a refresh fills every seat: a size alone adds no case to a stratum that has one."""
    command = f"`nm-eval sets --size {size} --refresh`"
    return f"{command} holds out {size:,} and leaves {labeled - size:,} to tune on"


def _skews(summary: SetSummary, labeled: Sequence[Case]) -> Iterator[str]:
    size = len(summary.cases)
    most = max(summary.strata.values())
    if size >= _FEWEST_FOR_SKEW and most > size / 2:
        yield f"{most} of its {size} cases are in one stratum"
    if summary.gold.keys() == {"false-positive"}:
        yield "it has no true issue, so it cannot measure recall"
    for part in ("repo", "lang"):
        present = {getattr(case.strata, part) for case in summary.cases}
        for value, count in Counter(getattr(case.strata, part) for case in labeled).items():
            if value not in present and count >= _MAJOR_SHARE * len(labeled):
                yield (
                    f"it has no case of {part} {short(value)}, "
                    f"which has {count} of the {len(labeled)} labeled cases"
                )


def short(value: str) -> str:
    """A stratum's part as it is shown: the start of a fingerprint, and anything else whole."""
    return value[:8] if len(value) == 64 else value
