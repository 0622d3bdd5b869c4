"""Planted recall beside real recall, and the test of verified false alarms."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from decided import LEAK, RACE, judge, kinds, result, words, write_ledger
from support import nm_eval

from pytest_nm_eval.analysis.compare import compare
from pytest_nm_eval.analysis.summary import ReportOptions
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.verdicts import FindingGroup, FindingText, Grouping, Verdicts

PLANT = LEAK.model_copy(update={"source": "planted, model-labelled by a+b"})
CLAIM = Gold(file="z.py", line=1, description="this may overflow")


def finds(name, real, planted, *, of=(4, 4)):
    """A reviewer that finds so many of the real and of the planted bugs, each in its own case."""
    bugs = [(LEAK, n < real) for n in range(of[0])] + [(PLANT, n < planted) for n in range(of[1])]
    return [result(n, [bug] * found, [bug], candidate=name) for n, (bug, found) in enumerate(bugs)]


@pytest.fixture
def shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(results, *args):
        done = nm_eval(*args, "--ledger", write_ledger(tmp_path / "run.jsonl", results))
        assert done.exit_code == 0, done.output
        return words(done.stdout)

    return run


def test_planted_recall_is_named_wherever_it_is_shown(shown, tmp_path):
    results = finds("a+m", 1, 3)
    (row,) = json.loads(shown(results, "report", "--json"))["graders"][0]["candidates"]
    assert (row["real_recall"], row["planted_recall"], row["recall"]) == (0.25, 0.75, 0.5)
    assert "found 25% of the real bugs and 75% of the planted bugs" in shown(results, "report")
    assert "25% real, 75% planted" in shown(results, "trials", "--markdown")
    shown(results, "report", "--html", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "25% real, 75% planted" in page
    assert "Recall, planted bugs included" in page

    only_planted = shown(finds("a+m", 0, 3, of=(0, 4)), "report")
    assert "75% planted" in only_planted
    assert "% real" not in only_planted
    assert "planted" not in shown(finds("a+m", 1, 0, of=(4, 0)), "report")


@pytest.mark.parametrize(
    ("real", "text"),
    [(3, "bugs agree on"), (1, "bugs do not agree"), (2, "bugs agree is not known")],
)
def test_compare_says_whether_real_and_planted_bugs_agree(shown, real, text):
    results = finds("a+m", 2, 1) + finds("b+m", real, 4)
    assert f"real and planted {text}" in shown(results, "compare", "a+m", "b+m")
    assert "recall, planted 25.0% 100.0% +75" in shown(results, "compare", "a+m", "b+m")


def test_an_issue_that_was_found_beside_a_planted_one_is_not_called_planted(shown):
    assert "of 2 true issues (1 planted)" in shown([result(0, [PLANT], [PLANT, RACE])], "report")


def test_unsettled_planted_bugs_are_not_shown_as_found(shown, tmp_path):
    terse = LEAK.model_copy(update={"description": "socket stays open"})
    bugs = [LEAK, PLANT] * 3
    a, b = (
        [result(n, [said], [bug], candidate=name, grader=V5) for n, bug in enumerate(bugs)]
        for name, said in (("a+m", LEAK), ("b+m", terse))
    )
    text = shown(a + b, "compare", "a+m", "b+m")
    assert "recall, planted 100% 0-100%" in text
    assert "whether real and planted bugs agree is not known" in text
    ledgers = (write_ledger(tmp_path / name, own) for name, own in (("a", a), ("b", b)))
    gate = nm_eval("gate", "--baseline", next(ledgers), "--ledger", next(ledgers))
    assert "on planted bugs alone 100% -> 0-100%" in gate.stdout


def test_a_lead_on_planted_bugs_does_not_outweigh_a_clear_loss_on_real_ones():
    a, b = finds("a+m", 6, 0, of=(6, 30)), finds("b+m", 0, 30, of=(6, 30))
    own = compare({"a+m": a, "b+m": b}, 1, ReportOptions())
    assert (own.verdict, own.origins_agree) == ("inconclusive", False)


def claims(count, verdict, name="bot+one"):
    """Eight reviews that find their bug. The first `count` add a claim that has this verdict."""
    members = (FindingText.of(CLAIM),) if verdict else ()
    group = FindingGroup(id="g", verdict=verdict or "false", findings=members)
    case = SimpleNamespace(verdicts=Verdicts(answers=(Grouping(groups=(group,)),)))
    own = (result(n, [LEAK, *[CLAIM] * (n < count)], candidate=name) for n in range(8))
    return [replace(each, case=case) for each in own]


@pytest.mark.parametrize("verdict", ["false", "minor", "unsure", "real", None])
def test_only_a_rise_in_verified_false_alarms_fails_and_rejects(verdict):
    before, after = claims(0, verdict), claims(8, verdict)
    assert kinds(judge(before, after)) == ["false_positive_rise"] * (verdict == "false")
    own = compare({"a": before, "b": after}, 1, ReportOptions())
    assert own.verdict == ("reject" if verdict == "false" else "inconclusive")
    assert (own.verified_false_alarms is None) == (verdict is None)


def test_a_side_that_is_not_verified_is_not_taken_for_one_without_false_alarms():
    assert kinds(judge(claims(8, None), claims(8, "false"))) == []


def test_running_a_candidate_again_does_not_add_to_its_false_alarms(shown):
    known = CLAIM.model_copy(update={"kind": "false-positive"})
    runs = [("a+m", "1"), ("a+m", "2"), ("b+m", "3")]
    results = [
        result(n, [known], [LEAK, known], candidate=name, run_id=run)
        for name, run in runs
        for n in range(3)
    ]
    assert "a+m 0.0% 0% 3.0 - b+m 0.0% 0% 3 -" in shown(results, "report")
