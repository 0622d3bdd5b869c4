"""Each grader's figures: a report row for each cohort and candidate, and a trial for each run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import Field, InstanceOf, computed_field, model_serializer

from pytest_nm_eval.analysis import grouping
from pytest_nm_eval.analysis.cost import JudgeBill, PriceTable, bills_of
from pytest_nm_eval.analysis.figures import Figures, Slice, Steadiness, details_of, figures_of
from pytest_nm_eval.analysis.grouping import Variant, by_grader, variant_labels
from pytest_nm_eval.analysis.noise import noise_of, too_noisy
from pytest_nm_eval.analysis.precision import SampledPrecision, sampled_precision
from pytest_nm_eval.analysis.stats import Interval
from pytest_nm_eval.messages import counted
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.record import CommandResult, Record, group
from pytest_nm_eval.model.review import Reason, Result, Review
from pytest_nm_eval.model.sample import Sample

_NO_COHORT = Review.model_fields["cohort"].default
# The header of the trials' CSV. A trial has the same keys in JSON.
_TRIAL_COLUMNS = (
    "run_id,started,candidate,label,model,cohort,cases,replays,failures,ungraded,true_positive,"
    "false_negative,false_positive,pending,recall,precision,precision_lower,f1,average_tokens,"
    "total_cost_usd,average_duration_ms,interval_low,interval_high,missing_replays,first_error,"
    "unsettled,recall_low,recall_high,recall_hint,real_recall,planted_recall,grader"
)


class ReportOptions(NamedTuple):
    """What figures and verdicts depend on, besides the results."""

    prices: PriceTable | None = None
    max_noise: float | None = None
    sample: Sample | None = None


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
    unranked: str | None = None
    misses: dict[Reason, int]
    breakdowns: dict[str, dict[str, Slice]]
    steadiness: Steadiness | None

    results: InstanceOf[list[Result]] = Field(exclude=True, repr=False)
    # Why the row's scores do not cover the cohort's cases, which bars it from any ranking.
    incomplete: str | None = Field(default=None, exclude=True)
    # Why the candidate counts as too noisy (too many unmatched findings); None if it does not.
    flood: str | None = Field(default=None, exclude=True)
    sampled: SampledPrecision | None = Field(exclude=True)


class Cohort(NamedTuple):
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
    results: InstanceOf[list[Result]] = Field(exclude=True, repr=False)
    options: InstanceOf[ReportOptions] = Field(exclude=True)


def summarize(results: list[Result], options: ReportOptions, calls: Iterable[ModelCall]) -> Report:
    """The report on the results and on their judges' `calls`. It does not depend on their order."""
    labels, sections = variant_labels(results), []
    for version, own in by_grader(results).items():
        missing, cohorts = grouping.missing_replays(own), []
        for name, pools in _cohorts(own, labels):
            rows = [_row(label, pool, missing, options) for label, pool in pools]
            cases = len({result.review.case_id for _, pool in pools for result in pool})
            rows = _with_frontier(_with_hindrances(rows, cases, options.max_noise))
            cohorts.append(Cohort(name, cases, max(row.repeats for row in rows), rows))
        sections.append(Section(grader_version=version, cohorts=cohorts))
    judges = bills_of(calls, options.prices)
    return Report(sections=sections, judges=judges, results=results, options=options)


def _cohorts(
    results: Sequence[Result], labels: Mapping[Variant, str]
) -> Iterator[tuple[str, list[tuple[str, list[Result]]]]]:
    """Each cohort's name, with the label and the results of each of its candidates."""
    for name, own in sorted(group(results, attrgetter("review.cohort")).items()):
        pools = list(grouping.by_candidate(own, labels).items())
        if name != _NO_COHORT:
            yield name, pools
            continue
        # Imported reviews may name no cohort. Then candidates with the same cases form one.
        alike = group(pools, lambda pool: frozenset(r.review.case_id for r in pool[1]))
        yield from ((name, peers) for peers in alike.values())


