"""Which judge a run or a command takes, and when it pays for one."""

import json
import re
import sys

import pytest
from scripted_project import words
from support import BUG, FOUND, nm_eval

from pytest_nm_eval import Project
from pytest_nm_eval.agents.openai import OpenAI
from pytest_nm_eval.execution.agent import Reply

REWORDED = {**FOUND, "description": "pennies vanish"}
AGREEING_JUDGE = """\
import json, os, sys
question = next(json.loads(line) for line in sys.stdin if line.startswith("{"))
with open(LOG, "a") as log:
    log.write(os.environ["NM_EVAL_MODEL"] + "\\n")
print(json.dumps({"same": question["pairs"], "usage": {"cost_usd": 1.0}}))
"""


@pytest.fixture
def asked(project, tmp_path):
    """Define the command `yes` in the ini file. Calling this lists the models that it ran as."""
    log, script = tmp_path / "asked", tmp_path / "yes.py"
    log.touch()
    script.write_text(f"LOG = {str(log)!r}\n{AGREEING_JUDGE}")
    configure(project, f"nm_eval_command = yes={sys.executable} -S {script}")
    project.cases(1)
    project.reviewer('answer({**FOUND, "description": f"pennies vanish, says {model}"})')
    return lambda: log.read_text().split()


@pytest.fixture
def model_requests(monkeypatch):
    """The built-in agent `openai` answers in this process, as a reviewer and as a judge."""
    requests = []

    def ask(_, request):
        requests.append(request)
        is_judge = "same" in request.schema["properties"]
        return Reply(
            answer=json.dumps({"same": [[0, 0]]} if is_judge else {"findings": [REWORDED]})
        )

    monkeypatch.setattr(OpenAI, "check", lambda *_: None)
    monkeypatch.setattr(OpenAI, "ask", ask)
    return requests


def configure(project, line):
    with (project.path / "tox.ini").open("a") as ini:
        ini.write(f"\n{line}")


def grader(name):
    return str(name).partition("@")[0]


def graders(report):
    return [grader(section["grader_version"]) for section in report["graders"]]


def run_graders(project, *args, **options):
    project.run(*args, **options)
    return graders(project.report()["nm_eval"])


def printed(*args):
    return json.loads(nm_eval(*args, "--json").stdout)


def recalls(report):
    return {
        grader(section["grader_version"]): {
            row["candidate"]: row["recall"] for row in section["candidates"]
        }
        for section in report["graders"]
    }


def test_without_a_model_there_is_no_judge_and_the_item_is_pending(project, asked):
    result = project.run()
    assert (result.ret, "no judge" in words(result)) == (0, True)
    assert (graders(project.report()["nm_eval"]), project.outcomes()) == (["5"], ["pending"])
    assert asked() == []


@pytest.mark.slow
def test_the_option_names_the_judge_and_the_next_run_keeps_it(project, asked):
    assert "the judge is yes+x" in words(project.run("--nm-eval-judge=yes+x"))
    assert project.outcomes() == ["passed"]
    assert "the judge is yes+x, as in the last run" in words(project.run(models="b"))
    assert (project.outcomes(), asked()) == (["passed"], ["x", "x"])
    assert run_graders(project, "--nm-eval-judge= None", models="c") == ["5"]
    assert (run_graders(project, models="d"), asked()) == (["5"], ["x", "x"])


def test_the_first_built_in_model_judges_without_its_prompt(project, asked, model_requests):
    (project.path / "own.md").write_text("Think of pennies.")
    models = ["openai,model=m,effort=low,prompt=own.md", "openai+n"]
    found = run_graders(project, *(f"--nm-eval-candidate={model}" for model in models))
    assert (found, project.outcomes()) == (["hybrid:openai+m+low"], ["passed"] * 3)
    questions = [r for r in model_requests if "same" in r.schema["properties"]]
    assert {(r.candidate.name, "Think of" in r.prompt) for r in questions} == {
        ("openai+m+low", False)
    }


