"""Two sides' results, lined up by case, and the values that each case gives to a paired test."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import truediv
from statistics import fmean
from typing import Any

from pytest_nm_eval.analysis.grouping import by_case, by_grader, graded
from pytest_nm_eval.analysis.stats.permutation import Sample
from pytest_nm_eval.grading.grader import FindGrader, Grader
from pytest_nm_eval.grading.rescore import (
    WITHOUT_CHANGE,
    UnaskedGrader,
    default_version,
    one_per_review,
    rescored,
    scored_alike,
)
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.text import counted

OTHER_LABELS = "the labels have changed"


@dataclass(frozen=True, slots=True)
class CasePair:
    """The graded reviews of one case on two sides. Neither side is empty."""

    case_id: str
    before: Sequence[Result]
    after: Sequence[Result]

    @property
    def true_issues(self) -> int:
        return max(result.score.true_issues for result in (*self.before, *self.after))

    @property
    def false_gold(self) -> int:
        """How many known false positives the case has."""
        scores = (result.score for result in (*self.before, *self.after))
        return max(max(score.false_positive_gold, score.false_positive) for score in scores)

    @property
    def gold(self) -> tuple[Gold, ...] | None:
        """The labels, if every result has the same ones and tells which it matched."""
        gold, results = self.after[-1].gold, (*self.before, *self.after)
        return (
            gold if all(r.gold == gold and r.score.matches is not None for r in results) else None
        )

    @property
    def has_gold(self) -> bool:
        return bool(self.true_issues or self.false_gold)

    def completed(self) -> "CasePair | None":
        """The pair less its failed reviews; None if that leaves a side empty."""
        before = [result for result in self.before if not result.review.failed]
        after = [result for result in self.after if not result.review.failed]
        return CasePair(self.case_id, before, after) if before and after else None


@dataclass
class Pairing:
    """The cases that both sides ran, and the ids of those that cannot be paired."""

    pairs: list[CasePair] = field(default_factory=list)
    only_before: list[str] = field(default_factory=list)
    only_after: list[str] = field(default_factory=list)
    # The reason for each case that both ran, but not as the same case.
    unlike: dict[str, str] = field(default_factory=dict)

    def unlike_notes(self) -> list[str]:
        reasons = Counter(self.unlike.values())
        return [f"{counted(count, 'case')} left out: {reason}" for reason, count in reasons.items()]


def pair_cases(before: Iterable[Result], after: Iterable[Result]) -> Pairing:
    """Pair the graded results of one grader. Of a case that changed, the newest form counts."""
    first, second = by_case(graded(before)), by_case(graded(after))
    pairing = Pairing(
        only_before=[case_id for case_id in first if case_id not in second],
        only_after=[case_id for case_id in second if case_id not in first],
    )
    for case_id in (case_id for case_id in first if case_id in second):
        form = newest_form([*first[case_id], *second[case_id]])
        pair = CasePair(case_id, of_form(first[case_id], *form), of_form(second[case_id], *form))
        completed = (r for r in (*pair.before, *pair.after) if not r.review.failed)
        if not pair.before:
            pairing.unlike[case_id] = other_form(first[case_id], *form)
        elif len({result.score.true_issues for result in completed}) > 1:
            pairing.unlike[case_id] = OTHER_LABELS
        else:
            pairing.pairs.append(pair)
    return pairing


def newest_form(results: Sequence[Result]) -> tuple[str, str]:
    """The last fingerprints of a case's code and brief that its results tell."""
    code = brief = ""
    for review in (result.review for result in results):
        code, brief = review.code_fingerprint or code, review.brief_fingerprint or brief
    return code, brief


def of_form(results: Iterable[Result], code: str, brief: str) -> list[Result]:
    """The reviews of a case as it was with these fingerprints."""
    return [result for result in results if not result.review.what_changed(code, brief)]


def other_form(results: Sequence[Result], code: str, brief: str) -> str:
    """Why `of_form` leaves none of the results."""
    return f"the {results[-1].review.what_changed(code, brief)} has changed"


def without_failures(pairs: Iterable[CasePair]) -> list[CasePair]:
    return [completed for pair in pairs if (completed := pair.completed())]


