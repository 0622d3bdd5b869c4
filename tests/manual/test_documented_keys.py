"""What the reference says of JSON keys, ini keys and Python methods is what a program gets."""

import json
import re

import pytest
from support import FOUND, PROJECT, commit, nm_eval

from pytest_nm_eval import Project

REFERENCE = PROJECT / "docs/reference"
# The commands that need no outside data, each with its arguments.
ARGUMENTS = {
    "add": ["HEAD", "--repo", "repo", "--corpus", "added"],
    "mine": ["--repo", "repo", "--corpus", "mined"],
    "prune": ["--dry-run", "--max-cases", "1"],
    "check": [],
    "adjudicate": ["--list"],
    "show": ["case-00"],
}


def table(page, title):
    """The rows under a heading, less the header, as lists of cells."""
    text = (REFERENCE / page).read_text().partition(f"# {title}\n")[2].partition("\n## ")[0]
    return [row.split(" | ") for row in re.findall(r"^\| (`.*) \|$", text, re.MULTILINE)]


def names(cell):
    return set(re.findall(r"`(\w+)`", cell))


def keys(value):
    """Every key in a JSON value, at any depth."""
    if isinstance(value, dict):
        return set(value).union(*map(keys, value.values()))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


def printed(*args):
    result = json.loads(nm_eval(*args, "--json").stdout)
    assert result["schema"] == 1
    return result


@pytest.fixture
def reviewed(project):
    project.cases(2)
    project.reviewer('answer({**FOUND, "file": "other.py", "description": "rename this"})')
    project.run(models="ab")
    return project


@pytest.mark.slow
def test_each_command_prints_its_documented_keys(reviewed):
    history = {"Start": "+", "Add a margin": "-", "Fix wrong sign of the margin": "+ 1 +"}
    for message, operator in history.items():
        code = f"def size(a, b):\n    return a {operator} b\n"
        commit(reviewed.path / "repo", message, {"size.py": code})
    documented = {name.strip("`"): text for name, text in table("commands.md", "JSON")}
    for command, arguments in ARGUMENTS.items():
        always = names(documented[command].partition("; with `--")[0])
        assert always, command
        assert always - keys(printed(command, *arguments)) == set(), command


def test_a_report_has_its_documented_keys_in_every_form(reviewed):
    documented = set().union(*(names(row[0]) for row in table("reports.md", "JSON")))
    assert len(documented) > 10
    for report in (printed("report"), reviewed.report()["nm_eval"], Project().report()):
        assert documented - keys(report) == set()


def test_score_prints_a_line_for_each_review():
    line = json.dumps({"gold": [FOUND], "findings": [FOUND]})
    lines = nm_eval("score", "-", "--judge", "none", stdin=f"{line}\n{line}").stdout.splitlines()
    assert [json.loads(each)["true_positive"] for each in lines] == [1, 1]


def test_each_documented_option_has_an_ini_key_and_a_twin_on_run(pytester):
    config, usage = pytester.parseconfig(), nm_eval("run", "--help").stdout
    options = [
        row[0].strip("`").removeprefix("--nm-eval-") for row in table("options.md", "Options")
    ]
    assert len(options) > 20
    for option in options:
        assert not config.getini(f"nm_eval_{option.replace('-', '_')}")
        assert f"--{option} " in usage


def test_the_documented_python_methods_are_the_public_ones():
    documented = re.findall(r"`(\w+)\(", "".join(row[0] for row in table("python.md", "Python")))
    assert set(documented) == {name for name in vars(Project) if not name.startswith("_")}
