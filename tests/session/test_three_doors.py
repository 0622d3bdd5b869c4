"""pytest, `nm-eval` and Python open the same project."""

import json
import sys

import pytest
from long_runs import ledger
from scripted_project import timeless, words
from support import FOUND, nm_eval, snapshot, write_case

from pytest_nm_eval import NmEvalError, Project

COUNTING_GRADER = """
    from pytest_nm_eval import Score
    from sibling import NAME
    class Generous:
        version = NAME
        def grade(self, gold, findings):
            return Score(true_positive=len(gold))
    def pytest_nm_eval_graders():
        return [Generous()]
"""


def configure(project, *lines):
    with (project.path / "tox.ini").open("a") as ini:
        ini.write("".join(f"\n{line}" for line in lines))


def printed(*args):
    return json.loads(nm_eval(*args, "--json").stdout)


def recalls(report):
    return {s["grader_version"]: [r["recall"] for r in s["candidates"]] for s in report["graders"]}


@pytest.mark.parametrize("way", ["ini", "addopts", "override", "environment"])
def test_paths_mean_the_same_from_any_folder(project, monkeypatch, way):
    write_case(project.path / "elsewhere", "one")
    (project.path / "prices.json").write_text('{"a": {"input": 1e6, "output": 0}}')
    project.reviewer("answer(FOUND, cost_usd=None)")
    values = {"store": "~/st", "corpus": "~/elsewhere", "prices": "~/prices.json"}
    flags = " ".join(f"--nm-eval-{name}={value}" for name, value in values.items())
    overrides = " ".join(f"-o nm_eval_{name}={value}" for name, value in values.items())
    if way == "ini":
        configure(project, *(f"nm_eval_{name} = {value}" for name, value in values.items()))
    elif way == "environment":
        monkeypatch.setenv("PYTEST_ADDOPTS", flags)
    elif way == "override" and pytest.version_tuple < (9, 1):
        pytest.skip("this pytest does not take -o from addopts")
    else:
        configure(project, f"  {flags if way == 'addopts' else overrides}")
    assert project.run().ret == 0
    monkeypatch.chdir(project.pytester.mkdir("below"))
    assert (project.path / "st").is_dir()
    assert printed("report")["graders"] == project.report()["nm_eval"]["graders"]
    assert project.rows()[0]["average_cost_usd"] == 80
    assert "Checked 1 case" in nm_eval("check").stdout
    assert [case.id for case in Project().cases()] == ["one"]


def test_regrade_takes_its_grader_and_its_command_from_the_ini_file(project):
    project.cases(1)
    project.reviewer('answer({**FOUND, "description": "pennies vanish"})')
    project.run()
    (project.path / "yes.py").write_text("""print('{"same": [[0, 0]]}')""")
    configure(
        project,
        f"nm_eval_command = yes={sys.executable} -S yes.py",
        "nm_eval_grader = hybrid:yes+x",
    )
    report = printed("regrade")
    assert list(recalls(report).values()) == [[1]]
    assert report["judges"] == [
        {"candidate": "yes+x", "calls": 1, "tokens": None, "cost_usd": None}
    ]


def test_a_conftest_may_import_its_sibling_and_its_grader_keeps_its_own_name(project):
    project.cases(1)
    project.reviewer("answer()")
    project.pytester.makeconftest(COUNTING_GRADER)
    project.pytester.makepyfile(sibling="NAME = 'generous'")
    project.run("--nm-eval-grader=1")
    assert recalls(printed("regrade", "--grader", "generous")) == {"generous": [1]}
    assert recalls(Project().report()) == {1: [0], "generous": [1]}


def test_a_command_runs_no_conftest_unless_it_needs_a_plugin(project):
    project.cases(1)
    project.run()
    project.pytester.makeconftest("raise RuntimeError('no database here')")
    configure(project, "  --cov=. -p absent_plugin", "required_plugins = absent")
    assert nm_eval("report").exit_code == 0
    done = nm_eval("regrade", "--grader", "theirs")
    assert (done.exit_code, "unknown grader" in done.stderr) == (4, True)


def test_reviews_under_different_briefs_never_pool(project):
    project.cases(2)
    project.reviewer('answer(*[FOUND] * (flag("awake") and number == 0))')
    project.run("--nm-eval-ledger=out.jsonl")
    for manifest in project.corpus.glob("cases/*/manifest.json"):
        manifest.write_text(manifest.read_text().replace("change number", "a new change number"))
    (project.path / "awake").touch()
    project.run("--nm-eval-ledger=out.jsonl")
    for source in ([], ["--ledger", "out.jsonl"]):
        report = printed("report", *source)
        assert recalls(report) == {5: [0.5]}
        assert "2 reviews left out: the case's brief" in report["notes"][0]


def test_python_returns_what_the_commands_print(project):
    project.cases(3)
    project.reviewer('answer(*[FOUND] * (model == "a" and not flag("asleep")))')
    project.run("--nm-eval-ledger=out.jsonl", models="ab")
    opened = Project(project.path)
    lines = [{k: v for k, v in line.items() if k != "checksum"} for line in ledger(project)]
    assert opened.results() == lines == opened.results(ledger="out.jsonl")
    (project.path / "asleep").touch()
    project.run()
    assert opened.report() == printed("report")
    assert opened.report(grader=[1, 3], cases="labeled") == printed(
        "report", "--grader", "1", "--grader", "3", "--cases", "labeled"
    )
    assert opened.compare("bot+a", "bot+b") == printed("compare", "bot+a", "bot+b")
    verdict = opened.gate(baseline="out.jsonl", max_drop=0, fail_under={"recall": 0.5})
    limits = ["--baseline", "out.jsonl", "--max-drop", "0", "--fail-under", "recall=0.5"]
    assert (verdict, verdict["passed"]) == (printed("gate", *limits), False)
    assert [(case.id, case.intent, case.gold[0].line) for case in opened.cases()][1:2] == [
        ("case-01", "change number 1", FOUND["line"])
    ]


@pytest.mark.slow
def test_python_has_pytest_do_a_run(project, monkeypatch, tmp_path):
    project.cases(2)
    monkeypatch.chdir(tmp_path)
    opened = Project(project.path)
    command = {"bot": f"{sys.executable} -S reviewer.py"}
    report = opened.run(candidates=["bot+a"], command=command, repeats=2, fail_under="recall=1")
    assert (report["exit_status"], report["gate"]["passed"], len(project.calls())) == (0, True, 4)
    assert timeless(report["graders"]) == timeless(opened.report()["graders"])
    with pytest.raises(
        NmEvalError, match=r"^--nm-eval-repeats: should be greater than or equal to 1"
    ):
        opened.run(candidate="bot+a", command=command, repeats=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Project("absent"), "is not a folder"),
        (lambda: Project().run(), "name a candidate"),
        (lambda: Project().run(candidate="a+b", repeat=2), "unknown option 'repeat'"),
        (lambda: Project().report(), "no results in"),
        (lambda: Project().cases(cases="some"), "--cases: should be 'all'"),
        (lambda: Project().gate(baseline=""), "--baseline is empty"),
        (lambda: Project().gate(), "give --baseline"),
    ],
)
def test_bad_input_raises_and_writes_nothing(project, call, message):
    project.cases(1)
    before = snapshot(project.path)
    with pytest.raises(NmEvalError, match=message):
        call()
    assert snapshot(project.path) == before


def test_a_broken_ini_file_is_named(project):
    (project.path / "tox.ini").write_text("[pytest]\nnot a line of an ini file\n")
    done = nm_eval("report")
    assert (done.exit_code, "tox.ini:2" in words(done.stderr)) == (4, True)
