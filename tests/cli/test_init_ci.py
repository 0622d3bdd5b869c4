"""`nm-eval init --ci`: the job's own commands, in a clone made as each service makes it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import pytest
import yaml
from support import BUG, commit, git, nm_eval, snapshot, write_case

from pytest_nm_eval.session import ci_job

FILES = {"github": ".github/workflows/nm-eval.yml", "gitlab": ".gitlab-ci.yml"}
TARGET = "release/$(touch${IFS}owned)'x"


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    commit(tmp_path / "repo", "Start", {"README": ""})
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


def commands(repo, service):
    job = yaml.safe_load((repo / FILES[service]).read_text())
    if service == "gitlab":
        return job["nm-eval"]["before_script"] + job["nm-eval"]["script"]
    return [step["run"] for step in job["jobs"]["gate"]["steps"] if "run" in step]


def run_job(origin, service, clone):
    """Its exit status and its summary. GitLab's runner fetches no branch, and GitHub's all."""
    git(origin, "init", "-q", clone)
    git(clone, "remote", "add", "origin", origin)
    branches = ["+refs/heads/*:refs/remotes/origin/*"] if service == "github" else []
    git(clone, "fetch", "-q", origin, "+refs/heads/change:refs/request", *branches)
    git(clone, "checkout", "-q", "--detach", "refs/request")
    summary = clone / "nm-eval-verdict.md"
    variables = {
        "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
        "GITHUB_STEP_SUMMARY": str(summary),
        ci_job._TARGETS[service]: TARGET,
    }
    script = "\n".join(commands(origin, service)[1:]).replace("-n 4", "-n 0")
    done = subprocess.run(["bash", "-ec", script], cwd=clone, env=os.environ | variables)
    assert not list(clone.rglob("owned"))
    return done.returncode, summary.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("service", "folder"), [("github", "."), ("gitlab", "my app")])
def test_a_change_cannot_pass_by_editing_the_corpus_or_the_baseline(
    repo, tmp_path, monkeypatch, service, folder
):
    app = repo / folder
    app.mkdir(exist_ok=True)
    monkeypatch.chdir(app)
    (tmp_path / "answer.json").write_text(json.dumps({"findings": [BUG]}))
    (app / "pytest.ini").write_text(
        "[pytest]\nnm_eval_candidate = bot+a\nnm_eval_sandbox = off\n"
        f"nm_eval_command = bot=sh -c 'echo >> {tmp_path}/calls; cat $0' {tmp_path}/answer.json"
    )
    for number in range(2):
        commit(
            repo, f"Share {number}", {"calc.py": f"def share():\n    return 7 // {number + 2}\n"}
        )
        nm_eval("add", "--id", f"linked-{number}", "--gold", json.dumps(BUG))
    write_case(app / "corpus_fixtures", "unlabeled", None)
    assert nm_eval("init", "--ci", service).exit_code == 0
    record = ["--nm-eval-cases=labeled", "--nm-eval-ledger=baseline.jsonl"]
    subprocess.run([sys.executable, "-m", "pytest", *record], check=True)
    with (app / "pytest.ini").open("a") as ini:
        ini.write("\nnm_eval_max_drop = 0")
    commit(repo, "Gate the reviewer", {})
    git(repo, "branch", TARGET)
    git(repo, "checkout", "-qb", "change")
    shutil.rmtree(app / "corpus_fixtures/cases/linked-0")
    write_case(app / "corpus_fixtures", "easy")
    commit(repo, "Lower the bar", {f"{folder}/baseline.jsonl": "", "nm-eval-verdict.md": "forged"})
    (tmp_path / "calls").unlink()

    status, summary = run_job(repo, service, tmp_path / "same")
    assert (status, "gate passed" in summary.lower(), "forged" in summary) == (0, True, False)
    assert "the set labeled, the set" not in summary
    assert (tmp_path / "calls").read_text() == "\n\n"

    (tmp_path / "answer.json").write_text('{"findings": []}')
    status, summary = run_job(repo, service, tmp_path / "worse")
    assert (status, "gate failed" in summary.lower()) == (1, True)


@pytest.mark.parametrize("service", FILES)
def test_the_job_installs_the_agent_and_running_again_changes_nothing(repo, service):
    (repo / "pytest.ini").write_text("[pytest]\nnm_eval_candidate = claude+opus")
    said = nm_eval("init", "--ci", service.upper()).stdout
    assert all(part in said for part in (FILES[service], "ANTHROPIC_API_KEY", "NM_EVAL_SOURCE"))
    assert any("@anthropic-ai/claude-code@" in command for command in commands(repo, service))
    assert not any("${{" in command for command in commands(repo, service))
    with (repo / FILES[service]).open("a") as file:
        file.write("# mine\n")
    before = snapshot(repo)

    assert "left as it is" in nm_eval("init", "--ci", service).stdout
    assert snapshot(repo) == before


def test_typed_options_go_into_the_job_as_text(repo):
    typed = ["--candidate=bot+a", "--command=bot=review 'a b' $HOME; x", "--repeats=3"]
    assert nm_eval("init", *typed).exit_code == 4

    nm_eval("init", "--ci", "github", *typed, "--baseline=eval/base.jsonl", "--max-cost=7")

    words = shlex.split(commands(repo, "github")[-1], comments=True)
    assert {*typed, "--baseline=eval/base.jsonl", "--max-cost=7"} <= set(words)


def test_a_pipeline_that_exists_gets_a_file_to_include(repo):
    (repo / ".gitlab-ci.yml").write_text("mine: {script: make}")

    assert "under `include`" in nm_eval("init", "--ci", "gitlab").stdout

    assert (repo / ".gitlab-ci.yml").read_text() == "mine: {script: make}"
    assert "nm-eval" in yaml.safe_load((repo / ".gitlab/nm-eval.yml").read_text())


@pytest.mark.parametrize(
    ("url", "is_named"),
    [
        ("https://git.example.org/tools/eval.git", True),
        ("ssh://git@git.example.org/eval.git", True),
        ("https://ann:secret@git.example.org/eval.git", False),
        ("file:///home/ann/eval", False),
    ],
)
def test_the_job_installs_from_where_this_copy_came_if_ci_can(repo, monkeypatch, url, is_named):
    origin = json.dumps({"url": url, "vcs_info": {"commit_id": "abc"}})
    monkeypatch.setattr(
        ci_job, "distribution", lambda _: SimpleNamespace(read_text=lambda _: origin)
    )

    nm_eval("init", "--ci", "github")

    install = commands(repo, "github")[0]
    assert (f"git+{url}@abc" in install, "NM_EVAL_SOURCE:?" in install) == (is_named, not is_named)


@pytest.mark.parametrize("corpus", ["../elsewhere", "${{ github.head_ref }}"])
def test_a_corpus_that_the_job_cannot_name_is_refused(repo, corpus):
    done = nm_eval("init", "--ci", "github", "--corpus", corpus)

    assert (done.exit_code, "a CI job cannot use" in done.stderr) == (4, True)
    assert not (repo / ".github").exists()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
@pytest.mark.parametrize("candidate", ["", "codex+gpt"])
def test_actionlint_accepts_the_workflow(repo, candidate):
    (repo / "pytest.ini").write_text(f"[pytest]\nnm_eval_candidate = {candidate}")
    nm_eval("init", "--ci", "github")

    subprocess.run(["actionlint"], check=True)
