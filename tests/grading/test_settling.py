"""Grader 5: what it settles, and what it leaves open."""

import random

import pytest
from test_grader_properties import random_review

from pytest_nm_eval.grading import V4, V5
from pytest_nm_eval.grading.controls import CONTROLS
from pytest_nm_eval.grading.grader import Context, echo_of, grade_review
from pytest_nm_eval.grading.settling import ReviewPairs
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Review

HERE = {"file": "stats.py", "line": 3}
MEAN = Gold(**HERE, id="F1", description="mean divides by zero when the list of values is empty")
FALSE = Gold(**HERE, id="F2", kind="false-positive", description="The sum may overflow.")
DIFF = """\
diff --git a/stats.py b/stats.py
--- a/stats.py
+++ b/stats.py
@@ -0,0 +1,4 @@
+def mean(values):
+    # Callers never pass an empty list, so the count is checked
+    for value in values:
+    return sum(values) / len(values)
"""


def said(description, **place):
    return Finding(description=description, **HERE | place)


def graded(gold, *findings):
    return V5.grade(gold, findings, Context(echo_of(findings, DIFF, "Add a mean")))


def counts(score):
    return score.true_positive, score.unsettled, score.false_negative


@pytest.mark.parametrize(
    "finding",
    [
        said("Good: mean does not divide by zero when the list of values is empty"),
        said("mean divides by zero when the list of values is empty? No, this is fine."),
        said("Nit: in mean, call the list of values `numbers`, and spell zero as 0"),
        said("This is not a bug.", id="F1"),
        said(f"{MEAN.description}, so guard it"),
        said("Crashes on []."),
        said("Crashes on [].", line=None),
        said("The report crashes when it is empty.", file="report.py"),
        said("Division durch null, wenn die Liste leer ist", file=""),
        said("count is never checked"),
        said("ZeroDivisionError on [].", file="", line=None),
        said("Crashes on [].", file="/work/tree/stats.py"),
        said("Absturz bei []", file="", line=None),
        said("values = []?"),
        said("the count is not checked: callers pass an empty list"),
    ],
    ids=lambda finding: finding.description[:30],
)
def test_words_settle_nothing(finding):
    assert counts(graded([MEAN], finding)) == (0, 1, 0)


@pytest.mark.parametrize(
    "finding",
    [said("A typo in the banner.", file="cli.py"), said("A typo in the banner.", line=300)],
)
def test_a_finding_elsewhere_with_no_word_in_common_is_no_match(finding):
    assert counts(graded([MEAN], finding)) == (0, 0, 1)


@pytest.mark.parametrize("unknown", [{"file": "", "line": None}, {"line": None}])
def test_a_label_without_a_place_is_near_a_terse_finding(unknown):
    label = MEAN.model_copy(update=unknown)
    assert counts(graded([label], said("Crashes on [].", line=300))) == (0, 1, 0)


def test_a_person_may_say_that_one_finding_reports_two_issues():
    both = said("Crashes on [], and on None.")
    same = {"same_as": [{"description": both.description}]}
    first, none = Gold(**dict(MEAN) | same), Gold(**HERE, description="None is not handled.")
    assert counts(graded([first, none], both)) == (1, 1, 0)
    score = graded([first, Gold(**dict(none) | same), FALSE], both)
    assert (counts(score), score.pending, score.open_pairs) == ((2, 0, 0), 0, ())


@pytest.mark.parametrize(("said_at", "found"), [(None, 1), (80, 1), (HERE["line"], 2)])
def test_a_message_that_was_given_at_two_places_earns_one_label_at_one(said_at, found):
    message = said("Undefined name.")
    first = Gold(**dict(MEAN) | {"same_as": [{"description": message.description}]})
    wording = {"description": message.description, "line": said_at}
    far = Gold(**HERE | {"line": 80}, description="total is never defined.", same_as=[wording])
    score = graded([first, far], message)
    assert (score.true_positive, score.false_negative, score.open_pairs) == (found, 2 - found, ())


@pytest.mark.parametrize("finding", [said(MEAN.description), said("Crashes.", id="F1")])
def test_a_copy_or_an_id_earns_one_of_two_equal_labels(finding):
    assert counts(graded([MEAN, MEAN.model_copy(update={"line": 4})], finding)) == (1, 0, 1)


