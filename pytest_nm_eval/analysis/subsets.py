"""Stored runs as they would be had they been planned on one set of cases."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from pytest_nm_eval.analysis.grouping import group
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run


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

    def subset(earlier: str) -> str:
        return ", ".join(filter(None, (earlier, f"the set {name}")))

    def limited(review: Review) -> Review:
        count = planned[review.run_id, review.candidate]
        return review.model_copy(update={"planned": count, "subset": subset(review.subset)})

    return (
        [replace(r, review=limited(r.review)) for r in results if r.review.case_id in ids],
        [
            run.model_copy(
                update={
                    "planned": {candidate: planned[run.id, candidate] for candidate in run.planned},
                    "subset": subset(run.subset),
                }
            )
            for run in runs
        ],
    )


def _planned_in(ids: set[str], reviews: Sequence[Review], run: Run | None, candidate: str) -> int:
    made = {(review.case_id, review.repeat) for review in reviews}
    inside = sum(case_id in ids for case_id, _ in made)
    whole = max([run.planned.get(candidate, 0) if run else 0, *(r.planned or 0 for r in reviews)])
    planned = inside + max(0, whole - len(made))
    if run and run.case_ids:
        repeats = max([math.ceil(whole / len(run.case_ids)), *(repeat for _, repeat in made)])
        return min(planned, repeats * len(ids.intersection(run.case_ids)))
    return planned
