"""Ending a run once its gate has surely failed, by rules that hold however often one looks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pytest_nm_eval.analysis.gate.baseline import Plan, Today
from pytest_nm_eval.analysis.gate.gate import EARLY_STOP_LEVEL, RECALL_LEVEL, Gate
from pytest_nm_eval.analysis.gate.verdict import NEED_JUDGED, ROUNDING, too_few_judged
from pytest_nm_eval.analysis.grouping import by_case
from pytest_nm_eval.analysis.noise import noise_limit, noise_of
from pytest_nm_eval.analysis.stats.permutation import Sample, could_show_fall, p_of_fall
from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import Score

# The bet is that the odds of finding an issue have fallen by this factor: about 25 points.
_ODDS = math.exp(-1.3)
# Each pass over the cases may spend this share of the error rate that the earlier ones left.
_PASS_SHARE = 0.8
# What is left for passes after these could stop nothing.
_BETTING_PASSES = 5


def replay_order(case_id: str, repeat: int) -> tuple[int, str]:
    """The sort key for the items of a run that may stop early.

    Every case runs once before any runs twice, since a new case tells more than a repeat. The
    cases are shuffled, the same way each time, so that the first few stand for the corpus and not
    for one repository. The rules hold in any order; in another they stop later.
    """
    return repeat, fingerprint(case_id)


class EarlyStop:
    """Watches a run's results under the gate's grader, as they arrive."""

    def __init__(
        self, gate: Gate, grader: Grader, plan: Plan, repeats: int, reused: Iterable[Review] = ()
    ) -> None:
        self._version = grader.version
        baseline = gate.baseline_for(reused)
        self._watches: dict[str, tuple[_RecallWatch, _NoiseWatch]] = {}
        for name, today in plan.items():
            before = baseline.reference(name, today, grader).results if baseline else None
            self._watches[name] = (
                _RecallWatch(gate, before, today, repeats),
                _NoiseWatch(gate, before, today, repeats),
            )

    def observe(self, result: Result) -> str | None:
        """The reason to stop, once the gate has surely failed."""
        review, score = result.review, result.score
        if score.grader_version != self._version:
            return None
        if review.failed:
            reason: str | None = f"its review of {review.case_id} failed"
        elif score.ungraded:
            reason = f"its review of {review.case_id} could not be graded"
        else:
            reasons = [
                own.observe(review.case_id, score) for own in self._watches[review.candidate]
            ]
            reason = next(filter(None, reasons), None)
        return reason and f"{review.candidate}: {reason}"


class _NoiseWatch:
    """One candidate's unmatched findings so far, which no later review can take back."""

    def __init__(
        self, gate: Gate, before: Sequence[Result] | None, today: Mapping[str, Today], repeats: int
    ) -> None:
        self._labels = {case_id: len(case.gold or ()) for case_id, case in today.items()}
        self._needs_judged = any(name in gate.floors for name in NEED_JUDGED)
        self._most_judged, self._pending = repeats * sum(self._labels.values()), 0
        # The cases on which the gate measures a flood, and what all their reviews may hold.
        self._measured = by_case(before or ()) if gate.max_noise is None else today
        limit = noise_limit(noise_of(before or ()), gate.max_noise)
        self._allowed = limit * repeats * len(self._measured)

    def observe(self, case_id: str, score: Score) -> str | None:
        self._most_judged -= self._labels[case_id] - score.true_positive - score.false_positive
        self._pending += score.pending
        self._allowed -= score.pending * (case_id in self._measured)
        if self._allowed < -ROUNDING:
            return "its unmatched findings are a flood, even if the other reviews have none"
        if self._needs_judged and too_few_judged(self._most_judged, self._pending):
            return "fewer than a fifth of its findings will be judged, too few for the floor"
        return None


