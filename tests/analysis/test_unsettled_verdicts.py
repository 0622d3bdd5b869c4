"""A verdict is given only if it holds however the open pairs fall."""

import itertools
import random
from statistics import fmean

import pytest
from decided import LEAK, NAME, RACE, TRAP, counts_only, judge, kinds, result, words

from pytest_nm_eval.analysis import scenarios
from pytest_nm_eval.analysis.compare import compare
from pytest_nm_eval.analysis.effects import effects_of
from pytest_nm_eval.analysis.gate.baseline import CurrentCase
from pytest_nm_eval.analysis.gate.early_stop import EarlyStop
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedRun
from pytest_nm_eval.analysis.pairing import pair_cases
from pytest_nm_eval.analysis.summary import ReportOptions
from pytest_nm_eval.grading import V5
from pytest_nm_eval.grading.grader import Context
from pytest_nm_eval.grading.settling import ReviewPairs
from pytest_nm_eval.model.review import Echo
from pytest_nm_eval.report.comparison import comparison_blocks, effects_blocks
from pytest_nm_eval.report.printers import to_terminal
from pytest_nm_eval.report.verdict import gate_blocks


def worded(label, text, **place):
    return label.model_copy(update={"description": text, **place})


TERSE = worded(LEAK, "fd leak")
WORDY = worded(LEAK, "On the error path the socket is left open, so it is never closed.")
NIT = worded(LEAK, "this name could be clearer")
NEAR_TRAP = worded(TRAP, "nothing needs this module")
WAYS_OUT = "name a judge (--nm-eval-judge, or --judge), or answer the {} questions"


def saying(*findings, cases=range(8), gold=(LEAK,), **review):
    return [result(n, findings, gold, grader=V5, echo=Echo(), **review) for n in cases]


def compared(a, b, **options):
    return compare({"a": a, "b": b}, 5, ReportOptions(**options))


def gated(before, after, **limits):
    return judge(before, after, grader=V5, **limits)


def shown(blocks):
    return words(to_terminal(blocks, width=80, color=False))


@pytest.mark.parametrize(("a", "b"), list(itertools.permutations([LEAK, TERSE, WORDY], 2)))
def test_the_same_bugs_in_other_words_are_never_told_apart(a, b):
    before, after = saying(a, candidate="x+a"), saying(b, candidate="x+b")
    comparison = compared(before, after)
    assert (comparison.verdict, comparison.recall, comparison.cheaper) == ("unsettled", None, None)
    assert comparison.lost == comparison.won == []
    assert WAYS_OUT.format(8 if LEAK in (a, b) else 16) in shown(comparison_blocks(comparison))
    assert kinds(gated(before, after)) == ([] if b is LEAK else ["unsettled"])
    report = effects_of(before + after, lambda _: V5)
    (effect,) = report.graders[0].effects
    assert (effect.significant, effect.unsettled, effect.difference) == (False, True, None)
    assert "name a judge" in shown(effects_blocks(report))


def test_an_unsettled_gate_gives_the_range_and_the_ways_out():
    text = shown(gate_blocks(gated(saying(WORDY), saying(TERSE))))
    assert text.startswith("gate UNSETTLED, grader v5")
    assert f"it is unsettled whether recall dropped: {WAYS_OUT.format(16)}" in text
    assert "(-100.0 to +100.0 points" in text


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("more", [(), (NIT,)], ids=["the same", "with another finding"])
def test_an_unchanged_linter_passes(more, repeats):
    gold = (LEAK, TRAP)
    before = saying(TERSE, NEAR_TRAP, gold=gold) * repeats
    verdict = gated(before, saying(TERSE, NEAR_TRAP, *more, gold=gold), max_drop=0)
    assert verdict.passed
    assert verdict.candidates[0].baseline.recall_range.difference == (0, len(more))


def test_a_linter_with_many_open_pairs_passes_with_another_finding():
    lints = [worded(LEAK, f"rule {n} is broken") for n in range(9)]
    assert gated(saying(*lints), saying(*lints, NIT), max_drop=0).passed
    assert kinds(gated(saying(*lints, NIT), saying(*lints), max_drop=0)) == ["unsettled"]


def test_equal_wordings_compare_as_level():
    comparison = compared(saying(TERSE), saying(TERSE))
    assert (comparison.verdict, comparison.reason) == ("inconclusive", "recall is level")


def test_a_gap_that_no_answer_could_close_is_a_verdict():
    good = saying(LEAK, cases=range(12))
    bad = saying(TERSE, cases=range(3)) + saying(cases=range(3, 12))
    assert (compared(good, bad).verdict, compared(bad, good).verdict) == ("reject", "adopt")
    assert compared(bad, good).recall.difference == 0.75
    assert kinds(gated(good, bad)) == ["recall_drop"]


def test_a_reviewer_that_says_nothing_never_passes_an_unsettled_baseline():
    assert kinds(gated(saying(TERSE), saying())) == ["unsettled"]


