"""A label made from one side's reviews counts only where the other side had the same chance."""

import random

import pytest
from decided import LEAK, NAME, judge, kinds, result, words

from pytest_nm_eval.analysis.compare import compare
from pytest_nm_eval.analysis.effects import effects_of
from pytest_nm_eval.analysis.gate.baseline import CurrentCase
from pytest_nm_eval.analysis.gate.early_stop import EarlyStop
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedRun
from pytest_nm_eval.analysis.summary import ReportOptions
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.grading.versions import V1
from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.label_origin import made_from, review_key, with_judged_reviews
from pytest_nm_eval.report.comparison import comparison_blocks
from pytest_nm_eval.report.printers import to_terminal

CASES = 12
BUGS = [Gold(id=f"bug{n}", file=f"{n}.py", description=f"bug{n}") for n in range(6)]
JUNK = [Gold(file="junk.py", description=f"junk{n}") for n in range(6)]


def reviews(seed, chance=0.6, *, always=(LEAK,), candidate=NAME):
    """A reviewer that reports each of six unlabeled bugs of every case with this chance."""
    rng = random.Random(seed)
    said = ([*always, *(bug for bug in BUGS if rng.random() < chance)] for _ in range(CASES))
    return [
        result(n, own, candidate=candidate, started_at=seed).review for n, own in enumerate(said)
    ]


def accept(gold, *sides, kind="true-positive", cases=CASES):
    """Each case's labels, once the bugs that these sides reported have been accepted."""
    for number, own in enumerate(list(zip(*sides, strict=True))[:cases]):
        said = {finding.description for review in own for finding in review.findings}
        new = said - {label.description for label in gold[number]}
        labels = (bug.model_copy(update={"kind": kind}) for bug in BUGS if bug.description in new)
        gold = [
            *gold[:number],
            (*gold[number], *(made_from(g, own) for g in labels)),
            *gold[number + 1 :],
        ]
    return gold


def scored(side, gold):
    return [grade_review(review, own, V1) for review, own in zip(side, gold, strict=True)]


def gated(before, after, gold, **limits):
    return judge(scored(before, gold), scored(after, gold), **limits)


def compared(a, b, gold):
    return compare({"a": scored(a, gold), "b": scored(b, gold)}, 1, ReportOptions())


WRITTEN, NONE = [(LEAK,)] * CASES, [()] * CASES


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("always", [(LEAK,), ()], ids=["beside written labels", "alone"])
def test_an_unchanged_reviewer_passes_labels_made_from_its_baseline(always, seed):
    before, after = reviews(seed, always=always), reviews(seed + 100, always=always)
    verdict = gated(before, after, accept([always] * CASES, before))
    assert verdict.passed
    assert "until the findings of this run are judged" in verdict.candidates[0].baseline.notes[0]


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        (reviews(2, 0, always=()), "recall_drop"),
        (reviews(2, 0.2, always=()), "recall_drop"),
        (reviews(2, 0, always=JUNK), "withheld"),
    ],
    ids=["silent", "much worse", "nonsense"],
)
def test_a_worse_reviewer_fails_also_where_every_label_is_the_baselines_own(after, kind):
    before = reviews(1, always=())
    assert kinds(gated(before, after, accept(NONE, before))) == [kind]


def test_they_count_once_the_run_has_been_judged_too():
    before, worse = reviews(1), reviews(2, 0.25)
    gold = accept(WRITTEN, before)
    assert gated(before, worse, gold).passed
    assert kinds(gated(before, worse, accept(gold, worse))) == ["recall_drop"]


def test_they_count_for_a_baseline_that_was_recorded_later():
    gold = accept(WRITTEN, reviews(1))
    assert kinds(gated(reviews(3), reviews(2, 0.25), gold)) == ["recall_drop"]


def test_a_linter_that_loses_a_rule_fails_whatever_else_it_still_says():
    before = reviews(1, 0, always=(LEAK, BUGS[0], JUNK[0]))
    after = reviews(2, 0, always=(LEAK, JUNK[0]))
    assert kinds(gated(before, after, accept(WRITTEN, before))) == ["recall_drop"]


