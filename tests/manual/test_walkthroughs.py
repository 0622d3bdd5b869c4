"""The manual's commands, run as they are printed."""

import re
import sys

import pytest
from manual_pages import run_shell, shell_blocks
from support import PROJECT

pytestmark = pytest.mark.slow


def test_getting_started(tmp_path):
    printed = run_shell("".join(shell_blocks("docs/getting-started.md")), tmp_path)
    for part in ("said instead:", "Verdict: adopt", "gate passed"):
        assert part in printed
    assert "recorded+original" in (tmp_path / "report.html").read_text()


def test_add_a_reviewer(tmp_path):
    printed = run_shell("".join(shell_blocks("docs/how-to/add-a-reviewer.md")), tmp_path)
    assert "mine+v1 found 0 of 12 true issues in 10 cases" in printed


def test_the_readme_shows_what_its_commands_print(tmp_path):
    own_project = shell_blocks("README.md")[1].splitlines()
    printed = run_shell("\n".join(own_project[1:]), tmp_path)
    shown = re.search(r"```text\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)[1]
    assert "recorded+original" in shown
    for line in shown.splitlines():
        assert line.strip("= ").partition(" in ")[0] in printed or line == "..."


def test_the_python_example(project):
    project.cases(6)
    project.reviewer('answer(*[FOUND] * ("every line" in prompt))')
    # The scripted reviewer logs its calls in the project, which the sandbox would refuse.
    command = f"mine={sys.executable} -S reviewer.py"
    project.pytester.makeini(f"[pytest]\nnm_eval_command = {command}\nnm_eval_sandbox = off")
    project.pytester.makefile(".md", terse="Be terse.", thorough="Read every line.")
    page = (PROJECT / "docs/reference/python.md").read_text()
    result = project.pytester.runpython_c(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    result.stdout.re_match_lines([r"mine\+v1\+terse +0 +12", r"mine\+v1\+thorough +12 +0", "adopt"])
