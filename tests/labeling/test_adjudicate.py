import json
import os
import pty
import re
import select
import signal
import subprocess
import sys

import pytest
from adjudicating import CENTS, NAME, ZERO, apply, pending, store_reviews
from support import BUG, commit, nm_eval, snapshot, write_labels

from pytest_nm_eval import grading
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.label_origin import review_key
from pytest_nm_eval.store.sqlite import Store


class Terminal:
    """`nm-eval adjudicate` behind a pseudo-terminal."""

    def __init__(self):
        self.fd, theirs = pty.openpty()
        command = [sys.executable, "-c", "from pytest_nm_eval.cli.main import main; main()"]
        self.process = subprocess.Popen(
            [*command, "adjudicate"], stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)

    def press(self, keys, until="[q]uit"):
        """What appears after the keys, without the colours."""
        os.write(self.fd, keys.encode())
        shown = b""
        while until.encode() not in shown:
            assert select.select([self.fd], [], [], 60)[0], shown
            shown += os.read(self.fd, 65536)
        return re.sub(r"\x1b\[\d+m|\r", "", shown.decode())


@pytest.fixture
def terminal():
    started = []
    yield lambda: started.append(Terminal()) or started[-1]
    for one in started:
        one.process.kill()
        one.process.wait()
        os.close(one.fd)


@pytest.mark.slow
def test_each_key_through_a_terminal(case, terminal):
    store_reviews(case, [NAME, ZERO], [ZERO, CENTS])
    session = terminal()
    screen = session.press("")
    assert "1 of 3: bill" in screen
    assert "> 1 | def share(total, people):" in screen
    assert "1 (real issue, calc.py:2) share drops the remainder" in screen
    assert "hidden" not in screen
    assert "Saved: false positive." in session.press("\x1b[3~xf")
    assert [label.kind for label in read_labels(case)] == ["true-positive", "false-positive"]
    assert "Call it split" in session.press("u")
    assert len(read_labels(case)) == 1
    screen = session.press("s")
    for _ in range(2):
        screen = session.press("1" if "Leftover" in screen.partition("Nearest")[0] else "R")
    summary = session.press("q", until="nm-eval report")
    assert "Saved 2 answers" in summary
    assert "1 question left" in summary
    assert session.process.wait() == 0
    assert [row["description"] for row in pending()] == [NAME["description"]]
    assert sum(len(label.same_as) for label in read_labels(case)) == 1


@pytest.mark.slow
def test_an_answer_outlives_a_kill_and_can_be_reworded(case, terminal):
    store_reviews(case, [NAME, ZERO])
    session = terminal()
    session.press("")
    session.press("e", until="goes back")
    session.press("The name hides the rounding\n")
    session.process.send_signal(signal.SIGKILL)
    label = read_labels(case)[-1]
    assert label.description == "The name hides the rounding"
    assert label.same_as[0].description == NAME["description"]


def test_undo_does_not_overwrite_an_edit(case, interview):
    store_reviews(case, [ZERO])
    mine = [BUG, {"id": "mine", "description": "typed meanwhile"}]
    assert "cannot undo" in interview(["r", lambda: write_labels(case, mine), "u"])
    assert read_labels(case)[-1].id == "mine"


def test_the_screen_is_80_columns_of_plain_text(case, interview):
    write_labels(case, [{**BUG, "id": f"g{n}", "description": f"label {n} " * 9} for n in range(5)])
    store_reviews(case, [{**ZERO, "description": "\x1b]0;title\x07 [red]" + "wide words " * 30}])
    screen = interview("m")
    assert "\x1b" not in screen
    assert "[red]" in screen
    assert max(map(len, screen.splitlines())) <= 80
    assert all(f"label {n}" in screen for n in range(5))


def test_equal_findings_are_folded_and_no_candidate_is_named(case):
    shouted = {**ZERO, "line": 1, "description": "NOBODY at the  table: people is 0"}
    store_reviews(case, [ZERO], [shouted, ZERO], graders=grading.BUILT_IN)
    (row,) = pending()
    assert (row["count"], row["nearest_gold"][0]["id"]) == (3, BUG["id"])
    assert "hidden" not in json.dumps(row) + nm_eval("adjudicate").stdout
    assert apply({**row, "answer": "real"}).exit_code == 0
    assert pending() == []


