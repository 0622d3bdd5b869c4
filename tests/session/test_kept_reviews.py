"""What was paid for is not lost, and no more is spent on what cannot work."""

import json
import sys
import tempfile
import time

import pytest
from long_runs import ledger, stored
from scripted_project import words
from support import FOUND, nm_eval

from pytest_nm_eval import Agent, Reply, Usage, limits
from pytest_nm_eval.execution import agent
from pytest_nm_eval.execution.replay import Try
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.review import Review, Step, Transcript
from pytest_nm_eval.session.coordinator import CircuitBreaker
from pytest_nm_eval.store.sqlite import Store


class Vendor(Agent):
    """A plugin and its agent, which gives the replies in turn, and then the last one again."""

    name = "vendor"

    def __init__(self, *replies):
        self.replies, self.times = list(replies), []

    def pytest_nm_eval_agents(self):
        return [self]

    def ask(self, request):
        self.times.append(time.monotonic())
        return self.replies.pop(0) if self.replies[1:] else self.replies[0]

    def run(self, project, *args):
        args = project.args("--nm-eval-candidate=vendor+x", *args, models=())
        return project.pytester.runpytest_inprocess(*args, plugins=[self])


GOOD = Reply(answer=json.dumps([FOUND]))


@pytest.mark.parametrize("moment", [1, 2])
def test_a_store_and_a_ledger_that_are_removed_in_mid_run_are_written_again(project, moment):
    project.cases(3)
    project.reviewer(f"""
        if number == {moment}:
            subprocess.run(["rm", "-r", ".nm-eval", "out.jsonl"], cwd=HOME)
        answer(FOUND)
    """)
    assert project.run("--nm-eval-ledger=out.jsonl").ret == 0
    assert (len(stored(project)), len(ledger(project))) == (3, 3)
    assert json.loads(nm_eval("show", "case-00", "--json").stdout)["reviews"][0]["answer"]
    assert (project.run("--nm-eval-resume").ret, len(project.calls())) == (0, 3)


@pytest.mark.parametrize("step", ["add_reviews", "add_transcript", "add_scores"])
def test_ctrl_c_while_a_review_is_stored_loses_none_of_it(project, monkeypatch, step):
    project.cases(2)
    usual, signals = getattr(Store, step), [KeyboardInterrupt]

    def interrupted(store, *args):
        if signals and project.calls():
            raise signals.pop()
        usual(store, *args)

    monkeypatch.setattr(Store, step, interrupted)
    args = project.args("--nm-eval-ledger=out.jsonl")
    result = project.pytester.runpytest_inprocess(*args, no_reraise_ctrlc=True)
    assert "1 review not run: the run was interrupted" in words(result)
    assert (result.ret, len(stored(project)), len(ledger(project))) == (2, 1, 1)
    assert json.loads(nm_eval("show", "case-00", "--json").stdout)["reviews"][0]["answer"]


@pytest.mark.slow
def test_ctrl_c_while_a_workers_review_is_stored_still_counts_it(project):
    project.cases(2)
    project.pytester.makeconftest("""
        import os, signal, time
        from pytest_nm_eval.store.sqlite import Store

        def slowly(*args, usual=Store.add_transcript):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(1)
            usual(*args)

        Store.add_transcript = slowly
    """)
    output = project.start("-n", "1").communicate(timeout=120)[0]
    assert "1 review not run: the run was interrupted" in words(output)
    assert project.rows()[0]["true_positive"] == len(stored(project)) == 1


def test_resuming_finds_what_was_rescued_to_the_temporary_folder(project, monkeypatch, tmp_path):
    project.cases(2)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    add_reviews = Store.add_reviews

    def full(store, reviews):
        for review in reviews:
            (store.folder / f"unsaved-{review.run_id}.jsonl").mkdir()
            raise NmEvalError("the disk is full")

    monkeypatch.setattr(Store, "add_reviews", full)
    assert project.run().ret == 2
    monkeypatch.setattr(Store, "add_reviews", add_reviews)
    next(project.store.glob("unsaved-*")).rmdir()
    foreign = tmp_path / "unsaved-of-another-store.jsonl"
    foreign.write_text(next(tmp_path.glob("unsaved-*")).read_text())
    project.run("--collect-only")
    assert (stored(project), len(list(tmp_path.glob("unsaved-*")))) == ([], 2)
    assert project.run("--nm-eval-resume").ret == 0
    assert [call["number"] for call in project.calls()] == [0, 1]
    assert list(tmp_path.glob("unsaved-*")) == [foreign]


