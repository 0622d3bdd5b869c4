"""What the gate and `compare` say under default settings, in real runs of a scripted reviewer."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from scripted_project import words
from support import nm_eval

pytestmark = pytest.mark.slow

GATE, RECORD = "--nm-eval-baseline=base.jsonl", "--nm-eval-ledger=base.jsonl"
# The wording in the baseline that release 60a43d4 recorded, with a model-written script.
RECORDED = "floor division drops the remainder, so the shares do not add up"
TWO_STYLES = f'answer({{**FOUND, "description": {RECORDED!r} if model == "a" else "loses cents"}})'
JUDGE = """\
import json, sys
question = next(json.loads(line) for line in sys.stdin if line.startswith("{"))
with open(sys.argv[1], "a") as log:
    log.writelines(finding["description"] + "\\n" for finding in question["findings"])
print(json.dumps({"same": question["pairs"]}))
"""


@pytest.fixture
def judged(project, tmp_path):
    """The options that name a judge that agrees to every pair, and the findings that it saw."""
    script, log = tmp_path / "judge.py", tmp_path / "seen"
    script.write_text(JUDGE)
    log.touch()
    options = [f"--nm-eval-command=yes={sys.executable} -S {script} {log}", "--nm-eval-judge=yes+x"]
    return options, lambda: log.read_text().splitlines()


def kinds(project):
    (candidate,) = project.report()["nm_eval"]["gate"]["candidates"]
    return [failure["kind"] for failure in candidate["failures"]]


def compared():
    (section,) = json.loads(nm_eval("compare", "bot+a", "bot+b", "--json").stdout)["graders"]
    return section


def test_without_a_judge_two_styles_are_unsettled_and_one_style_passes(project):
    project.cases(6)
    project.reviewer(TWO_STYLES)
    project.run(RECORD)
    assert project.run(GATE, "--nm-eval-max-drop=0").ret == 0
    done = project.run(GATE, "--nm-eval-stop-early", models="b")
    assert (done.ret, kinds(project)) == (1, ["unsettled"])
    assert words(done).index("the gate may end unsettled") < words(done).index("[100%]")
    assert (compared()["verdict"], compared()["questions"]) == ("unsettled", 12)


def test_a_judge_finds_two_styles_level_and_is_not_asked_about_the_baseline(project, judged):
    options, seen = judged
    project.cases(6)
    project.reviewer(TWO_STYLES)
    project.run(RECORD, *options, models="a")
    shutil.rmtree(project.store)
    earlier = len(seen())
    assert project.run(GATE, "--nm-eval-max-drop=0", options[0], models="b").ret == 0
    assert set(seen()[earlier:]) == {"loses cents"}
    project.run(options[0], models="a")
    assert (compared()["verdict"], compared()["recall"]["difference"]) == ("inconclusive", 0)


@pytest.mark.parametrize(
    ("reviewer", "grader", "expected"),
    [
        (TWO_STYLES, "default", []),
        ("answer()", "default", ["unsettled"]),
        ("answer()", "4", ["recall_drop"]),
        ("answer(FOUND)", "judge", []),
        ("answer()", "judge", ["recall_drop"]),
    ],
)
def test_a_baseline_of_the_last_release_still_gates(project, judged, reviewer, grader, expected):
    project.cases(6)
    project.reviewer(reviewer)
    shutil.copy(Path(__file__).with_name("baseline-60a43d4.jsonl"), project.path / "base.jsonl")
    options = {"default": [], "4": ["--nm-eval-grader=4"], "judge": judged[0]}[grader]
    assert (project.run(GATE, *options).ret, kinds(project)) == (len(expected), expected)


def lose_labels(case):
    (case / "labels.json").unlink()


def edit_intent(case):
    (case / "manifest.json").write_text(json.dumps({"version": 2, "id": case.name, "intent": "x"}))


@pytest.mark.parametrize(
    ("spoil", "count"), [(lose_labels, 11), (edit_intent, 6), (shutil.rmtree, 3)]
)
def test_a_corpus_that_lost_over_a_fifth_is_refused_before_any_review(project, spoil, count):
    project.cases(12)
    project.run(RECORD)
    for number in range(count):
        spoil(project.corpus / f"cases/case-{number:02}")
    done = project.run(GATE, "--nm-eval-max-drop=0")
    assert (done.ret, len(project.calls())) == (4, 12)
    assert f"{count} of its 12 labeled cases cannot be compared" in words(done)
    if spoil is not edit_intent:
        assert all(f"case-{n:02}: drops-remainder" in words(done) for n in range(count))


def test_three_cases_are_refused_before_any_review(project):
    project.cases(3)
    project.run(RECORD)
    done = project.run(GATE)
    assert (done.ret, len(project.calls()), "too few to test" in words(done)) == (4, 3, True)
    assert project.run(GATE, "--nm-eval-fail-under=recall=0.8").ret == 0


NOISY = """\
import random
rng = random.Random(f"{number} {flag('second')}")
bugs = [f"{noun} is wrong" for noun in ("rounding", "currency", "overflow", "sign", "locale")]
found = [{"file": "calc.py", "line": 1, "description": b} for b in bugs if rng.random() < 0.6]
answer(*found, *[FOUND] * flag("labeled"))
"""


@pytest.mark.parametrize("labeled", [True, False])
def test_accepting_the_baselines_findings_does_not_fail_the_same_reviewer(project, labeled):
    project.cases(12, **({} if labeled else {"gold": None}))
    if labeled:
        (project.path / "labeled").touch()
    project.reviewer(NOISY)
    project.run(RECORD)
    rows = json.loads(nm_eval("adjudicate", "--json").stdout)["pending"]
    answers = project.path / "answers.json"
    answers.write_text(json.dumps([{"id": row["id"], "answer": "real"} for row in rows]))
    assert nm_eval("adjudicate", "--apply", answers).exit_code == 0
    (project.path / "second").touch()
    done = project.run(GATE)
    assert (done.ret, kinds(project)) == (0, [])
    assert "made from one side's own findings left out" in words(done)
    project.reviewer("answer()")
    assert (project.run(GATE).ret, kinds(project)) == (1, ["recall_drop"])
