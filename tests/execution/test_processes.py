import os
import shlex
import signal
import sys
from pathlib import Path

import pytest
from long_runs import WITH_DESCENDANTS, descendants, stored
from scripted_project import is_alive, signal_group, wait_until, words


def worktrees(project):
    """Those of a background run. It looks into none, since one may be vanishing."""
    root = project.path / "background"
    return [*root.glob("review-*"), *root.glob("popen-*/review-*")]


@pytest.mark.slow
def test_a_timeout_ends_every_descendant_and_is_not_retried(project):
    project.cases(1, start=1)
    project.reviewer(WITH_DESCENDANTS)
    # A reviewer that is ended before it has descendants shows nothing, so it gets more time.
    for seconds in (3, 30):
        (project.path / "calls").unlink(missing_ok=True)
        result = project.run(f"--nm-eval-timeout={seconds}")
        if (project.path / "pids").exists():
            break
    assert (project.outcomes(), len(project.calls())) == (["failed"], 1)
    assert "timed out" in words(result)
    assert not any(map(is_alive, descendants(project)))


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "whole_group"), [("0", True), ("2", True), ("2", False)])
def test_ctrl_c_ends_them_and_prints_how_to_resume(project, workers, whole_group):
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
    assert not worktrees(project)

    (project.path / "calm").touch()
    (command,) = (line for line in output.splitlines() if line.startswith("  pytest "))
    resumed = project.pytester.run(sys.executable, "-m", *shlex.split(command))
    assert (resumed.ret, project.outcomes()) == (0, ["passed", "passed"])
    assert sorted(call["number"] for call in project.calls()) == [0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "call", "folder", "reviews"),
    [
        ("0", "os.mkdir", "scratch", 0),
        ("0", "os.rmdir", "repo", 1),
        ("1", "os.rmdir", "repo", 1),
        ("0", "os.rmdir", "review-", 1),
        ("1", "os.rmdir", "review-", 1),
    ],
)
def test_ctrl_c_while_a_worktree_is_made_or_removed_leaves_none_of_it(
    project, workers, call, folder, reviews
):
    project.cases(1)
    project.pytester.makeconftest(f"""
        import os, signal, sys

        signals = [signal.SIGINT]

        def interrupt(event, args):
            if signals and event == {call!r} and os.path.basename(args[0]).startswith({folder!r}):
                signal.raise_signal(signals.pop())

        sys.addaudithook(interrupt)
    """)
    run = project.start("-n", workers)
    run.communicate(timeout=120)
    assert (run.returncode, len(stored(project))) == (2, reviews)
    assert not worktrees(project)


def test_ctrl_c_as_a_removed_folder_is_closed_still_stops_the_run(project, monkeypatch):
    project.cases(2)
    close, signals = os.close, [KeyboardInterrupt]

    def interrupted(descriptor):
        close(descriptor)
        if signals and "rmtree" in sys._getframe(1).f_code.co_name and project.calls():
            raise signals.pop()

    monkeypatch.setattr(os, "close", interrupted)
    result = project.pytester.runpytest_inprocess(*project.args(), no_reraise_ctrlc=True)
    assert (result.ret, len(project.calls()), len(stored(project))) == (2, 1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_killing_the_controller_alone_ends_them_too(project, workers):
    project.cases(1, start=1)
    project.reviewer(WITH_DESCENDANTS)
    run = project.start("-n", workers)
    pids = descendants(project)
    assert worktrees(project)
    run.kill()
    run.communicate(timeout=120)
    wait_until(lambda: not any(map(is_alive, pids)))
    wait_until(lambda: not worktrees(project))
    assert stored(project) == []


@pytest.mark.slow
def test_a_cancelled_job_still_writes_its_reports(project):
    project.cases(2)
    project.reviewer(WITH_DESCENDANTS)
    run = project.start()
    pids = descendants(project)
    assert "1 review not run" in words(signal_group(run, signal.SIGTERM))
    assert (run.returncode, project.rows()[0]["replays"]) == (2, 1)
    assert not any(map(is_alive, pids))


@pytest.mark.slow
def test_a_flood_of_output_blocks_nothing_and_is_refused(project):
    project.cases(2)
    project.reviewer("""
        sys.stderr.write("e" * 5_000_000)
        while number:
            sys.stdout.write("o" * 1_000_000)
        answer(FOUND)
    """)
    assert "passed the limit of 64 MiB" in words(project.run())
    assert project.outcomes() == ["passed", "failed"]


def test_worktrees_that_a_lost_machine_left_are_cleared(project):
    project.cases(2)
    project.reviewer("answer(FOUND, status=number)")
    project.run()
    kept = Path(project.calls()[1]["cwd"])
    left = kept.parents[1] / f"{kept.parent.name}-lost"
    anothers = kept.parents[1] / "review-of-another-run"
    for folder in (left, anothers):
        (folder / "scratch").mkdir(parents=True)
    project.run("--collect-only")
    assert left.exists()
    project.run("--nm-eval-resume")
    assert (kept.exists(), anothers.exists(), left.exists()) == (True, True, False)
