"""What identifies a command, and what a confined one may read."""

import json
import sys
import tempfile
from pathlib import Path

import pytest
from agent_rig import write
from scripted_project import words
from support import FOUND

from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.execution import sandbox
from pytest_nm_eval.execution.sandbox import MECHANISMS, problem_with
from pytest_nm_eval.files import pytest_folder
from pytest_nm_eval.store.sqlite import Store

PYTHON = f"{sys.executable} -S"
SAY = f"print({json.dumps([FOUND])!r})\n"


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("python r.py", {"r.py": "import helper", "helper.py": ""}),
        ("python r.py", {"r.py": "def f():\n from a import b", "a/b.py": ""}),
        ("python r.py", {"r.py": "import a.b", "a/b.py": "from .. import c", "c.py": ""}),
        ("python r.py", {"r.py": "import a", "a/__init__.py": "from .b import *", "a/b.py": ""}),
        ("python r.py", {"r.py": "type Newer[T] = list[T]\nimport b", "b.py": ""}),
        ("python r.py", {"r.py": "from a import (\n x as y,  # )\n b,\n)", "a/b.py": ""}),
        ("python r.py", {"r.py": "try: import os as o, \\\n b\nexcept: pass", "b.py": ""}),
        ("python bin/r.py", {"bin/r.py": "import far", "lib/far.py": ""}),
        ("python -m tool", {"lib/tool/__main__.py": "from . import x", "lib/tool/x.py": ""}),
        ("python r.py", {"r.py": "importlib.import_module('a.b')", "a/b.py": ""}),
        ("python r.py", {"r.py": "runpy.run_path(here / 'a/b.py')", "a/b.py": ""}),
        ("python r.py", {"r.py": "sys.path.insert(0, 'HERE/a')\nimport b", "a/b.py": ""}),
        ("python r.py", {"r.py": "sys.path.insert(0, f'{here}/a')\nimport b", "a/b.py": ""}),
        ("python r.py", {"r.py": """sys.path += [f"{here / 'a'}"]\nimport b""", "a/b.py": ""}),
        ("python r.py", {"r.py": """f"{x.strip('"')}"\nimport b\ny = 'z'""", "b.py": ""}),
        ("python r.py", {"r.py": "from\ta\timport b", "a/b.py": ""}),
        ("python x/r.py", {"x/r.py": "sys.path += [join(x, '..', 'a')]\nimport b", "a/b.py": ""}),
        ("python x/r.py", {"x/r.py": "sys.path.append(up.parent)\nimport b", "b.py": ""}),
        ("python r.py", {"r.py": "import s, b", "s.py": "sys.path += [x + '/a']", "a/b.py": ""}),
        ("./r", {"r": "#!/usr/bin/env python3\nimport helper", "helper.py": ""}),
        ("sh r.sh", {"r.sh": '. "$(dirname "$0")/lib.sh"', "lib.sh": ""}),
        ("sh r.sh", {"r.sh": "python $DIR/r.py", "r.py": "import b", "b.py": ""}),
        ("node r.js", {"r.js": "require('./lib/util')", "lib/util.js": ""}),
        ("sh -c 'python HERE/r.py | cat'", {"r.py": "import helper", "helper.py": ""}),
        ("python r.py --rules=HERE/rules.txt", {"r.py": "", "rules.txt": ""}),
    ],
)
def test_each_file_that_a_command_loads_is_a_part_of_it(tmp_path, monkeypatch, line, files):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"))
    definition = f"mine={line}".replace("HERE", str(tmp_path))
    paths = [
        write(tmp_path / name, text.replace("HERE", str(tmp_path))) for name, text in files.items()
    ]
    before = CommandAgent(definition, tmp_path)
    write(tmp_path / "unrelated.py", "x = 1")
    assert before.changed() is None
    assert CommandAgent(definition, tmp_path).fingerprint == before.fingerprint

    paths[-1].write_text("def broken(:")

    assert CommandAgent(definition, tmp_path).fingerprint != before.fingerprint
    assert str(paths[-1]) in before.changed()


def test_an_import_in_a_string_or_a_comment_is_not(tmp_path):
    script = write(tmp_path / "r.py", '# 5" import app\nprompt = """\nimport app\n"""')
    write(tmp_path / "app.py", "")

    assert CommandAgent("mine=python r.py", tmp_path).readable == (script,)


@pytest.mark.parametrize("words", ["--out FILE.json", "FILE.log", "-c 'echo >> FILE.txt'"])
def test_a_file_that_it_writes_is_not(tmp_path, words):
    files = [write(tmp_path / f"file.{suffix}", "") for suffix in ("json", "log", "txt")]
    agent = CommandAgent(
        f"mine=sh {write(tmp_path / 'r.sh', '')} {words}".replace("FILE", str(tmp_path / "file")),
        tmp_path,
    )
    for file in files:
        file.write_text("more")

    assert agent.changed() is None


