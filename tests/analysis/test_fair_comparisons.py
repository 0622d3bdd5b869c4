"""What could tilt a comparison: a flood, a side's own gold, another brief, another grader."""

import pytest
from decided import LEAK, RACE, TRAP, counts_only, finds, result, words

from pytest_nm_eval.analysis.compare import compare, compare_by_grader, pools_named
from pytest_nm_eval.analysis.effects import effects_of
from pytest_nm_eval.analysis.summary import ReportOptions
from pytest_nm_eval.grading.versions import V1, V3
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.report.comparison import comparison_blocks
from pytest_nm_eval.report.printers import to_terminal

FIND_GRADER = {1: V1, 3: V3}.__getitem__


def compared(a, b, **options):
    return compare({"a": a, "b": b}, 1, ReportOptions(**options))


def shown(comparison):
    return words(to_terminal(comparison_blocks(comparison), width=80, color=False))


def noisy(found, noise):
    return [result(n, [LEAK] * (n < found) + [TRAP] * noise) for n in range(10)]


@pytest.mark.parametrize(
    ("noise_a", "noise_b", "max_noise", "verdict"),
    [
        (0, 10, None, "adopt"),
        (0, 11, None, "inconclusive"),
        (8, 16, None, "adopt"),
        (8, 17, None, "inconclusive"),
        (0, 30, 30, "adopt"),
        (3, 3, 2, "inconclusive"),
        (30, 0, None, "adopt"),
    ],
)
def test_a_flood_is_not_adopted(noise_a, noise_b, max_noise, verdict):
    comparison = compared(noisy(1, noise_a), noisy(10, noise_b), max_noise=max_noise)
    assert comparison.verdict == verdict
    if verdict != "adopt":
        assert "unjudged, not false: judge a sample with `nm-eval adjudicate" in shown(comparison)


def test_a_flood_does_not_win_as_a_either_but_can_lose():
    assert compared(noisy(10, 30), noisy(1, 0)).verdict == "inconclusive"
    assert compared(noisy(10, 0), noisy(1, 30)).verdict == "reject"


def paying(tokens, cost=None):
    return {"usage": Usage(input_tokens=tokens, output_tokens=0, cost_usd=cost)}


def test_together_is_one_review_by_each():
    gold = (LEAK, RACE)
    a = [result(0, [LEAK] * (n == 1), gold, repeat=n, **paying(100, 0.5)) for n in (1, 2)]
    b = [result(0, raised, gold, **paying(300, 1)) for raised in ([LEAK], [])]
    comparison = compared(a, b)
    assert comparison.model_dump()["together"] == {"recall": 0.375, "cost_usd": 1.5, "tokens": 400}
    assert "both would find 37.5% of the true issues, for $1.50 and 400 tokens" in shown(comparison)
    unknown = compared([counts_only(result(0, [LEAK], gold))], b).model_dump()["together"]
    assert unknown == {"recall": None, "cost_usd": None, "tokens": None}


@pytest.mark.parametrize(
    ("a", "b", "cheaper"),
    [
        (finds(5, 9, **paying(100, 2)), finds(5, 9, **paying(900, 1)), "b"),
        (finds(5, 9, **paying(100, 0)), finds(5, 9, **paying(900, 0)), "a"),
        (finds(6, 9, **paying(100)), finds(5, 9, **paying(900)), "a"),
        (finds(3, 9, **paying(100)), finds(5, 9, **paying(900)), None),
        (finds(5, 9, **paying(1000)), finds(5, 9, **paying(1001)), None),
        (finds(5, 9, **paying(100)), finds(5, 9), None),
    ],
)
def test_the_cheaper_is_named_unless_it_trails(a, b, cheaper):
    comparison = compared(a, b)
    assert (comparison.verdict, comparison.cheaper) == ("inconclusive", cheaper)
    assert (f"and {cheaper} is cheaper" in shown(comparison)) == bool(cheaper)


