import json
import random
import resource
import shlex
import shutil
import signal
import sqlite3
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from scripted_project import is_alive, signal_group, timeless, wait_until, words
from support import nm_eval

from pytest_nm_eval.results.store import Store

WITH_DESCENDANTS = """
    if not flag("calm") and number >= 1:
        sleeper = [sys.executable, "-S", "-c", "import signal, time;"
                   "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)"]
        children = [subprocess.Popen(sleeper, start_new_session=new) for new in (False, True)]
        orphan = subprocess.getoutput("setsid sleep 300 >/dev/null 2>&1 & echo $!")
        with open(HOME + "/draft", "w") as file:
            json.dump([os.getpid(), int(orphan), *(child.pid for child in children)], file)
        os.rename(HOME + "/draft", HOME + "/pids")
        time.sleep(300)
    answer(FOUND)
"""


def descendants(project):
    wait_until((project.path / "pids").exists)
    return json.loads((project.path / "pids").read_text())


def stored(project):
    with Store(project.store) as store:
        return store.reviews()


def ledger(project):
    return [json.loads(line) for line in (project.path / "out.jsonl").read_text().splitlines()]


class TestProcesses:
    def test_a_timeout_ends_every_descendant_and_is_not_retried(self, project):
        project.cases(1, start=1)
        project.reviewer(WITH_DESCENDANTS)
        result = project.run("--nm-eval-timeout=3")
        assert (project.outcomes(), len(project.calls())) == (["failed"], 1)
        assert "timed out" in words(result)
        assert not any(map(is_alive, descendants(project)))

    @pytest.mark.parametrize(("workers", "whole_group"), [("0", True), ("2", True), ("2", False)])
    def test_ctrl_c_ends_them_and_prints_how_to_resume(self, project, workers, whole_group):
        project.cases(2)
        project.reviewer(WITH_DESCENDANTS)
        run = project.start("-n", workers)
        pids = descendants(project)
        wait_until(lambda: stored(project))
        if whole_group:
            output = signal_group(run, signal.SIGINT)
        else:
            run.send_signal(signal.SIGINT)
            output = run.communicate(timeout=120)[0]
        assert run.returncode == 2
        assert not any(map(is_alive, pids))
        assert "1 review not run: the run was interrupted" in words(output)
        assert project.rows()[0]["true_positive"] == 1
        assert not list((project.path / "background").rglob("review-*"))

        (project.path / "calm").touch()
        (command,) = (line for line in output.splitlines() if line.startswith("  pytest "))
        resumed = project.pytester.run(sys.executable, "-m", *shlex.split(command))
        assert (resumed.ret, project.outcomes()) == (0, ["passed", "passed"])
        assert sorted(call["number"] for call in project.calls()) == [0, 1, 1]

    @pytest.mark.parametrize("workers", ["0", "2"])
    def test_killing_the_controller_alone_ends_them_too(self, project, workers):
        project.cases(1, start=1)
        project.reviewer(WITH_DESCENDANTS)
        run = project.start("-n", workers)
        pids = descendants(project)
        run.kill()
        run.communicate(timeout=120)
        wait_until(lambda: not any(map(is_alive, pids)))
        wait_until(lambda: not list((project.path / "background").rglob("review-*")))
        assert stored(project) == []

    def test_a_flood_of_output_blocks_nothing_and_is_refused(self, project):
        project.cases(2)
        project.reviewer("""
            sys.stderr.write("e" * 5_000_000)
            while number:
                sys.stdout.write("o" * 1_000_000)
            answer(FOUND)
        """)
        assert "passed the limit of 64 MiB" in words(project.run())
        assert project.outcomes() == ["passed", "failed"]

    def test_worktrees_that_a_lost_machine_left_are_cleared(self, project):
        project.cases(2)
        project.reviewer("answer(FOUND, status=number)")
        project.run()
        kept = Path(project.calls()[1]["cwd"])
        left = kept.parents[1] / "review-lost"
        (left / "scratch").mkdir(parents=True)
        project.run("--nm-eval-resume")
        assert (kept.exists(), left.exists()) == (True, False)


