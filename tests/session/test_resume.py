import json
import random
import shutil
import signal
import time

import pytest
from long_runs import WITH_DESCENDANTS, descendants, ledger, stored
from scripted_project import signal_group, timeless, wait_until, words
from support import nm_eval


@pytest.mark.slow
def test_only_what_failed_runs_again_and_its_usage_is_kept(project):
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


@pytest.mark.slow
def test_without_the_flag_nothing_is_reused_but_the_run_is_mentioned(project):
    project.cases(3)
    project.run("--nm-eval-max-tokens=200")
    result = project.run("--nm-eval-max-tokens=0")
    assert "an unfinished run" in words(result)
    assert "2 reviews reused" in words(project.run("--nm-eval-resume"))
    assert "unfinished" not in words(project.run())
    assert len(project.calls()) == 6


@pytest.mark.slow
def test_a_run_that_left_nothing_to_reuse_is_not_mentioned(project):
    project.cases(1)
    project.reviewer("answer(FOUND, status=3)")
    assert project.run().ret == 1
    assert "unfinished" not in words(project.run())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "what", "again"),
    [
        ("corpus_fixtures/cases/case-00/base/new.txt", "case", 1),
        ("terse.md", "prompt", 2),
        ("reviewer.py", "command", 2),
    ],
)
def test_what_has_changed_is_not_reused(project, file, what, again):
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
    newest = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
    assert 0 in [row["missing_replays"] for row in newest if row["replays"] == 3]


def test_a_plan_that_has_grown_keeps_what_was_paid_for(project):
    project.cases(3)
    project.run("--nm-eval-max-tokens=200")
    project.cases(1, start=3)
    assert project.run("--nm-eval-resume").ret == 0
    assert len(project.calls()) == len(stored(project)) == 4
    assert [row["replays"] for row in project.rows()] == [4]


@pytest.mark.slow
@pytest.mark.parametrize(
    "between",
    [
        ["--nm-eval-max-tokens=100"],
        ["--nm-eval-resume", "-k", "case-00 or case-01"],
        ["--nm-eval-candidate=bot+b", "--nm-eval-resume", "--nm-eval-max-tokens=0"],
    ],
    ids=["started anew", "narrower", "wider"],
)
def test_a_run_in_between_costs_none_of_the_earlier_reviews(project, between):
    project.cases(4)
    project.run("--nm-eval-max-tokens=300")
    project.run(*between)
    paid = len(project.calls())
    assert "3 reviews reused" in words(project.run("--nm-eval-resume"))
    assert (len(project.calls()) - paid, project.rows()[0]["replays"]) == (1, 4)


def test_last_nights_run_with_a_failure_does_not_stand_in_for_tonights(project):
    project.cases(3)
    project.reviewer('answer(FOUND, status=int(first_time("broke")))')
    project.run()
    project.run("--nm-eval-max-tokens=100")
    assert "1 review reused" in words(project.run("--nm-eval-resume"))


def test_resuming_under_another_grader_leaves_no_half_section_looking_whole(project):
    project.cases(2)
    project.reviewer("answer(*[FOUND] * (number == 0))")
    project.run("--nm-eval-grader=1", "--nm-eval-max-tokens=100", "--nm-eval-ledger=out.jsonl")
    project.run("--nm-eval-resume", "--nm-eval-ledger=out.jsonl")
    sections = json.loads(nm_eval("report", "--json").stdout)["graders"]
    assert [section["candidates"][0]["recall"] for section in sections] == [0.5, 0.5]
    gate = nm_eval("gate", "--ledger=out.jsonl", "--fail-under=recall=0.9", "--json")
    assert [section["passed"] for section in json.loads(gate.stdout)["graders"]] == [False] * 2


@pytest.mark.slow
def test_a_live_run_cannot_be_resumed(project):
    project.cases(2)
    project.reviewer(WITH_DESCENDANTS)
    run = project.start()
    descendants(project)
    result = project.run("--nm-eval-resume")
    signal_group(run, signal.SIGINT)
    assert (result.ret, "still going on" in words(result)) == (4, True)


@pytest.mark.slow
def test_twenty_runs_killed_at_random_end_as_an_unbroken_one(project):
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
