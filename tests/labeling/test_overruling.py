"""The grader's doubts come first, and a person has the last word on any match."""

import json
import re
import shutil

import pytest
from adjudicating import CENTS, NAME, ZERO, apply, pending, store_reviews
from support import BUG, PROJECT, nm_eval, write_labels

from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.grading.grader import score_matches
from pytest_nm_eval.grading.versions import V4
from pytest_nm_eval.model.score import Doubt, Match

REWORDED = {
    **CENTS,
    "description": "The remainder is dropped by share; parts never add up to total",
}


class Unsure:
    """Reads each finding's chance of being the first label from its id."""

    version = 3

    def grade(self, gold, findings):
        chances = {index: float(finding.id) for index, finding in enumerate(findings)}
        matches = [Match(gold=0, finding=f, tier="x", probability=p) for f, p in chances.items()]
        score = score_matches(3, gold, findings, [m for m in matches if m.probability > 0.5])
        doubts = [Doubt(gold=0, finding=f, probability=p) for f, p in chances.items()]
        middling = tuple(doubt for doubt in doubts if 0.1 < doubt.probability < 0.9)
        return score.model_copy(update={"doubts": middling})


def store_chances(case, *chances):
    reviews = ([{**CENTS, "id": str(p), "description": f"chance {p}"}] for p in chances)
    store_reviews(case, *reviews, graders=[Unsure()])


def counts():
    (row,) = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
    return row["true_positive"], row["false_positive"], row["pending"]


def test_the_most_doubtful_come_first_and_sure_matches_only_on_request(case, interview):
    store_chances(case, 0.01, 0.2, 0.45, 0.7, 0.99)
    screen = interview("ssssq")
    assert re.findall(r"chance (\S+)", screen) == ["0.45", "0.7", "0.2", "0.01"]
    assert "4 questions left (unmatched: 3, matches: 1)." in screen
    assert [row["description"][7:] for row in pending()] == ["0.45", "0.2", "0.01"]
    assert [row["description"][7:] for row in pending(key="matches")] == ["0.7"]
    assert [row["guess"] for row in pending("--matches", key="matches")] == [
        {"id": BUG["id"], "matched": True, "probability": chance} for chance in (0.7, 0.99)
    ]


@pytest.mark.parametrize(
    ("kind", "answer", "is_other"),
    [
        ("true-positive", "real", True),
        ("true-positive", "false-positive", True),
        ("true-positive", "same", False),
        ("false-positive", "real", True),
        ("false-positive", "false-positive", False),
    ],
)
def test_an_answer_against_the_guess_is_kept_as_not_the_same(case, kind, answer, is_other):
    write_labels(case, [{**BUG, "kind": kind}])
    store_chances(case, 0.4)
    (row,) = pending()
    apply({**row, "answer": answer, "same_as": BUG["id"] if answer == "same" else None})
    assert [w.description for w in read_labels(case)[0].not_same_as] == ["chance 0.4"] * is_other


def test_a_wrong_match_is_overruled_in_the_interview(case, interview):
    store_reviews(case, [REWORDED])
    assert (counts(), pending()) == ((1, 0, 0), [])
    screen = interview("n", "--matches")
    assert "The grader matched this label" in screen
    assert "[n]ot the same as 1" in screen
    assert read_labels(case)[0].not_same_as[0].description == REWORDED["description"]
    assert "The grader matched" not in interview("f")
    assert counts() == (0, 1, 0)


def test_a_wrong_match_is_overruled_through_a_file_which_can_be_applied_again(case):
    store_reviews(case, [REWORDED])
    listing = json.loads(nm_eval("adjudicate", "--matches", "--json").stdout)
    (row,) = listing["matches"]
    row.update(answer="Not the same", not_same_as=BUG["id"])
    done = nm_eval("adjudicate", "--apply", "-", stdin=json.dumps(listing))
    assert "Saved 1 answer (not the same: 1)" in done.stdout
    assert "Saved 0 answers" in apply(row).stdout
    assert pending("--matches", key="matches") == []

    (again,) = pending()
    apply({**again, "answer": "same", "same_as": BUG["id"]})
    (label,) = read_labels(case)
    assert (len(label.same_as), label.not_same_as) == (1, ())


def test_under_v4_an_overruled_match_counts_no_more(case):
    store_reviews(case, [REWORDED], graders=[V4])
    assert counts() == (1, 0, 0)
    (row,) = pending("--matches", key="matches")
    apply({**row, "answer": "not-same", "not_same_as": BUG["id"]})
    assert counts() == (0, 0, 1)


def test_not_the_same_overrules_the_match_that_the_entry_shows(case):
    store_reviews(case, [REWORDED], graders=[V4])
    (row,) = pending("--matches", key="matches")
    assert "Saved 1 answer" in apply({**row, "answer": "not-same"}).stdout
    assert "Saved 0 answers" in apply({**row, "answer": "not-same"}).stdout
    assert counts() == (0, 0, 1)


def test_not_the_same_must_name_its_label(case):
    store_reviews(case, [ZERO])
    (row,) = pending()
    assert "not_same_as: give a label's id" in apply({**row, "answer": "not-same"}).stderr
    wrong = {**row, "answer": "not-same", "not_same_as": "nothing"}
    assert "not_same_as: bill has no label 'nothing'" in apply(wrong).stderr


def test_a_new_label_names_who_raised_it(case):
    store_reviews(case, [ZERO, CENTS], [ZERO], [NAME])
    ids = {row["description"]: row["id"] for row in pending()}
    apply({"id": ids[CENTS["description"]], "answer": "same", "same_as": BUG["id"]})
    apply({"id": ids[ZERO["description"]], "answer": "real"})
    assert read_labels(case)[-1].raised_by == ("hidden+model0", "hidden+model1")
    assert "hidden" not in json.dumps(pending())


def test_stored_labels_of_version_3_open(case):
    shutil.copy(PROJECT / "tests/stored/labels-3/labels.json", case)
    known, raised = read_labels(case)
    assert known.not_same_as[0].description == raised.description == ZERO["description"]
    assert raised.raised_by == ("scripted+one",)
    assert nm_eval("check").exit_code == 0
