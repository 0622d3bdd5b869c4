import json
import random

import pytest
from decided import LEAK, RACE, TRAP, counts_only, finds, result, strata, words, write_ledger
from support import nm_eval

from pytest_nm_eval.analysis.compare import compare
from pytest_nm_eval.analysis.effects import effects_of
from pytest_nm_eval.analysis.noise import herding_of
from pytest_nm_eval.analysis.summary import ReportOptions
from pytest_nm_eval.grading.rescore import UnaskedGrader
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.usage import Usage


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda results, *args: nm_eval(*args, "--ledger", write_ledger(tmp_path / "l", results))


def compared(a, b):
    return compare({"a": a, "b": b}, 1, ReportOptions())


def with_traps(found, raised, cases=10):
    raising = ([LEAK] * (n < found) + [TRAP] * (n < raised) for n in range(cases))
    return [result(n, labels, (LEAK, TRAP)) for n, labels in enumerate(raising)]


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ((2, 0), (9, 0), "adopt"),
        ((9, 0), (2, 0), "reject"),
        ((5, 0), (7, 0), "inconclusive"),
        ((5, 0), (5, 8), "reject"),
        ((5, 8), (5, 0), "adopt"),
        ((5, 8), (3, 0), "inconclusive"),
        ((2, 0), (9, 8), "inconclusive"),
    ],
)
def test_verdicts(a, b, verdict):
    assert compared(with_traps(*a), with_traps(*b)).verdict == verdict


def test_repeats_are_not_independent_evidence():
    once, often = (compared(finds(4, 8, repeats=n), finds(6, 8, repeats=n)) for n in (1, 20))
    assert once.recall == often.recall
    assert often.verdict == "inconclusive"
    assert often.more_cases > 0


def test_only_the_cases_that_both_ran_alike_count():
    relabeled = result(5, [LEAK], (LEAK, RACE))
    comparison = compared(finds(5, 20), [*finds(5, 5), relabeled])
    assert (comparison.cases, comparison.recall.difference) == (5, 0)
    assert comparison.notes == [
        "14 cases left out, which only a ran",
        "1 case left out: the labels have changed",
    ]


def test_failures_count_against_a_side_and_never_win_for_the_other():
    broken = finds(0, 8, status="failed")
    assert compared(finds(8, 8), broken).verdict == "reject"
    assert compared(broken, finds(8, 8)).verdict == "inconclusive"


def test_a_cost_that_one_replay_lacks_is_withheld():
    paid = finds(3, 3, usage=Usage(cost_usd=0.5))
    assert compared(paid, paid).cost_usd.after == 0.5
    assert compared(paid, [*paid[:2], result(2)]).cost_usd is None


def test_compare_prints_the_verdict_and_the_issues(run):
    cheap = {"usage": Usage(input_tokens=900, output_tokens=100, cost_usd=0.25), "candidate": "x+a"}
    dear = {"usage": Usage(input_tokens=2900, output_tokens=100, cost_usd=1), "candidate": "x+b"}
    gold = (LEAK, RACE)
    results = [result(n, [LEAK] * (n == 0), gold, **cheap) for n in range(9)]
    results += [result(n, [RACE], gold, **dear) for n in range(9)]
    done = run(results, "compare", "x,model=a", "x+b")
    text = words(done.stdout)
    assert "Verdict: adopt" in text
    assert "cost $0.25 $1.00 +$0.75" in text
    assert "Lost by B, in 1 case: - case-00: leak (1/1 -> 0/1)" in text
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "| recall" in run(results, "compare", "x+a", "x+b", "--markdown").stdout


def test_two_variants_of_one_name(run):
    results = finds(8, 8, prompt_fingerprint="old") + finds(0, 8, prompt_fingerprint="new")
    both = json.loads(run(results, "compare", "bot+one", "bot+one", "--json").stdout)
    assert both["graders"][0]["verdict"] == "reject"
    assert "Verdict: adopt" in run(results, "compare", both["b"], both["a"]).stdout
    refused = run(results + finds(1, 8, candidate="x+y"), "compare", "bot+one", "x+y")
    assert refused.exit_code == 4
    assert both["a"] in refused.stderr


@pytest.mark.parametrize(("b", "message"), [("x+y", "results of bot+one"), ("bot+one", "both")])
def test_compare_needs_two_known_candidates(run, b, message):
    done = run(finds(1, 1), "compare", "bot+one", b)
    assert (done.exit_code, message in done.stderr) == (4, True)


def saying(case, *findings, **review):
    own = result(case, **review)
    return Result(own.review.model_copy(update={"findings": findings}), own.gold, own.score)