@pytest.mark.slow
def test_a_named_grader_pays_for_no_judge(project, asked, model_requests):
    project.run("--nm-eval-judge=yes+x")
    configure(project, "nm_eval_grader = 4")
    assert run_graders(project, "--nm-eval-candidate=openai+m", models="b") == ["4"]
    assert "yes+y is not asked" in words(project.run("--nm-eval-judge=yes+y"))
    assert (asked(), len(model_requests)) == (["x"], 1)


@pytest.mark.parametrize(
    "judge", ["none --nm-eval-grader=hybrid:yes+x", "ruff+default", "nobody+x"]
)
def test_a_judge_that_cannot_be_meant_is_refused_before_any_review(project, asked, judge):
    result = project.run(*f"--nm-eval-judge={judge}".split())
    assert (result.ret, project.calls(), asked()) == (4, [], [])


@pytest.mark.slow
def test_the_baseline_outranks_the_last_run_and_costs_nothing(project, asked):
    project.run("--nm-eval-judge=yes+x", "--nm-eval-ledger=base.jsonl", "--nm-eval-store=other")
    project.run("--nm-eval-judge=yes+y")
    result = project.run("--nm-eval-baseline=base.jsonl", "--nm-eval-max-drop=0")
    assert "the judge is yes+x, as in the baseline" in words(result)
    assert (result.ret, asked()) == (0, ["x", "y"])


@pytest.mark.parametrize(
    "judge", ["touch+x", "yes+$(touch${IFS}x)", "yes,model=x,prompt=/etc/passwd"]
)
def test_a_baseline_can_name_a_judge_but_not_define_one(project, asked, judge):
    project.run("--nm-eval-judge=yes+x", "--nm-eval-ledger=base.jsonl")
    baseline = project.path / "base.jsonl"
    baseline.write_text(baseline.read_text().replace("hybrid:yes+x", f"hybrid:{judge}"))
    result = project.run("--nm-eval-baseline=base.jsonl", "--nm-eval-max-drop=0")
    assert "the judge of the baseline" in words(result)
    assert (result.ret, len(project.calls()), asked()) == (4, 1, ["x"])


@pytest.mark.slow
def test_a_last_judge_that_is_gone_is_passed_over_aloud(project, asked, tmp_path):
    project.run(
        f"--nm-eval-command=once={sys.executable} {tmp_path}/yes.py", "--nm-eval-judge=once+x"
    )
    assert "the judge of the last run, once+x, cannot be used" in words(project.run())
    assert graders(project.report()["nm_eval"]) == ["5"]


@pytest.mark.slow
def test_the_estimate_and_the_budget_include_the_judge(project, asked):
    first = words(project.run("--nm-eval-judge=yes+x"))
    assert "1 review to make by 1 candidate, and up to 1 call to the judge" in first
    project.cases(2, start=1, gold=[{**BUG, "description": "share loses a remainder"}])
    assert "likely $3.30" in words(project.run("--collect-only"))
    result = project.run("--nm-eval-max-cost=1", "-k", "not case-00")
    assert (result.ret, len(project.calls())) == (2, 2)


@pytest.mark.slow
def test_workers_take_the_judge_that_the_controller_chose(project, asked):
    project.run("--nm-eval-judge=yes+x")
    assert run_graders(project, "-n", "2", models="bc") == ["hybrid:yes+x"]
    assert (project.outcomes(), asked()) == (["passed"] * 2, ["x"] * 3)
    assert project.report()["nm_eval"]["judges"][0]["calls"] == 2


@pytest.mark.slow
def test_reading_a_mixed_store_spends_nothing_and_compares_under_one_grader(project, asked):
    project.run("--nm-eval-grader=4", models="a")
    project.run(models="b")
    project.run("--nm-eval-judge=yes+x", models="c")
    configure(project, "nm_eval_max_cost = 100")
    assert recalls(printed("report")) == {
        "4": {"bot+a": 0},
        "hybrid:yes+x": {"bot+a": None, "bot+b": None, "bot+c": 1},
    }
    assert graders(printed("compare", "bot+a", "bot+c")) == ["hybrid:yes+x"]
    assert graders(printed("compare", "bot+a", "bot+b")) == ["5"]
    configure(project, "nm_eval_judge = yes+x")
    assert graders(printed("report")) == ["hybrid:yes+x"]
    assert asked() == ["x"]


