import sys

import pytest
from scripted_project import words

from pytest_nm_eval import Project


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["--nm-eval-max-tokens=800", "--nm-eval-max-cost=0.8"])
def test_a_spent_budget_starts_nothing_and_the_run_resumes(project, budget):
    project.cases(6)
    result = project.run(budget, models="ab")
    assert (result.ret, project.outcomes()) == (2, ["passed"] * 8 + ["skipped"] * 4)
    assert "4 reviews not run: the budget of" in words(result)
    assert project.run(budget, "--nm-eval-resume", models="ab").ret == 2
    assert len(project.calls()) == 8
    result = project.run("--nm-eval-resume", models="ab")
    assert "4 reviews to make by 2 candidates; likely $0.40" in words(result)
    assert (result.ret, len(project.calls())) == (0, 12)
    assert [row["replays"] for row in project.rows()] == [6, 6]


@pytest.mark.slow
def test_the_overshoot_is_at_most_the_reviews_in_flight(project):
    project.cases(20)
    project.reviewer("time.sleep(0.2); answer(FOUND)")
    assert project.run("-n", "4", "--nm-eval-max-tokens=400").ret == 2
    assert 4 <= len(project.calls()) <= 7
    assert project.outcomes().count("passed") == len(project.calls())


def test_a_budget_that_cannot_be_held_is_said_before_the_second_review(project):
    project.cases(2)
    project.reviewer("print(json.dumps([FOUND]))")
    output = words(project.run("-v", "--nm-eval-max-tokens=10"))
    assert output.index("token budget cannot be held: bot+a") < output.index("::case-01")


@pytest.mark.slow
def test_a_judge_spends_from_the_budget_too(project):
    project.cases(4)
    project.reviewer("""
        if model == "judge":
            print('{"same": [[0, 0]], "usage": {"input_tokens": 400, "output_tokens": 0}}')
            sys.exit()
        answer({**FOUND, "description": "Cents vanish"})
    """)
    project.run("--nm-eval-grader=judge:bot+judge", "--nm-eval-max-tokens=500", "-n", "1")
    assert project.outcomes() == ["passed", "skipped", "skipped", "skipped"]


def test_a_price_table_holds_a_budget_in_dollars(project):
    project.cases(4)
    project.reviewer("answer(FOUND, cost_usd=None, output_tokens=1_000_000)")
    (project.path / "prices.json").write_text('{"a": {"input": 0, "output": 5}}')
    assert project.run("--nm-eval-max-cost=10", "--nm-eval-prices=prices.json").ret == 2
    assert len(project.calls()) == 2


def test_a_long_run_shows_what_is_spent_and_the_time_left(project, monkeypatch):
    project.cases(3)
    monkeypatch.setattr("pytest_nm_eval.plugin.console.PROGRESS_SECONDS", 0)
    project.run().stdout.fnmatch_lines(
        ["nm-eval: 2 of 3 done, $0.20 and 200 tokens spent, about * left"]
    )


def test_a_run_and_the_plan_command_give_one_forecast(project):
    project.cases(2)
    project.reviewer("answer(FOUND, cost_usd=1 + 2 * number)")
    project.run()
    project.run("-k", "case-01")
    command = f"bot={sys.executable} -S {project.script}"
    assert Project().plan(candidate="bot+a", command=command)["cost_usd"] == 4
    assert "likely $4.00 and 200 tokens" in words(project.run("--collect-only"))


def test_a_candidate_gets_one_warning_that_it_reports_no_dollars(project):
    project.cases(1, recorded=[])
    done = project.run("--nm-eval-candidate=recorded+original", "--nm-eval-max-cost=1", models=())
    before_summary = words(done).partition("Results under")[0]
    assert before_summary.count("the cost budget cannot be held") == 1
