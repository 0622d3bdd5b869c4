"""How one candidate fared on one case, over all its reviews."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import fmean

from pytest_nm_eval.analysis.grouping import graded
from pytest_nm_eval.model.result import Result

OUTCOMES = ("passed", "missed", "false-alarm", "pending", "failed")


@dataclass(frozen=True)
class Square:
    outcomes: dict[str, int]
    tally: list[str]
    has_false_alarm: bool
    # Equal for two candidates that fared alike, however many repeats each had.
    fate: tuple[object, ...]


def outcome_of(result: Result) -> str:
    """The item's outcome, with a word of its own for a review that missed nothing but erred."""
    is_false_alarm = result.outcome == "missed" and not result.score.false_negative
    return "false-alarm" if is_false_alarm else result.outcome


def square_of(results: Sequence[Result]) -> Square:
    counts = Counter(map(outcome_of, results))
    outcomes = {outcome: counts[outcome] for outcome in OUTCOMES if counts[outcome]}
    scores = [result.score for result in graded(results)]
    found, false = [s.true_positive for s in scores], [s.false_positive for s in scores]
    tally = []
    if issues := max((score.true_issues for score in scores), default=0):
        tally.append(_per_review(found, f"/{issues} found"))
    if any(false):
        tally.append(_per_review(false, " false alarm" if max(false) == 1 else " false alarms"))
    if ungraded := len(results) - len(scores):
        tally.append(f"{ungraded:,} ungraded")
    shares = [(outcome, Fraction(count, len(results))) for outcome, count in outcomes.items()]
    means = [Fraction(sum(own), len(scores) or 1) for own in (found, false)]
    return Square(outcomes, tally, any(false), (*shares, *means))


def _per_review(counts: Sequence[int], words: str) -> str:
    return f"{round(fmean(counts), 1):g}{words}{' on average' if len(set(counts)) > 1 else ''}"
