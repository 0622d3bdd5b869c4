import json
import resource
import sqlite3
from collections import Counter
from pathlib import Path

import pytest
from long_runs import ledger, stored
from scripted_project import is_alive, wait_until, words
from support import nm_eval


@pytest.mark.slow
def test_a_transient_error_is_retried_afresh_and_every_try_is_paid(project):
    project.cases(1)
    project.reviewer('answer(FOUND, status=75 if first_time("busy") else 0)')
    assert project.run().ret == 0
    first, second = project.calls()
    assert first["cwd"] != second["cwd"]
    assert not Path(first["cwd"]).exists()
    (item,) = project.items().values()
    assert (item["input_tokens"], item["cost_usd"]) == (160, 0.2)


@pytest.mark.slow
def test_no_retry_starts_on_a_spent_budget_and_the_try_is_not_forgotten(project):
    project.cases(1)
    project.reviewer('answer(FOUND, status=75 if first_time("busy") else 0)')
    project.run("--nm-eval-max-tokens=100")
    assert (project.outcomes(), len(project.calls())) == (["failed"], 1)
    project.run("--nm-eval-resume")
    assert [(r.status, r.tries, r.usage.tokens) for r in stored(project)] == [("completed", 2, 200)]


@pytest.mark.slow
def test_no_room_for_a_worktree_is_not_held_against_the_candidate(project):
    project.cases(3)
    project.pytester.makeconftest("""
        import errno, os
        from pytest_nm_eval.execution.worktree import Worktrees
        def full(*args, **options):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        def pytest_runtest_setup(item):
            if "case-01" in item.name:
                Worktrees._populate = full
    """)
    result = project.run("-n", "1")
    assert (result.ret, project.outcomes()) == (2, ["passed", "skipped", "skipped"])
    assert "2 reviews not run: there is no room for a worktree" in words(result)


def test_a_judge_without_credit_is_asked_once_and_the_run_can_be_finished(project):
    project.cases(2)
    project.reviewer("""
        if model == "judge":
            print('{"same": [[0, 0]]}')
            sys.exit(0 if flag("credit") else 77)
        answer({**FOUND, "description": "Cents vanish"})
    """)
    judged = ("--nm-eval-grader=judge:bot+judge", "--nm-eval-ledger=out.jsonl")
    result = project.run(*judged)
    assert (result.ret, "the judge failed" in words(result)) == (1, True)
    assert project.outcomes() == ["pending", "pending"]
    assert [call["model"] for call in project.calls()] == ["a", "judge", "a"]
    (project.path / "credit").touch()
    project.run(*judged, "--nm-eval-resume")
    report = json.loads(nm_eval("report", "--json", "--ledger", "out.jsonl").stdout)
    assert report["graders"][0]["candidates"][0]["true_positive"] == 2


@pytest.mark.slow
def test_a_refused_replacement_worker_costs_no_other_review(project):
    project.cases(6)
    project.pytester.makeconftest("""
        def pytest_xdist_node_collection_finished(node):
            if node.gateway.id == "gw2":
                (node.config.rootpath / "replaced").touch()
    """)
    project.reviewer("""
        if number == 0:
            os.remove(HOME + "/corpus_fixtures/cases/case-04/labels.json")
            os.kill(int(subprocess.getoutput(f"ps -o ppid= -p {os.getppid()}")), 9)
        while not flag("replaced"):
            time.sleep(0.01)
        answer(FOUND)
    """)
    result = project.run("-n", "2")
    assert (result.ret, project.outcomes()) == (1, ["failed"] + ["passed"] * 5)
    assert "worker gw2 is refused" in words(result)


@pytest.mark.slow
def test_retries_run_out(project):
    project.cases(1)
    project.reviewer("answer(status=75)")
    assert "after 2 tries" in words(project.run("--nm-eval-retries=1"))
    assert (project.outcomes(), len(project.calls())) == (["failed"], 2)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "most"), [("0", 1), ("2", 2)])
