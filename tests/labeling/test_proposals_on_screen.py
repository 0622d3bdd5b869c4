"""A proposal is shown with what a decision needs, and becomes gold only with words."""

import json

import pytest
from adjudicating import apply, pending
from support import BUG, nm_eval, snapshot, write_labels

from pytest_nm_eval.corpus.reading import read_labels

PLACE = {"file": "calc.py", "line": 2}
TRACED = {
    **PLACE,
    "id": "traced",
    "description": "Cents that are left over vanish from the bill.",
    "evidence": "traced",
    "labelled_by": "scripted-1",
    "fix_commit": "78850b9005a4",
    "fix_message": "Keep the cents",
    "fix_diff": "-    return total // people\n+    return divmod(total, people)",
}
WORDLESS = {
    **PLACE,
    "id": "bare",
    "description": "Fix it",
    "evidence": "named",
    "needs_words": True,
}
COMMENT = {
    **PLACE,
    "id": "comment",
    "description": "What if nobody comes?",
    "evidence": "acted-on",
    "author": "login",
    "url": "https://example.org/pull/1",
}


def propose(case, *proposals):
    (case / "proposals.json").write_text(json.dumps({"version": 2, "proposals": proposals}))


def test_the_strongest_come_first(case):
    propose(case, WORDLESS, TRACED, COMMENT)
    assert [row["id"] for row in pending()] == ["comment", "traced", "bare"]


def test_the_screen_has_the_code_before_and_after_the_fix_and_the_evidence(case, interview):
    propose(case, TRACED)
    screen = interview("r")
    assert "    -     return total / people\n> 2 +     return total // people\n" in screen
    assert "The fix, 78850b9005: Keep the cents\n  - return total // people\n" in screen
    assert "was traced back to this change" in screen
    assert "Model-labelled: scripted-1" in screen
    assert "control+" not in screen
    assert "did not touch" not in screen
    assert read_labels(case)[-1].source == "mined, model-labelled by scripted-1"


def test_a_comment_has_no_fix_and_keeps_its_credit(case, interview):
    propose(case, {**COMMENT, "line": 1})
    screen = interview("r")
    assert "Comment by login, calc.py:1" in screen
    assert "The change did not touch the marked lines." in screen
    assert "fix" not in screen
    assert read_labels(case)[-1].source == "comment by login, https://example.org/pull/1"


def test_words_that_a_control_would_match_are_warned_of(case, interview):
    propose(case, {**TRACED, "description": "return total // people"})
    assert pending()[0]["controls"] == ["control+echo"]
    screen = interview(["e", "RETURN total // people"])
    assert screen.count("control+echo would match this wording") == 2


@pytest.mark.parametrize("words", [{}, {"description": " "}, {"description": "fix  IT"}])
def test_a_file_cannot_accept_a_proposal_without_the_words_that_it_needs(case, words):
    propose(case, WORDLESS)
    before = snapshot(case)
    assert "needs words" in apply({"id": "bare", "answer": "real", **words}).stderr
    assert snapshot(case) == before


def test_the_json_of_a_proposal_can_be_answered_and_given_back(case):
    propose(case, WORDLESS)
    rows = json.loads(nm_eval("adjudicate", "--json").stdout)["pending"]
    (row,) = (row for row in rows if row["type"] == "proposal")
    done = apply({**row, "answer": "real", "description": "The remainder is lost."})
    assert done.exit_code == 0, done.stderr
    assert read_labels(case)[-1].description == "The remainder is lost."


def test_the_interview_asks_for_the_words(case, interview):
    write_labels(case, [])
    propose(case, WORDLESS)
    assert "It needs words" in interview(["r", "", "r", "Fix it"])
    assert read_labels(case) == ()
    interview(["r", "The remainder is lost."])
    assert [label.description for label in read_labels(case)] == ["The remainder is lost."]


def test_a_label_does_not_learn_words_that_say_nothing(case):
    propose(case, WORDLESS)
    answer = {"id": "bare", "answer": "same", "same_as": BUG["id"]}
    assert [apply(answer).exit_code for _ in range(2)] == [0, 0]
    assert (pending(), read_labels(case)[0].same_as) == ([], ())


def test_a_case_whose_code_cannot_be_read_is_still_asked_about(case):
    propose(case, TRACED, COMMENT)
    (case / "base/calc.py").write_text("something else\n")
    assert ["does not apply" in row["why_no_code"] for row in pending()] == [True, True]