def _row(
    label: str, results: list[Result], missing: Counter[tuple[str, Variant]], options: ReportOptions
) -> Row:
    variant = Variant.of(results[0].review)
    sampled = sampled_precision(results, options.sample) if options.sample else None
    runs = {result.review.run_id for result in results} if missing else ()
    return Row(
        **dict(figures_of(results, options.prices)),
        **details_of(results),
        **variant._asdict(),
        label=label,
        cohort=results[0].review.cohort,
        models=_models(results),
        precision_estimate=sampled and sampled.estimate,
        precision_interval=sampled and sampled.interval,
        verifier_checked=len(sampled.agreed) if sampled else 0,
        verifier_agreed=sum(sampled.agreed.values()) if sampled else 0,
        missing_replays=sum(missing[run, variant] for run in runs),
        results=results,
        sampled=sampled,
    )


def _models(results: Iterable[Result]) -> list[str]:
    return sorted(filter(None, {result.review.model for result in results}))


def _with_hindrances(rows: Sequence[Row], cases: int, max_noise: float | None) -> Iterator[Row]:
    """The rows of a cohort, each with the first reason that keeps it from being ranked."""
    # A candidate whose reviews all failed has no noise, and would make the others look noisy.
    answering = (row for row in rows if row.findings_per_review is not None)
    floods = too_noisy({row.label: noise_of(row.results) for row in answering}, max_noise)
    for row in rows:
        gaps = {
            "a run was cut short": row.missing_replays,
            f"it ran {row.cases:,} of the {counted(cases, 'case')}": row.cases < cases,
            "a review is ungraded": row.ungraded,
        }
        others = {
            "a review ended in failure": row.failures,
            "it is too noisy": row.label in floods,
            "its recall is not known": row.recall_range is None,
            "its tokens are not known": row.average_tokens is None,
        }
        gap, other = (next(filter(own.get, own), None) for own in (gaps, others))
        reasons = {"incomplete": gap, "unranked": gap or other, "flood": floods.get(row.label)}
        yield row.model_copy(update=reasons)


def _with_frontier(rows: Iterable[Row]) -> list[Row]:
    """The rows with their place, which must hold however the open pairs are settled."""
    rows, places = list(rows), dict[str, dict[str, object]]()
    points = {
        row.label: (*row.recall_range, row.average_tokens)
        for row in rows
        if not row.unranked and row.recall_range and row.average_tokens is not None
    }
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


class Trial(Figures):
    """One variant of a candidate in one run, under one grader."""

    run_id: str | None
    # In UTC, as ISO 8601.
    started: str | None
    candidate: str
    label: str
    model: str | None
    cohort: str
    missing_replays: int
    first_error: str | None
    grader: int | str

    @model_serializer
    def _columns(self) -> dict[str, Any]:
        values = dict(self)
        values["interval_low"], values["interval_high"] = self.interval or (None, None)
        values["recall_low"], values["recall_high"] = self.recall_range or (None, None)
        return {name: values[name] for name in _TRIAL_COLUMNS.split(",")}


class TrialSection(Record):
    grader_version: int | str
    # The oldest run first.
    trials: list[Trial]


class Trials(CommandResult):
    graders: list[TrialSection]


def trials_of(results: Sequence[Result], *, prices: PriceTable | None = None) -> Trials:
    labels, starts, sections = variant_labels(results), grouping.run_starts(results), []
    for version, own in by_grader(results).items():
        missing = grouping.missing_replays(own)
        pools = group(own, lambda r: (r.review.run_id, r.review.cohort, Variant.of(r.review)))
        trials = [
            Trial(
                **dict(figures_of(pool, prices)),
                run_id=run or None,
                started=(start := starts[run]) and start.isoformat(timespec="seconds"),
                candidate=variant.candidate,
                label=labels[variant],
                model=" ".join(_models(pool)) or None,
                cohort=cohort,
                missing_replays=missing[run, variant],
                first_error=next((r.review.error for r in pool if r.review.failed), None),
                grader=version,
            )
            for (run, cohort, variant), pool in pools.items()
        ]
        trials.sort(key=lambda trial: (trial.started or "", trial.run_id or "", trial.label))
        sections.append(TrialSection(grader_version=version, trials=trials))
    return Trials(graders=sections)