@pytest.mark.parametrize(
    ("asked", "retries", "waited"),
    [(40, 1, 40), (40, 0, 40), (limits.RETRY_AFTER_SECONDS, 1, limits.RETRY_AFTER_SECONDS)],
)
def test_a_vendors_wait_holds_for_the_retry_and_for_other_reviews(
    project, monkeypatch, asked, retries, waited
):
    project.cases(1 if retries else 2)
    clock = [0]
    fake = type(
        "Clock",
        (),
        {"monotonic": lambda: clock[0], "sleep": lambda s: clock.append(clock.pop() + s)},
    )
    for module in ("session.coordinator", "session.run", "execution.agent"):
        monkeypatch.setattr(f"pytest_nm_eval.{module}.time", fake)
    monkeypatch.setattr(sys.modules[__name__], "time", fake)
    vendor = Vendor(Reply(error="slow down", error_kind="transient", retry_after=asked), GOOD)
    vendor.run(project, f"--nm-eval-retries={retries}")
    assert vendor.times == [0, pytest.approx(waited)]


@pytest.mark.parametrize("asked", [24 * 3600, 1e300])
def test_a_long_wait_stops_the_candidate_and_says_when_to_resume(project, asked):
    project.cases(2)
    vendor = Vendor(Reply(error="slow down", error_kind="transient", retry_after=asked), GOOD)
    result = vendor.run(project)
    assert (len(vendor.times), project.outcomes()) == (1, ["failed", "skipped"])
    assert "vendor+x was stopped: resume after 20" in words(result)


@pytest.mark.slow
def test_five_cases_with_one_error_stop_the_candidate_and_resuming_gets_past_them(project):
    project.cases(7)
    errors = [Reply(error=f"the plan has ended (request req_{n}a7)") for n in range(5)]
    vendor = Vendor(*errors, *errors, GOOD)
    result = vendor.run(project)
    assert (result.ret, project.outcomes()) == (1, ["failed"] * 5 + ["skipped"] * 2)
    assert "vendor+x was stopped: its reviews of 5 cases in a row failed alike" in words(result)
    vendor.run(project, "--nm-eval-resume")
    assert project.outcomes() == ["failed"] * 5 + ["passed"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "last"),
    [(Step(kind="tool", tool="prompt"), "skipped"), (Step(kind="said", text="Hm."), "failed")],
    ids=["silent", "after the model spoke"],
)
def test_five_timeouts_stop_the_candidate_only_if_they_were_silent(project, step, last):
    project.cases(6)
    transcript = Transcript(steps=(step,))
    Vendor(Reply(error="it timed out", error_kind="timeout", transcript=transcript)).run(project)
    assert project.outcomes() == ["failed"] * 5 + [last]


def failure(case, error="HTTP 402", *, agents=True, **fields):
    review = Review(case_id=str(case), candidate="a+b", status="failed", error=error, **fields)
    return Try(review=review, agent_gave_up=agents)


@pytest.mark.parametrize(
    "made",
    [
        [failure(n // 3, repeat=n) for n in range(12)],
        [failure(n, f"HTTP {402 + n % 2}") for n in range(9)],
        [failure(n, "the answer is empty", agents=False) for n in range(9)],
        [failure(n, command_fingerprint="f") for n in range(9)],
        [
            Try(review=Review(case_id="x", candidate="a+b")) if n == 4 else failure(n)
            for n in range(9)
        ],
    ],
    ids=["four cases", "two errors", "unreadable answers", "a command", "a success between"],
)
def test_what_is_no_streak(made):
    breaker = CircuitBreaker()
    assert [breaker.note(each) for each in made] == [None] * len(made)


@pytest.mark.slow
def test_a_judge_is_held_to_the_budget_and_its_usage_outlasts_the_run(project):
    project.cases(3)
    project.reviewer('answer({**FOUND, "description": f"pennies vanish {number}"}, cost_usd=0)')
    project.run()
    judge = Vendor(Reply(answer='{"same": [[0, 0]]}', usage=Usage(cost_usd=1)))

    def resume(dollars):
        args = [
            "--nm-eval-grader=hybrid:vendor+x",
            "--nm-eval-resume",
            f"--nm-eval-max-cost={dollars}",
        ]
        return project.pytester.runpytest_inprocess(*project.args(*args), plugins=[judge])

    for _ in range(2):
        result = resume(1)
        assert (result.ret, len(judge.times)) == (2, 1)
    assert "2 reviews not fully graded: the budget of $1.00" in words(result)
    result = resume(9)
    assert (result.ret, "The judge vendor+x: 3 calls, $3.00" in words(result)) == (0, True)
    (bill,) = json.loads(nm_eval("report", "--json").stdout)["judges"]
    assert (bill["calls"], bill["cost_usd"], len(project.calls())) == (3, 3, 3)


def test_a_judge_keeps_to_the_number_of_retries(project, monkeypatch):
    project.cases(1)
    project.reviewer('answer({**FOUND, "description": "pennies vanish"})')
    monkeypatch.setattr(agent, "_FIRST_PAUSE_SECONDS", 0)
    judge = Vendor(Reply(error="overloaded", error_kind="transient"))
    args = project.args("--nm-eval-grader=judge:vendor+x", "--nm-eval-retries=4")
    project.pytester.runpytest_inprocess(*args, plugins=[judge])
    assert len(judge.times) == 5
