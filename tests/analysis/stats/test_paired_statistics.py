import itertools
import random
from statistics import fmean

import pytest
from scipy import stats

from pytest_nm_eval.analysis.gate.verdict import RECALL_LEVEL
from pytest_nm_eval.analysis.stats import (
    LEVEL,
    PairedSample,
    has_power,
    more_cases_to_show,
    p_of_change,
    p_of_fall,
    p_of_rise,
    with_interval,
    with_test,
)

LOST, WON, LEVEL_CASE = PairedSample([1], [0]), PairedSample([0], [1]), PairedSample([1], [1])


def noisy(rng, cases, before=3, after=3, chance=None, shift=0.0):
    samples = []
    for _ in range(cases):
        issues, p = rng.randint(1, 4), chance or rng.uniform(0.2, 0.8)
        sides = [
            [sum(rng.random() < own for _ in range(issues)) for _ in range(repeats)]
            for own, repeats in ((p, before), (p + shift, after))
        ]
        samples.append(PairedSample(*sides, issues))
    return samples


def mid_p(totals, observed):
    return fmean((t < observed - 1e-9) + (abs(t - observed) <= 1e-9) / 2 for t in totals)


@pytest.mark.parametrize(("lost", "won"), [(1, 0), (4, 0), (7, 2), (3, 9), (40, 25)])
def test_one_issue_a_case_gives_mcnemars_mid_p(lost, won):
    chance = stats.binom(lost + won, 0.5)
    samples = [LOST] * lost + [WON] * won + [LEVEL_CASE] * 5
    assert p_of_fall(samples) == pytest.approx(chance.cdf(won) - chance.pmf(won) / 2)


@pytest.mark.parametrize("seed", range(10))
def test_it_agrees_with_flipping_every_sign(seed):
    samples = noisy(random.Random(seed), 9)
    differences = [sample.difference for sample in samples]
    totals = map(sum, itertools.product(*((d, -d) for d in differences)))
    assert p_of_fall(samples) == pytest.approx(mid_p(totals, sum(differences)))
    assert p_of_fall(samples) + p_of_rise(samples) == pytest.approx(1)


def test_the_normal_curve_takes_over_smoothly():
    chance = stats.binom(200, 0.5)
    exact = chance.cdf(86) - chance.pmf(86) / 2
    assert p_of_fall([LOST] * 114 + [WON] * 86) == pytest.approx(exact, abs=0.001)


@pytest.mark.parametrize(("before", "after"), [(1, 1), (3, 3), (30, 1), (1, 30), (50, 40)])
def test_repeats_do_not_make_one_case_significant(before, after):
    assert p_of_fall([PairedSample([4] * before, [0] * after, 4), *[LEVEL_CASE] * 9]) == 0.25


def test_one_heavy_case_does_not_hide_that_all_were_lost():
    assert p_of_fall([LOST] * 5 + [PairedSample([500], [0], 500)]) < 0.01


def test_a_skewed_difference_raises_no_false_alarm():
    # Each case is found once in ten tries, so a single try that finds none is no surprise.
    assert p_of_fall([PairedSample([1] + [0] * 9, [0])] * 8) == pytest.approx((10 / 11) ** 8 / 2)


@pytest.mark.parametrize(
    "design",
    [
        {"cases": 6},
        {"cases": 12, "before": 1, "after": 1},
        {"cases": 8, "before": 10, "after": 1, "chance": 0.05},
        {"cases": 8, "before": 1, "after": 10, "chance": 0.95},
    ],
)
def test_an_unchanged_reviewer_seldom_fails(design):
    rng = random.Random(1)
    rate = fmean(p_of_fall(noisy(rng, **design)) <= RECALL_LEVEL for _ in range(1000))
    assert rate <= 0.05


def test_the_interval_covers_the_truth_and_agrees_with_the_test():
    rng, covered = random.Random(2), []
    for _ in range(400):
        figure = with_test(noisy(rng, 20, shift=0.1), limit=1)
        low, high = figure.interval
        covered.append(low <= 0.1 <= high)
        assert low <= figure.difference <= high
        assert low >= 0 or high <= 0 if figure.p_value <= LEVEL else low <= 0 <= high
    assert fmean(covered) >= 0.93


def test_equal_weights_give_the_paired_t_interval():
    before, after = [10, 14, 9, 20, 11], [12, 19, 9, 31, 10]
    figure = with_interval([PairedSample([a], [b]) for a, b in zip(before, after, strict=True)])
    assert figure.interval == pytest.approx(stats.ttest_rel(after, before).confidence_interval())


def test_cases_that_all_agree_still_leave_room_for_doubt():
    figure = with_test([LEVEL_CASE] * 10)
    assert p_of_change([LEVEL_CASE] * 10) == figure.p_value == 1
    assert figure.interval[0] < -0.2 < 0.2 < figure.interval[1]
    assert with_test([LOST]).interval is None


def test_a_steady_reviewer_must_lose_four_cases():
    assert has_power([LEVEL_CASE] * 4, RECALL_LEVEL)
    assert not has_power([LEVEL_CASE] * 3 + [WON] * 9, RECALL_LEVEL)
    # One review that finds nothing is the likeliest draw from a baseline that seldom finds.
    assert not has_power([PairedSample([1, 0, 0, 0, 0], [1])] * 8, RECALL_LEVEL)


def test_the_cases_asked_for_would_settle_it():
    seen = [WON] * 3 + [LOST] + [LEVEL_CASE] * 6
    total = len(seen) + more_cases_to_show(seen, 0.2)
    rng = random.Random(4)
    assert 0.7 < fmean(p_of_change(rng.choices(seen, k=total)) <= LEVEL for _ in range(300)) < 0.92
