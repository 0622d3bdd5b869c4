"""What an earlier release wrote keeps opening, and gives the figures that it gave then."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from support import nm_eval

from pytest_nm_eval import grading
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_cases, read_labels
from pytest_nm_eval.corpus.sets import read_holdout
from pytest_nm_eval.execution.worktree import Worktrees
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.store.sqlite import Store

CAPTURED = "give-pages-a-default-size-06da861a"
FIGURES = {
    "candidate": "bot+scripted",
    "cohort": "d89c1e23cc395a8e",
    "replays": 4,
    "failures": 1,
    "true_positive": 3,
    "false_negative": 1,
    "false_positive": 1,
    "pending": 1,
    "recall": 0.75,
    "precision": 0.75,
    "precision_lower": 0.6,
    "average_tokens": 475,
}


@pytest.fixture
def copy(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).with_name("0.1"), tmp_path / "project")
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("source", [("--store", "store"), ("--ledger", "ledger.jsonl")])
def test_the_report_has_the_same_figures(copy, source):
    done = nm_eval("report", "--json", *source)
    # A case whose fingerprint had changed would be left out, with a warning.
    assert (done.exit_code, done.stderr) == (0, "")
    rows = {
        section["grader_version"]: [
            {key: row[key] for key in FIGURES} for row in section["candidates"]
        ]
        for section in json.loads(done.stdout)["graders"]
    }
    assert rows == {1: [FIGURES], 2: [FIGURES]}


def test_the_released_graders_give_the_stored_scores_again(copy):
    with Store(copy / "store") as store:
        results = store.results() + read_ledgers([copy / "ledger.jsonl"]).results
    graders = {grader.version: grader for grader in grading.BUILT_IN}
    assert len(results) == 16
    for result in results:
        grader = graders[result.score.grader_version]
        assert grader.grade(result.gold, result.review.gradable_findings) == result.score


def test_the_corpus_is_sound_and_its_cases_check_out(copy, tmp_path):
    assert "Checked 2 cases: no faults" in nm_eval("check").stdout
    corpus = Corpus(copy / "corpus_fixtures")
    written, captured = read_cases(corpus)
    assert read_holdout(corpus).case_ids == {captured.id} == {CAPTURED}
    assert [proposal.place for proposal in read_proposals(captured.folder)] == ["paging.py:3"]
    with closing(Worktrees(tmp_path)) as worktrees:
        for case, file, change in [(written, "calc.py", "//"), (captured, "paging.py", "size - 1")]:
            with worktrees.checkout(case) as worktree:
                assert change in (worktree.path / file).read_text()


@pytest.mark.slow
def test_a_new_run_adds_to_the_store_and_the_ledger(copy, pytester, monkeypatch):
    monkeypatch.chdir(copy)
    options = ("candidate=recorded+original", "store=store", "ledger=ledger.jsonl", "grader=1")
    run = pytester.runpytest_subprocess(*(f"--nm-eval-{option}" for option in options))
    run.assert_outcomes(passed=1, skipped=1)
    with Store(copy / "store") as store:
        assert len(store.results()) == len(read_ledgers([copy / "ledger.jsonl"]).results) == 9


@pytest.fixture
def second_versions(tmp_path, monkeypatch):
    for name in ("store-2", "ledger-2"):
        shutil.copytree(Path(__file__).with_name(name), tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("source", [("--store", "store-2"), ("--ledger", "ledger-2/ledger.jsonl")])
def test_the_second_versions_have_the_same_figures(second_versions, source):
    (section,) = json.loads(nm_eval("report", "--json", *source).stdout)["graders"]
    (row,) = section["candidates"]
    figures = ("replays", "failures", "true_positive", "false_negative", "pending")
    assert (section["grader_version"], [row[key] for key in figures]) == (4, [2, 1, 1, 3, 1])


def test_the_second_versions_keep_what_is_new_in_them(second_versions):
    first, _ = read_ledgers([second_versions / "ledger-2/ledger.jsonl"]).results
    assert first.gold[0].not_same_as[0].description == first.gold[1].description
    assert first.gold[1].raised_by == ("scripted+one",)
    shown = nm_eval("show", "split-bill", "--store", "store-2").stdout
    assert "said: reading calc.py" in shown
    assert "Its answer: out of patience" in shown


@pytest.mark.parametrize(("folder", "keys"), [("labels-3", ""), ("labels-4", "3f9a1c")])
def test_a_label_tells_the_reviews_that_it_was_made_from(folder, keys):
    assert read_labels(Path(__file__).with_name(folder))[1].made_from == keys


@pytest.fixture
def third_versions(tmp_path, monkeypatch):
    for name in ("store-3", "ledger-3"):
        shutil.copytree(Path(__file__).with_name(name), tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("source", [("--store", "store-3"), ("--ledger", "ledger-3/ledger.jsonl")])
def test_the_third_versions_have_the_same_figures(third_versions, source):
    (section,) = json.loads(nm_eval("report", "--json", *source).stdout)["graders"]
    (row,) = section["candidates"]
    assert section["grader_version"].startswith("hybrid:arbiter+one@")
    assert (row["recall"], row["recall_range"], row["unsettled"]) == (None, [0.5, 1], 1)


def test_the_third_versions_keep_verdicts_open_pairs_and_the_judges_cost(third_versions):
    lines = read_ledgers([third_versions / "ledger-3/ledger.jsonl"]).results
    with Store(third_versions / "store-3") as store:
        assert {result.score for result in store.results()} == {line.score for line in lines}
        assert [call.usage.cost_usd for call in store.charges()] == [0.01, None]
        assert store.runs()[0].graders == tuple(line.score.grader_version for line in lines[:2])
    assert [verdict.same for verdict in lines[1].score.verdicts] == [True]
    assert (len(lines[3].score.open_pairs), lines[3].is_unedited) == (1, True)
    assert "out of patience" in lines[3].score.judge_error
