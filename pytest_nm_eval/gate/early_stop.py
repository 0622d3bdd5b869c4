"""Ending a run once its gate has surely failed, by rules that hold however often one looks."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pytest_nm_eval.gate.alarms import EARLY_STOP_LEVEL, RECALL_LEVEL
from pytest_nm_eval.gate.baseline import Today
from pytest_nm_eval.gate.floors import ROUNDING
from pytest_nm_eval.gate.gate import Gate
from pytest_nm_eval.grading.protocol import Grader
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.stats.permutation import Sample, p_of_fall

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
        self, gate: Gate, grader: Grader, plan: Mapping[str, Sequence[Case]], repeats: int
    ) -> None:
        self._version = grader.version
        self._watches = {
            name: _Watch(gate, _found_by_baseline(gate, grader, name, cases), cases, repeats)
            for name, cases in plan.items()
        }

    def observe(self, result: Result) -> str | None:
        """The reason to stop, once the gate has surely failed."""
        review = result.review
        if result.score.grader_version != self._version:
            return None
        if review.failed:
            reason: str | None = f"its replay of {review.case_id} failed"
        elif result.score.ungraded:
            reason = f"its review of {review.case_id} could not be graded"
        else:
            watch = self._watches[review.candidate]
            reason = watch.observe(review.case_id, result.score.true_positive)
        return reason and f"{review.candidate}: {reason}"


def _found_by_baseline(
    gate: Gate, grader: Grader, candidate: str, cases: Sequence[Case]
) -> dict[str, list[int]]:
    found = defaultdict(list)
    if gate.baseline is not None:
        today = {case.id: Today(case.gold, case.code_fingerprint) for case in cases}
        for result in gate.baseline.reference(candidate, today, grader).results:
            if result.has_gold:
                found[result.review.case_id].append(result.score.true_positive)
    return dict(found)


class _Watch:
    """One candidate's run so far, and the best that it could still become."""

    def __init__(
        self, gate: Gate, before: Mapping[str, list[int]], cases: Sequence[Case], repeats: int
    ) -> None:
        self._gate, self._before, self._repeats = gate, before, repeats
        self._issues = {case.id: sum(label.is_true_issue for label in case.gold) for case in cases}
        self._found: dict[str, list[int]] = defaultdict(list)
        self._all_issues = sum(self._issues.values())
        self._paired_issues = sum(self._issues[case_id] for case_id in before)
        self._best_found = float(self._all_issues)
        self._best_gain = sum(self._at_best(case_id).difference for case_id in before)
        self._log_wealth: dict[int, float] = defaultdict(float)

    def observe(self, case_id: str, found: int) -> str | None:
        self._found[case_id].append(found)
        missed = (self._issues[case_id] - found) / self._repeats
        self._best_found -= missed
        if self._gate.baseline is not None and not self._before:
            return "it has no case in common with the baseline"
        if case_id in self._before:
            self._best_gain -= missed
            if self._wins_bet(case_id):
                return "its recall is lower than the baseline's, beyond chance"
        return self._out_of_reach() if missed else None

    def _out_of_reach(self) -> str | None:
        """Why the gate would fail even if every remaining replay found every issue."""
        floor, max_drop = self._gate.floors.get("recall", 0), self._gate.max_drop
        if self._best_found / self._all_issues < floor - ROUNDING:
            return f"its recall can no longer reach the floor of {floor:g}"
        if self._best_gain >= -ROUNDING:
            return None
        if max_drop is not None and -self._best_gain / self._paired_issues > max_drop + ROUNDING:
            return "its recall can no longer come within max-drop of the baseline's"
        if p_of_fall([self._at_best(case_id) for case_id in self._before]) <= RECALL_LEVEL:
            return "its recall has dropped significantly, whatever the other replays find"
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
        # A few cases with many baseline replays can win the bet, and the case is the unit.
        seen = [Sample(self._before[c], own) for c, own in self._found.items() if c in self._before]
        return p_of_fall(seen) <= RECALL_LEVEL


def _log_payoff(before: Sequence[int], after: Sequence[int]) -> float:
    """How much lower `after` is than a random hand of as many replays from both sides.

    An unchanged reviewer's replays are such a hand, so its payoff is 1 on average.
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
