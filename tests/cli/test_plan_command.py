"""`nm-eval plan`."""

import json
import sys

import pytest
from scripted_project import words
from support import nm_eval

from pytest_nm_eval import Project
from pytest_nm_eval.corpus.proposals import Proposal, write_proposals


def command(project):
    return f"bot={sys.executable} -S {project.script}"


def plan(project, *args, candidate="bot+a"):
    done = nm_eval("plan", "--command", command(project), "--candidate", candidate, *args)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout) if "--json" in args else words(done.stdout)


def grow(project, number, lines):
    with (project.corpus / f"cases/case-{number:02}/change.patch").open("a") as patch:
        patch.write("diff --git a/new.py b/new.py\nnew file mode 100644\n--- /dev/null\n")
        patch.write(f"+++ b/new.py\n@@ -0,0 +1,{lines} @@\n" + "+step()\n" * lines)


def test_a_new_candidate_has_no_cost_but_a_way_out_and_nothing_is_spent(project):
    project.cases(30)
    project.cases(2, gold=None, start=30)
    found = plan(project, "--repeats", 2, "--candidate", "control+echo", "--drop", 10, "--json")
    assert (found["reviews"], found["cost_usd"], found["recall"]) == (128, None, None)
    assert 0.2 < found["detectable_drop"] < 0.3
    assert found["cases_needed"] > 100
    text = plan(project, candidate="claude+opus")
    assert "--pilot" in text
    assert "the judge claude+opus, 30 calls" in text
    assert "$" not in text
    assert (project.calls(), project.store.exists()) == ([], False)


def test_only_the_reviews_that_a_run_would_make_count(project):
    project.cases(2, recorded=[])
    project.cases(2, gold=None, start=2)
    write_proposals(project.corpus / "cases/case-03", [Proposal(id="a", rejected=True)])
    assert plan(project, "--json")["reviews"] == 3
    assert plan(project, "--cases", "labeled", "--json")["reviews"] == 2
    recorded = plan(project, "--json", candidate="recorded+original")
    assert (recorded["reviews"], recorded["cost_usd"]) == (2, 0)


def test_too_few_cases_detect_nothing(project):
    project.cases(3)
    assert plan(project, "--json")["detectable_drop"] is None
    assert "cannot reliably detect any drop" in plan(project)


def test_a_price_gives_a_guess_that_grows_with_the_cases(project):
    project.cases(2)
    (project.path / "prices.json").write_text('{"a": {"input": 1, "output": 10}}')
    small = plan(project, "--prices", "prices.json", "--json")["cost_usd"]
    assert small == pytest.approx(0.1, abs=0.001)
    grow(project, 0, 5000)
    assert plan(project, "--prices", "prices.json", "--json")["cost_usd"] > small + 0.009
    assert "a rough guess from the cases' sizes" in plan(project, "--prices", "prices.json")


@pytest.mark.slow
def test_earlier_reviews_give_the_cost_with_the_judge_and_the_recall(project):
    project.cases(10)
    project.reviewer("""
        if model == "judge":
            print(json.dumps({"same": [[0, 0]], "usage": {"cost_usd": 0.02}}))
            sys.exit()
        answer(*[{**FOUND, "description": "cents go missing %d" % number}][:number % 2])
    """)
    project.run("--nm-eval-judge=bot+judge")
    project.cases(5, start=10)
    found = plan(project, "--repeats", 2, "--json")
    assert [part["cost_usd"] for part in found["costs"]] == pytest.approx([3, 0.6])
    assert (found["cost_usd"], found["recall"]) == pytest.approx((3.6, 0.5))
    assert Project().plan(candidate="bot+a", command=command(project), repeats=2) == found
    assert plan(project, "--judge", "none", "--json")["cost_usd"] == pytest.approx(1.5)
    assert plan(project, "--judge", "bot+other", "--json")["cost_usd"] is None
    assert "reviews of the same model" in plan(project, candidate="bot,model=a,prompt=new.md")


@pytest.mark.slow
def test_a_pilot_reviews_three_cases_and_scales_by_size(project):
    project.cases(6)
    for number in range(6):
        grow(project, number, 100 * (number + 1))
    project.reviewer("answer(FOUND, cost_usd=1 + number)")
    with (project.path / "tox.ini").open("a") as ini:
        ini.write("\nnm_eval_baseline = none.jsonl\nnm_eval_ledger = all.jsonl\n")
        ini.write("nm_eval_max_drop = 0.1\n")
    found = plan(project, "--pilot", "--repeats", 2, "--json")
    assert sorted(call["number"] for call in project.calls()) == [1, 3, 5]
    assert found["cost_usd"] == pytest.approx(2 * 21, rel=0.1)
    assert not (project.path / "all.jsonl").exists()


@pytest.mark.parametrize(
    "args",
    [
        (),
        ("--candidate", "nobody+a"),
        *(("--candidate", "ruff+default", "--drop", drop) for drop in ("0.1", "nan", "101")),
    ],
)
def test_bad_input_is_refused(project, args):
    project.cases(1)
    assert nm_eval("plan", *args).exit_code == 4
