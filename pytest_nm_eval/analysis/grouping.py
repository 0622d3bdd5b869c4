"""Which results belong together, by grader, variant, case and run, and what each run lacks.

Only results of one grader and one variant may be pooled. A store has a record of each run. A ledger
has none, so every review repeats its run's plan, and only this module reads those fields.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.record import fingerprint, group
from pytest_nm_eval.model.review import Result, Review, Run

_Planned = TypeVar("_Planned", Review, Run)

# Later times do not fit a calendar.
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
# A review's place in its candidate's plan.
_slot = attrgetter("case_id", "repeat")


class Variant(NamedTuple):
    """A candidate as it really ran: one name may stand for several prompts or command lines."""

    candidate: str
    prompt_fingerprint: str
    command_fingerprint: str
    setup_fingerprint: str = ""

    @classmethod
    def of(cls, review: Review) -> "Variant":
        return cls._make(_VARIANT_OF_REVIEW(review))


_VARIANT_OF_REVIEW = attrgetter(*Variant._fields)
# A result's Variant as a plain tuple, which compares equal to it and is much quicker to make.
variant_key: Callable[[Result], Any] = attrgetter(*(f"review.{name}" for name in Variant._fields))


def by_grader(results: Iterable[Result]) -> dict[int | str, list[Result]]:
    """The results of each grader version: the numbered ones in order, then the named ones."""
    groups = group(results, attrgetter("score.grader_version"))
    return {v: groups[v] for v in sorted(groups, key=lambda v: (isinstance(v, str), v))}


def variant_labels(results: Iterable[Result]) -> dict[Variant, str]:
    """What to call each variant: its name, and `name:1a2b3c` where several share the name.

    Make the labels from all results before splitting them, so that sections agree.
    """
    variants = [Variant(*key) for key in dict.fromkeys(map(variant_key, results))]
    counts = Counter(variant.candidate for variant in variants)
    marks = {v: f":{fingerprint(*v)[:6]}" for v in variants if counts[v.candidate] > 1}
    return {variant: variant.candidate + marks.get(variant, "") for variant in variants}


def variants_named(name: str, labels: Mapping[Variant, str]) -> list[Variant]:
    """The variant with this label, or all those of this candidate, in either of its spellings."""
    spellings = [name]
    with suppress(NmEvalError):
        spellings.append(Candidate.parse(name).name)
    for spelling in spellings:
        if found := [v for v, label in labels.items() if spelling in (label, v.candidate)]:
            return found
    known = ", ".join(sorted(labels.values()))
    raise NmEvalError(f"no results of the candidate {name}; there are results of {known}")


def by_candidate(
    results: Iterable[Result], labels: Mapping[Variant, str]
) -> dict[str, list[Result]]:
    """The results of each variant under its label, sorted by label."""
    return dict(sorted((labels[key], own) for key, own in group(results, variant_key).items()))


def by_case(results: Iterable[Result]) -> dict[str, list[Result]]:
    """The results of each case, sorted by id."""
    return dict(sorted(group(results, attrgetter("review.case_id")).items()))


def graded(results: Iterable[Result]) -> list[Result]:
    """The results whose counts mean something."""
    return [result for result in results if not result.score.ungraded]


def coverage(results: Sequence[Result]) -> tuple[int, int, int]:
    """One candidate's planned, failed and missing reviews. A rerun fills an older run's gaps."""
    taken_over = {result.review.finishes_run for result in results}
    completed = {_slot(result.review) for result in results if not result.review.failed}
    planned = failed = missing = 0
    for own in group(results, lambda result: result.review.cohort).values():
        made = {_slot(result.review) for result in own}
        plans = {r.review.planned or 0 for r in own if r.review.run_id not in taken_over}
        size = max([len(made), *plans])
        planned += size
        failed += len(made - completed)
        missing += size - len(made)
    return planned, failed, missing


def missing_replays(results: Iterable[Result]) -> Counter[tuple[str, Variant]]:
    """How many planned reviews are absent, for each run id and variant that was cut short.

    Give it one grader's results: a run that was resumed under another has fewer under this one.
    """
    missing = Counter[tuple[str, Variant]]()
    reviews = [result.review for result in results]
    taken_over = {(r.finishes_run, *Variant.of(r)) for r in reviews if r.finishes_run is not None}
    for key, own in group(reviews, attrgetter("run_id", *Variant._fields)).items():
        planned = 0 if key in taken_over else max({review.planned or 0 for review in own})
        missing[key[0], Variant(*key[1:])] = planned - len(set(map(_slot, own)))
    return +missing


def missing_by_candidate(
    results: Sequence[Result], runs: Sequence[Run], grader_version: int | str
) -> Counter[str]:
    """How many planned reviews each candidate lacks under a grader, given all the runs' results.

    The records of the runs also know of a candidate that never got to make a review.
    """
    by_reviews, by_records = Counter[str](), Counter[str]()
    scored = (result for result in results if result.score.grader_version == grader_version)
    for (_, variant), count in missing_replays(scored).items():
        by_reviews[variant.candidate] += count
    reviews = {result.review.review_id: result.review for result in results}
    made = Counter((review.run_id, review.candidate) for review in reviews.values())
    for run in runs:
        for candidate, planned in run.planned.items():
            by_records[candidate] += max(0, planned - made[run.id, candidate])
    return by_reviews | by_records


def subset_of(results: Iterable[Result], runs: Sequence[Run] = ()) -> str:
    """How the user narrowed the runs' plans; empty if they took the whole corpus."""
    ways = [run.subset for run in runs if run.subset] or (r.review.subset for r in results)
    return "; ".join(filter(None, dict.fromkeys(ways)))


