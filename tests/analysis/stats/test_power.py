"""The drop that `plan` and the gate call detectable is caught about four times in five."""

import random
from statistics import fmean

import pytest

from pytest_nm_eval.analysis.gate.verdict import RECALL_LEVEL as LEVEL
from pytest_nm_eval.analysis.power import Design
from pytest_nm_eval.analysis.stats import PairedSample, p_of_fall

SIZES = [1, 2, 3, 4] * 6


def pairs(rng, sizes, repeats, drop=0.0):
    """A reviewer with a recall of 60%, and one that has lost some of its issues altogether."""
    samples = []
    for size in sizes:
        before = [rng.betavariate(1.4, 0.933) for _ in range(size)]
        after = [chance * (rng.random() >= drop / 0.6) for chance in before]
        sides = [
            [sum(rng.random() < chance for chance in side) for _ in range(repeats)]
            for side in (before, after)
        ]
        samples.append(PairedSample(*sides, size))
    return samples


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_detectable_drop_is_caught_about_four_times_in_five(repeats):
    rng = random.Random(3)
    planned = Design.planned(SIZES, repeats).detectable_drop(LEVEL)
    gated = (Design.of_pairs(pairs(rng, SIZES, repeats)).detectable_drop(LEVEL) for _ in range(50))
    assert fmean(gated) == pytest.approx(planned, rel=0.1)
    caught = fmean(p_of_fall(pairs(rng, SIZES, repeats, planned)) <= LEVEL for _ in range(200))
    assert 0.7 < caught < 0.9


def test_repeats_cannot_replace_cases():
    assert Design.planned([1, 2, 3, 4] * 8, 1000).detectable_drop(LEVEL) > 0.06
    assert Design.planned([1, 2, 3, 4] * 112, 1).detectable_drop(LEVEL) < 0.06


@pytest.mark.parametrize("drop", [0.03, 0.1, 0.25, 0.5])
def test_the_cases_needed_are_the_fewest_that_detect_the_drop(drop):
    needed = Design.planned([2], 2).cases_needed(drop, LEVEL)
    enough, fewer = (
        Design.planned([2] * n, 2).detectable_drop(LEVEL) for n in (needed, needed - 1)
    )
    assert enough - 0.001 < drop < fewer


def test_a_steady_reviewer_must_be_likely_to_lose_four_cases():
    # A drop of 26 points loses at least 4 of 20 issues four times in five.
    steady = Design.of_pairs([PairedSample([1], [1])] * 20)
    assert 0.26 <= steady.detectable_drop(LEVEL) < 0.32
    # With four issues found, all must be lost.
    half = Design.of_pairs([PairedSample([1], [1]), PairedSample([0], [0])] * 4)
    assert half.detectable_drop(LEVEL) == pytest.approx(0.5 * 0.8 ** (1 / 4), abs=0.01)


def test_no_figure_where_nothing_could_be_detected():
    assert Design.planned([9] * 3, 50).detectable_drop(LEVEL) is None
    assert Design.planned([], 1).detectable_drop(LEVEL) is None
    blind = Design.planned(SIZES, 1, [(2, [0])] * 20)
    assert (blind.detectable_drop(LEVEL), blind.cases_needed(0.1, LEVEL)) == (None, None)
