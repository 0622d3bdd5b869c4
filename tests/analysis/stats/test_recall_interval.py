import random
from statistics import fmean

import pytest
from scipy.stats import binomtest

from pytest_nm_eval.analysis.stats import recall_interval


@pytest.mark.parametrize(("found", "cases"), [(0, 2), (7, 10), (30, 30)])
def test_cases_of_one_size_give_wilsons_interval(found, cases):
    expected = tuple(binomtest(found, cases).proportion_ci(method="wilson"))
    for size in (1, 6):
        counts = [(size, size)] * found + [(0, size)] * (cases - found)
        assert recall_interval(counts) == pytest.approx(expected)


def test_it_takes_two_cases_with_an_issue():
    assert recall_interval([(1, 3), (0, 0)]) is None


def test_it_lies_around_the_pooled_figure():
    low, high = recall_interval([(1, 1)] * 25 + [(0, 10)] * 5)
    assert 0.05 < low < 25 / 75 < high < 0.75


# Each kind of case: how common it is, its issues, and the chance that all of them are found.
@pytest.mark.parametrize(
    "kinds",
    [
        [(1, 1, 0.6)],
        [(25, 1, 1), (5, 10, 0)],
        [(25, 1, 0.1), (5, 10, 0.9)],
        [(9, 1, 0.8), (1, 20, 0.3)],
        [(4, 1, 0.95), (1, 8, 0.6)],
        [(3, 1, 0.8), (2, 3, 0.5), (1, 40, 0.2)],
    ],
    ids=str,
)
def test_it_covers_the_truth_however_uneven_the_cases(kinds):
    rng, shares = random.Random(1), [share for share, _, _ in kinds]
    truth = sum(s * issues * p for s, issues, p in kinds) / sum(s * n for s, n, _ in kinds)

    def covers():
        drawn = rng.choices(kinds, shares, k=30)
        low, high = recall_interval([(n * (rng.random() < p), n) for _, n, p in drawn])
        return low <= truth <= high

    assert fmean(covers() for _ in range(1000)) >= 0.93