def run_starts(results: Iterable[Result], runs: Sequence[Run] = ()) -> dict[str, datetime | None]:
    """When each run began, if that is known, oldest first."""
    times = {run.id: [run.started_at] for run in runs}
    if not runs:
        by_run = group(results, attrgetter("review.run_id"))
        times = {run: [result.review.started_at for result in own] for run, own in by_run.items()}
        # Ledgers can be joined in any order, so the clock decides if every run has a time.
        if all(map(any, times.values())):
            times = dict(sorted(times.items(), key=lambda run: max(run[1])))
    known = {run: [time for time in own if 0 < time < _LATEST] for run, own in times.items()}
    return {id_: datetime.fromtimestamp(min(t), UTC) if t else None for id_, t in known.items()}


def last_runs(results: Sequence[Result]) -> list[Result]:
    """The results, oldest first, without the cases that a later run reviewed again."""
    reviews = [result.review for result in results]
    last = {(r.candidate, _slot(r)): r.run_id for r in reviews}
    case_in_run = attrgetter("run_id", "candidate", "case_id")
    superseded = {case_in_run(r) for r in reviews if last[r.candidate, _slot(r)] != r.run_id}
    return [result for result in results if case_in_run(result.review) not in superseded]


def without_run(results: Iterable[Result], reviews: Sequence[Review]) -> list[Result]:
    """The results that are no part of the run that made `reviews`.

    A run that it resumed is a part of it, unless that had another prompt or command.
    """
    ids = {id_ for review in reviews for id_ in (review.review_id, *review.replaces) if id_}
    runs = {(run, Variant.of(r)) for r in reviews for run in (r.run_id, r.finishes_run) if run}
    return [
        result
        for result in results
        if ids.isdisjoint((result.review.review_id, *result.review.replaces))
        and (result.review.run_id, variant_key(result)) not in runs
    ]


def on_cases(
    results: Sequence[Result], runs: Sequence[Run], name: str, case_ids: Collection[str]
) -> tuple[list[Result], list[Run]]:
    """The results and runs limited to the set `name`, with plans that count only its cases.

    A ledger does not say which reviews a run lacks, so there they are taken to be in the set.
    """
    ids, known = set(case_ids), {run.id: run for run in runs}
    pools = group(results, lambda result: (result.review.run_id, result.review.candidate))
    planned = Counter[tuple[str, str]]()
    for key in pools.keys() | {(run.id, candidate) for run in runs for candidate in run.planned}:
        reviews = [result.review for result in pools.get(key, ())]
        planned[key] = _planned_in(ids, reviews, known.get(key[0]), key[1])

    def limited(record: _Planned, count: int | dict[str, int]) -> _Planned:
        subset = ", ".join(filter(None, dict.fromkeys((record.subset, f"the set {name}"))))
        return record.model_copy(update={"planned": count, "subset": subset})

    kept = [
        replace(r, review=limited(r.review, planned[r.review.run_id, r.review.candidate]))
        for r in results
        if r.review.case_id in ids
    ]
    return kept, [limited(run, {c: planned[run.id, c] for c in run.planned}) for run in runs]


def _planned_in(ids: set[str], reviews: Sequence[Review], run: Run | None, candidate: str) -> int:
    made = {_slot(review) for review in reviews}
    inside = sum(case_id in ids for case_id, _ in made)
    whole = max([run.planned.get(candidate, 0) if run else 0, *(r.planned or 0 for r in reviews)])
    planned = inside + max(0, whole - len(made))
    if run and run.case_ids:
        repeats = max([math.ceil(whole / len(run.case_ids)), *(repeat for _, repeat in made)])
        return min(planned, repeats * len(ids.intersection(run.case_ids)))
    return planned
