"""`nm-eval run`, and what the commands load before they start."""

import os
import shlex
import subprocess
import sys

import pytest
from scripted_project import words
from support import PROJECT, nm_eval

from pytest_nm_eval import Project
from pytest_nm_eval.corpus.proposals import Proposal, write_proposals
from pytest_nm_eval.session.option_fields import FLAGS, STANDALONE


@pytest.fixture
def handed_over(project, monkeypatch):
    """The arguments that pytest would get."""
    arguments = []
    monkeypatch.setattr(os, "execv", lambda _, argv: arguments.extend(argv[4:]))
    return arguments


def test_every_option_of_a_run_reaches_pytest(handed_over):
    typed = [f"--{f.name}" + ("" if f.type is bool else "=x") for f in FLAGS.values()]
    assert nm_eval("run", *typed, "-k", "a and b").exit_code == 0
    own = handed_over[handed_over.index(STANDALONE) + 1 :]
    assert own == [*(f"--nm-eval-{each[2:]}" for each in typed), "-k", "a and b"]


def test_the_candidate_may_come_from_the_ini_file(project, handed_over):
    project.cases(1)
    project.pytester.makepyfile(test_own="def test_own(): pass")
    for args in ([], ["-o", "nm_eval_repeats=2"]):
        refused = run(project, handed_over, *args)
        assert (refused.ret, "give --candidate" in words(refused)) == (4, True)
    project.pytester.makeini("[pytest]\nnm_eval_candidate = control+echo")
    assert "name a corpus or a case" in words(run(project, handed_over, "test_own.py"))
    run(project, handed_over, "--ledger", "out.jsonl")
    assert "control+echo" in (project.path / "out.jsonl").read_text()


def run(project, handed_over, *args):
    handed_over.clear()
    assert nm_eval("run", *args).exit_code == 0
    return project.pytester.runpytest_inprocess(*handed_over, "--assert=plain")


@pytest.fixture
def needy(project):
    """A project whose tests need packages that are not installed."""
    project.cases(1)
    project.pytester.makeini("""
        [pytest]
        addopts = --absent-flag value -p absent -m unit -W error::absent.Oops --strict-config
          tests -p no:randomly --nm-eval-repeats=2 --junitxml=out.xml
        required_plugins = pytest-absent
        filterwarnings =
          error
          ignore::absent.Oops
        strict = true
        minversion = 99
        absent_timeout = 30
        testpaths = tests
    """)
    project.pytester.makepyfile(**{"tests/conftest": "import absent"})
    return project


@pytest.mark.parametrize(
    "conftest",
    ["", "import absent", "pytest_plugins = ['absent']", "def pytest_absent_hook(): pass"],
)
def test_a_run_needs_nothing_that_only_the_tests_need(needy, handed_over, conftest):
    needy.pytester.makeconftest(conftest)

    done = run(needy, handed_over, "--candidate=control+echo")

    assert (done.ret, done.parseoutcomes()) == (0, {"missed": 2})
    assert ("going on without conftest.py" in done.stderr.str()) == bool(conftest)
    assert (needy.path / "out.xml").exists()


@pytest.mark.parametrize("place", ["conftest.py", "tests/conftest.py"])
def test_hooks_work_there_in_a_run_and_in_other_commands(needy, handed_over, place):
    hooks = (PROJECT / "docs/examples/plugin/nm_eval_example.py").read_text()
    (needy.path / place).write_text(hooks)

    assert run(needy, handed_over, "--candidate=nervous+any").ret == 0
    assert "same-file-1" in nm_eval("regrade", "--grader=same-file-1").stdout


def test_hooks_that_cannot_be_loaded_stop_the_run(needy, handed_over):
    needy.pytester.makeconftest("import absent\ndef pytest_nm_eval_result(result): pass")

    done = run(needy, handed_over, "--candidate=control+echo")

    assert (done.ret, "No module named 'absent'" in done.stderr.str()) == (4, True)


@pytest.mark.slow
def test_workers_need_nothing_of_the_tests_either(needy):
    needy.pytester.makeconftest("import absent")

    assert Project().run("-n", "1", candidate="control+echo")["exit_status"] == 0


def test_another_ini_file_brings_its_own_options(needy, handed_over):
    needy.pytester.makefile(".ini", other="[pytest]\naddopts = --nm-eval-candidate=control+echo")

    done = run(needy, handed_over, "-c", "other.ini", "-kcase")

    assert done.parseoutcomes() == {"missed": 1}


def test_the_command_to_resume_works_without_pytest(project, handed_over):
    project.cases(2)

    printed = run(project, handed_over, *project.args("--nm-eval-max-cost=0.05")).outlines
    (resume,) = (line for line in printed if line.endswith("--nm-eval-resume"))

    assert resume.startswith("  nm-eval run '--nm-eval-command")
    assert run(project, handed_over, *shlex.split(resume)[2:], "--nm-eval-max-cost=9").ret == 0
    assert len(project.calls()) == 2


def test_a_case_with_every_proposal_rejected_is_reviewed_only_if_named(project):
    project.cases(1)
    project.cases(3, gold=None, start=1)
    for number, answers in enumerate([[True], [True, True], [True, False]]):
        rows = [Proposal(id=f"p{n}", rejected=answer) for n, answer in enumerate(answers)]
        write_proposals(project.corpus / f"cases/case-0{number}", rows)

    assert "left out 1 case with every proposal rejected" in words(project.run())
    assert sorted(call["number"] for call in project.calls()) == [0, 2, 3]
    assert project.run(project.corpus / "cases/case-01").parseoutcomes() == {"pending": 1}


@pytest.mark.parametrize("file", ["calc.go", "calc.py"])
def test_ruff_is_suggested_only_for_python_and_says_why_elsewhere(project, handed_over, file):
    project.cases(1, file=file)

    suggested = nm_eval("init").stdout.splitlines()[-1]
    printed = words(run(project, handed_over, "--candidate=ruff+default"))

    assert ("ruff" in suggested) == (file == "calc.py") == ("reads only Python" not in printed)
    assert run(project, handed_over, *suggested.split()[2:]).ret == 0


def loaded_by(*modules):
    imports = "; ".join(f"import pytest_nm_eval.cli.{module}" for module in modules)
    code = f"import sys; {imports}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_help_and_run_load_neither_pydantic_nor_pytest():
    assert not loaded_by("main", "run") & {"pydantic", "pytest"}


def test_commands_that_only_handle_cases_load_no_numpy():
    assert not loaded_by("output", "corpus", "gold", "importing") & {"numpy", "scipy"}
