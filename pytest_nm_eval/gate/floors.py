"""The lowest figures that a gate accepts."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pytest_nm_eval.analysis.figures import Figures
from pytest_nm_eval.errors import NmEvalError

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
