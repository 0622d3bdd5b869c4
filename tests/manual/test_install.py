"""Installing what is committed, in new environments outside the checkout."""

import subprocess
import sys

import pytest
from manual_pages import run_shell, shell_blocks
from support import PROJECT, git

pytestmark = pytest.mark.install


@pytest.fixture
def clone(tmp_path):
    git(tmp_path, "clone", "-q", PROJECT, "clone")
    return tmp_path / "clone"


@pytest.fixture
def programs(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    return tmp_path / "venv/bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_in_an_empty_folder(clone, programs, tmp_path, source):
    package = f"git+file://{clone}"
    if source == "wheel":
        run_shell("pip wheel --quiet --no-deps --wheel-dir=dist ./clone", tmp_path, programs)
        (package,) = (tmp_path / "dist").iterdir()
    (tmp_path / "empty").mkdir()
    script = shell_blocks("README.md")[1].replace("path/to/pytest-nm-eval", str(package))
    printed = run_shell(script + "nm-eval report --html out.html", tmp_path / "empty", programs)
    assert "60 reviews to make by 2 candidates" in printed
    assert "Results under grader v" in printed
    assert "warnings summary" not in printed


def test_make_eval_in_a_fresh_clone_and_then_the_example_plugin(clone, programs):
    make_eval = shell_blocks("README.md")[0].splitlines()[0]
    assert "Results under grader v" in run_shell(make_eval, clone, programs)
    assert git(clone, "status", "--porcelain") == ""

    example = "".join(shell_blocks("docs/reference/hooks.md"))
    printed = run_shell(example + "nm-eval report --grader same-file-1", clone, clone / ".venv/bin")
    assert printed.count("Results under grader same-file-1") == 2
    assert len((clone / "found.log").read_text().splitlines()) == 30
