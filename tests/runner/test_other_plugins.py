import shutil

import pytest
from scripted_project import words
from support import PROJECT


@pytest.mark.parametrize(
    "args",
    [
        ["-p", "no:xdist"],
        ["-p", "no:cacheprovider"],
        ["--strict-markers", "--strict-config", "-W", "error"],
        ["-W", "error", "-n", "2"],
        ["--cov=.", "--cov-report=", "-n", "2"],
        ["-n", "2", "--dist=loadfile"],
        ["-n", "2", "--dist=worksteal"],
    ],
    ids=" ".join,
)
def test_common_options_change_nothing(project, args):
    project.cases(2)
    project.cases(1, None, start=2)
    result = project.run("-o", "addopts=", *args)
    assert (result.ret, result.parseoutcomes()) == (0, {"passed": 2, "pending": 1})


def test_shuffling_leaves_the_plan_in_order(project):
    project.cases(4)
    result = project.run("-o", "addopts=", "--randomly-seed=7", models="ab")
    assert "--randomly-seed=7" in words(result)
    order = [(call["number"], call["model"]) for call in project.calls()]
    assert order == [(number, model) for number in range(4) for model in "ab"]


def test_exitfirst_and_last_failed(project):
    project.cases(4)
    project.reviewer('answer(FOUND, status=int(number == 1 and first_time("broke")))')
    stopped = project.run("-x")
    assert (stopped.ret, project.outcomes()) == (1, ["passed", "failed"])
    assert "2 reviews not run" in words(stopped)
    assert project.run("--lf").ret == 0
    assert [call["number"] for call in project.calls()] == [0, 1, 1]


def test_the_fixtures_of_ordinary_tests_never_run_for_a_review(project):
    project.cases(1)
    project.pytester.makeconftest("""
        import pytest
        @pytest.fixture(autouse=True)
        def database():
            raise RuntimeError("no database here")
    """)
    project.run().assert_outcomes(passed=1)


def test_a_plugin_that_breaks_costs_no_review(project):
    project.cases(2)
    project.pytester.makeconftest("""
        from pytest_nm_eval import Agent
        class Broken(Agent):
            name = "broken"
            def ask(self, request):
                raise KeyError("oops")
        def pytest_nm_eval_agents():
            return [Broken()]
        def pytest_nm_eval_result(result):
            raise KeyError("oops")
    """)
    result = project.run("--nm-eval-candidate=broken+x")
    assert project.outcomes() == ["passed", "failed"] * 2
    assert "the agent broken broke: KeyError" in words(result)
    assert words(result).count("pytest_nm_eval_result failed") == 1


def test_the_example_plugin_on_workers(project):
    project.cases(2)
    shutil.copy(PROJECT / "docs/examples/plugin/nm_eval_example.py", project.path / "conftest.py")
    graders = ("--nm-eval-grader=same-file-1", "--nm-eval-grader=3")
    project.run("--nm-eval-candidate=nervous+any", *graders, "-n", "2", models=())
    assert project.outcomes() == ["passed", "passed"]
    watched = sorted((project.path / "found.log").read_text().splitlines())
    assert watched == ["case-00 0", "case-00 1", "case-01 0", "case-01 1"]
