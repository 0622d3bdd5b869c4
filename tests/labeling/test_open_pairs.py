"""Unsettled pairs are asked first, once for each wording, and an answer settles them for good."""

import json
import random
import re
import sys

import pytest
from adjudicating import CENTS, apply, pending, store_reviews
from decided import write_ledger
from scripted_project import words
from support import BUG, FOUND, nm_eval, write_labels

from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.grading import V4, V5
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.model.review import Review

OTHER = {**BUG, "id": "zero", "description": "share divides by zero when people is 0"}
TRAP = {**BUG, "id": "trap", "kind": "false-positive", "description": "total may be negative"}
LIKELY = {**CENTS, "description": "The remainder is dropped by share; parts never add up"}
FAR = {"file": "README.md", "line": 9, "description": "Typo in heading."}


def store(case, *reviews):
    store_reviews(case, *reviews, graders=[V5], candidate="a+m")


def row():
    (own,) = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
    return own


def test_they_come_before_proposals_and_once_for_each_wording(case):
    proposal = {"id": "mined", "file": "calc.py", "line": 1, "description": "No docstring."}
    (case / "proposals.json").write_text(json.dumps({"version": 2, "proposals": [proposal]}))
    store(case, [FAR, CENTS, LIKELY], [{**LIKELY, "line": 1}, {**LIKELY, "line": 50}], [CENTS])
    rows = pending()
    assert [own["description"] for own in rows] == [
        own["description"] for own in (LIKELY, CENTS, proposal, FAR)
    ]
    assert [(own["count"], own["open_labels"]) for own in rows[:2]] == [
        (3, [BUG["id"]]),
        (2, [BUG["id"]]),
    ]
    assert "(unsettled: 2, proposals: 1, unmatched: 1)" in nm_eval("adjudicate").stdout