class TestErrors:
    def test_a_transient_error_is_retried_afresh_and_every_try_is_paid(self, project):
        project.cases(1)
        project.reviewer('answer(FOUND, status=75 if first_time("busy") else 0)')
        assert project.run().ret == 0
        first, second = project.calls()
        assert first["cwd"] != second["cwd"]
        assert not Path(first["cwd"]).exists()
        (item,) = project.items().values()
        assert (item["input_tokens"], item["cost_usd"]) == (160, 0.2)

    def test_retries_run_out(self, project):
        project.cases(1)
        project.reviewer("answer(status=75)")
        assert "after 2 tries" in words(project.run("--nm-eval-retries=1"))
        assert (project.outcomes(), len(project.calls())) == (["failed"], 2)

    @pytest.mark.parametrize(("workers", "most"), [("0", 1), ("2", 2)])
    def test_a_fatal_error_stops_that_candidate_alone(self, project, workers, most):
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

    def test_a_dead_worker_costs_one_failed_item_and_no_report(self, project):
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
        assert not any(is_alive(call["pid"]) for call in project.calls())
        assert project.run("--nm-eval-resume").ret == 0
        assert len(project.calls()) == 7

    def test_a_locked_store_stops_the_run_and_loses_no_review(self, project):
        project.cases(4)
        project.pytester.makeconftest(
            "from pytest_nm_eval.results import store; store._LOCK_WAIT_SECONDS = 0.2"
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
        assert (run.returncode, len(project.calls())) == (2, 2)
        assert "database is locked" in words(output)
        assert "Traceback" not in output
        assert project.run("--nm-eval-resume").ret == 0
        assert (len(project.calls()), len(stored(project))) == (4, 4)

    @pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
    def test_a_store_that_cannot_grow_loses_no_review(self, project):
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

    def test_two_runs_share_a_store_and_a_ledger(self, project):
        project.cases(8)
        runs = [
            project.start(f"--basetemp=temp-{model}", "--nm-eval-ledger=out.jsonl", models=model)
            for model in "ab"
        ]
        outputs = [run.communicate(timeout=120)[0] for run in runs]
        assert [run.returncode for run in runs] == [0, 0], outputs
        assert len(stored(project)) == len(ledger(project)) == 16


class TestBudgets:
    @pytest.mark.parametrize("budget", ["--nm-eval-max-tokens=800", "--nm-eval-max-cost=0.8"])
    def test_a_spent_budget_starts_nothing_and_the_run_resumes(self, project, budget):
        project.cases(6)
        result = project.run(budget, models="ab")
        assert (result.ret, project.outcomes()) == (2, ["passed"] * 8 + ["skipped"] * 4)
        assert "4 reviews not run (2 of bot+a, 2 of bot+b): the budget of" in words(result)
        assert project.run(budget, "--nm-eval-resume", models="ab").ret == 2
        assert len(project.calls()) == 8
        result = project.run("--nm-eval-resume", models="ab")
        assert "4 reviews to make by 2 candidates; from history, likely $0.40" in words(result)
        assert (result.ret, len(project.calls())) == (0, 12)
        assert [row["replays"] for row in project.rows()] == [6, 6]

    def test_the_overshoot_is_at_most_the_reviews_in_flight(self, project):
        project.cases(20)
        project.reviewer("time.sleep(0.2); answer(FOUND)")
        assert project.run("-n", "4", "--nm-eval-max-tokens=400").ret == 2
        assert 4 <= len(project.calls()) <= 7
        assert project.outcomes().count("passed") == len(project.calls())

    def test_a_budget_that_cannot_be_held_is_said_before_the_second_review(self, project):
        project.cases(2)
        project.reviewer("print(json.dumps([FOUND]))")
        output = words(project.run("-v", "--nm-eval-max-tokens=10"))
        assert output.index("token budget cannot be held: bot+a") < output.index("::case-01")

    def test_a_judge_spends_from_the_budget_too(self, project):
        project.cases(4)
        project.reviewer("""
            if model == "judge":
                print('{"same": true, "usage": {"input_tokens": 400, "output_tokens": 0}}')
                sys.exit()
            answer(FOUND)
        """)
        project.run("--nm-eval-grader=judge:bot+judge", "--nm-eval-max-tokens=500", "-n", "1")
        assert project.outcomes() == ["passed", "skipped", "skipped", "skipped"]

    def test_a_price_table_holds_a_budget_in_dollars(self, project):
        project.cases(4)
        project.reviewer("answer(FOUND, cost_usd=None, output_tokens=1_000_000)")
        (project.path / "prices.json").write_text('{"a": {"input": 0, "output": 5}}')
        assert project.run("--nm-eval-max-cost=10", "--nm-eval-prices=prices.json").ret == 2
        assert len(project.calls()) == 2

    def test_a_long_run_shows_what_is_spent_and_the_time_left(self, project):
        project.cases(3)
        project.pytester.makeconftest(
            "from pytest_nm_eval.runner import console; console.PROGRESS_SECONDS = 0"
        )
        project.run().stdout.fnmatch_lines(
            ["nm-eval: 2 of 3 done, $0.20 and 200 tokens spent, about * left"]
        )


class TestResume:
    def test_only_what_failed_runs_again_and_its_usage_is_kept(self, project):
        project.cases(3)
        project.reviewer('answer(FOUND, status=int(number == 1 and first_time("broke")))')
        assert project.run("--nm-eval-ledger=out.jsonl").ret == 1
        assert project.run("--nm-eval-resume", "--nm-eval-ledger=out.jsonl", "-n", "2").ret == 0
        assert [call["number"] for call in project.calls()] == [0, 1, 2, 1]
        assert [item["input_tokens"] for _, item in sorted(project.items().items())] == [
            80,
            160,
            80,
        ]
        for source in ([], ["--ledger", "out.jsonl"]):
            report = json.loads(nm_eval("report", "--json", *source).stdout)
            assert report["graders"][0]["candidates"] == project.rows()
        assert (project.rows()[0]["replays"], project.rows()[0]["failures"]) == (3, 0)

    def test_without_the_flag_nothing_is_reused_but_the_run_is_mentioned(self, project):
        project.cases(3)
        project.run("--nm-eval-max-tokens=200")
        result = project.run("--nm-eval-max-tokens=0")
        assert "an unfinished run" in words(result)
        assert "2 reviews reused" in words(project.run("--nm-eval-resume"))
        assert "unfinished" not in words(project.run())
        assert len(project.calls()) == 6

    @pytest.mark.parametrize(
        ("file", "what", "again"),
        [
            ("corpus_fixtures/cases/case-00/base/new.txt", "case", 1),
            ("terse.md", "prompt", 2),
            ("reviewer.py", "command", 2),
        ],
    )
    def test_what_has_changed_is_not_reused(self, project, file, what, again):
        project.cases(3)
        (project.path / "terse.md").write_text("Be brief.")
        candidate = "--nm-eval-candidate=bot,model=a,prompt=terse.md"
        project.run(candidate, "--nm-eval-max-tokens=200", models=())
        with (project.path / file).open("a") as changed:
            changed.write("\n# changed")
        result = project.run(candidate, "--nm-eval-resume", models=())
        assert f"not reused: the {what} has changed" in words(result)
        assert (result.ret, len(project.calls())) == (0, 3 + again)
        assert [row["replays"] for row in project.rows()] == [3]
        assert len(stored(project)) == 3 + again

    def test_a_plan_that_has_grown_keeps_what_was_paid_for(self, project):
        project.cases(3)
        project.run("--nm-eval-max-tokens=200")
        project.cases(1, start=3)
        assert project.run("--nm-eval-resume").ret == 0
        assert len(project.calls()) == len(stored(project)) == 4
        assert [row["replays"] for row in project.rows()] == [4]

    def test_a_live_run_cannot_be_resumed(self, project):
        project.cases(2)
        project.reviewer(WITH_DESCENDANTS)
        run = project.start()
        descendants(project)
        result = project.run("--nm-eval-resume")
        signal_group(run, signal.SIGINT)
        assert (result.ret, "still going on" in words(result)) == (4, True)

    def test_twenty_runs_killed_at_random_end_as_an_unbroken_one(self, project):
        project.cases(5)
        project.reviewer("""
            time.sleep(0.03)
            answer(*[FOUND] * ((number + repeat) % 3), output_tokens=number + repeat)
        """)
        plan = ("--nm-eval-repeats=2", "--nm-eval-ledger=out.jsonl")
        project.run(*plan)
        unbroken = timeless([project.items(), project.report()["nm_eval"]])
        for seed in range(20):
            shutil.rmtree(project.store)
            for name in ("calls", "out.jsonl"):
                (project.path / name).unlink()
            moment = random.Random(seed)
            started = moment.randint(1, 9)
            run = project.start("-n", "2", *plan)
            wait_until(lambda: len(project.calls()) >= started)  # noqa: B023
            time.sleep(moment.uniform(0, 0.06))
            signal_group(run, signal.SIGKILL)

            assert project.run("--nm-eval-resume", *plan).ret == 0, seed
            assert timeless([project.items(), project.report()["nm_eval"]]) == unbroken, seed
            assert len(project.calls()) <= 10 + 2, seed
            assert len(stored(project)) == len(ledger(project)) == 10, seed