def test_word_matching_decides_only_where_it_was_asked_for(project, asked):
    project.run("--nm-eval-grader=4", "--nm-eval-ledger=out.jsonl", models="ab")
    compare = ["compare", "bot+a", "bot+b", "--ledger", "out.jsonl"]
    assert graders(printed(*compare)) == ["4"]
    assert "by their words" not in nm_eval("report", "--ledger", "out.jsonl").stdout
    # As written when grader 4 was the default.
    ledger = project.path / "out.jsonl"
    ledger.write_text(re.sub(r'("brief_fingerprint": "\w+)-\w+', r"\1", ledger.read_text()))
    assert graders(printed(*compare)) == ["5"]
    assert graders(printed(*compare, "--grader", "4")) == ["4"]
    assert graders(printed("report", "--ledger", "out.jsonl")) == ["4"]
    assert "No verdict: an earlier release" in nm_eval("report", "--ledger", "out.jsonl").stdout


@pytest.mark.slow
def test_a_typed_judge_is_asked_about_the_two_sides_alone_and_only_once(project, asked):
    project.run(models="abc")
    paid = printed("compare", "bot+a", "bot+b", "--judge", "yes+x")
    assert (graders(paid), asked()) == (["hybrid:yes+x"], ["x", "x"])
    assert any("2 calls" in note for note in paid["notes"])
    assert printed("compare", "bot+a", "bot+b")["graders"] == paid["graders"]
    assert recalls(Project().report(judge="yes+x")) == {
        "hybrid:yes+x": {"bot+a": 1, "bot+b": 1, "bot+c": 1}
    }
    assert len(asked()) == 3
    assert graders(printed("report", "--judge", "none")) == ["5"]


@pytest.mark.parametrize("first", [[], ["regrade", "--judge", "yes+x"]], ids=["typed", "regraded"])
def test_a_judge_settles_a_gate_that_was_unsettled(project, asked, first):
    project.run(models="b")
    project.run()
    floor = ["gate", "--fail-under", "recall=1"]
    assert nm_eval(*floor).exit_code == 1
    if first:
        nm_eval(*first)
    assert nm_eval(*floor, *([] if first else ["--judge", "yes+x"])).exit_code == 0
    assert len(asked()) == (2 if first else 1)


def test_score_takes_the_same_judge(project, asked):
    line = json.dumps({"gold": [BUG], "findings": [REWORDED]})

    def score(*args):
        done = nm_eval("score", "-", *args, stdin=line)
        own = json.loads(done.stdout)
        return grader(own["grader_version"]), own["true_positive"], done.stderr

    assert score() == ("5", 0, "")
    assert score("--judge", "yes+x") == ("hybrid:yes+x", 1, "")
    project.run("--nm-eval-judge=yes+y")
    name, found, said = score()
    assert (name, found, "the judge is yes+y, as in the last run" in said) == (
        "hybrid:yes+y",
        1,
        True,
    )
    assert score("--judge", "none")[:2] == ("5", 0)


def test_a_report_says_when_its_common_grader_lacked_the_change(project, asked):
    project.run("--nm-eval-grader=2", "--nm-eval-ledger=out.jsonl", models="a")
    ledger = project.path / "out.jsonl"
    line = json.loads(ledger.read_text())
    line.pop("echo", None)
    ledger.write_text(json.dumps(line) + "\n")
    project.run("--nm-eval-ledger=out.jsonl", models="b")
    project.corpus.rename(project.path / "elsewhere")
    report = printed("report", "--ledger", "out.jsonl")
    assert "5" in graders(report)
    assert any("1 case scored without the change" in note for note in report["notes"])