def test_one_yes_closes_the_other_pairs_of_the_label_and_holds_for_later_reviews(case, interview):
    store(case, [CENTS, LIKELY])
    assert (row()["recall"], row()["recall_range"]) == (None, [0, 1])
    screen = interview("1q")
    assert screen.count("Unsettled: is the finding this issue?") == 1
    assert "1 question left (unmatched: 1)" in screen
    store(case, [{**LIKELY, "line": 1}])
    assert (row()["recall"], row()["unsettled"]) == (1, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_one_finding_can_be_answered_as_two_issues(case, order):
    write_labels(case, [BUG, OTHER])
    store(case, [CENTS])
    assert row()["recall_range"] == [0, 1]
    for label in [BUG, OTHER][::order]:
        (entry,) = pending()
        apply({**entry, "answer": "same", "same_as": label["id"]})
    assert [row()[key] for key in ("recall", "precision", "precision_lower")] == [1, 1, 1]
    assert (row()["pending"], row()["findings_per_review"]) == (0, 1)


def test_one_no_rules_out_every_open_label(case, interview):
    write_labels(case, [BUG, OTHER, TRAP, {**OTHER, "id": "fourth", "description": "no rounding"}])
    store(case, [CENTS])
    assert "[n]ot the same as 1 or 2 or 3 or 4" in " ".join(interview("nq").split())
    assert [len(label.not_same_as) for label in read_labels(case)] == [1] * 4
    assert (row()["recall"], row()["false_negative"]) == (0, 3)


def test_a_file_can_rule_out_one_label_or_all_and_be_applied_again(case):
    write_labels(case, [BUG, OTHER])
    store(case, [CENTS])
    (entry,) = pending()
    apply({**entry, "answer": "not-same", "not_same_as": "zero"})
    assert pending()[0]["open_labels"] == [BUG["id"]]
    assert "Saved 1 answer" in apply({**entry, "answer": "not-same"}).stdout
    assert "Saved 0 answers" in apply({**entry, "answer": "not-same"}).stdout
    assert row()["recall_range"] == [0, 0]


@pytest.mark.parametrize("seed", range(4))
def test_any_answers_to_the_open_pairs_settle_everything(case, seed):
    chance = random.Random(seed)
    write_labels(case, [BUG, OTHER, TRAP])
    said = [FOUND, LIKELY, CENTS, {**CENTS, "line": 30}, {**CENTS, "file": ""}, FAR]
    store(case, *(chance.choices(said, k=3) for _ in range(3)))
    for _ in range(6):
        entries = [entry for entry in pending() if entry["open_labels"]]
        for entry in entries:
            entry["answer"] = chance.choice(["same", "not-same", "real", "false-positive"])
            entry["same_as"] = entry["open_labels"][0] if entry["answer"] == "same" else None
        if not entries:
            break
        assert apply(*entries).exit_code == 0
    assert (row()["unsettled"], row()["unsettled_false_positives"]) == (0, 0)


def test_show_calls_an_unsettled_issue_neither_found_nor_missed(case):
    store(case, [LIKELY])
    text = " ".join(nm_eval("show", "bill").stdout.split())
    assert f'unsettled {BUG["id"]}: it may be "{LIKELY["description"]}"' in text
    assert not re.search("found|missed|unmatched", text)
    (review,) = json.loads(nm_eval("show", "bill", "--json").stdout)["reviews"]
    assert (review["outcome"], review["missed"]) == ("pending", [])
    assert review["unsettled"][0]["may_be"] == [LIKELY["description"]]


@pytest.mark.slow
@pytest.mark.parametrize("judge_says_same", [True, False])
def test_a_person_overrules_a_judge_for_good(case, tmp_path, judge_says_same):
    script = tmp_path / "judge.py"
    script.write_text(f"print('{json.dumps({'same': [[0, 0]] * judge_says_same})}')")
    judge = ("--judge", "j+m", "--command", f"j={sys.executable} -S {script}")

    def judged():
        report = json.loads(nm_eval("regrade", *judge, "--json").stdout)
        return report["graders"][0]["candidates"][0]["recall"]

    store(case, [LIKELY])
    assert judged() == judge_says_same
    if judge_says_same:
        (entry,) = pending("--matches", key="matches")
        apply({**entry, "answer": "not-same", "not_same_as": BUG["id"]})
    else:
        (entry,) = pending()
        assert entry["open_labels"] == []
        apply({**entry, "answer": "same", "same_as": BUG["id"]})
    assert "agrees with a person on 0 of 1 pair" in nm_eval("report").stdout
    assert judged() == (not judge_says_same)


@pytest.mark.slow
@pytest.mark.parametrize("recorded_with", ["5", "4"])
def test_the_questions_of_an_unsettled_gate_include_the_baselines(project, recorded_with):
    project.cases(2)
    project.reviewer('answer({**FOUND, "description": "pennies vanish"})')
    elsewhere = ("--nm-eval-store=other", f"--nm-eval-grader={recorded_with}")
    project.run("--nm-eval-ledger=baseline.jsonl", *elsewhere)
    project.reviewer('answer({**FOUND, "description": "cents get lost"})')
    gate = ("--nm-eval-baseline=baseline.jsonl", "--nm-eval-max-drop=0")
    assert "answer the 4 questions" in words(project.run(*gate))
    entries = pending()
    assert len(entries) == len(pending("--baseline", "baseline.jsonl")) == 4
    apply(*({**entry, "answer": "same", "same_as": BUG["id"]} for entry in entries))
    assert project.run(*gate).ret == 0


def test_reviews_that_an_earlier_release_graded_get_the_questions_that_compare_counts(case):
    reviews = [
        Review(case_id="bill", candidate=name, findings=findings, brief_fingerprint="0" * 16)
        for name, findings in (("a+m", [LIKELY]), ("b+m", [CENTS]))
    ]
    ledger = write_ledger(
        case / "old.jsonl", [grade_review(r, read_labels(case), V4) for r in reviews]
    )
    compared = json.loads(nm_eval("compare", "a+m", "b+m", "--ledger", ledger, "--json").stdout)
    asked = [entry for entry in pending("--ledger", ledger) if entry["open_labels"]]
    assert len(asked) == compared["graders"][0]["questions"] == 2
