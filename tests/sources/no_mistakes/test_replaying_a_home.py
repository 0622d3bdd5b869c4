import json
import shutil

import pytest
from support import snapshot

from pytest_nm_eval.model.score import COUNTS

pytestmark = pytest.mark.usefixtures("_imported")

RECORDED = ("--nm-eval-candidate=recorded+original", "--nm-eval-grader=1")


def replay(pytester, *options):
    """Run the recorded reviews; return pytest's result and each case's user properties."""
    report = pytester.path / "report.json"
    result = pytester.runpytest_inprocess(
        *RECORDED, "--json-report", f"--json-report-file={report}", *options
    )
    items = [
        {key: value for pair in item["user_properties"] for key, value in pair.items()}
        for item in json.loads(report.read_text())["tests"]
    ]
    return result, {item["case_id"]: item for item in items}


def counts(scores):
    return {case: [score[name] for name in COUNTS] for case, score in scores.items()}


def self_scores(reference):
    return counts({case["id"]: case["self_score"] for case in reference.cases.values()})


@pytest.mark.slow
def test_captured_cases_give_their_self_scores_once_the_home_is_gone(pytester, captured, reference):
    ingested = reference.data["ingested_misses"]
    for miss in ingested["findings"]:
        captured("miss", "ingest", ingested["run_id"], "--finding", json.dumps(miss))
    shutil.rmtree(captured.home)

    result, items = replay(pytester, f"--nm-eval-corpus={captured.corpus}")

    assert result.ret == pytest.ExitCode.OK
    expected = self_scores(reference)
    # The finding that a later round fixed is unmatched here, and a false positive there.
    expected[reference.case_id("auto-then-user-fix#1")][-3:] = [0, 0, 1]
    assert counts(items) == expected


@pytest.mark.slow
def test_a_home_replays_in_place_and_no_byte_of_it_changes(
    pytester, nm_home, reference, monkeypatch
):
    monkeypatch.setenv("NM_HOME", str(nm_home))
    before = snapshot(nm_home)

    result, items = replay(pytester)

    assert result.parseoutcomes()["pending"] == 10
    assert len(items) == 22
    assert counts(items) == self_scores(reference)
    assert snapshot(nm_home) == before


@pytest.mark.parametrize(
    ("options", "name", "in_place"),
    [
        (["--nm-eval-cases=diversified"], "diversified", True),
        (["--nm-eval-cases=diversified"], "diversified", False),
        (["--nm-eval-cases=tune"], "tune", False),
        (["-k", "set[tune]"], "tune", True),
    ],
)
def test_a_set_selects_its_cases_without_touching_the_pins(
    pytester, imported, reference, options, name, in_place
):
    corpus = imported.home / "eval" if in_place else imported.corpus
    before = snapshot(corpus)

    listed = pytester.runpytest(*RECORDED, f"--nm-eval-corpus={corpus}", "--co", "-q", *options)

    selected = [case for case in reference.data["sets"]["all"] if case in listed.stdout.str()]
    assert selected == reference.data["sets"]["from_stored_pins"]["3"][name]
    assert snapshot(corpus) == before