class _RecallWatch:
    """One candidate's recall so far, and the best that it could still become."""

    def __init__(
        self, gate: Gate, before: Sequence[Result] | None, today: Mapping[str, Today], repeats: int
    ) -> None:
        self._gate, self._repeats, self._has_baseline = gate, repeats, before is not None
        self._before = {
            case_id: [result.score.true_positive for result in own]
            for case_id, own in by_case(before or ()).items()
            if today[case_id].gold
        }
        self._issues = {
            case_id: sum(label.is_true_issue for label in case.gold or ())
            for case_id, case in today.items()
        }
        self._found: dict[str, list[int]] = defaultdict(list)
        self._all_issues = sum(self._issues.values())
        self._paired_issues = sum(self._issues[case_id] for case_id in self._before)
        self._best_found = float(self._all_issues)
        at_best = [self._at_best(case_id) for case_id in self._before]
        self._best_gain = sum(sample.difference for sample in at_best)
        self._can_ring = could_show_fall(at_best, RECALL_LEVEL)
        self._log_wealth: dict[int, float] = defaultdict(float)

    def observe(self, case_id: str, score: Score) -> str | None:
        self._found[case_id].append(score.true_positive)
        missed = (self._issues[case_id] - score.true_positive) / self._repeats
        self._best_found -= missed
        if self._has_baseline and not self._before:
            return "it has no case in common with the baseline"
        if case_id in self._before:
            self._best_gain -= missed
            if self._wins_bet(case_id):
                return "its recall is lower than the baseline's, beyond chance"
        return self._out_of_reach() if missed else None

    def _out_of_reach(self) -> str | None:
        """Why the gate would fail even if every remaining review found every issue."""
        floor, max_drop = self._gate.floors.get("recall", 0), self._gate.max_drop
        if self._best_found / self._all_issues < floor - ROUNDING:
            return f"its recall can no longer reach the floor of {floor:g}"
        if self._best_gain >= -ROUNDING:
            return None
        if max_drop is not None and -self._best_gain / self._paired_issues > max_drop + ROUNDING:
            return "its recall can no longer come within max-drop of the baseline's"
        if not self._can_ring:
            return "its recall has dropped, on too few cases to put that down to chance"
        if p_of_fall([self._at_best(case_id) for case_id in self._before]) <= RECALL_LEVEL:
            return "its recall has dropped significantly, whatever the other reviews find"
        return None

    def _at_best(self, case_id: str) -> Sample:
        found = self._found.get(case_id, [])
        to_come = [self._issues[case_id]] * (self._repeats - len(found))
        return Sample(self._before[case_id], found + to_come)

    def _wins_bet(self, case_id: str) -> bool:
        """Bet on each case once a pass. By Ville's inequality, fair bets seldom grow rich."""
        passes = len(self._found[case_id])
        if passes > _BETTING_PASSES:
            return False
        self._log_wealth[passes] += _log_payoff(self._before[case_id], self._found[case_id])
        level = EARLY_STOP_LEVEL * _PASS_SHARE * (1 - _PASS_SHARE) ** (passes - 1)
        if self._log_wealth[passes] < -math.log(level):
            return False
        # A few cases with many baseline reviews can win the bet, and the case is the unit.
        seen = [Sample(self._before[c], own) for c, own in self._found.items() if c in self._before]
        return p_of_fall(seen) <= RECALL_LEVEL


def _log_payoff(before: Sequence[int], after: Sequence[int]) -> float:
    """How much lower `after` is than a random hand of as many reviews from both sides.

    An unchanged reviewer's reviews are such a hand, so its payoff is 1 on average.
    """
    lowest = min(*before, *after)
    # sums[size] adds up the weights of all hands of that size.
    sums = [1.0] + [0.0] * len(after)
    for found in (*before, *after):
        # The cap keeps a product of weights above zero, for a case with very many issues.
        weight = _ODDS ** min(found - lowest, 50)
        for size in range(len(after), 0, -1):
            sums[size] += sums[size - 1] * weight
    own = math.prod(_ODDS ** min(found - lowest, 50) for found in after)
    return math.log(own * math.comb(len(before) + len(after), len(after)) / sums[-1])