def test_one_wording_at_two_places_is_two_questions(case):
    store_reviews(case, [ZERO, {**ZERO, "line": 40}], [{**ZERO, "line": 41}])
    first, second = pending()
    assert [(row["line"], row["count"]) for row in (first, second)] == [(2, 1), (40, 2)]
    apply({**first, "answer": "real"})
    assert [(row["line"], row["count"]) for row in pending()] == [(40, 2)]
    # The first label keeps its own words, though the grader took the second place for it.
    apply({**second, "answer": "real"})
    assert [(g.line, g.not_same_as) for g in read_labels(case)[1:]] == [(2, ()), (None, ())]


@pytest.mark.parametrize("answer", ["real", "false-positive", "same"])
@pytest.mark.parametrize(
    "place", [{}, {"file": "", "line": None}, {"file": "gone.py"}, {"line": 99}]
)
def test_every_grader_then_knows_every_folded_wording(case, answer, place):
    wordings = [
        {**ZERO, **place},
        {**ZERO, **place, "description": "nobody at the table: people is 0"},
    ]
    store_reviews(case, *([wording] for wording in wordings))
    (row,) = pending()
    apply({"id": row["id"], "answer": answer, "same_as": BUG["id"] if answer == "same" else None})
    gold = read_labels(case)
    for grader in grading.BUILT_IN:
        for wording in wordings:
            (match,) = grader.grade(gold, [Finding(**wording)]).matches
            assert match.gold == len(gold) - 1
            assert gold[-1].is_true_issue == (answer != "false-positive")
        # The next reviewer's first finding is also called review-1.
        assert not grader.grade(gold, [Finding(**{**NAME, "id": "review-1"})]).matches
    assert nm_eval("check").exit_code == 0


def test_a_label_without_an_id_can_be_meant(case):
    write_labels(case, [{**NAME, "id": ""}, {**BUG, "id": ""}])
    store_reviews(case, [CENTS])
    (row,) = pending()
    assert {label["id"] for label in row["nearest_gold"]} == {"#1", "#2"}
    apply({**row, "answer": "same", "same_as": "#2"})
    assert [len(label.same_as) for label in read_labels(case)] == [0, 1]


@pytest.mark.parametrize("second_id", ["", "#1"])
def test_an_answer_reaches_only_one_of_two_labels_that_look_alike(case, second_id):
    write_labels(case, [{"cause_words": ["one"]}, {"cause_words": ["two"], "id": second_id}])
    store_reviews(case, [CENTS])
    (row,) = pending()
    apply({**row, "answer": "same", "same_as": min(own["id"] for own in row["nearest_gold"])})
    saved = [(label.cause_words, len(label.same_as)) for label in read_labels(case)]
    assert saved == [(("one",), 1), (("two",), 0)]


def test_the_report_follows_at_once(case):
    store_reviews(case, [CENTS, ZERO, NAME])

    def figures():
        (row,) = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
        return row["true_positive"], row["false_positive"], row["pending"], row["recall"]

    assert figures() == (0, 0, 3, 0)
    ids = {row["description"]: row["id"] for row in pending()}
    apply(
        {"id": ids[CENTS["description"]], "answer": "Same as", "same_as": BUG["id"]},
        {"id": ids[ZERO["description"]], "answer": "REAL"},
        {"id": ids[NAME["description"]], "answer": "false_positive"},
    )
    assert figures() == (2, 1, 0, 1)


def test_a_saved_list_can_be_filled_in_and_applied(case, tmp_path):
    store_reviews(case, [NAME], [ZERO], [CENTS])
    listing = json.loads(nm_eval("adjudicate", "--json").stdout)
    first, second, _ = listing["pending"]
    first.update(answer="same", same_as=second["id"])
    second.update(answer="real")
    text = json.dumps(listing, indent=2).replace("\n", "\r\n")
    (tmp_path / "answers.json").write_bytes(text.encode("utf-8-sig"))
    done = nm_eval("adjudicate", "--apply", "answers.json", "--json")
    assert json.loads(done.stdout) == {"schema": 1, "notes": [], "saved": 2, "pending": 1}
    assert read_labels(case)[-1].source == "adjudicated"


