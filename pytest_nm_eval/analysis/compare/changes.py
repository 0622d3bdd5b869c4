"""The issues that one side finds more or less often than the other, by name."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import truediv
from statistics import fmean
from typing import Any

from pytest_nm_eval.analysis.compare.case_pairs import CasePair
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result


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