def recall_samples(pairs: Iterable[CasePair]) -> list[Sample]:
    """True issues found, of those that each case has. A failed review has found none."""
    return [
        Sample(_found(pair.before), _found(pair.after), issues)
        for pair in pairs
        if (issues := pair.true_issues)
    ]


def false_positive_samples(pairs: Iterable[CasePair]) -> list[Sample]:
    """Known false positives raised by completed reviews, in the cases that have such gold."""
    known = (pair for pair in without_failures(pairs) if pair.false_gold)
    return samples_of(known, lambda result: result.score.false_positive)


def samples_of(
    pairs: Iterable[CasePair], measure: Callable[[Result], float | None]
) -> list[Sample]:
    """Each review's measure; nothing if one lacks it, since a part could flatter."""
    samples = []
    for pair in pairs:
        before = [value for r in pair.before if (value := measure(r)) is not None]
        after = [value for r in pair.after if (value := measure(r)) is not None]
        if len(before) + len(after) < len(pair.before) + len(pair.after):
            return []
        samples.append(Sample(before, after))
    return samples


def _found(results: Iterable[Result]) -> list[int]:
    return [0 if result.review.failed else result.score.true_positive for result in results]


@dataclass(frozen=True, slots=True)
class Change:
    """How often a label was matched on each side, as (times, chances).

    `gold` is None where only counts were kept; the figures are then the whole case's.
    """

    case_id: str
    gold: Gold | None
    before: tuple[int, int]
    after: tuple[int, int]

    @property
    def shift(self) -> float:
        return self.after[0] / self.after[1] - self.before[0] / self.before[1]

    def to_json(self) -> dict[str, Any]:
        return {
            "case_id": self.case_id,
            "issue": self.gold and self.gold.id,
            "description": self.gold and self.gold.description,
            "before": truediv(*self.before),
            "after": truediv(*self.after),
        }


@dataclass(frozen=True)
class Changes:
    """Each list starts with the largest change."""

    lost: list[Change]
    won: list[Change]
    # Known false positives that are raised more often than before.
    raised: list[Change]

    def to_json(self) -> dict[str, Any]:
        return {
            "lost": [change.to_json() for change in self.lost],
            "won": [change.to_json() for change in self.won],
            "false_positives_raised": [change.to_json() for change in self.raised],
        }


def changes_of(pairs: Iterable[CasePair]) -> Changes:
    """What changed in the pairs, also where a case's total is level."""
    changes = Changes([], [], [])
    for pair in pairs:
        for is_true_issue, change in _changes_in(pair):
            if change.shift > 0:
                (changes.won if is_true_issue else changes.raised).append(change)
            elif change.shift < 0 and is_true_issue:
                changes.lost.append(change)
    for own in (changes.lost, changes.won, changes.raised):
        own.sort(key=lambda change: -round(abs(change.shift), 9))
    return changes


def recall_together(pairs: Iterable[CasePair]) -> float | None:
    """The share of true issues that one review by each side would find between them."""
    issues = [change for pair in pairs for is_issue, change in _changes_in(pair) if is_issue]
    if not issues or not all(change.gold for change in issues):
        return None
    return fmean(1 - (1 - truediv(*c.before)) * (1 - truediv(*c.after)) for c in issues)


def _changes_in(pair: CasePair) -> Iterator[tuple[bool, Change]]:
    sides = pair.before, pair.after
    if gold := pair.gold:
        before, after = map(_times_matched, sides)
        for index, label in enumerate(gold):
            counts = (before[index], len(pair.before)), (after[index], len(pair.after))
            yield label.is_true_issue, Change(pair.case_id, label, *counts)
        return
    if issues := pair.true_issues:
        found = [(sum(r.score.true_positive for r in s), issues * len(s)) for s in sides]
        yield True, Change(pair.case_id, None, *found)
    if false := pair.false_gold:
        raised = [(sum(r.score.false_positive for r in s), false * len(s)) for s in sides]
        yield False, Change(pair.case_id, None, *raised)


def _times_matched(results: Sequence[Result]) -> Counter[int]:
    return Counter(match.gold for result in results for match in result.score.matches or ())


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