@pytest.mark.parametrize(
    ("name", "origin"),
    [
        ("x+b", {"source": "adjudicated", "raised_by": ("x+b",)}),
        ("x+b", {"source": "adjudicated"}),
        ("recorded+original", {"source": "recorded-user-fix"}),
    ],
)
@pytest.mark.parametrize(("a_finds", "without"), [([LEAK], "inconclusive"), ([], "adopt")])
def test_it_says_whether_the_verdict_holds_without_a_sides_own_gold(name, origin, a_finds, without):
    gold = (LEAK, RACE.model_copy(update=origin))
    a = [result(n, a_finds, gold, candidate="x+a") for n in range(8)]
    comparison = compared(a, [result(n, gold, gold, candidate=name) for n in range(8)])
    own = comparison.model_dump()["own_gold"]
    assert comparison.verdict == "adopt"
    assert (own["labels"], own["from_a"], own["from_b"]) == (16, 0, 8)
    assert (own["verdict_without"], own["recall_without"]["before"]) == (without, len(a_finds))
    assert "of 16 labels, 0 came from the findings of a and 8 from those of b" in shown(comparison)
    assert ("the verdict would be inconclusive" in shown(comparison)) == (without != "adopt")


def test_gold_from_a_third_candidate_or_a_person_is_neither_sides():
    gold = (
        LEAK.model_copy(update={"source": "adjudicated", "raised_by": ("x+c",)}),
        RACE.model_copy(update={"source": "recorded-user-added"}),
    )
    sides = ([result(0, gold, gold, candidate=name)] for name in ("x+a", "recorded+original"))
    own = compared(*sides).own_gold
    assert (own.from_a, own.from_b, own.verdict_holds) == (0, 0, True)


@pytest.mark.parametrize(("name", "warns"), [("recorded+bot", True), ("recorded+original", False)])
def test_an_imported_bot_gets_a_warning(name, warns):
    text = shown(compared(finds(2, 4, candidate=name), finds(2, 4)))
    assert ("people do not repeat what a bot has said" in text) == warns


def test_reviews_under_different_briefs_never_pool():
    old, new = finds(0, 4, brief_fingerprint="old"), finds(4, 4, brief_fingerprint="new")
    for b in (new, old + new, finds(4, 4)):
        recall = compared(old + new, b).recall
        assert (recall.before, recall.after) == (1, 1)
    assert compared(old, new).notes == ["4 cases left out: the brief has changed"]
    other = finds(4, 4, brief_fingerprint="new", candidate="bot+two")
    assert effects_of(old + new + other, FIND_GRADER).graders[0].effects[0].before == 1


@pytest.mark.parametrize(
    ("a", "version"),
    [
        (finds(1, 8, candidate="x+a"), 3),
        (finds(1, 8, candidate="x+a") + finds(1, 1, candidate="x+a", grader=V3), 3),
        ([counts_only(own) for own in finds(1, 8, candidate="x+a")], 1),
    ],
    ids=["older", "mostly older", "only counts"],
)
def test_sides_of_different_graders_are_scored_by_one(a, version):
    results = a + finds(8, 8, candidate="x+b", grader=V3)
    comparisons = compare_by_grader(
        *pools_named("x+a", "x+b", results, FIND_GRADER), ReportOptions()
    )
    section = next(own for own in comparisons.graders if own.cases)
    assert (section.grader_version, section.cases, section.verdict) == (version, 8, "adopt")
    assert len(comparisons.graders) == 1
    assert f"scored again by grader v{version}" in comparisons.notes[0]
    (effects,) = effects_of(results, FIND_GRADER).graders
    assert effects.effects[0].difference == 7 / 8


def test_a_set_up_is_a_factor():
    def candidate(found, name, **setup):
        return finds(found, 8, candidate=name, agent="x", requested_model="m", **setup)

    results = candidate(0, "x+m") + candidate(8, "x+m+a", setup="a", setup_fingerprint="111111")
    (effect,) = effects_of(results, FIND_GRADER).graders[0].effects
    assert (effect.factor, effect.from_level, effect.to_level, effect.difference) == (
        "setup",
        "none",
        "a",
        1,
    )
    results += candidate(4, "x+m+a", setup="a", setup_fingerprint="222222")
    contrasts = [
        (e.factor, e.from_level, e.to_level)
        for e in effects_of(results, FIND_GRADER).graders[0].effects
    ]
    assert ("setup", "a:111111", "a:222222") in contrasts