def test_a_fatal_error_stops_that_candidate_alone(project, workers, most):
    project.cases(5)
    project.reviewer("""
        if model == "a":
            print("no credit left", file=sys.stderr)
            sys.exit(77)
        answer(FOUND)
    """)
    result = project.run("-n", workers, models="ab")
    calls = Counter(call["model"] for call in project.calls())
    assert (result.ret, calls["b"]) == (1, 5)
    assert 1 <= calls["a"] <= most
    assert words(result).count("bot+a was stopped: bot exited with status 77: no credit") == 1


@pytest.mark.slow
def test_a_dead_worker_costs_one_failed_item_and_no_report(project):
    project.cases(6)
    project.pytester.makeconftest("""
        import os
        def pytest_configure():
            os.environ["WORKER_PID"] = str(os.getpid())
    """)
    project.reviewer("""
        if number == 2 and first_time("killed"):
            os.kill(int(os.environ["WORKER_PID"]), 9)
            time.sleep(300)
        answer(FOUND)
    """)
    outputs = ("--junitxml=junit.xml", "--nm-eval-ledger=out.jsonl", "--nm-eval-html=out.html")
    result = project.run("-n", "2", *outputs)
    assert (result.ret, result.parseoutcomes()) == (1, {"passed": 5, "failed": 1})
    lost = project.items()["case-02[bot+a-r1]"]
    assert (lost["outcome"], lost["status"], lost["false_negative"]) == ("failed", "failed", 1)
    assert (project.rows()[0]["failures"], len(ledger(project))) == (1, 6)
    assert 'errors="0" failures="1"' in (project.path / "junit.xml").read_text()
    assert (project.path / "out.html").exists()
    wait_until(lambda: not any(is_alive(call["pid"]) for call in project.calls()))
    assert project.run("--nm-eval-resume").ret == 0
    assert len(project.calls()) == 7


@pytest.mark.slow
def test_a_locked_store_stops_the_run_and_loses_no_review(project):
    project.cases(4)
    impatient = project.pytester.makeconftest(
        "from pytest_nm_eval.store import sqlite; sqlite._LOCK_WAIT_SECONDS = 0.2"
    )
    project.reviewer("""
        while number == 1 and not flag("locked"):
            time.sleep(0.01)
        answer(FOUND)
    """)
    run = project.start()
    wait_until(lambda: len(project.calls()) == 2)
    other = sqlite3.connect(project.store / "results.sqlite")
    other.execute("BEGIN EXCLUSIVE")
    (project.path / "locked").touch()
    output = run.communicate(timeout=120)[0]
    other.close()
    impatient.unlink()  # the next run is in this process, and later tests would keep the patch
    assert (run.returncode, len(project.calls())) == (2, 2)
    assert "database is locked" in words(output)
    assert "Traceback" not in output
    assert project.run("--nm-eval-resume").ret == 0
    assert (len(project.calls()), len(stored(project))) == (4, 4)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_store_that_cannot_grow_loses_no_review(project):
    project.cases(4)
    project.reviewer("""
        while number == 1 and not flag("full"):
            time.sleep(0.01)
        answer(FOUND)
    """)
    run = project.start("--json-report-omit=collectors", "--json-report-summary")
    wait_until(lambda: len(project.calls()) == 2)
    size = (project.store / "results.sqlite-wal").stat().st_size
    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (size, size))
    (project.path / "full").touch()
    output = run.communicate(timeout=120)[0]
    assert run.returncode == 2
    assert "free some disk space" in words(output)
    assert project.run("--nm-eval-resume").ret == 0
    assert (len(project.calls()), len(stored(project))) == (4, 4)


@pytest.mark.slow
def test_two_runs_share_a_store_and_a_ledger(project):
    project.cases(8)
    runs = [
        project.start(f"--basetemp=temp-{model}", "--nm-eval-ledger=out.jsonl", models=model)
        for model in "ab"
    ]
    outputs = [run.communicate(timeout=120)[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert len(stored(project)) == len(ledger(project)) == 16
