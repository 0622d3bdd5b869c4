import itertools
import math
import random
from statistics import fmean

import pytest
from decided import LEAK, NAME, TRAP, finds, judge, result

from pytest_nm_eval.analysis.gate.baseline import CurrentCase
from pytest_nm_eval.analysis.gate.early_stop import EarlyStop, _log_e_value, replay_order
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedRun
from pytest_nm_eval.grading.versions import V1


def stop(baseline, results, **limits):
    """After how many replays the run stops, and why."""
    plan = {NAME: {own.review.case_id: CurrentCase(own.gold) for own in results}}
    repeats = max(own.review.repeat for own in results)
    early = EarlyStop(Gate(baseline=baseline, **limits), V1, PlannedRun(plan, repeats), NAME)
    ordered = sorted(results, key=lambda own: replay_order(own.review.case_id, own.review.repeat))
    reasons = ((count, early.observe(own)) for count, own in enumerate(ordered, 1))
    return next(((count, reason) for count, reason in reasons if reason), (None, None))


def noisy(rng, chance, cases, repeats):
    return [
        result(number, [LEAK] * (rng.random() < chance), repeat=repeat)
        for number in range(cases)
        for repeat in range(1, repeats + 1)
    ]


@pytest.mark.parametrize("found", [12, 11, 9])
def test_a_run_that_will_pass_is_not_stopped(found):
    assert stop(finds(12, 12, repeats=10), finds(found, 12, repeats=3)) == (None, None)


def test_it_stops_once_no_finish_could_pass():
    count, reason = stop(finds(12, 12), finds(0, 12))
    assert count == 4
    assert "whatever the other reviews find" in reason


def test_it_stops_on_evidence_while_a_perfect_finish_could_still_pass():
    count, reason = stop(finds(30, 60, repeats=3), finds(0, 60, repeats=3))
    assert count < 30
    assert "beyond chance" in reason


def test_hard_limits_stop_it_once_they_are_out_of_reach():
    assert stop(finds(10, 10), finds(0, 10), max_drop=0.1)[0] == 2
    assert stop(None, finds(0, 10), floors={"recall": 0.6})[0] == 5
    assert stop(None, finds(6, 10), floors={"recall": 0.6})[0] is None


def test_with_too_few_cases_only_a_hard_limit_stops_it():
    assert stop(finds(3, 3), finds(1, 3), max_drop=0)[0] <= 2
    assert stop(finds(3, 3), finds(1, 3), max_drop=0.9) == (None, None)


def test_a_sure_flood_stops_it():
    loud = [result(n, [LEAK, *[TRAP] * 40]) for n in range(8)]
    count, reason = stop(finds(8, 8), loud)
    assert (count, "too noisy" in reason) == (3, True)
    assert stop(finds(8, 8), loud, max_noise=40) == (None, None)
    assert stop(None, loud, max_noise=4)[0] == 1
    assert stop(loud, loud) == (None, None)


def test_a_floor_that_will_be_withheld_stops_it():
    loud = [result(n, [LEAK, *[TRAP] * 9]) for n in range(8)]
    count, reason = stop(None, loud, floors={"precision": 0.5})
    assert (count, "fewer than a fifth" in reason) == (4, True)
    assert stop(None, loud, floors={"precision_lower": 0.05}) == (None, None)


def test_what_the_gate_cannot_pass_stops_it_at_once():
    assert stop(finds(5, 5), finds(5, 5, status="failed"))[0] == 1
    assert "no case in common" in stop([result(99)], finds(5, 5))[1]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_e_value_of_an_unchanged_reviewer_is_one_on_average(size):
    orders = itertools.permutations([0, 1, 1, 3, 4])
    assert fmean(math.exp(_log_e_value(o[size:], o[:size])) for o in orders) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(40))
def test_a_stop_for_certainty_agrees_with_the_whole_run(seed):
    rng = random.Random(seed)
    baseline = noisy(rng, 0.9, 10, rng.randint(1, 3))
    results = noisy(rng, rng.uniform(0.3, 0.9), 10, rng.randint(1, 3))
    limits = {"max_drop": rng.choice([None, 0.3])}
    stopped = stop(baseline, results, **limits)[0] is not None
    assert stopped == (not judge(baseline, results, **limits).passed)
