"""The report: a section for each grader, and in it a row for each cohort and candidate."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_nm_eval.analysis.breakdowns import (
    Slice,
    Steadiness,
    breakdowns_of,
    misses_by_reason,
    steadiness_of,
)
from pytest_nm_eval.analysis.cost import PriceTable
from pytest_nm_eval.analysis.figures import Figures, as_json, figures_of
from pytest_nm_eval.analysis.grouping import (
    Variant,
    by_candidate,
    by_grader,
    graded,
    group,
    variant_labels,
)
from pytest_nm_eval.analysis.noise import floods_among
from pytest_nm_eval.analysis.precision import SampledPrecision, sampled_precision
from pytest_nm_eval.analysis.runs import missing_replays
from pytest_nm_eval.model.misses import Reason
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.text import counted


def why_incomplete(figures: Figures, *, cohort_cases: int, missing_replays: int) -> str | None:
    """Why a candidate's scores do not cover its cohort, and so cannot be ranked in any way."""
    if missing_replays:
        return "a run was cut short"
    if figures.cases < cohort_cases:
        return f"it ran {figures.cases:,} of the cohort's {counted(cohort_cases, 'case')}"
    return "a review is ungraded" if figures.ungraded else None


def why_ineligible(figures: Figures, *, is_flood: bool) -> str | None:
    """What keeps a complete candidate from competing for the frontier, if anything."""
    if figures.failures:
        return "a review ended in failure"
    if is_flood:
        return "it is a flood"
    if figures.recall is None:
        return "recall is withheld"
    if figures.average_tokens is None:
        return "tokens are withheld"
    return None


def frontier(ranked: Mapping[str, Figures]) -> set[str]:
    """The names of the ranked candidates that are on the frontier. Equals are both on it."""
    points = {
        name: (figures.recall, figures.average_tokens)
        for name, figures in ranked.items()
        if figures.recall is not None and figures.average_tokens is not None
    }
    return {name for name, point in points.items() if not _beaten(point, points.values())}


def _beaten(point: tuple[float, float], others: Iterable[tuple[float, float]]) -> bool:
    recall, tokens = point
    return any(other != point and other[0] >= recall and other[1] <= tokens for other in others)


REPORT_SCHEMA = 1

_NO_COHORT = Review.model_fields["cohort"].default


@dataclass(frozen=True)
class Row:
    """One variant of a candidate in one cohort, under one grader."""

    variant: Variant
    label: str
    cohort: str
    results: Sequence[Result]
    figures: Figures
    missing_replays: int
    # Why its scores do not cover the cohort; None if they do.
    incomplete: str | None
    # Why the row takes no part in the frontier; None if it does.
    unranked: str | None
    on_frontier: bool
    # What makes its unmatched findings a flood; None if they are not one.
    flood: str | None
    breakdowns: dict[str, dict[str, Slice]]
    steadiness: Steadiness | None
    sampled: SampledPrecision | None

    @property
    def models(self) -> list[str]:
        """The models that were served, where the agent told."""
        return sorted({result.review.model for result in self.results if result.review.model})

    @cached_property
    def misses(self) -> dict[Reason, int]:
        return misses_by_reason(graded(self.results))

    def to_json(self) -> dict[str, Any]:
        return {
            **self.variant._asdict(),
            **as_json(self, "label", "cohort", "models"),
            **as_json(self.figures),
            "precision_estimate": self.sampled and self.sampled.estimate,
            "precision_interval": self.sampled and list(self.sampled.interval),
            "withheld": self.figures.withheld(),
            **as_json(self, "missing_replays", "on_frontier", "unranked"),
            **as_json(self, "misses", "breakdowns", "steadiness"),
        }


@dataclass(frozen=True)
class Cohort:
    """The rows that were meant to run the same cases, and so may be ranked together."""

    id: str
    cases: int
    repeats: int
    rows: Sequence[Row]


@dataclass(frozen=True)
class Section:
    grader_version: int | str
    cohorts: Sequence[Cohort]

    @property
    def rows(self) -> list[Row]:
        return [row for cohort in self.cohorts for row in cohort.rows]


@dataclass(frozen=True)
class Report:
    sections: Sequence[Section]

    def to_json(self) -> dict[str, Any]:
        """The `nm_eval` key of the JSON report, and the output of `nm-eval report --json`."""
        graders = [
            {"grader_version": s.grader_version, "candidates": [row.to_json() for row in s.rows]}
            for s in self.sections
        ]
        return {"schema": REPORT_SCHEMA, "graders": graders}


def summarize(
    results: Iterable[Result],
    *,
    prices: PriceTable | None = None,
    sample: Sample | None = None,
    max_noise: float | None = None,
) -> Report:
    """The report on the results. It does not depend on their order."""
    results = list(results)
    labels = variant_labels(results)
    sections = []
    for version, own in by_grader(results).items():
        missing = missing_replays(own)
        cohorts = [
            _cohort(name, pools, missing, prices, sample, max_noise)
            for name, pools in _pools(own, labels)
        ]
        sections.append(Section(version, cohorts))
    return Report(sections)


def _pools(
    results: Sequence[Result], labels: Mapping[Variant, str]
) -> Iterator[tuple[str, dict[str, list[Result]]]]:
    for name, own in sorted(group(results, lambda result: result.review.cohort).items()):
        pools = by_candidate(own, labels)
        if name != _NO_COHORT:
            yield name, pools
            continue
        # These records name no cohort, so only their cases tell who may be ranked with whom.
        alike: dict[frozenset[str], dict[str, list[Result]]] = {}
        for label, pool in pools.items():
            alike.setdefault(frozenset(r.review.case_id for r in pool), {})[label] = pool
        yield from ((name, peers) for peers in alike.values())


def _cohort(
    name: str,
    pools: Mapping[str, list[Result]],
    missing: Mapping[tuple[str, Variant], int],
    prices: PriceTable | None,
    sample: Sample | None,
    max_noise: float | None,
) -> Cohort:
    cases = len({result.review.case_id for pool in pools.values() for result in pool})
    figures = {label: figures_of(pool, prices) for label, pool in pools.items()}
    absent = {label: _absent(pool, missing) for label, pool in pools.items()}
    incomplete = {
        label: why_incomplete(figures[label], cohort_cases=cases, missing_replays=absent[label])
        for label in pools
    }
    # One that never answered is quiet, but no measure of what is usual.
    answering = {k: pool for k, pool in pools.items() if figures[k].findings_per_review is not None}
    floods = floods_among(answering, max_noise)
    unranked = {
        label: incomplete[label] or why_ineligible(figures[label], is_flood=label in floods)
        for label in pools
    }
    best = frontier({label: figures[label] for label in pools if not unranked[label]})
    rows = [
        Row(
            variant=Variant.of(pool[0].review),
            label=label,
            cohort=name,
            results=pool,
            figures=figures[label],
            missing_replays=absent[label],
            incomplete=incomplete[label],
            unranked=unranked[label],
            on_frontier=label in best,
            flood=floods.get(label),
            breakdowns=breakdowns_of(graded(pool)),
            steadiness=steadiness_of(graded(pool)),
            sampled=sampled_precision(pool, sample),
        )
        for label, pool in pools.items()
    ]
    return Cohort(name, cases, max(own.repeats for own in figures.values()), rows)


def _absent(pool: Sequence[Result], missing: Mapping[tuple[str, Variant], int]) -> int:
    variant = Variant.of(pool[0].review)
    return sum(missing.get((run, variant), 0) for run in {r.review.run_id for r in pool})
