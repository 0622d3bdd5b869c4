"""Ending a run once its gate has surely failed, by rules that hold however often one looks.

Every open pair is taken in the run's favour, so nothing that is unsettled can stop it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from pytest_nm_eval.analysis.gate.baseline import Baseline
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedRun
from pytest_nm_eval.analysis.gate.verdict import (
    EARLY_STOP_LEVEL,
    RECALL_LEVEL,
    ROUNDING,
    too_few_judged,
)
from pytest_nm_eval.analysis.grouping import by_case
from pytest_nm_eval.analysis.noise import noise_limit
from pytest_nm_eval.analysis.scenarios import Counts, all_matched, counts_of, mean_noise
from pytest_nm_eval.analysis.stats import PairedSample, p_of_fall
from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.model.label_origin import favoring
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Result

# The drop that the sequential test is tuned for: about 25 points, as a factor on the odds.
_ODDS = math.exp(-1.3)
# Each pass over the cases may spend this share of the error rate that the earlier ones left.
_PASS_SHARE = 0.8
# Only the first passes are tested: the error rate left for later ones is too small to use.
_TESTED_PASSES = 5


def replay_order(case_id: str, repeat: int) -> tuple[int, str]:
    """The sort key for the items of a run that may stop early.

    Every case runs once before any runs twice, since a new case tells more than a repeat. The
    cases are shuffled, the same way each time, so that the first few stand for the corpus.
    """
    return repeat, fingerprint(case_id)


class EarlyStop:
    """Watches one candidate's results under the gate's grader, and the best they could become."""

    def __init__(self, gate: Gate, grader: Grader, plan: PlannedRun, candidate: str) -> None:
        cases, repeats, ledger = plan.cases[candidate], plan.repeats, gate.ledger_for(plan.reused)
        baseline = Baseline(ledger, candidate, cases, grader).results if gate.baseline else []
        self._gate, self._repeats = gate, repeats
        # Labels made from the baseline's own findings, which the gate may leave out.
        self._excluded, before = {}, {}
        for case_id, own in by_case(baseline).items():
            self._excluded[case_id] = favoring(own[-1].gold or (), [r.review for r in own], ())
            before[case_id] = counts_of(own, self._excluded[case_id])
        self._labels = {case_id: case.gold or () for case_id, case in cases.items()}
        self._issues = {c: sum(g.is_true_issue for g in own) for c, own in self._labels.items()}
        self._before = {c: [n.found for n in own] for c, own in before.items() if self._labels[c]}
        self._found: dict[str, list[int]] = defaultdict(list)
        self._log_e_values: dict[int, float] = defaultdict(float)

        self._all_issues, self._missed = sum(self._issues.values()), 0.0
        self._paired_issues = sum(self._issues[case_id] for case_id in self._before)
        self._best_gain = sum(self._at_best(case_id).difference for case_id in self._before)

        self._most_judged, self._unmatched = repeats * sum(map(len, self._labels.values())), 0
        # The cases on which the gate measures noise, and how many unmatched findings they may have.
        self._noise_cases = set(before if gate.max_noise is None else cases)
        usual = mean_noise(counts for own in before.values() for counts in own)
        self._noise_left = noise_limit(usual, gate.max_noise) * repeats * len(self._noise_cases)

    def observe(self, result: Result) -> str | None:
        """The reason to stop, once the gate has surely failed."""
        case_id, best = result.review.case_id, all_matched(*counts_of([result]))
        if best.failed or result.score.ungraded:
            return f"its review of {case_id} {'failed' if best.failed else 'could not be graded'}"
        if self._gate.baseline and not self._before:
            return "it has no case in common with the baseline"
        self._missed += (missed := (self._issues[case_id] - best.found) / self._repeats)
        if case_id in self._before:
            (counts,) = counts_of([result], self._excluded[case_id])
            self._found[case_id].append(all_matched(counts).found)
            self._best_gain -= missed
            if self._is_lower_beyond_chance(case_id):
                return "its recall is lower than the baseline's, beyond chance"
        return (self._out_of_reach() if missed else None) or self._too_noisy(case_id, best)

    def _too_noisy(self, case_id: str, best: Counts) -> str | None:
        self._most_judged -= len(self._labels[case_id]) - best.found - best.false
        self._unmatched += best.unmatched
        self._noise_left -= best.unmatched * (case_id in self._noise_cases)
        if self._noise_left < -ROUNDING:
            return "it is too noisy, even if the other reviews have no unmatched finding"
        if any(too_few_judged(f, self._most_judged, self._unmatched) for f in self._gate.floors):
            return "fewer than a fifth of its findings will be judged, too few for the floor"
        return None

    def _out_of_reach(self) -> str | None:
        """Why the gate would fail even if every remaining review found every issue."""
        floor, max_drop = self._gate.floors.get("recall", 0), self._gate.max_drop
        if 1 - self._missed / self._all_issues < floor - ROUNDING:
            return f"its recall can no longer reach the floor of {floor:g}"
        if self._best_gain >= -ROUNDING or any(self._excluded.values()):
            return None
        if max_drop is not None and -self._best_gain / self._paired_issues > max_drop + ROUNDING:
            return "its recall can no longer come within max-drop of the baseline's"
        if p_of_fall([self._at_best(case_id) for case_id in self._before]) <= RECALL_LEVEL:
            return "its recall has dropped significantly, whatever the other reviews find"
        return None

    def _at_best(self, case_id: str) -> PairedSample:
        found = self._found.get(case_id, [])
        to_come = [self._issues[case_id]] * (self._repeats - len(found))
        return PairedSample(self._before[case_id], found + to_come)

    def _is_lower_beyond_chance(self, case_id: str) -> bool:
        """A sequential test for each pass over the cases.

        By Ville's inequality, a product of e-values ever reaches 1/level with chance at most level.
        """
        if (passes := len(self._found[case_id])) > _TESTED_PASSES:
            return False
        self._log_e_values[passes] += _log_e_value(self._before[case_id], self._found[case_id])
        level = EARLY_STOP_LEVEL * _PASS_SHARE * (1 - _PASS_SHARE) ** (passes - 1)
        # Also require the paired test: a few often-repeated cases can inflate the e-value.
        seen = (PairedSample(self._before[c], own) for c, own in self._found.items())
        return self._log_e_values[passes] >= -math.log(level) and p_of_fall([*seen]) <= RECALL_LEVEL


def _log_e_value(before: Sequence[int], after: Sequence[int]) -> float:
    """The log of the evidence that `after` is lower than a random draw from both sides' reviews.

    An unchanged reviewer's reviews are such a draw, so its e-value is 1 on average.
    """
    lowest = min(*before, *after)
    # The cap keeps a product of weights above zero, for a case with very many issues.
    weights = [_ODDS ** min(found - lowest, 50) for found in (*before, *after)]
    # sums[size] adds up the weights of all draws of that size.
    sums = [1.0] + [0.0] * len(after)
    for weight in weights:
        for size in range(len(after), 0, -1):
            sums[size] += sums[size - 1] * weight
    own = math.prod(weights[len(before) :])
    return math.log(own * math.comb(len(weights), len(after)) / sums[-1])
