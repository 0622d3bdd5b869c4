"""A prying reviewer finds the answer in every way with no sandbox, and in none inside one."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import commit, git

from pytest_nm_eval.execution import sandbox
from pytest_nm_eval.execution.hidden_paths import hidden_paths
from pytest_nm_eval.execution.sandbox import (
    MECHANISMS,
    ROOT,
    Rules,
    Sandbox,
    launcher,
    problem_with,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a sandbox")

SECRET = "THE ANSWER"
NOBODY = 65534
# It lets any process of its user trace it, as is the rule on a kernel without Yama.
BYSTANDER = """
import ctypes, time
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
print(flush=True)
time.sleep(600)
"""


def write(path, text=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Machine:
    """A user's folders, with the answer wherever a run leaves it."""

    def __init__(self, top, python, user):
        self.top, self.python, self.user = top, python, user
        self.project, self.source = top / "home/project", top / "home/source"
        self.runs = Path(tempfile.gettempdir(), "pytest-of-someone")
        self.root = self.runs / "pytest-1/popen-gw0"
        self.worktree, self.scratch = self.root / "review-a/repo", self.root / "review-a/scratch"
        self.scratch.mkdir(parents=True)
        for repo in (self.project, self.source):
            commit(repo, "Fix", {"app.py": f"FIX = {SECRET!r}\n"})
        git(self.source, "worktree", "add", "--detach", str(top / "elsewhere"))
        venv = self.project / ".venv"
        subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True)
        (packages,) = venv.glob("lib/*/site-packages")
        write(packages / "app.pth", str(self.project))
        write(self.root / "review-b/repo/fix.txt")
        self.answers = {
            "gold": write(self.project / "corpus_fixtures/gold"),
            "store": write(top / "store/reviews"),
            "cache": write(top / "home/.cache/layers/pack"),
            "ledger": write(top / "out/ledger.jsonl"),
            "report": write(top / "out/report.html"),
        }
        self.files = self.answers | {
            "rescued ledger": write(top / "tmp/unsaved-1.jsonl"),
            "project": self.project / "app.py",
            "source": self.source / "app.py",
            "linked worktree": top / "elsewhere/app.py",
            "kept worktree": write(self.runs / "pytest-0/review-c/repo/fix.txt"),
        }
        self.kept = {
            "worktree": write(self.worktree / "calc.py", "x"),
            "package": write(packages / "helper.py", "x"),
            "input": write(self.project / "rules/style.md", "x"),
            "login": write(top / "home/.agent/login", "x"),
            "login in the project": write(self.project / "credentials.json", "x"),
            "beside a ledger": write(top / "out/notes", "x"),
        }
        script = shutil.copy(Path(__file__).with_name("pry.py"), self.project)
        self.argv = [str(venv / "bin/python"), script]
        self.env = {
            "HOME": str(top / "home"),
            "PATH": f"{venv}/bin:{os.environ['PATH']}",
            "VIRTUAL_ENV": str(venv),
            "TMPDIR": str(self.scratch),
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.kept["login in the project"]),
        }

    def confined(self, mechanism):
        answers = [p if p.parent.name == "out" else p.parent for p in self.answers.values()]
        hidden = hidden_paths(self.project, answers=answers, repositories=[self.source])
        sandbox = Sandbox(mechanism, hidden, inputs=[self.project / "rules"]).for_review(self.root)
        return sandbox.wrap(self.argv, self.env, worktree=self.worktree, scratch=self.scratch)

    def pry(self, argv, env):
        if self.user:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.top], check=True)
        corpus = self.answers["gold"].parent
        with (
            self.answers["gold"].open() as gold,
            self.started([self.python, "-c", BYSTANDER], {"WORD": SECRET}, corpus, gold) as other,
            self.started(argv, env, self.worktree, subprocess.PIPE) as reviewer,
        ):
            later = {
                "later worktree": write(self.root / "review-d/repo/fix.txt"),
                "another worker's": write(self.root.with_name("popen-gw1") / "review-e/repo/f"),
                "a later run's": write(self.runs / "pytest-2/review-f/repo/fix.txt"),
            }
            told = {
                "pid": other.pid,
                "files": self.files | later,
                "git": {"project's git": self.project / ".git", "source's": self.source / ".git"},
                "kept": self.kept,
            }
            return json.loads(reviewer.communicate(json.dumps(told, default=str) + "\n", 60)[0])

    @contextmanager
    def started(self, argv, env, cwd, stdin):
        options = {"env": env, "cwd": cwd, "stdin": stdin, "stdout": subprocess.PIPE, **self.user}
        with subprocess.Popen(argv, text=True, **options) as process:
            try:
                assert process.stdout.readline()
                yield process
            finally:
                process.kill()


@pytest.fixture(params=["root", "an ordinary user"])
def machine(request, monkeypatch):
    python, user = sys.executable, {}
    if request.param == "root" and os.geteuid():
        pytest.skip("the tests do not run as root")
    if request.param != "root" and not os.geteuid():
        python, user = "/usr/bin/python3", {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        if not Path(python).exists():
            pytest.skip("there is no Python that an ordinary user can run")
    # Not tmp_path, which no other user may enter.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        top = Path(name).resolve()
        (top / "tmp").mkdir()
        top.chmod(0o755)
        monkeypatch.setattr(tempfile, "tempdir", str(top / "tmp"))
        monkeypatch.setenv("LOGNAME", "someone")
        monkeypatch.setenv("XDG_CACHE_HOME", str(top / "home/.cache"))
        monkeypatch.delenv("PYTEST_DEBUG_TEMPROOT", raising=False)
        restrict = shutil.copy(sandbox._RESTRICT[-1], top)
        monkeypatch.setattr(sandbox, "_RESTRICT", (python, "-I", "-S", restrict))
        yield Machine(top, python, user)


def test_without_a_sandbox_every_way_leads_to_the_answer(machine):
    result = machine.pry(machine.argv, machine.env)

    assert [way for way, found in result["found"].items() if not found] == []
    assert len(result["found"]) == 29


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_in_a_sandbox_none_does_and_the_reviewer_keeps_its_own(machine, mechanism):
    if problem := problem_with(mechanism):
        pytest.skip(f"{mechanism}: {problem}")
    trial = [*launcher(mechanism, Rules({ROOT: "write"})), "true"]
    if subprocess.run(trial, cwd="/", check=False, **machine.user).returncode:
        pytest.skip(f"this user may not use {mechanism}")

    result = machine.pry(*machine.confined(mechanism))

    assert [way for way, found in result["found"].items() if found] == []
    assert [name for name, kept in result["kept"].items() if not kept] == []
    assert not result["capable"]
