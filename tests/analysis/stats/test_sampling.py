import math

import pytest

from pytest_nm_eval.analysis.stats import StratumSample, estimate_total


@pytest.mark.parametrize(("size", "drawn"), [(1, 1), (7, 3), (30, 10), (60, 5), (45, 40)])
def test_one_stratum_is_covered_at_least_95_times_in_100_whatever_it_holds(size, drawn):
    totals = [estimate_total([StratumSample(size, drawn, real)]) for real in range(drawn + 1)]
    for held in range(size + 1):
        chances = [
            math.comb(held, real) * math.comb(size - held, drawn - real) / math.comb(size, drawn)
            for real in range(drawn + 1)
        ]
        pairs = list(zip(chances, totals, strict=True))
        assert sum(chance for chance, (_, low, high) in pairs if low <= held <= high) >= 0.95
        assert sum(chance * own[0] for chance, own in pairs) == pytest.approx(held)


def test_a_huge_stratum_has_the_exact_binomial_interval():
    total = estimate_total([StratumSample(1_000_000, 20, 5)])
    assert total == pytest.approx((250_000, 86_571, 491_046), abs=20)


def test_what_is_not_known_raises_only_the_high_end():
    answered = estimate_total([StratumSample(100, 20, 5)])
    skipped = estimate_total([StratumSample(100, 20, 5, unanswered=4), StratumSample(10, 0, 0)])
    assert skipped[:2] == answered[:2]
    assert skipped[2] == estimate_total([StratumSample(100, 20, 9)])[2] + 10


def test_a_stratum_that_is_drawn_whole_is_known():
    assert estimate_total([StratumSample(9, 9, 4, weight=2), StratumSample(3, 3, 1)]) == (9, 9, 9)
