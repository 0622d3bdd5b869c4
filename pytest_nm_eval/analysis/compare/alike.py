"""Candidates scored alike: by one grader, which knew the same of each case."""

from collections.abc import Sequence

from pytest_nm_eval.analysis.grouping import by_grader
from pytest_nm_eval.grading.protocol import FindGrader, Grader
from pytest_nm_eval.grading.rescore import (
    WITHOUT_CHANGE,
    UnaskedGrader,
    default_version,
    one_per_review,
    rescored,
    scored_alike,
)
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.text import counted

Pools = dict[str, list[Result]]


def under_one_grader(pools: Pools, find_grader: FindGrader) -> tuple[Pools, list[str]]:
    """The pools fit to compare, and notes on what that took.

    Each gets the scores that it lacks from the newest grader, among theirs, that can score them
    all for free. Its scores by a grader that no other pool has then go.
    """
    held = {label: by_grader(own).keys() for label, own in pools.items()}
    versions = list(dict.fromkeys(version for own in held.values() for version in own))
    newest = default_version(versions)
    pools, notes = dict(pools), []
    for version in sorted(versions, key=lambda version: version != newest):
        grader = find_grader(version) or UnaskedGrader(version)
        added = {label: _lacking(own, grader) for label, own in pools.items()}
        if all(version in held[label] or own for label, own in added.items()):
            for label in filter(added.get, added):
                kept = {version}.union(*(own for other, own in held.items() if other != label))
                own = [result for result in pools[label] if result.score.grader_version in kept]
                pools[label] = own + added[label]
                notes.append(f"{label} was scored again by {grader_title(version)}, to compare")
            break
    if notes:
        alike = iter(scored_alike([r for own in pools.values() for r in own], find_grader))
        pools = {label: [next(alike) for _ in own] for label, own in pools.items()}
        notes += blind_notes([result for own in pools.values() for result in own])
    return pools, notes


def _lacking(results: Sequence[Result], grader: Grader) -> list[Result]:
    """The cases that the grader has not scored, scored by it; nothing if it cannot."""
    scored = {r.review.case_id for r in results if r.score.grader_version == grader.version}
    others = one_per_review(result for result in results if result.review.case_id not in scored)
    again = [rescored(result, grader) for result in others]
    return again if any(not (r.score.ungraded or r.review.failed) for r in again) else []


def blind_notes(results: Sequence[Result]) -> list[str]:
    blind = {result.review.case_id for result in results if result.score.without_change}
    return [f"{counted(len(blind), 'case')} {WITHOUT_CHANGE}"] if blind else []
