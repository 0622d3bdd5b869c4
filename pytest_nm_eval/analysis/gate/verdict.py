"""What a gate found."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pytest_nm_eval.analysis.figures import Figures, as_json
from pytest_nm_eval.analysis.noise import Herding
from pytest_nm_eval.analysis.pairing import Changes
from pytest_nm_eval.analysis.stats.difference import Difference
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.result import Result

FIGURES = (
    "recall",
    "exact_recall",
    "precision",
    "precision_lower",
    "f1",
    "f1_lower",
    "on_topic_rate",
    "cause_right_rate",
)
# A figure that equals its limit meets it, however the two were rounded.
ROUNDING = 1e-9

# These are withheld together with another figure, and for its reason.
_WITHHELD_WITH = {"exact_recall": "recall", "f1_lower": "f1"}
# These leave pending findings out, so they say little unless this share of all is judged.
NEED_JUDGED, LEAST_JUDGED = ("precision", "f1"), 0.2


class FloorCheck(NamedTuple):
    """A figure against its floor. `withheld` says why there is no value."""

    figure: str
    floor: float
    value: float | None
    withheld: str | None

    @property
    def met(self) -> bool:
        return self.value is not None and self.value >= self.floor - ROUNDING


def parse_floors(texts: Iterable[str]) -> dict[str, float]:
    """The floors in texts such as `recall=0.6` or `recall=60%`. Of two, the higher holds."""
    floors: dict[str, float] = {}
    for text in filter(str.strip, texts):
        name, _, value = (part.strip() for part in text.partition("="))
        name = name.lower().replace("-", "_")
        if name not in FIGURES:
            raise NmEvalError(
                f"floor {text!r}: write FIGURE=VALUE, such as recall=0.6, "
                f"with one of {', '.join(FIGURES)}"
            )
        try:
            floor = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
        except ValueError:
            floor = math.nan
        if not 0 <= floor <= 1:
            raise NmEvalError(f"floor {text!r}: give a number from 0 to 1, such as {name}=0.6")
        floors[name] = max(floor, floors.get(name, 0))
    return floors


def check_floors(floors: Mapping[str, float], figures: Figures) -> list[FloorCheck]:
    reasons = figures.withheld()
    judged = figures.true_positive + figures.false_positive
    checks = []
    for name, floor in floors.items():
        value, reason = getattr(figures, name), None
        if value is None:
            reason = reasons.get(_WITHHELD_WITH.get(name, name), "no gold was graded by keywords")
        elif name in NEED_JUDGED and too_few_judged(judged, figures.pending):
            value = None
            reason = (
                f"only {judged:,} of {judged + figures.pending:,} findings are judged, fewer than "
                f"a fifth; judge more with `nm-eval adjudicate`, or put the floor on {name}_lower"
            )
        checks.append(FloorCheck(name, floor, value, reason))
    return checks


def too_few_judged(judged: int, pending: int) -> bool:
    return judged < LEAST_JUDGED * (judged + pending) - ROUNDING


FailureKind = Literal[
    "recall_drop",
    "false_positive_rise",
    "max_drop",
    "flood",
    "floor",
    "withheld",
    "no_common_case",
    "failed_replay",
    "ungraded",
    "cut_short",
    "stopped_early",
    "unfit_baseline",
]


@dataclass(frozen=True)
class Failure:
    """One reason why a gate failed: a fixed word for scripts, and a sentence for people."""

    kind: FailureKind
    message: str


@dataclass(frozen=True)
class AgainstBaseline:
    """A candidate beside the baseline's. The p-values are one-sided."""

    candidate: str
    cases: int
    recall: Difference | None
    false_positives: Difference | None
    detectable_drop: float | None
    # Whether the whole run has too few cases for the test.
    any_drop_fails: bool
    changes: Changes
    # The reason for each case of the baseline that was not compared.
    left_out: dict[str, str]
    new_cases: list[str]
    notes: list[str]
    # The baseline's results as they were compared.
    results: list[Result]

    def to_json(self) -> dict[str, Any]:
        return {
            **as_json(self, "candidate", "cases", "recall", "false_positives", "detectable_drop"),
            "any_drop_fails": self.any_drop_fails,
            **self.changes.to_json(),
            "left_out": len(self.left_out),
            "left_out_reasons": dict(Counter(self.left_out.values())),
            "new_cases": len(self.new_cases),
            "notes": self.notes,
        }


@dataclass(frozen=True)
class CandidateVerdict:
    candidate: str
    failures: list[Failure]
    floors: list[FloorCheck] = field(default_factory=list)
    baseline: AgainstBaseline | None = None
    herding: Herding | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_json(self) -> dict[str, Any]:
        return {
            **as_json(self, "candidate", "passed", "failures", "herding", "notes"),
            "floors": [{**check._asdict(), "met": check.met} for check in self.floors],
            "baseline": self.baseline and self.baseline.to_json(),
        }


@dataclass(frozen=True)
class GateVerdict:
    """The verdict under one grader. `failures` are those of the run as a whole."""

    grader_version: int | str
    candidates: list[CandidateVerdict]
    failures: list[Failure] = field(default_factory=list)
    # How the user narrowed what was judged; empty for a whole plan.
    subset: str = ""

    @property
    def passed(self) -> bool:
        return not self.failures and all(candidate.passed for candidate in self.candidates)

    def to_json(self) -> dict[str, Any]:
        return {
            **as_json(self, "grader_version", "passed", "failures"),
            "verdict": "passed" if self.passed else "failed",
            "subset": self.subset or None,
            "candidates": [candidate.to_json() for candidate in self.candidates],
        }
