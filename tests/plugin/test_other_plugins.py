import shutil

import pytest
from scripted_project import words
from support import PROJECT


@pytest.mark.parametrize(
    "args",
    [
        ["-p", "no:xdist"],
        ["-p", "no:cacheprovider"],
        ["-p", "no:tmpdir"],
        ["--strict-markers", "--strict-config", "-W", "error"],
        pytest.param(["-W", "error", "-n", "2"], marks=pytest.mark.slow),
        pytest.param(["--cov=.", "--cov-report=", "-n", "2"], marks=pytest.mark.slow),
        pytest.param(["-n", "2", "--dist=loadfile"], marks=pytest.mark.slow),
        pytest.param(["-n", "2", "--dist=worksteal", "-p", "no:tmpdir"], marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def test_common_options_change_nothing(project, args):
    project.cases(2)
    project.cases(1, None, start=2)
    run = project.run_apart if "-n" in args else project.run
    result = run("-o", "addopts=--assert=plain", *args)
    assert (result.ret, result.parseoutcomes()) == (0, {"passed": 2, "pending": 1})


@pytest.mark.slow
def test_groups_may_rename_the_items(project):
    project.cases(2)
    project.pytester.makeconftest("""
        import pytest
        def pytest_itemcollected(item):
            item.add_marker(pytest.mark.xdist_group(item.name[:7]))
    """)
    result = project.run("-n", "1", "--dist=loadgroup", "--nm-eval-fail-under=recall=1")
    assert (result.ret, "2 reviews to make" in words(result)) == (0, True)
    assert (project.outcomes(), project.rows()[0]["recall"]) == (["passed"] * 2, 1)


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_the_time_limit_of_tests_is_not_that_of_reviews(project, method):
    project.cases(1)
    project.reviewer("time.sleep(0.2); answer(FOUND)")
    limits = ["--timeout=0.05", f"--timeout-method={method}"]
    assert (project.run(*limits).ret, project.outcomes()) == (0, ["passed"])


@pytest.mark.slow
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
    retried = project.run("--lf")
    assert (retried.ret, "2 reviews not run" in words(retried)) == (0, True)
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


@pytest.mark.slow
def test_the_example_plugin_on_workers(project):
    project.cases(2)
    shutil.copy(PROJECT / "docs/examples/plugin/nm_eval_example.py", project.path / "conftest.py")
    graders = ("--nm-eval-grader=same-file-1", "--nm-eval-grader=3")
    project.run("--nm-eval-candidate=nervous+any", *graders, "-n", "2", models=())
    assert project.outcomes() == ["passed", "passed"]
    watched = sorted((project.path / "found.log").read_text().splitlines())
    assert watched == ["case-00 0", "case-00 1", "case-01 0", "case-01 1"]