@pytest.mark.parametrize("control", ["echo", "intent"])
def test_what_only_repeats_the_change_is_no_match(control):
    findings = list(CONTROLS[control](DIFF, "Add a mean"))
    assert findings
    assert counts(graded([MEAN], *findings)) == (0, 0, 1)


@pytest.mark.parametrize("text", ["for in values return sum", "Def mean. For value", "len values"])
def test_the_words_of_a_few_lines_in_their_order_are_no_match(text):
    assert counts(graded([MEAN], said(text))) == (0, 0, 1)


@pytest.mark.parametrize(
    ("finding", "tier"),
    [(said(MEAN.description.upper()), "exact-text"), (said("Crashes.", id="F1"), "exact-id")],
)
def test_an_exact_copy_settles_its_label_and_is_asked_about_no_other(finding, tier):
    score = graded([MEAN, Gold(**HERE, description="The name is wrong.")], finding)
    assert (counts(score), score.matches[0].tier) == ((1, 0, 1), tier)


def test_a_person_always_wins():
    copy, terse = said(MEAN.description), said("Crashes on [].")
    rulings = {"not_same_as": [{"description": copy.description}]}
    rulings["same_as"] = [{"description": terse.description, "file": "stats.py"}]
    label = Gold(**dict(MEAN) | rulings)
    assert (counts(graded([label], copy)), counts(graded([label], terse))) == ((0, 0, 1), (1, 0, 0))


def test_a_false_label_added_later_takes_no_finding_from_a_true_issue():
    terse = said("Crashes on [].", id="F2")
    label = Gold(**dict(MEAN) | {"same_as": [{"description": terse.description}]})
    copy_of_it = FALSE.model_copy(update={"description": terse.description})
    for false in (FALSE, copy_of_it):
        score = graded([label, false], terse)
        assert (score.true_positive, score.false_positive, score.open_pairs) == (1, 0, ())


@pytest.mark.parametrize(
    ("findings", "outcome"),
    [
        ([MEAN.description], "passed"),
        ([MEAN.description, "Big numbers wrap."], "pending"),
        ([MEAN.description, FALSE.description], "missed"),
        ([FALSE.description, "Crashes on []."], "pending"),
    ],
)
def test_an_open_pair_never_passes(findings, outcome):
    review = Review(case_id="c", candidate="r+m", findings=tuple(map(said, findings)))
    assert grade_review(review, (MEAN, FALSE), V5).outcome == outcome


def test_one_wording_has_one_key():
    def keys(*findings):
        return {pair.key for pair in graded([MEAN], *findings).open_pairs}

    assert keys(said("Crashes on [].")) == keys(said(" crashes ON [].", line=4, id="x"))
    assert keys(said("Crashes on [].")).isdisjoint(keys(said("Crashes on None.")))
    flood = [said(f"Crash number {n}") for n in range(100, 140)]
    assert len(keys(*flood)) == 25
    assert keys(*flood) == keys(*flood[::-1]) != keys(*flood, said("Crash number 999"))


def test_the_hint_is_what_grader_4_makes_of_the_unsettled_issues():
    findings = [said("An empty list of values makes mean divide by zero"), said("Too slow.")]
    for finding, likely in zip(findings, (1, 0), strict=True):
        assert V5.grade([MEAN], [finding]).likely_found == likely
        assert V4.grade([MEAN], [finding]).true_positive == likely


def test_no_verdict_leads_out_of_the_range():
    chance, questions = random.Random(5), 0
    for _ in range(120):
        gold, findings = random_review(chance)
        pairs = ReviewPairs(gold, findings, Context())
        verdicts = {pair: chance.random() < 0.4 for pair in pairs.questions}
        some = {pair: same for pair, same in verdicts.items() if chance.random() < 0.5}
        final = pairs.score(5, verdicts)
        questions += len(verdicts)
        assert final.open_pairs == ()
        assert final.pending == len(findings) - len({match.finding for match in final.matches})
        false = [match.finding for match in final.matches if not gold[match.gold].is_true_issue]
        assert all([match.finding for match in final.matches].count(f) == 1 for f in false)
        for score in (pairs.score(5, {}), pairs.score(5, some)):
            assert 0 <= final.true_positive - score.true_positive <= score.unsettled
            assert score.false_positive <= final.false_positive
    assert questions > 100
