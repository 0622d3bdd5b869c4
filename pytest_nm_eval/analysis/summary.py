"""Each grader's figures: a report row for each cohort and candidate, and a trial for each run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from pydantic import Field, InstanceOf, computed_field

from pytest_nm_eval.analysis.cost import JudgeBill, PriceTable, bills_of
from pytest_nm_eval.analysis.figures import (
    Figures,
    Slice,
    Steadiness,
    breakdowns_of,
    figures_of,
    misses_by_reason,
)
from pytest_nm_eval.analysis.grouping import (
    Variant,
    by_candidate,
    by_grader,
    graded,
    group,
    missing_replays,
    run_starts,
    variant_labels,
)
from pytest_nm_eval.analysis.noise import noise_of, too_noisy
from pytest_nm_eval.analysis.precision import SampledPrecision, sampled_precision
from pytest_nm_eval.analysis.stats import Interval
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import Reason, Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.text import counted

_NO_COHORT = Review.model_fields["cohort"].default


class Row(Figures):
    """One variant of a candidate in one cohort, under one grader."""

    candidate: str
    prompt_fingerprint: str
    command_fingerprint: str
    setup_fingerprint: str
    label: str
    cohort: str
    # The models that were served, where the agent told.
    models: list[str]
    precision_estimate: float | None
    precision_interval: Interval | None
    # Of the drawn findings that both have judged, how many a person judged as the verifier did.
    verifier_checked: int
    verifier_agreed: int
    missing_replays: int
    # Whether no other row of the cohort has as much recall for as few tokens.
    on_frontier: bool = False
    # Why the row takes no part in the frontier; None if it does.
    unranked: str | None
    misses: dict[Reason, int]
    breakdowns: dict[str, dict[str, Slice]]
    steadiness: Steadiness | None

    results: InstanceOf[list[Result]] = Field(exclude=True, repr=False)
    # Why the row's scores do not cover the cohort's cases, which bars it from any ranking.
    incomplete: str | None = Field(exclude=True)
    # Why the candidate counts as too noisy (too many unmatched findings); None if it does not.
    flood: str | None = Field(exclude=True)
    sampled: SampledPrecision | None = Field(exclude=True)


@dataclass(frozen=True)
class Cohort:
    """The rows that were meant to run the same cases, and so may be ranked together."""

    id: str
    cases: int
    repeats: int
    rows: Sequence[Row]


class Section(Record):
    grader_version: int | str
    cohorts: Sequence[Cohort] = Field(exclude=True)

    @computed_field(alias="candidates")  # type: ignore[prop-decorator]
    @property
    def rows(self) -> list[Row]:
        return [row for cohort in self.cohorts for row in cohort.rows]


class Report(CommandResult):
    """The output of `nm-eval report`, and the `nm_eval` key of pytest's JSON report."""

    sections: list[Section] = Field(serialization_alias="graders")
    judges: list[JudgeBill]


def summarize(
    results: Iterable[Result],
    *,
    prices: PriceTable | None = None,
    sample: Sample | None = None,
    max_noise: float | None = None,
    calls: Iterable[ModelCall] = (),
) -> Report:
    """The report on the results and on their judges' `calls`. It does not depend on their order."""
    results = list(results)
    labels = variant_labels(results)
    sections = []
    for version, own in by_grader(results).items():
        missing = missing_replays(own)
        cohorts = [
            _cohort(name, pools, missing, prices, sample, max_noise)
            for name, pools in _pools(own, labels)
        ]
        sections.append(Section(grader_version=version, cohorts=cohorts))
    return Report(sections=sections, judges=bills_of(calls, prices))


def _pools(
    results: Sequence[Result], labels: Mapping[Variant, str]
) -> Iterator[tuple[str, dict[str, list[Result]]]]:
    for name, own in sorted(group(results, attrgetter("review.cohort")).items()):
        pools = by_candidate(own, labels)
        if name != _NO_COHORT:
            yield name, pools
            continue
        # Imported reviews may name no cohort. Then candidates with the same cases form one.
        alike = group(pools.items(), lambda one: frozenset(r.review.case_id for r in one[1]))
        yield from ((name, dict(peers)) for peers in alike.values())


def _cohort(
    name: str,
    pools: Mapping[str, list[Result]],
    missing: Counter[tuple[str, Variant]],
    prices: PriceTable | None,
    sample: Sample | None,
    max_noise: float | None,
) -> Cohort:
    cases = len({result.review.case_id for pool in pools.values() for result in pool})
    figures = {label: figures_of(pool, prices) for label, pool in pools.items()}
    # A candidate whose reviews all failed has no noise, and would make the others look noisy.
    answering = (label for label in pools if figures[label].findings_per_review is not None)
    floods = too_noisy({label: noise_of(pools[label]) for label in answering}, max_noise)
    rows = []
    for label, pool in pools.items():
        variant, scored = Variant.of(pool[0].review), graded(pool)
        absent = sum(missing[run, variant] for run in {r.review.run_id for r in pool})
        own = figures[label]
        gaps = {
            "a run was cut short": absent,
            f"it ran {own.cases:,} of the {counted(cases, 'case')}": own.cases < cases,
            "a review is ungraded": own.ungraded,
        }
        # Reasons to leave a candidate off the frontier even if it reviewed every case.
        hindrances = {
            "a review ended in failure": own.failures,
            "it is too noisy": label in floods,
            "its recall is not known": own.recall_range is None,
            "its tokens are not known": own.average_tokens is None,
        }
        (breakdowns, steadiness), sampled = breakdowns_of(scored), sampled_precision(pool, sample)
        row = Row(
            **dict(own),
            **variant._asdict(),
            label=label,
            cohort=name,
            models=sorted(filter(None, {result.review.model for result in pool})),
            precision_estimate=sampled and sampled.estimate,
            precision_interval=sampled and sampled.interval,
            verifier_checked=len(sampled.agreed) if sampled else 0,
            verifier_agreed=sum(sampled.agreed.values()) if sampled else 0,
            missing_replays=absent,
            unranked=_first_that_holds(gaps | hindrances),
            misses=misses_by_reason(scored),
            breakdowns=breakdowns,
            steadiness=steadiness,
            results=pool,
            incomplete=_first_that_holds(gaps),
            flood=floods.get(label),
            sampled=sampled,
        )
        rows.append(row)
    return Cohort(name, cases, max(row.repeats for row in rows), _with_frontier(rows))


def _first_that_holds(reasons: Mapping[str, object]) -> str | None:
    return next((reason for reason, holds in reasons.items() if holds), None)


def _with_frontier(rows: Sequence[Row]) -> list[Row]:
    """The rows with their place, which must hold however the open pairs are settled."""
    points = {
        row.label: (*row.recall_range, row.average_tokens)
        for row in rows
        if not row.unranked and row.recall_range and row.average_tokens is not None
    }
    places: dict[str, dict[str, object]] = {}
    for label, (low, high, tokens) in points.items():
        others = [point for other, point in points.items() if other != label]
        if not any(_beats(best, cost, low, tokens) for _, best, cost in others):
            places[label] = {"on_frontier": True}
        elif not any(_beats(worst, cost, high, tokens) for worst, _, cost in others):
            places[label] = {"unranked": "its rank depends on unsettled pairs"}
    return [row.model_copy(update=places.get(row.label)) for row in rows]


def _beats(recall: float, tokens: float, other_recall: float, other_tokens: float) -> bool:
    is_equal = (recall, tokens) == (other_recall, other_tokens)
    return recall >= other_recall and tokens <= other_tokens and not is_equal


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
    real_recall: float | None
    planted_recall: float | None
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
