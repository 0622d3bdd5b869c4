"""`show --missed`, `report --candidate` and `compare --html`."""

import json

import pytest
from reported import prose, result, reworded, write_lines
from support import BUG, nm_eval, write_case

from pytest_nm_eval import NmEvalError, Project
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.grading.versions import V1
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.store.ledger import ledger_line

TOKEN = "ghp_" + "Zq7" * 12


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *results: write_lines(tmp_path / "ledger.jsonl", map(ledger_line, results))


@pytest.fixture
def three(ledger):
    said = {"old+m": "", "new+m": "x", "other+m": "x"}
    return ledger(*(result(f"c{n}", c, said=s) for n in range(8) for c, s in said.items()))


def missed(file, *args):
    return json.loads(nm_eval("show", "--missed", "--ledger", file, "--json", *args).stdout)


def test_a_miss_is_listed_once_with_what_was_said_nearby(ledger):
    said = [
        Finding(file="calc.py", line=3, description=f"Rename {TOKEN} \x1b[2J"),
        Finding(file="calc.py", line=90, description="Add a docstring"),
        Finding(file="other.py", line=2, description="Unused import"),
    ]
    file = ledger(
        result("c1", gold="x", said="", repeat=1),
        result("c1", gold="x", said="x", repeat=2),
        result("c2", gold="xZ", said="x"),
        result("c3", findings=tuple(said), said="", gold="y"),
        result("c1", "control+silent", said=""),
    )
    first, second = missed(file)["missed"]
    assert (first["case_id"], first["reviews"], first["reasons"]) == ("c1", 2, {"unknown": 1})
    assert second["said_there"][1:] == ["Add a docstring"]
    text = nm_eval("show", "--missed", "--ledger", file).stdout
    assert "a+m missed 2 issues" in text
    assert 'said there: "Rename' in text
    for hidden in (TOKEN, "\x1b", "Unused import", "control"):
        assert hidden not in text
    assert TOKEN not in json.dumps(second)
    assert len(missed(file, "--candidate", "control+silent")["missed"]) == 1
    assert [own["case_id"] for own in missed(file, "c3")["missed"]] == ["c3"]
    assert Project().missed(ledger=file) == missed(file)


def test_an_unsettled_issue_is_no_miss(ledger):
    file = ledger(reworded(1), reworded(2, said=()))
    found = missed(file)
    assert ([own["case_id"] for own in found["missed"]], found["unsettled"]) == (["c2"], 1)
    assert "1 unsettled issue" in nm_eval("show", "--missed", "--ledger", file).stdout


def test_the_holdout_comes_last_and_can_be_left_out(ledger, tmp_path):
    far = (Finding(file="calc.py", line=90, description="Add a docstring"),)
    reviews = [Review(case_id=f"c{n}", candidate="a+m", findings=far) for n in range(4)]
    for review in reviews:
        write_case(tmp_path / "corpus_fixtures", review.case_id)
    file = ledger(*(grade_review(review, (Gold(**BUG),), V1) for review in reviews))
    nm_eval("sets", "--size", 1)
    everything, tune = missed(file)["missed"], missed(file, "--cases", "tune")["missed"]
    assert [own["holdout"] for own in everything] == [False, False, False, True]
    assert tune == everything[:3]
    assert tune[0]["said_in_file"] == ["Add a docstring"]
    text = prose(nm_eval("show", "--missed", "--ledger", file).stdout)
    assert text.index("--cases tune leaves them out") < text.index(everything[3]["case_id"] + ":")


@pytest.mark.parametrize("args", [(), ("--missed", "gone"), ("--missed", "--candidate", "x+y")])
def test_show_refuses_what_it_cannot_find(three, args):
    assert nm_eval("show", "--ledger", three, *args).exit_code == 4


def test_show_puts_controls_last(ledger):
    file = ledger(result("c1", "control+silent"), result("c1", "z+m"))
    reviews = json.loads(nm_eval("show", "c1", "--ledger", file, "--json").stdout)["reviews"]
    assert [own["candidate"] for own in reviews] == ["z+m", "control+silent"]


def test_a_report_and_its_page_hold_only_the_named_candidates(three, tmp_path):
    names = ("--candidate", "old+m", "--candidate", "new+m")
    printed = nm_eval("report", "--ledger", three, *names, "--json", "--html", "page.html")
    report, page = json.loads(printed.stdout), (tmp_path / "page.html").read_text()
    assert [row["label"] for row in report["graders"][0]["candidates"]] == ["new+m", "old+m"]
    assert ("old+m" in page, "other+m" in page) == (True, False)
    assert Project().report(ledger=three, candidates=["old+m", "new+m"]) == report
    with pytest.raises(NmEvalError, match="there are results of new"):
        Project().report(ledger=three, candidate="nwe+m")


def test_the_page_of_a_comparison_has_its_verdict_and_its_two_sides(three, tmp_path):
    nm_eval("compare", "old+m", "new+m", "--ledger", three, "--html", "one.html")
    Project().compare("new+m", "old+m", ledger=three, html="two.html")
    one, two = ((tmp_path / name).read_text() for name in ("one.html", "two.html"))
    assert "<h2>Adopt new+m</h2>" in one
    assert "<h2>Reject old+m</h2>" in two
    assert "other+m" not in one + two


def test_the_page_of_a_comparison_overwrites_no_data(three):
    before = three.read_bytes()
    refused = nm_eval("compare", "old+m", "new+m", "--ledger", three, "--html", three)
    assert (refused.exit_code, three.read_bytes()) == (4, before)
