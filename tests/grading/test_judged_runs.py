"""A judge from end to end: a run, `compare`, `regrade`, and a ledger of an earlier release."""

import json
from pathlib import Path

import pytest
from scripted_project import words
from support import nm_eval

# The candidates `terse` and `long` name the same bug. The judge accepts any mention of cents.
SCRIPT = """
    if model == "judge":
        asked = json.loads(next(line for line in prompt.splitlines() if line.startswith("{")))
        same = [p for p in asked["pairs"] if "ents" in asked["findings"][p[1]]["description"]]
        print("No idea." if flag("broken") else json.dumps({"same": same}))
        sys.exit()
    long = f"Cents are lost, since {FOUND['description']}."
    answer({**FOUND, "description": "Cents vanish." if model == "terse" else long})
"""


@pytest.fixture
def reviewed(project):
    project.cases(8)
    project.reviewer(SCRIPT)
    project.run(models=("terse", "long"))
    return project


def judge_options(project):
    return "--judge=bot+judge", project.args()[0].replace("nm-eval-", "")


@pytest.mark.slow
def test_the_same_bugs_in_other_words_are_never_told_apart(reviewed):
    def compared(*options):
        return words(nm_eval("compare", "bot+terse", "bot+long", *options).stdout).lower()

    assert "verdict: adopt" in compared("--grader=4")
    assert "unsettled" in compared()
    assert "verdict: adopt" not in compared() + compared(*judge_options(reviewed))
    done = nm_eval("regrade", "--json", *judge_options(reviewed))
    rows = json.loads(done.stdout)["graders"][0]["candidates"]
    assert [row["recall"] for row in rows] == [1, 1]


@pytest.mark.slow
def test_regrade_fails_while_its_judge_does(reviewed):
    (reviewed.path / "broken").touch()
    failed = nm_eval("regrade", *judge_options(reviewed))
    assert failed.exit_code == 1
    assert "the judge failed" in words(failed.stdout)
    (reviewed.path / "broken").unlink()
    assert nm_eval("regrade", *judge_options(reviewed)).exit_code == 0


def test_ledgers_that_an_earlier_hybrid_scored_keep_their_scores_and_gate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    baseline, run = sorted(Path(__file__).parent.glob("hybrid-60a43d4-*.jsonl"))
    done = nm_eval("gate", "--baseline", baseline, "--ledger", run, "--max-drop=0")
    assert done.exit_code == 0
    assert "grader hybrid:j+m@ccd2ce3b" in done.stdout
    assert "recall 75.0% -> 75.0%" in done.stdout