def test_a_nit_on_every_labeled_line_wins_nothing():
    some = saying(LEAK, cases=range(4)) + saying(cases=range(4, 12))
    assert compared(some, saying(NIT, cases=range(12))).verdict == "unsettled"
    assert kinds(gated(None, saying(NIT), floors={"recall": 0.1})) == ["unsettled"]


def test_false_positives_that_may_have_risen_are_unsettled():
    gold = (LEAK, TRAP)
    verdict = gated(saying(LEAK, gold=gold), saying(LEAK, NEAR_TRAP, gold=gold))
    assert "unsettled whether false alarms rose" in shown(gate_blocks(verdict))


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"floors": {"recall": 0.5}}, []),
        ({"floors": {"recall": 0.75}}, ["unsettled"]),
        ({"floors": {"recall": 0.8}}, ["floor"]),
        ({"floors": {"precision_lower": 0.9}}, ["unsettled"]),
        ({"floors": {"recall": 0.75, "f1": 0.1}}, ["withheld"]),
        ({"max_drop": 0.5}, []),
        ({"max_drop": 0.25}, ["unsettled"]),
        ({"max_drop": 0.2}, ["max_drop"]),
        ({"max_noise": 0.25}, []),
        ({"max_noise": 0}, ["unsettled"]),
    ],
    ids=str,
)
def test_a_hard_limit_is_met_or_missed_only_by_the_whole_range(limits, expected):
    results = saying(LEAK, cases=(0, 1)) + saying(TERSE, cases=(2,)) + saying(cases=(3,))
    baseline = saying(LEAK, cases=range(4)) if "max_drop" in limits else None
    assert kinds(gated(baseline, results, **limits)) == expected


def test_noise_that_depends_on_the_open_pairs_is_unsettled():
    nits = [worded(RACE, f"style remark {n}", file="z.md") for n in range(10)]
    gold = (LEAK, RACE)
    before = saying(RACE, gold=gold)
    assert kinds(gated(before, saying(RACE, TERSE, *nits, gold=gold))) == ["unsettled"]
    assert kinds(gated(before, saying(RACE, TERSE, NIT, *nits, gold=gold))) == ["flood"]


def test_counts_without_their_pairs_stay_unsettled():
    lines = [counts_only(own) for own in saying(TERSE)]
    assert compared(lines, saying(LEAK)).verdict == "unsettled"
    assert compared(lines, [counts_only(own) for own in saying(TERSE)]).verdict == "unsettled"


PLAN = PlannedRun({NAME: {f"case-{n:02}": CurrentCase((LEAK,)) for n in range(8)}})


def test_nothing_unsettled_stops_a_run_early():
    gate = Gate(baseline=saying(LEAK), max_drop=0, floors={"recall": 1}, max_noise=0)
    early = EarlyStop(gate, V5, PLAN, NAME)
    assert not any(map(early.observe, saying(TERSE, cases=range(7))))
    assert "can no longer" in early.observe(*saying(cases=(7,)))


def test_an_unsettled_baseline_is_mentioned_before_any_review():
    (warning,) = Gate(baseline=saying(TERSE)).check_plan(PLAN, V5)
    assert WAYS_OUT.format(8) in warning
    assert Gate(baseline=saying(LEAK)).check_plan(PLAN, V5) == []


@pytest.mark.parametrize("searched", [8, 0], ids=["exactly", "by the wider bound"])
@pytest.mark.parametrize("seed", range(40))
def test_the_range_holds_every_way_in_which_the_pairs_can_fall(seed, searched, monkeypatch):
    monkeypatch.setattr(scenarios, "_SEARCHED_PAIRS", searched)
    rng, gold = random.Random(seed), (LEAK, worded(RACE, RACE.description, file="a.py", line=11))
    pool = [LEAK, TERSE, WORDY, NIT]
    sides = [
        [saying(*rng.sample(pool, rng.randint(0, 2)), cases=(0,), gold=gold)[0] for _ in range(n)]
        for n in (rng.randint(1, 3), rng.randint(1, 3))
    ]
    pairs = {id(r): ReviewPairs(gold, r.review.findings, Context()) for s in sides for r in s}
    keys = sorted({pair.key for side in sides for r in side for pair in r.score.open_pairs})

    def found(side, same):
        answers = ({(p.gold, p.finding): p.key in same for p in r.score.open_pairs} for r in side)
        return fmean(pairs[id(r)].score(5, a).true_positive for r, a in zip(side, answers))  # noqa: B905

    falls = [set(c) for n in range(len(keys) + 1) for c in itertools.combinations(keys, n)]
    differences = [(found(sides[1], same) - found(sides[0], same)) / 2 for same in falls]
    bounds = pair_cases(*sides, ("a", "b")).recall_range
    low, high = bounds.difference if bounds else differences * 2
    assert low - 1e-9 <= min(differences) <= max(differences) <= high + 1e-9
    if searched:
        assert (low, high) == pytest.approx((min(differences), max(differences)))
