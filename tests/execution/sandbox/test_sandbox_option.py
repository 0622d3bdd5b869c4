"""`--nm-eval-sandbox`, from the option to the ledger."""

import json
import os
import sys
from pathlib import Path

import pytest
from scripted_project import words
from support import commit

from pytest_nm_eval.execution import sandbox
from pytest_nm_eval.execution.sandbox import MECHANISMS, problem_with

AUTO = "--nm-eval-sandbox=auto"
# It reports each of the files that it can read.
PRYING = """
import glob, json, os, sys
if "--version" in sys.argv:
    sys.exit(print("1.0.0"))
def readable(path):
    try:
        return bool(open(path, "rb").read())
    except OSError:
        return False
paths = json.loads(os.environ["PRY"])
found = [name for name, path in paths.items() if any(map(readable, glob.glob(path)))]
findings = [{"description": name, "file": "calc.py", "line": 1} for name in found]
answer = {"findings": findings}
as_claude = {"type": "result", "structured_output": answer}
print(json.dumps(answer if "NM_EVAL_HEAD" in os.environ else as_claude))
"""
PLUGIN = """
from pytest_nm_eval import Agent, Reply

class Plain(Agent):
    def __init__(self, name):
        self.name = name
    def ask(self, request):
        return Reply(answer=request.run(["echo", "[]"]).stdout if self.name == "starts" else "[]")

def pytest_nm_eval_agents():
    return [Plain("starts"), Plain("inside")]
"""


@pytest.fixture(autouse=True)
def _reviewers(project, monkeypatch):
    """The prying script, as the command `bot` and as `claude`."""
    project.cases(1)
    project.script.write_text(PRYING)
    claude = project.path / "bin/claude"
    claude.parent.mkdir()
    claude.write_text(f"#!{sys.executable} -S\n{PRYING}")
    claude.chmod(0o755)
    monkeypatch.setenv("PATH", f"{claude.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PRY", "{}")
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)


@pytest.fixture
def best():
    working = [mechanism for mechanism in MECHANISMS if not problem_with(mechanism)]
    return working[0] if working else pytest.skip("this machine has no sandbox")


def offer(monkeypatch, *mechanisms):
    others = {name: "it is forbidden" for name in MECHANISMS if name not in mechanisms}
    monkeypatch.setattr(sandbox, "problem_with", others.get)


def ledger(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize(
    ("mode", "confined"),
    [
        ("auto", {"claude", "bot", "starts"}),
        ("require", {"claude", "bot", "starts", "ruff"}),
        ("off", set()),
    ],
)
def test_each_mode_confines_its_reviewers_and_records_no_more(project, best, mode, confined):
    project.pytester.makeconftest(PLUGIN)
    others = ("claude+opus", "starts+a", "inside+a", "ruff+default", "control+echo")

    project.run(
        f"--nm-eval-sandbox={mode}",
        "--nm-eval-ledger=ledger.jsonl",
        *(f"--nm-eval-candidate={name}" for name in others),
    )

    expected = {n: best if n.partition("+")[0] in confined else "none" for n in ("bot+a", *others)}
    lines = ledger("ledger.jsonl")
    assert {line["status"] for line in lines} == {"completed"}
    assert {line["candidate"]: line["sandbox"] for line in lines} == expected
    assert {item["candidate"]: item["sandbox"] for item in project.items().values()} == expected


def test_without_a_mechanism_auto_warns_once_and_require_spends_nothing(project, monkeypatch):
    offer(monkeypatch)
    claudes = ("--nm-eval-candidate=claude+opus", "--nm-eval-candidate=claude+haiku")

    refused = project.run("--nm-eval-sandbox=require")
    assert (refused.ret, project.store.exists()) == (4, False)
    assert "no sandbox works here (bubblewrap: it is forbidden; " in words(refused)

    assert "sandbox works" not in words(project.run(AUTO, "--nm-eval-candidate=ruff+F", models=()))
    assert words(project.run(AUTO, *claudes)).count("no sandbox works here (") == 1
    assert {item["sandbox"] for item in project.items().values()} == {"none"}


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", [*MECHANISMS, "none"])
def test_a_run_hides_all_its_files_wherever_they_lie(project, tmp_path, monkeypatch, mechanism):
    if mechanism != "none" and (problem := problem_with(mechanism)):
        pytest.skip(f"{mechanism}: {problem}")
    offer(monkeypatch, mechanism)
    commit(tmp_path / "source", "Fix", {"fix": "x"})
    commit(tmp_path / "labels", "Start", {"notes": "x"})
    project.corpus.rename(tmp_path / "labels/corpus")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "pytest-nm-eval").mkdir()
    (tmp_path / "pytest-nm-eval/layer").write_text("x")
    (project.path / "rules").write_text("x")
    files = {name: tmp_path / name for name in ("ledger", "html", "store")}
    options = [
        *(f"--nm-eval-{name}={path}" for name, path in files.items()),
        f"--nm-eval-corpus={tmp_path}/labels/corpus",
        f"--nm-eval-repo={tmp_path}/source",
        f"--junitxml={tmp_path}/junit",
        "--nm-eval-input=bot=rules",
    ]
    project.reviewer("answer(FOUND)")
    project.run(*options)
    project.script.write_text(PRYING)
    (tmp_path / "baseline").write_bytes(files["ledger"].read_bytes())
    # With dots, since a variable that spells out the corpus or the store is not handed on.
    hidden = {name: f"{tmp_path}/{name}" for name in ("ledger", "html", "baseline", "junit")} | {
        "store": f"{tmp_path}/./store/*",
        "gold": f"{tmp_path}/labels/./corpus/./cases/case-00/labels.json",
        "the corpus's git": f"{tmp_path}/labels/.git/HEAD",
        "source": f"{tmp_path}/source/fix",
        "cache": f"{tmp_path}/pytest-nm-eval/layer",
        "JSON report": f"{project.path}/report.json",
    }
    monkeypatch.setenv("PRY", json.dumps(hidden | {"input": f"{project.path}/rules"}))
    mode = "off" if mechanism == "none" else "require"

    gate = (f"--nm-eval-baseline={tmp_path}/baseline", "--nm-eval-max-drop=0")
    project.run(*options, *gate, f"--nm-eval-sandbox={mode}")

    line = ledger(files["ledger"])[-1]
    found = {finding["description"] for finding in line["findings"]}
    assert (line["sandbox"], found) == (mechanism, {"input", *(hidden if mode == "off" else ())})


@pytest.mark.slow
def test_workers_are_confined_too(project, best, monkeypatch):
    project.cases(3, start=1)
    monkeypatch.setenv("PRY", json.dumps({"project": f"{project.path}/tox.ini"}))

    project.run_apart("-n2", "--nm-eval-sandbox=require", "--nm-eval-ledger=ledger.jsonl")

    assert [(line["sandbox"], line["findings"]) for line in ledger("ledger.jsonl")] == [
        (best, [])
    ] * 4
