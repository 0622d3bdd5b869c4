"""A stored result is shown under its case as that is now."""

import json

import pytest
from support import BUG, nm_eval, write_case

from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.grading import V5
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.store import current
from pytest_nm_eval.store.ledger import append_to_ledger, read_ledgers


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A case, with a ledger of two reviews that find its bug."""
    monkeypatch.chdir(tmp_path)
    write_case(tmp_path / "corpus_fixtures", "one", [BUG])
    (case,) = read_cases(Corpus(tmp_path / "corpus_fixtures"))
    known = {"strata": case.strata, "code_fingerprint": case.code_fingerprint}
    findings = (Finding(**case.gold[0].model_dump()),)
    reviews = (
        Review(case_id="one", candidate="a+m", repeat=n, findings=findings, **known) for n in (1, 2)
    )
    results = (grade_review(review, case.gold, V5, GitCaseView(case)) for review in reviews)
    append_to_ledger(tmp_path / "run.jsonl", results)
    return case.folder


def report():
    return json.loads(nm_eval("report", "--ledger", "run.jsonl", "--json").stdout)


def row():
    return report()["graders"][0]["candidates"][0]


def relabel(folder, *labels):
    (folder / "labels.json").write_text(json.dumps({"version": 2, "findings": labels}))


def test_an_unchanged_case_is_not_read_whole(folder, monkeypatch):
    monkeypatch.delattr(current, "read_case")
    assert row()["recall"] == 1


def test_a_new_label_counts(folder):
    relabel(folder, BUG, BUG | {"id": "other", "file": "far.py", "description": "Leaks a socket."})
    assert row()["recall_range"][0] == 0.5


@pytest.mark.parametrize("file", ["change.patch", "base/new.txt"])
def test_reviews_of_other_code_are_left_out(folder, file):
    with (folder / file).open("a") as text:
        text.write("--- /dev/null\n+++ b/more.py\n@@ -0,0 +1 @@\n+pass\n")
    assert report()["notes"] == ["2 reviews left out: the case's code has changed since"]


def test_strata_follow_the_labels_also_after_a_regrade(folder, tmp_path):
    relabel(folder, BUG | {"severity": "info"})
    (case,) = read_cases(Corpus(tmp_path / "corpus_fixtures"))
    ledger = tmp_path / "run.jsonl"
    regraded = [grade_review(r.review, case.gold, V5) for r in read_ledgers([ledger]).results]
    ledger.unlink()
    append_to_ledger(ledger, regraded)
    assert list(row()["breakdowns"]["severity"]) == ["info"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"version": 9}, "is newer"),
        ({"notes": ""}, "unknown key"),
        ({"findings": [BUG, "text"]}, "should be an object"),
    ],
)
def test_labels_that_were_damaged_since_are_named(folder, edit, cause):
    (folder / "labels.json").write_text(json.dumps({"version": 2, "findings": [BUG], **edit}))
    assert cause in " ".join(nm_eval("report", "--ledger", "run.jsonl").stderr.split())


def test_a_new_false_label_counts(folder):
    relabel(folder, BUG, BUG | {"id": "other", "file": "far.py", "kind": "false-positive"})
    assert row()["false_positive_gold"] == 2
