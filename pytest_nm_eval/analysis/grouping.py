"""Which results may be pooled: those of one grader version and one variant of a candidate."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run

_Key = TypeVar("_Key", bound=Hashable)


class Variant(NamedTuple):
    """A candidate as it really ran: one name may stand for several prompts or command lines."""

    candidate: str
    prompt_fingerprint: str
    command_fingerprint: str
    setup_fingerprint: str = ""

    @property
    def mark(self) -> str:
        """What tells it from its namesakes. Having no set-up leaves no trace in it."""
        return fingerprint(*(self if self.setup_fingerprint else self[:-1]))[:6]

    @classmethod
    def of(cls, review: Review) -> "Variant":
        return cls(
            review.candidate,
            review.prompt_fingerprint,
            review.command_fingerprint,
            review.setup_fingerprint,
        )


def group(results: Iterable[Result], key: Callable[[Result], _Key]) -> dict[_Key, list[Result]]:
    """The results under their keys, both in the order given."""
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def version_order(version: int | str) -> tuple[bool, int | str]:
    """A sort key: numbers in order, then names."""
    return isinstance(version, str), version


def by_grader(results: Iterable[Result]) -> dict[int | str, list[Result]]:
    """The results of each grader version, in `version_order`."""
    groups = group(results, lambda result: result.score.grader_version)
    return {version: groups[version] for version in sorted(groups, key=version_order)}


def variant_labels(results: Iterable[Result]) -> dict[Variant, str]:
    """What to call each variant: its name, and `name:1a2b3c` where several share the name.

    Make the labels from all results before splitting them, so that sections agree.
    """
    variants = dict.fromkeys(Variant.of(result.review) for result in results)
    namesakes = Counter(variant.candidate for variant in variants)
    return {
        v: v.candidate if namesakes[v.candidate] == 1 else f"{v.candidate}:{v.mark}"
        for v in variants
    }


def by_candidate(
    results: Iterable[Result], labels: Mapping[Variant, str]
) -> dict[str, list[Result]]:
    """The results of each variant under its label, sorted by label."""
    return dict(sorted(group(results, lambda r: labels[Variant.of(r.review)]).items()))


def by_case(results: Iterable[Result]) -> dict[str, list[Result]]:
    """The results of each case, sorted by id."""
    return dict(sorted(group(results, lambda result: result.review.case_id).items()))


def graded(results: Iterable[Result]) -> list[Result]:
    """The results whose counts mean something."""
    return [result for result in results if not result.score.ungraded]


def missing_replays(results: Iterable[Result]) -> dict[tuple[str, Variant], int]:
    """How many planned reviews are absent, for each run id and variant that was cut short.

    Give it one grader's results: a run that was resumed under another has fewer under this one.
    """
    missing = {}
    runs = group(results, lambda r: (r.review.run_id, Variant.of(r.review)))
    taken_over = {(r.review.finishes_run, key[1]) for key, own in runs.items() for r in own}
    for key, own in runs.items():
        planned = max(result.review.planned or 0 for result in own)
        made = len({(result.review.case_id, result.review.repeat) for result in own})
        if made < planned and key not in taken_over:
            missing[key] = planned - made
    return missing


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