def test_an_environments_editable_and_installed_packages_count(tmp_path):
    site = tmp_path / "env/lib/python3.12/site-packages"
    write(site / "ours.pth", f"{tmp_path / 'src'}\n")
    write(tmp_path / "env/bin/review", "#!/env/bin/python\nimport ours, vendor")
    seen = set()
    for code, version in (("a", 1), ("b", 1), ("b", 2)):
        write(tmp_path / "src/ours.py", code)
        write(site / f"vendor-{version}.dist-info/METADATA", "")
        seen.add(CommandAgent("mine=env/bin/review", tmp_path).fingerprint)

    assert len(seen) == 3


def test_reviews_are_not_reused_after_an_imported_module_breaks(project):
    project.cases(1)
    write(project.path / "helper.py", "")
    project.reviewer("import helper\nanswer(FOUND)")
    options = ("--nm-eval-resume", "--nm-eval-fail-under=recall=0.9")
    assert project.run(*options).ret == 0

    write(project.path / "helper.py", "raise ImportError")

    assert (project.run(*options).ret, len(project.calls())) == (1, 2)


def test_a_review_during_which_an_input_is_saved_is_kept_apart(project):
    project.cases(2)
    write(project.path / "rules.md", "old")
    project.reviewer("number and open(HOME + '/rules.md', 'w').write('new')\nanswer(FOUND)")

    project.run("--nm-eval-input=bot=rules.md")

    with Store(project.store) as store:
        first, second = store.reviews()
    assert (len(first.findings), len(second.findings)) == (1, 1)
    assert first.command_fingerprint != second.command_fingerprint


@pytest.fixture(params=MECHANISMS)
def confined(request, project, monkeypatch):
    """Runs a command under `auto`, and gives its review."""
    if problem := problem_with(request.param):
        pytest.skip(f"{request.param}: {problem}")
    monkeypatch.setattr(sandbox, "problem_with", lambda name: name != request.param or None)
    project.cases(1)

    def run(line, *options):
        command = f"--nm-eval-command=own={line}"
        result = project.run(
            command, "--nm-eval-candidate=own+a", "--nm-eval-sandbox=auto", *options, models=()
        )
        with Store(project.store) as store:
            assert store.reviews(), words(result)
            return store.reviews()[-1]

    return run


def test_a_command_imports_its_modules_and_cannot_read_the_labels(project, confined):
    write(project.path / "tools/words.py", SAY)
    labels = project.corpus / "cases/case-00/labels.json"
    look = f"try: open({str(labels)!r})\nexcept OSError: import tools.words"
    write(project.path / "own.py", look)

    review = confined(f"{PYTHON} own.py")

    assert (review.error, len(review.findings)) == (None, 1)


@pytest.mark.parametrize(
    ("line", "script"),
    [
        (PYTHON, f"import sys; open(sys.path[0] + '/my rules.md')\n{SAY}"),
        (PYTHON, f"import sys\ntry: open(sys.path[0] + '/' + 'my rules.md')\nexcept: 1/0\n{SAY}"),
        ("sh", 'read -r a < "${0%/*}/my rules.md"; echo []'),
    ],
    ids=["raises", "says nothing", "answers all the same"],
)
def test_a_command_that_misses_a_hidden_file_is_told_what_to_declare(
    project, confined, line, script
):
    rules = write(project.path / "my rules.md", "Be terse.\n")
    write(project.path / "own.py", script)

    assert confined(f"{line} own.py").error.endswith(f"add '--nm-eval-input=own={rules}'")
    assert confined(f"{line} own.py", f"--nm-eval-input=own={rules}").error is None


def test_a_write_to_the_project_arrives_if_the_line_names_it_and_else_fails(project, confined):
    script = "import sys; open(sys.path[0] + '/own.log', 'a').write('call')"
    write(project.path / "own.py", f"{script}\n{SAY}")
    log = project.path / "own.log"

    refused = confined(f"{PYTHON} own.py")
    assert "own.log" in refused.error
    assert refused.sandbox == "landlock" or "--log /PATH" in refused.error
    assert confined(f"{PYTHON} own.py {log}").error is None
    assert log.read_text() == "call"


def test_a_log_in_another_folder_of_pytests_is_written(project, confined):
    write(project.path / "own.py", f"import sys; open(sys.argv[1], 'a').write('call')\n{SAY}")
    with tempfile.TemporaryDirectory(dir=pytest_folder()) as folder:
        log = Path(folder, "calls.log")

        assert confined(f"{PYTHON} own.py {log}").error is None
        assert log.read_text() == "call"
