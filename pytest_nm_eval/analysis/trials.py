"""Trials: what each run of each candidate came to, under each grader."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pytest_nm_eval.analysis.cost import PriceTable
from pytest_nm_eval.analysis.figures import Figures, figures_of
from pytest_nm_eval.analysis.grouping import (
    Variant,
    by_grader,
    group,
    variant_labels,
)
from pytest_nm_eval.analysis.runs import missing_replays, start_of
from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
from pytest_nm_eval.model.result import Result

_FIGURES = (
    *("cases", "replays", "failures", "ungraded"),
    *("true_positive", "false_negative", "false_positive", "pending"),
    *("recall", "precision", "precision_lower", "f1"),
    *("average_tokens", "total_cost_usd", "average_duration_ms"),
)


@dataclass(frozen=True)
class Trial:
    run_id: str
    started: datetime | None
    variant: Variant
    label: str
    cohort: str
    models: Sequence[str]
    figures: Figures
    missing_replays: int
    first_error: str | None
    grader_version: int | str

    def to_json(self) -> dict[str, Any]:
        """The trial as flat values, which are also the columns of the CSV. `grader` stays last."""
        low, high = self.figures.interval or (None, None)
        return {
            "run_id": self.run_id or None,
            "started": self.started and self.started.isoformat(timespec="seconds"),
            "candidate": self.variant.candidate,
            "label": self.label,
            "model": " ".join(self.models) or None,
            "cohort": self.cohort,
            **{name: getattr(self.figures, name) for name in _FIGURES},
            "interval_low": low,
            "interval_high": high,
            "missing_replays": self.missing_replays,
            "first_error": self.first_error,
            "grader": self.grader_version,
        }


Trials = Mapping[int | str, Sequence[Trial]]


def trials_of(results: Iterable[Result], *, prices: PriceTable | None = None) -> Trials:
    """Each grader version's trials, the oldest run first."""
    results = list(results)
    labels = variant_labels(results)
    runs = group(results, lambda result: result.review.run_id)
    starts = {run: start_of(r.review.started_at for r in own) for run, own in runs.items()}
    sections = {}
    for version, own in by_grader(results).items():
        missing = missing_replays(own)
        pools = group(own, lambda r: (r.review.run_id, r.review.cohort, Variant.of(r.review)))
        trials = (
            Trial(
                run_id=run,
                started=starts[run],
                variant=variant,
                label=labels[variant],
                cohort=cohort,
                models=sorted({r.review.model for r in pool if r.review.model}),
                figures=figures_of(pool, prices),
                missing_replays=missing.get((run, variant), 0),
                first_error=next((r.review.error for r in pool if r.review.failed), None),
                grader_version=version,
            )
            for (run, cohort, variant), pool in pools.items()
        )
        sections[version] = sorted(
            trials, key=lambda t: (t.started.timestamp() if t.started else 0, t.run_id, t.label)
        )
    return sections


def trials_json(trials: Trials) -> dict[str, Any]:
    graders = [
        {"grader_version": version, "trials": [trial.to_json() for trial in own]}
        for version, own in trials.items()
    ]
    return {"schema": REPORT_SCHEMA, "graders": graders}
