"""What a gate found, and its floors."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, InstanceOf, PlainSerializer, computed_field

from pytest_nm_eval.analysis.figures import Figures
from pytest_nm_eval.analysis.noise import Herding
from pytest_nm_eval.analysis.pairing import PairedFigures
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.record import CommandResult, Record
from pytest_nm_eval.model.review import Result

# Significance levels. Their sum, 5%, is the chance that an unchanged reviewer fails a run.
RECALL_LEVEL = 0.04
FALSE_POSITIVE_LEVEL = 0.008
EARLY_STOP_LEVEL = 0.002
# A figure that equals its limit meets it, however the two were rounded.
ROUNDING = 1e-9

_PRECISIONS = ("precision", "precision_lower", "f1", "f1_lower")
FIGURES = ("recall", "exact_recall", *_PRECISIONS, "on_topic_rate", "cause_right_rate")
# A figure that has no value borrows the explanation of this related one.
_WITHHELD_WITH = {"exact_recall": "recall", "f1_lower": "f1"}

# The failures that may depend on open pairs, each with the question that is then unsettled.
_OPEN_QUESTIONS = {
    "recall_drop": "whether recall dropped",
    "max_drop": "whether recall dropped by more than max-drop",
    "false_positive_rise": "whether false alarms rose",
    "flood": "whether it is too noisy",
    "withheld": "whether it finds the baseline's issues",
}

# The reviewer falls short, the evidence cannot tell, or the run itself has gaps.
_Worse = Literal["recall_drop", "false_positive_rise", "max_drop", "flood", "floor"]
_Unknown = Literal["withheld", "unsettled", "no_common_case", "unfit_baseline"]
_Incomplete = Literal["failed_replay", "ungraded", "cut_short", "stopped_early"]


@dataclass(frozen=True)
class Failure:
    """One reason why a gate failed: a fixed word for scripts, and a sentence for people."""

    kind: _Worse | _Unknown | _Incomplete
    message: str


@dataclass(frozen=True)
class FloorCheck:
    """A figure against its floor. Without a `value`, `withheld` says why."""

    figure: str
    floor: float
    value: float | None
    range: tuple[float, float] | None
    withheld: str | None
    met: bool


class AgainstBaseline(PairedFigures):
    """A candidate beside the baseline's. The p-values are one-sided."""

    candidate: str
    detectable_drop: float | None
    # Whether the cases are too few for the test of recall.
    too_few_cases: bool
    any_drop_fails: bool
    left_out: int
    left_out_reasons: dict[str, int]
    labels_gone: list[str]
    new_cases: int
    failures: list[Failure] = Field(exclude=True)
    # The baseline's results as they were compared.
    results: InstanceOf[list[Result]] = Field(exclude=True)


class _Verdict(Record):
    failures: Sequence[Failure] = ()

    @property
    def failure_kinds(self) -> set[str]:
        return {failure.kind for failure in self.failures}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.failure_kinds


class CandidateVerdict(_Verdict):
    candidate: str
    floors: Sequence[FloorCheck] = ()
    baseline: AgainstBaseline | None = None
    herding: Herding | None = None
    notes: Sequence[str] = ()


class GateVerdict(_Verdict):
    """The verdict under one grader. `failures` are those of the run as a whole."""

    grader_version: int | str
    candidates: list[CandidateVerdict]
    # How the user narrowed what was judged; None for a whole plan.
    subset: str | None = None

    @property
    def failure_kinds(self) -> set[str]:
        return super().failure_kinds.union(*(own.failure_kinds for own in self.candidates))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        return "passed" if self.passed else "failed"


class JudgedRun(Record):
    run_id: str
    started: Annotated[datetime, PlainSerializer(lambda t: t.isoformat("T", "seconds"))] | None


class GateReport(CommandResult):
    """A verdict for each grader, and the stored runs that they are about, oldest first."""

    # None where several runs may have been pooled.
    run_id: str | None
    runs: list[JudgedRun]
    graders: list[GateVerdict]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return all(verdict.passed for verdict in self.graders)


def in_every_scenario(scenarios: Iterable[Iterable[Failure]]) -> list[Failure]:
    """The failures that every scenario has, and an `unsettled` one for each that only some have."""
    each = [list(failures) for failures in scenarios]
    kinds = Counter(failure.kind for failures in each for failure in failures)
    sure = [failure for failure in each[-1] if kinds[failure.kind] == len(each)]
    return sure + [Failure("unsettled", _OPEN_QUESTIONS[k]) for k in kinds if kinds[k] < len(each)]


def parse_floors(texts: Iterable[str]) -> dict[str, float]:
    """The floors in texts such as `recall=0.6` or `recall=60%`. Of two, the higher holds."""
    floors: dict[str, float] = {}
    for text in filter(str.strip, texts):
        name, _, value = (part.strip() for part in text.lower().partition("="))
        if (name := name.replace("-", "_")) not in FIGURES:
            form = f"FIGURE=VALUE, such as recall=0.6, with one of {', '.join(FIGURES)}"
            raise NmEvalError(f"floor {text!r}: write {form}")
        try:
            floor = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
        except ValueError:
            floor = math.nan
        if not 0 <= floor <= 1:
            raise NmEvalError(f"floor {text!r}: give a number from 0 to 1, such as {name}=0.6")
        floors[name] = max(floor, floors.get(name, 0))
    return floors


def check_floor(name: str, floor: float, figures: Figures) -> tuple[FloorCheck, Failure | None]:
    """A floor is met only if the lowest value that the open pairs allow meets it."""
    value, ranges = getattr(figures, name), figures.ranges | {"recall": figures.recall_range}
    bounds = ranges.get(name, None if value is None else (value, value))
    reason = figures.withheld.get(_WITHHELD_WITH.get(name, name))
    judged = figures.true_positive + figures.false_positive
    still_open = figures.unsettled + figures.unsettled_false_positives
    if too_few_judged(name, judged + still_open, figures.pending - still_open):
        bounds = value = None
        reason = (
            f"only {judged:,} of {judged + figures.pending:,} findings are judged, fewer than "
            f"a fifth; judge more with `nm-eval adjudicate`, or put the floor on {name}_lower"
        )
    failure, limit = None, f"its floor of {floor:g}"
    if bounds is None:
        reason = reason or "no label has keywords"
        failure = Failure("withheld", f"{name} is withheld, so it cannot meet {limit}: {reason}")
    elif bounds[1] < floor - ROUNDING:
        highest = "at most " * (bounds[0] < bounds[1]) + f"{bounds[1]:.4g}"
        failure = Failure("floor", f"{name} is {highest}, under {limit}")
    elif bounds[0] < floor - ROUNDING or too_few_judged(name, judged, figures.pending):
        failure = Failure("unsettled", f"whether {name} meets {limit}")
    withheld = reason if value is None else None
    return FloorCheck(name, floor, value, bounds, withheld, met=failure is None), failure


def too_few_judged(figure: str, judged: int, pending: int) -> bool:
    """Precision and F1 ignore unmatched findings, so a fifth of all findings must match a label."""
    return figure in ("precision", "f1") and 5 * judged < judged + pending
