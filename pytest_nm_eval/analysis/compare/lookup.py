"""The two sides of a comparison, from the names that the user gives."""

import time
from collections.abc import Sequence
from contextlib import suppress

from pytest_nm_eval.analysis.compare.advice import Side
from pytest_nm_eval.analysis.compare.alike import under_one_grader
from pytest_nm_eval.analysis.grouping import by_candidate, variant_labels
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.protocol import FindGrader
from pytest_nm_eval.grading.rescore import with_matches
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.result import Result


def sides_named(a: str, b: str, results: list[Result], find_grader: FindGrader) -> list[Side]:
    """Sides A and B of results that come oldest first. One name twice means its two variants."""
    pools = by_candidate(results, variant_labels(results))
    sides = [Side(label, own) for label, own in pools.items()]
    chosen = [_naming_issues(side, find_grader) for side in _chosen(a, b, sides, results)]
    alike, notes = under_one_grader({s.label: list(s.results) for s in chosen}, find_grader)
    first, second = alike.items()
    return [Side(*first, notes), Side(*second)]


def _chosen(a: str, b: str, sides: Sequence[Side], oldest_first: list[Result]) -> list[Side]:
    first, second = _named(a, sides), _named(b, sides)
    if [side.label for side in first] == [side.label for side in second] and len(first) == 2:
        return sorted(first, key=lambda side: oldest_first.index(side.results[0]))
    for text, found in ((a, first), (b, second)):
        if len(found) > 1:
            raise NmEvalError(
                f"{text} ran with several prompts, commands or set-ups, which are never pooled; "
                f"name one of {', '.join(map(_dated, found))}"
            )
    if first[0].label == second[0].label:
        raise NmEvalError(f"A and B are both {first[0].label}; name two candidates")
    return first + second


def _named(text: str, sides: Sequence[Side]) -> list[Side]:
    """The side with this label, or all variants of this candidate, in either of its spellings."""
    spellings = [text]
    with suppress(NmEvalError):
        spellings.append(Candidate.parse(text).name)
    for name in spellings:
        if found := [s for s in sides if name in (s.label, s.results[0].review.candidate)]:
            return found
    known = ", ".join(side.label for side in sides)
    raise NmEvalError(f"no results of the candidate {text}; there are results of {known}")


def _dated(side: Side) -> str:
    last = max(result.review.started_at for result in side.results)
    with suppress(OverflowError, OSError):
        if last:
            return (
                f"{side.label} (last run {time.strftime('%Y-%m-%d %H:%M', time.localtime(last))})"
            )
    return side.label


def _naming_issues(side: Side, find_grader: FindGrader) -> Side:
    """Where a ledger line tells no matches, find them, unless that would change its counts."""
    results = []
    for result in side.results:
        again = with_matches(result, find_grader(result.score.grader_version))
        agrees = again is result or again.properties() == result.properties()
        results.append(again if agrees else result)
    return Side(side.label, results)