def test_they_stop_no_run_early_and_are_mentioned_before_it():
    before, after = reviews(1), reviews(2)
    gold = accept(WRITTEN, before)
    plan = {NAME: {r.case_id: CurrentCase(own) for r, own in zip(after, gold, strict=True)}}
    gate = Gate(baseline=scored(before, gold), max_drop=0)
    assert "from the baseline's own findings" in gate.check_plan(PlannedRun(plan), V1)[0]
    early = EarlyStop(gate, V1, PlannedRun(plan), NAME)
    assert not any(map(early.observe, scored(after, gold)))


A, B = reviews(1, candidate="x+a"), reviews(2, candidate="x+b")


@pytest.mark.parametrize("kind", ["true-positive", "false-positive"])
def test_equal_reviewers_are_not_told_apart_by_one_sides_labels(kind):
    gold = accept(WRITTEN, A, kind=kind)
    for comparison, waiting in ((compared(A, B, gold), "b"), (compared(B, A, gold), "a")):
        assert (comparison.verdict, comparison.needs_judging) == ("inconclusive", [waiting])
        assert comparison.labels_left_out == sum(map(len, gold)) - CASES
        assert (comparison.recall.difference, comparison.false_positives) == (0, None)
    text = words(to_terminal(comparison_blocks(compared(A, B, gold)), width=80, color=False))
    assert "left out, until the findings of b are judged too (`nm-eval verify --accept`" in text
    (section,) = effects_of(scored(A, gold) + scored(B, gold), lambda _: V1).graders
    assert (section.effects[0].difference, "x+b are judged" in section.notes[0]) == (0, True)


@pytest.mark.parametrize("origin", [{"raised_by": ("x+a",)}, {}], ids=str)
def test_labels_of_earlier_releases_are_known_by_name_or_wording(origin):
    older = {"made_from": "", "source": "adjudicated", **origin}
    gold = [(LEAK, *(g.model_copy(update=older) for g in own[1:])) for own in accept(WRITTEN, A)]
    assert compared(A, B, gold).recall.difference == 0


def test_sides_that_were_judged_together_count_case_by_case():
    worse = reviews(2, 0.1, candidate="x+b")
    comparison = compared(A, worse, accept(WRITTEN, A, worse, cases=8))
    assert (comparison.verdict, comparison.labels_left_out) == ("reject", 0)


def test_judging_a_few_of_the_later_sides_findings_tilts_nothing():
    comparison = compared(A, B, accept(accept(WRITTEN, A), B, cases=3))
    assert (comparison.recall.difference, comparison.needs_judging) == (0, ["b"])


def test_findings_that_were_judged_minor_need_no_label():
    worse = reviews(2, 0.1, always=(LEAK, JUNK[0]), candidate="x+b")
    gold = accept(accept(WRITTEN, A), worse)
    assert compared(A, worse, gold).needs_judging == ["b"]
    gold = [with_judged_reviews(own, both) for own, *both in zip(gold, A, worse, strict=True)]
    comparison = compared(A, worse, gold)
    assert (comparison.verdict, comparison.needs_judging) == ("reject", [])


def test_a_finding_that_repeats_a_label_waits_for_nobody():
    twice = reviews(2, 0, always=(LEAK, LEAK), candidate="x+b")
    assert compared(A, twice, accept(WRITTEN, A)).verdict == "reject"


def test_a_third_candidates_labels_count_unless_one_side_was_judged_with_it():
    third = reviews(3, candidate="x+c")
    assert compared(A, B, accept(WRITTEN, third)).labels_left_out == 0
    assert compared(A, B, accept(WRITTEN, third, A)).recall.difference == 0


def test_a_review_keeps_its_key_in_another_run():
    assert review_key(A[0].moved()) == review_key(A[0]) != review_key(B[0])


@pytest.mark.parametrize(("said", "verdict"), [((), "adopt"), (BUGS[:1], "inconclusive")])
def test_an_imported_bot_does_not_lose_for_what_people_left_unsaid(said, verdict):
    gold = [(LEAK.model_copy(update={"source": "comment by ann"}),)] * CASES
    bot = reviews(1, 0, always=said, candidate="recorded+bot")
    assert compared(bot, reviews(2, 0), gold).verdict == verdict
