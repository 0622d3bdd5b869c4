"""What a gate found."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_nm_eval.analysis.compare.changes import Changes
from pytest_nm_eval.analysis.compare.herding import Herding
from pytest_nm_eval.analysis.json_form import as_json
from pytest_nm_eval.gate.floors import FloorCheck
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.stats.difference import Difference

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
