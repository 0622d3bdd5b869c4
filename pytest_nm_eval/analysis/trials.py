"""Trials: what each run of each candidate came to, under each grader."""

from collections.abc import Iterable

from pydantic import Field

from pytest_nm_eval.analysis.cost import PriceTable
from pytest_nm_eval.analysis.figures import Figures, figures_of
from pytest_nm_eval.analysis.grouping import Variant, by_grader, group, variant_labels
from pytest_nm_eval.analysis.runs import missing_replays, run_starts
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import Result


class Trial(Record):
    """The fields are flat, since they are also the columns of the CSV."""

    run_id: str | None
    # In UTC, as ISO 8601.
    started: str | None
    candidate: str
    label: str
    model: str | None
    cohort: str
    cases: int
    replays: int
    failures: int
    ungraded: int
    true_positive: int
    false_negative: int
    false_positive: int
    pending: int
    recall: float | None
    precision: float | None
    precision_lower: float | None
    f1: float | None
    average_tokens: float | None
    total_cost_usd: float | None
    average_duration_ms: float | None
    interval_low: float | None
    interval_high: float | None
    missing_replays: int
    first_error: str | None
    unsettled: int
    recall_low: float | None
    recall_high: float | None
    recall_hint: float | None
    grader_version: int | str = Field(serialization_alias="grader")
    figures: Figures = Field(exclude=True)


class TrialSection(Record):
    grader_version: int | str
    # The oldest run first.
    trials: list[Trial]


class Trials(CommandResult):
    graders: list[TrialSection]


def trials_of(results: Iterable[Result], *, prices: PriceTable | None = None) -> Trials:
    results = list(results)
    labels, starts = variant_labels(results), run_starts(results)
    sections = []
    for version, own in by_grader(results).items():
        missing = missing_replays(own)
        pools = group(own, lambda r: (r.review.run_id, r.review.cohort, Variant.of(r.review)))
        trials = []
        for (run, cohort, variant), pool in pools.items():
            figures, started = figures_of(pool, prices), starts[run]
            interval = figures.interval or (None, None)
            recall = figures.recall_range or (None, None)
            trial = Trial(
                **dict(figures),
                run_id=run or None,
                started=started and started.isoformat(timespec="seconds"),
                candidate=variant.candidate,
                label=labels[variant],
                model=" ".join(sorted(filter(None, {r.review.model for r in pool}))) or None,
                cohort=cohort,
                interval_low=interval[0],
                interval_high=interval[1],
                missing_replays=missing[run, variant],
                first_error=next((r.review.error for r in pool if r.review.failed), None),
                recall_low=recall[0],
                recall_high=recall[1],
                grader_version=version,
                figures=figures,
            )
            trials.append(trial)
        trials.sort(key=lambda trial: (trial.started or "", trial.run_id or "", trial.label))
        sections.append(TrialSection(grader_version=version, trials=trials))
    return Trials(graders=sections)
