import json

import pytest
from decided import LEAK, NAME, RACE, TRAP, counts_only, finds, judge, kinds, result, words

from pytest_nm_eval.analysis.gate.baseline import CurrentCase
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedRun
from pytest_nm_eval.analysis.gate.verdict import parse_floors
from pytest_nm_eval.grading.versions import V1, V3
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.report.printers import to_terminal
from pytest_nm_eval.report.verdict import gate_blocks


def shown(verdict):
    json.dumps(verdict.model_dump(mode="json"), allow_nan=False)
    return words(to_terminal(gate_blocks(verdict), width=80, color=False))


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize(
    ("found", "cases", "passes"),
    [(6, 6, True), (5, 6, True), (2, 6, False), (0, 4, False), (6, 12, False)],
)
def test_small_corpora(found, cases, passes, repeats):
    verdict = judge(finds(cases, cases, repeats=repeats), finds(found, cases, repeats=repeats))
    assert kinds(verdict) == ([] if passes else ["recall_drop"])


def test_a_better_reviewer_passes():
    assert judge(finds(1, 12), finds(12, 12), max_drop=0).passed


@pytest.mark.parametrize(("max_drop", "passes"), [(0, False), (0.09, False), (0.1, True)])
def test_max_drop_is_a_hard_limit(max_drop, passes):
    verdict = judge(finds(8, 10), finds(7, 10), max_drop=max_drop)
    assert kinds(verdict) == ([] if passes else ["max_drop"])


def test_it_names_what_was_lost_when_the_total_is_level():
    gold = (LEAK, RACE)
    verdict = judge([result(0, [LEAK], gold)], [result(0, [RACE], gold)], max_drop=0)
    assert verdict.passed
    assert "case-00: leak (1/1 -> 0/1) the socket is never closed" in shown(verdict)


def test_it_says_what_it_left_out_and_what_it_can_detect():
    text = shown(judge(finds(30, 30), finds(20, 20, subset="-k some")))
    assert "10 baseline cases left out: not in this run" in text
    assert "can detect a drop in recall of about 30 points" in text
    assert "too few cases" in shown(judge(finds(3, 3), finds(3, 3), max_drop=0))


@pytest.mark.parametrize(("raised", "passes"), [(1, True), (4, False), (8, False)])
def test_a_rise_in_false_positives(raised, passes):
    before = [result(n, [LEAK], (LEAK, TRAP)) for n in range(8)]
    after = [result(n, [LEAK, TRAP][: 1 + (n < raised)], (LEAK, TRAP)) for n in range(8)]
    verdict = judge(before, after)
    assert kinds(verdict) == ([] if passes else ["false_positive_rise"])
    assert "case-00: trap (0/1 -> 1/1)" in shown(verdict)


UNGRADED = Result(result(5).review, (LEAK,), Score(ungraded="the judge is down"))


@pytest.mark.parametrize(
    ("results", "options", "kind"),
    [
        ([result(99, [LEAK])], {}, "no_common_case"),
        ([result(0, gold=())], {}, "no_common_case"),
        ([*finds(5, 5), result(5, status="failed")], {}, "failed_replay"),
        ([*finds(5, 5), UNGRADED], {}, "ungraded"),
        (finds(5, 5), {"planned": {NAME: 6}}, "cut_short"),
        (finds(6, 6), {"planned": {NAME: 6, "bot+two": 6}}, "cut_short"),
        ([], {}, "cut_short"),
        (finds(6, 6), {"floors": {"f1": 0}}, "withheld"),
        ([result(0, gold=(TRAP,), subset="-k 0")], {"max_drop": 0.5}, "unfit_baseline"),
    ],
)
def test_it_never_passes_on_nothing(results, options, kind):
    verdict = judge(finds(6, 6), results, **options)
    assert kinds(verdict) == [kind]
    assert "FAILED" in shown(verdict)


def test_max_drop_cannot_be_met_without_a_true_issue():
    results = [result(n, gold=(TRAP,)) for n in range(6)]
    assert judge(results, results).passed
    assert kinds(judge(results, results, max_drop=0.5)) == ["withheld"]


def test_floors():
    assert judge(None, finds(6, 10), floors={"recall": 0.6}).passed
    verdict = judge(None, finds(5, 10), floors={"recall": 0.6, "precision": 0.9})
    assert kinds(verdict) == ["floor"]
    assert "recall is 0.5, under its floor of 0.6" in shown(verdict)


def test_floors_as_people_type_them():
    typed = [" Recall = 60% ", "precision-lower=.5", "", "recall=0.2"]
    assert parse_floors(typed) == {"recall": 0.6, "precision_lower": 0.5}


@pytest.mark.parametrize("text", ["recall", "0.6", "recal=0.6", "recall=60", "f1=nan", "f1=-1"])
def test_a_bad_floor_is_named(text):
    with pytest.raises(NmEvalError, match=repr(text)):
        parse_floors([text])


@pytest.mark.parametrize("options", [{"baseline": []}, {"max_drop": 0.1}])
def test_limits_that_mean_nothing_are_refused(options):
    with pytest.raises(NmEvalError, match="baseline"):
        Gate(**options)