def test_a_file_can_be_applied_in_steps(case):
    store_reviews(case, [NAME], [ZERO], [CENTS])
    first, second, third = pending()
    first.update(answer="same", same_as=second["id"])
    second.update(answer="real")
    apply(first, second, third)
    third.update(answer="false-positive")
    assert "Saved 1 answer (false positive: 1)" in apply(first, second, third).stdout
    for changed in ({**first, "same_as": BUG["id"]}, {**second, "answer": "false-positive"}):
        assert "has another answer" in apply(changed).stderr


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"answer": "maybe"}, "entry 2: answer"),
        ({"anser": "real"}, "entry 2: answer: is required"),
        ({"answer": "real", "id": "finding-0"}, "is no open question"),
        ({"answer": "same"}, "entry 2: same_as"),
        ({"answer": "same", "same_as": "nothing"}, "bill has no label 'nothing'"),
    ],
)
def test_a_bad_file_changes_nothing(case, bad, cause):
    store_reviews(case, [NAME, ZERO])
    first, second = pending()
    before = snapshot(case)
    done = apply({"id": first["id"], "answer": "real"}, {"id": second["id"], **bad})
    assert done.exit_code == 4
    assert cause in done.stderr
    assert snapshot(case) == before


def test_another_grader_leaves_other_findings_pending(case):
    reworded = {
        **CENTS,
        "description": "The remainder is dropped by share; parts never add up to total",
    }
    store_reviews(case, [reworded])
    assert (len(pending()), len(pending("--grader", 1))) == (0, 1)


def test_proposals_are_accepted_or_rejected_for_good(tmp_path, monkeypatch, interview):
    repo = tmp_path / "repo"
    commit(repo, "Start", {"README.md": ""})
    for name in ("a", "b"):
        commit(repo, f"Add {name}", {f"{name}.py": "def half(n):\n    return n // 2\n"})
        commit(repo, "Fix the lost half", {f"{name}.py": "def half(n):\n    return n / 2\n"})
    monkeypatch.chdir(repo)
    nm_eval("mine")
    screen = interview(["e", "An odd number loses its half.", "f", "q"])
    assert "- return n // 2\n  + return n / 2" in screen
    assert "Saved: rejected." in screen
    assert "No question is left" in screen
    assert "0 new proposals" in nm_eval("mine").stdout
    assert pending() == []
    rejected, accepted = sorted(map(read_labels, Corpus(repo / "corpus_fixtures").case_folders()))
    assert [(g.kind, g.source, g.line) for g in accepted] == [("false-negative", "mined", 2)]
    assert rejected == ()


def test_a_no_mistakes_home_is_never_written(nm_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = snapshot(nm_home)
    done = nm_eval("adjudicate", "--corpus", nm_home / "eval", "--apply", "-", stdin="[]")
    assert done.exit_code == 4
    assert "import no-mistakes" in done.stderr
    assert snapshot(nm_home) == before


@pytest.mark.parametrize("mode", [(), ("--sample", 9), ("--matches",)])
@pytest.mark.parametrize("grader", grading.BUILT_IN[2:], ids=lambda grader: grader.version)
def test_a_control_is_asked_about_only_if_it_is_named(case, mode, grader):
    reworded = {**CENTS, "description": f"Here {BUG['description']} at all"}
    store_reviews(case, [NAME, reworded], candidate="control+stock", graders=[grader])

    def asked(*args):
        return pending(*mode, *args) + pending(*mode, *args, key="matches")

    assert asked() == []
    assert not (case.parents[1] / "sample.json").exists()
    # Grader 5 matches nothing by its words.
    assert bool(asked("--candidate", "control+stock")) != (
        grader.version == 5 and "--matches" in mode
    )
    assert (
        "there are results of control+stock" in nm_eval("adjudicate", "--candidate", "other").stderr
    )


def test_a_new_label_records_whose_reviews_could_add_labels(case):
    store_reviews(case, [ZERO], [NAME], [])
    store_reviews(case, [ZERO], candidate="control+echo")
    with Store(case.parents[2] / ".nm-eval") as store:
        keys = {review_key(review) for review in store.reviews() if review.agent != "control"}
    first, second = pending()
    apply({**first, "answer": "real"}, {**second, "answer": "false-positive"})
    assert len(keys) == 3
    assert [set(label.made_from.split()) for label in read_labels(case)] == [set(), keys, keys]
    assert read_labels(case)[2].raised_by == ("hidden+model0",)
