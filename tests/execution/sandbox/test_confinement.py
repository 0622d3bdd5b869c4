"""What a confined program keeps, what it loses, and how it is ended."""

import os
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from support import commit, git

from pytest_nm_eval.execution import sandbox
from pytest_nm_eval.execution.hidden_paths import hidden_paths
from pytest_nm_eval.execution.process import run_process
from pytest_nm_eval.execution.sandbox import (
    MECHANISMS,
    Sandbox,
    SandboxNeeds,
    best_mechanism,
    problem_with,
)


def write(path, text="text\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class Bench:
    def __init__(self, top, mechanism):
        self.top, self.mechanism = top, mechanism
        self.project = top / "a projéct"
        self.gold = write(self.project / "corpus/gold")
        self.code = write(self.project / "app.py")
        self.worktree = write(top / "runs/review/repo/calc.py").parent
        self.scratch = write(top / "runs/review/scratch/x").parent
        self.env = {"PATH": os.defpath, "HOME": str(top / "home")}

    def run(self, *argv, timeout=60, corpus=None, **options):
        hidden = hidden_paths(self.project, answers=[corpus or self.gold.parent], repositories=[])
        sandbox = Sandbox(self.mechanism, hidden, **options).for_review(self.top / "runs")
        argv, env = sandbox.wrap(
            list(map(str, argv)), self.env, worktree=self.worktree, scratch=self.scratch
        )
        return run_process(argv, cwd=self.worktree, env=env, timeout=timeout)

    def allowed(self, action, *paths, **options):
        """For each path, whether the shell could do `action` to it."""
        script = "".join(f"({action} '{path}') >/dev/null; echo $?;" for path in paths)
        return [code == "0" for code in self.run("sh", "-c", script, **options).stdout.split()]


@pytest.fixture(params=MECHANISMS)
def bench(request, tmp_path):
    if problem := problem_with(request.param):
        pytest.skip(f"{request.param}: {problem}")
    return Bench(tmp_path, request.param)


def test_a_node_program_in_the_project_keeps_its_packages_behind_any_links(bench):
    modules = bench.project / "node_modules"
    library = write(modules / "library/index", "from the library")
    write(modules / "cli/main", f"#!/usr/bin/env sh\ncat '{library}' '{bench.code}'")
    (bench.project / "tools").symlink_to("node_modules/cli")
    (bench.project / "review").symlink_to("tools/main")

    assert bench.run(bench.project / "review").stdout == "from the library"


def test_a_script_keeps_its_interpreter_but_not_the_files_named_after_it(bench):
    interpreter = bench.project / "shell"
    interpreter.symlink_to("/bin/sh")
    script = write(bench.project / "review.sh", 'echo ran; cat "$@"')

    assert bench.run(interpreter, script, bench.code, bench.gold).stdout == "ran\n"


def test_no_input_or_argument_uncovers_the_corpus(bench):
    inputs = [bench.project, bench.gold.parent, bench.gold]

    assert bench.allowed("cat", bench.code, bench.gold, inputs=inputs) == [True, False]
    assert bench.run("cat", bench.gold).stdout == ""


def test_an_input_keeps_what_its_links_lead_to_unless_that_is_gold(bench):
    rules = write(bench.project / "rules/own").parent
    (rules / "shared").symlink_to(write(bench.project / "shared/style"))
    (rules / "gold").symlink_to(bench.gold)

    assert bench.allowed("cat", rules / "shared", rules / "gold", inputs=[rules]) == [True, False]


def test_it_writes_at_home_and_in_its_worktree_and_spoils_nothing_of_the_project(bench):
    login, rules = write(bench.top / "home/login"), write(bench.project / "rules")
    own = (login, "calc.py", "new", "'$TMPDIR'/file")
    spoiled = (rules, bench.gold, bench.code)

    assert bench.allowed("echo new >", *own, *spoiled, inputs=[rules])[:4] == [True] * 4
    assert [path.read_text() for path in (login, *spoiled)] == ["new\n", *["text\n"] * 3]


def test_a_project_that_is_the_home_folder_keeps_the_login(bench):
    commit(bench.project, "Start", {})
    login = write(bench.project / ".agent/login")
    bench.env["HOME"] = str(bench.project)

    paths = (login, bench.code, bench.project / ".git/HEAD")
    assert bench.allowed("cat", *paths) == [True, False, False]


def test_a_project_that_is_the_corpus_keeps_the_script(bench):
    script = write(bench.project / "review.sh", f"echo ran; cat '{bench.gold}'")

    assert bench.run("sh", script, corpus=bench.project).stdout == "ran\n"


def test_standing_in_for_an_agents_own_sandbox_leaves_only_its_state_writable(bench, monkeypatch):
    monkeypatch.setattr(sandbox, "_can_nest", lambda _: False)
    needs = SandboxNeeds(
        state=["$HOME/.agent", "$XDG_CACHE_HOME/agent", "$UNSET"], own_sandbox=True
    )
    home = write(bench.top / "home/.profile").parent
    paths = (home / ".agent/a", home / ".cache/agent/a", "/dev/null", home / ".profile", "calc.py")

    assert bench.allowed("echo >", *paths, needs=needs) == [True, True, True, False, False]
    assert bench.allowed("cat", "calc.py", bench.gold, needs=needs) == [True, False]


def test_a_program_gets_its_environment_signals_and_status_unchanged(bench):
    names = {line.partition("=")[0] for line in bench.run("env").stdout.splitlines()}
    done = bench.run("sh", "-c", "yes | head -n 1; exit 75")

    assert names - {"PWD"} == {*bench.env, "TMPDIR"}
    assert (done.returncode, done.stdout, done.stderr) == (75, "y\n", "")


@pytest.mark.parametrize("ending", ["exit", pytest.param("sleep 600", marks=pytest.mark.slow)])
def test_its_descendants_end_with_it_and_get_time_for_last_words(bench, ending):
    stray = "trap 'sleep 0.1; echo last words; exit' TERM; touch up; while :; do sleep 0.1; done"
    script = f'(setsid sh -c "{stray}" &); until [ -e up ]; do sleep 0.01; done; {ending}'

    # A busy machine may need more time to start the descendant.
    for timeout in (60,) if ending == "exit" else (3, 30):
        done = bench.run("sh", "-c", script, timeout=timeout)
        if (bench.worktree / "up").exists():
            break

    assert (done.timed_out, done.stdout) == (ending != "exit", "last words\n")
    assert str(bench.worktree) not in [p.info["cwd"] for p in psutil.process_iter(["cwd"])]


def test_what_appears_between_two_reviews_is_hidden_from_the_second(bench, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(bench.top))
    ledger, rescued = bench.top / "ledger.jsonl", bench.top / "unsaved-1.jsonl"
    shared = Sandbox(bench.mechanism, hidden_paths(bench.project, answers=[ledger]))
    argv = ["sh", "-c", f"cat calc.py {ledger} {rescued} {bench.worktree}/calc.py"]
    second = write(bench.top / "runs/second/repo/calc.py", "second").parent
    printed = []
    for worktree in (bench.worktree, second):
        own = shared.for_review(bench.top / "runs")
        words, env = own.wrap(argv, bench.env, worktree, bench.scratch)
        printed.append(run_process(words, worktree, env, 60).stdout)
        write(ledger)
        write(rescued)

    assert printed == ["text\ntext\n", "second"]


def test_every_place_of_a_repository_is_hidden(tmp_path):
    origin, clone, linked, bare = (tmp_path / n for n in ("ö rigin", "clone", "linked", "bare"))
    commit(origin, "Start", {"sub/file": ""})
    git(tmp_path, "clone", "--shared", f"--separate-git-dir={tmp_path}/apart", str(origin), "clone")
    git(clone, "worktree", "add", "--detach", str(linked))
    git(tmp_path, "clone", "--bare", str(origin), "bare")

    hidden = hidden_paths(clone / "sub", answers=[], repositories=[bare, tmp_path / "absent"])

    assert {clone, linked} <= hidden.trees
    assert {tmp_path / "apart", origin / ".git/objects", bare} <= hidden.answers
    assert tmp_path / "apart" in hidden_paths(linked, answers=[], repositories=[]).answers


def test_a_project_at_the_root_does_not_hide_the_system():
    assert Path("/") not in hidden_paths(Path("/"), answers=[], repositories=[]).trees


def test_a_report_that_is_thrown_away_hides_no_device(tmp_path):
    devnull = Path(os.devnull)
    assert devnull not in hidden_paths(tmp_path, answers=[devnull], repositories=[]).answers


def test_landlock_is_chosen_where_bubblewrap_is_forbidden(monkeypatch):
    monkeypatch.setattr(sandbox, "problem_with", {"bubblewrap": "forbidden"}.get)

    assert best_mechanism() == "landlock"


def test_other_systems_have_no_sandbox(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("PATH", "/not-tried-yet")

    assert (best_mechanism(), problem_with("landlock")) == (None, "it takes Linux")