def test_herding_counts_reviews_that_repeat_a_text_on_another_case():
    herding = herding_of(
        [
            saying(0, Finding(description="one", fix="Add a null check")),
            saying(1, Finding(description="two", fix="add a  null check\n")),
            saying(2, Finding(description="three"), Finding(description="three")),
            saying(2, Finding(description="three"), repeat=2),
            saying(3),
        ]
    )
    assert (herding.herded, herding.reviews) == (2, 5)
    assert herding_of([counts_only(result(0))]) is None


def by_name(results):
    (section,) = effects_of(results, UnaskedGrader).graders
    return {
        (effect.factor, effect.from_level, effect.to_level): effect for effect in section.effects
    }, section


def test_effects_separate_the_factor_that_matters():
    effects, _ = by_name(
        [
            own
            for model in ("m1", "m2")
            for effort, found in (("high", 14), ("low", 4))
            for own in finds(found, 20, candidate=f"x+{model}+{effort}")
        ]
    )
    assert list(effects) == [("model", "m1", "m2"), ("effort", "low", "high")]
    model, effort = effects.values()
    assert (model.difference, model.significant) == (0, False)
    assert (effort.difference, effort.cases, effort.significant) == (0.5, 20, True)
    assert effort.adjusted_p_value == 2 * effort.p_value


def test_effects_by_stratum(run):
    results = [
        result(n, [LEAK] * (n < 12 and "terse" in name), candidate=name, strata=strata(lang))
        for n, lang in enumerate(["go"] * 12 + ["java"] * 12)
        for name in ("x+m", "x+m+terse")
    ]
    own = by_name(results)[0]["prompt", "default", "terse"].strata
    assert {(e.dimension, e.value): e.significant for e in own} == {
        ("lang", "go"): True,
        ("lang", "java"): False,
    }
    assert "lang[go] 12 +100.0" in words(run(results, "effects").stdout)


def test_an_edited_prompt_is_a_level_of_its_own():
    results = finds(8, 8, prompt_fingerprint="aaaaaa") + finds(0, 8, prompt_fingerprint="bbbbbb")
    assert list(by_name(results)[0]) == [("prompt", "default:aaaaaa", "default:bbbbbb")]


def test_factors_that_move_together_are_not_told_apart():
    effects, section = by_name(finds(2, 8, candidate="a+m1") + finds(8, 8, candidate="b+m2"))
    assert list(effects) == [("agent and model", "a+m1", "b+m2")]
    assert "agent never varies alone" in section.notes[0]
    assert "no factor varies" in by_name(finds(1, 2))[1].notes[0]


@pytest.mark.slow
def test_many_comparisons_of_equal_reviewers_seldom_find_an_effect():
    rng, names = random.Random(5), [f"x+m{n}" for n in range(5)]
    either = [
        [result(n, raised, candidate=name, strata=strata("ab"[n % 2])) for raised in ([], [LEAK])]
        for name in names
        for n in range(24)
    ]
    false_effects = 0
    for _ in range(40):
        effects, _ = by_name([rng.choice(both) for both in either])
        found = [e for effect in effects.values() for e in (effect, *effect.strata)]
        false_effects += any(estimate.significant for estimate in found)
    assert false_effects <= 4


def test_one_case_gives_only_a_rough_number_of_cases(run):
    both = [*finds(1, 1, candidate="a+x"), *finds(1, 1, candidate="b+x")]
    said = words(run(both, "compare", "a+x", "b+x").stdout)
    assert "About 4,000 more cases (a rough guess, from so few)" in said


def test_false_positives_differ_by_no_more_than_a_case_has():
    comparison = compared(with_traps(0, 2, cases=3), with_traps(0, 0, cases=3))
    assert comparison.false_positives.interval[0] == -1


@pytest.mark.parametrize("command", ["report", "effects"])
def test_a_repository_is_named_by_its_first_digits(run, command):
    results = [
        result(n, candidate=name, strata=strata().model_copy(update={"repo": "ab"[n % 2] * 64}))
        for n in range(8)
        for name in ("bot+one", "bot+two")
    ]
    assert f"repo[{'a' * 12}]" in run(results, command).stdout


def test_counts_made_before_a_false_positive_was_labeled_are_not_shown(run):
    old = counts_only(result(0, [LEAK], candidate="a+x"))
    new = result(0, [LEAK], (LEAK, TRAP), candidate="b+x")
    report = json.loads(run([old, new], "report", "--json").stdout)
    rows = report["graders"][0]["candidates"]
    assert [(row["ungraded"], row["recall"]) for row in rows] == [(1, None), (0, 1)]


def test_failed_reviews_are_no_effect():
    results = finds(12, 12, candidate="x+a") + finds(0, 12, candidate="x+b", status="failed")
    (effect,) = by_name(results)[0].values()
    assert (effect.difference, effect.significant) == (-1, False)