def test_a_new_label_or_grader_raises_no_alarm():
    today = [result(n, [LEAK], (LEAK, RACE), grader=V3) for n in range(8)]
    verdict = judge(finds(8, 8), today, grader=V3, max_drop=0)
    assert verdict.passed
    assert verdict.candidates[0].baseline.recall.before == 0.5


def test_a_new_label_counts_for_the_baseline_too():
    before = [result(n, [LEAK, RACE]) for n in range(8)]
    assert kinds(judge(before, [result(n, [LEAK], (LEAK, RACE)) for n in range(8)])) == [
        "recall_drop"
    ]


def test_the_baselines_own_failures_do_not_lower_the_bar():
    failures = [result(n, status="failed", repeat=2) for n in (0, 8)]
    verdict = judge(finds(8, 8) + failures, finds(7, 9), max_drop=0.1)
    assert kinds(verdict) == ["max_drop"]
    assert "1 baseline case left out: its reviews failed" in shown(verdict)


def test_a_case_whose_code_changed_is_not_compared():
    verdict = judge(finds(0, 6, code_fingerprint="old"), finds(6, 6, code_fingerprint="new"))
    assert kinds(verdict) == ["no_common_case"]
    assert "6 baseline cases left out: the code has changed" in shown(verdict)


def test_counts_alone_serve_their_own_version_and_labels_only():
    baseline = [counts_only(own) for own in finds(6, 6)]
    assert kinds(judge(baseline, finds(0, 6))) == ["recall_drop"]
    with pytest.raises(NmEvalError, match=r"kept no findings.*grader v1"):
        Gate(baseline=baseline).check_plan(
            PlannedRun({NAME: {"case-00": CurrentCase((LEAK,))}}), V3
        )
    relabeled = [result(n, [LEAK, TRAP], (LEAK, TRAP)) for n in range(6)]
    assert "labels have changed" in shown(judge(baseline, relabeled))


def test_a_review_with_two_graders_counts_once():
    baseline = [result(0, [LEAK], grader=grader, review_id="x") for grader in (V1, V3)]
    assert "(1/1 -> 0/1)" in shown(judge(baseline, [result(0)], max_drop=0))


def test_a_judge_is_not_paid_again_for_the_same_labels():
    class Judge:
        version, asked = "judge:x", 0

        def grade(self, gold, findings):
            self.asked += 1
            return V1.grade(gold, findings).model_copy(update={"grader_version": self.version})

    results, grader = finds(4, 4, grader=Judge()), Judge()
    assert judge(results, results, grader=grader).passed
    assert grader.asked == 0


def test_the_baseline_is_the_namesake_or_the_only_one():
    good, bad = finds(9, 9, candidate="bot+good"), finds(4, 9)
    assert judge(good + bad, bad).passed
    assert not judge(good, bad).passed
    with pytest.raises(NmEvalError, match=r"no candidate bot\+new.*bot\+good, bot\+one"):
        Gate(baseline=good + bad).check_plan(
            PlannedRun({"bot+new": {"case-00": CurrentCase((LEAK,))}}), V1
        )


def test_a_changed_prompt_meets_the_newest_baseline_of_its_name():
    baseline = finds(0, 6, prompt_fingerprint="first") + finds(6, 6, prompt_fingerprint="second")
    verdict = judge(baseline, finds(0, 6, prompt_fingerprint="third"))
    assert kinds(verdict) == ["recall_drop"]
    assert verdict.candidates[0].baseline.recall.before == 1


def noisy(noise):
    return [result(n, [LEAK, *[TRAP] * noise]) for n in range(8)]


@pytest.mark.parametrize(
    ("before", "after", "max_noise", "floods"),
    [
        (0, 10, None, False),
        (0, 11, None, True),
        (8, 16, None, False),
        (8, 17, None, True),
        (0, 30, 30, False),
        (3, 3, 2.5, True),
        (None, 1, 0, True),
    ],
)
def test_a_flood_fails(before, after, max_noise, floods):
    baseline = None if before is None else noisy(before)
    verdict = judge(baseline, noisy(after), max_noise=max_noise)
    assert kinds(verdict) == ["flood"] * floods
    assert ("unjudged, not false: judge a sample" in shown(verdict)) == floods


def test_floors_alone_warn_of_a_flood():
    verdict = judge(None, noisy(11), floors={"recall": 0.5})
    assert (verdict.passed, "only max-noise limits them" in shown(verdict)) == (True, True)


@pytest.mark.parametrize("figure", ["precision", "f1"])
@pytest.mark.parametrize(("pending", "withheld"), [(4, False), (5, True)])
def test_a_floor_that_ignores_pending_findings_needs_a_fifth_judged(figure, pending, withheld):
    results = [result(0, [LEAK, *[RACE] * pending], (LEAK, TRAP))]
    verdict = judge(None, results, floors={figure: 0.9, f"{figure}_lower": 0.1})
    assert kinds(verdict) == ["withheld"] * withheld
    assert ("only 1 of 6 findings are judged" in shown(verdict)) == withheld


def test_reviews_under_another_brief_are_no_part_of_the_baseline():
    old, new = finds(0, 6, brief_fingerprint="old"), finds(6, 6, brief_fingerprint="new")
    assert judge(new + old, new).candidates[0].baseline.recall.before == 1
    assert "6 baseline cases left out: the brief has changed" in shown(judge(old, new))
