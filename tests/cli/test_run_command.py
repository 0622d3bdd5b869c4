"""`nm-eval run`, and what the commands load before they start."""

import os
import subprocess
import sys

import pytest
from support import nm_eval

from pytest_nm_eval.session.option_fields import FLAGS


@pytest.fixture
def handed_over(project, monkeypatch):
    """The arguments that pytest would get."""
    arguments = []
    monkeypatch.setattr(os, "execv", lambda _, argv: arguments.extend(argv[4:]))
    return arguments


def test_every_option_of_a_run_reaches_pytest(handed_over):
    typed = [f"--{f.name}" + ("" if f.type is bool else "=x") for f in FLAGS.values()]
    assert nm_eval("run", *typed, "-k", "a and b").exit_code == 0
    assert handed_over == [*(f"--nm-eval-{each[2:]}" for each in typed), "-k", "a and b"]


def test_the_candidate_may_come_from_the_ini_file(project, handed_over):
    project.cases(1)
    refused = nm_eval("run", "--ledger", "out.jsonl")
    assert (refused.exit_code, "give --candidate" in refused.stderr, handed_over) == (4, True, [])
    project.pytester.makeini("[pytest]\nnm_eval_candidate = control+echo")
    assert nm_eval("run", "--ledger", "out.jsonl").exit_code == 0
    project.pytester.runpytest_inprocess(*handed_over, "--assert=plain")
    assert "control+echo" in (project.path / "out.jsonl").read_text()


def loaded_by(*modules):
    imports = "; ".join(f"import pytest_nm_eval.cli.{module}" for module in modules)
    code = f"import sys; {imports}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_help_and_run_load_neither_pydantic_nor_pytest():
    assert not loaded_by("main", "run") & {"pydantic", "pytest"}


def test_commands_that_only_handle_cases_load_no_numpy():
    assert not loaded_by("output", "corpus", "mine", "importing") & {"numpy", "scipy"}
