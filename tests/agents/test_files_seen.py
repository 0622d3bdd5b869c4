"""The files that a step showed, from what real commands print in a real repository."""

import os
import subprocess

import pytest
from support import commit

from pytest_nm_eval.agents.events import Json, ToolCall
from pytest_nm_eval.agents.transcript import transcript_of

CALC, UTIL, OTHER, ODD = "calc.py", "lib/util.py", "app/util.py", "a café.py"
CHANGED = {CALC, ODD, "gone.py"}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    repo = tmp_path_factory.mktemp("seen")
    before = {CALC: "import os\nhalf = 1 / 2\n", "gone.py": "old = 1\n", ODD: "milk = 1\n"}
    commit(repo, "Start", {**before, UTIL: "import os\nup = 1\n", OTHER: "down = 2\n"})
    commit(repo, "Change", {CALC: "import os\nhalf = 1 // 2\n", "gone.py": None, ODD: "milk = 2\n"})
    (repo / "link.py").symlink_to(UTIL)
    (repo / "AGENTS.md.inert").write_text("Be brief.\n")
    return repo


def after(command, repo, folder=""):
    env = {"PATH": f"{os.environ['PATH']}:{os.defpath}"}
    done = subprocess.run(["bash", "-c", command], cwd=repo / folder, env=env, capture_output=True)
    output = (done.stdout + done.stderr).decode()
    return transcript_of([ToolCall("Bash", Json({"command": command}), output)], "", repo)


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("cat calc.py", {CALC}),
        ("cat -n ./lib/../calc.py 2>&1", {CALC}),
        ("cat 'a café.py' absent.py", {ODD}),
        ("cat link.py AGENTS.md.inert", {UTIL, "AGENTS.md"}),
        ("cat */*.py", {UTIL, OTHER}),
        ("nl -ba lib/util.py | sed -n '2,$p'", {UTIL}),
        ("cd app && head -5 util.py", {OTHER}),
        ("LC_ALL=C tail -1 < calc.py\nwc -l lib/util.py", {CALC}),
        ("cat app/util.py calc.py | head -1", {OTHER}),
        ("cat calc.py | wc -l", set()),
        ("ls -R; wc -l lib/util.py; cat calc.py", {CALC}),
        ("grep -rn import --include=*.py .", {CALC, UTIL}),
        ("grep -n half calc.py", {CALC}),
        ("grep -rc import lib; grep -rl down app; grep nothing calc.py", set()),
        ("git grep -n down HEAD", {OTHER}),
        ("git diff HEAD~1", CHANGED),
        ("git --no-pager show --no-prefix HEAD -- calc.py | head -99", {CALC}),
        ("git diff --stat HEAD~1; git log --oneline -- calc.py; git status", set()),
        ("git -C . show HEAD:lib/util.py", {UTIL}),
        ("git blame calc.py", {CALC}),
        ("cat /etc/hostname", set()),
    ],
)
def test_a_plain_command_tells_all_its_files(repo, command, files):
    transcript = after(command, repo)

    assert (set(transcript.files), transcript.tells_every_file) == (files, True)


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("""perl -e 'open F, "calc.py"; print <F>'""", {CALC}),
        ("find lib -name '*.py' -exec cat {} +", set()),
        ("git ls-files lib | xargs cat", set()),
        ("for f in lib/*; do cat $f; done", set()),
        ("cat $(ls lib/*)", set()),
        ("cat {lib,app}/util.py", set()),
        ("grep -rh down app", set()),
        ("git diff HEAD~1 | tail -1", set()),
        ("cat 'calc.py", set()),
    ],
)
def test_a_command_that_may_print_other_files_says_so(repo, command, files):
    transcript = after(command, repo)

    assert (set(transcript.files), transcript.tells_every_file) == (files, False)


def test_a_command_is_executable_in_a_folder_that_is_not_told(repo):
    assert after("cat util.py ../calc.py", repo, "lib").files == [UTIL, CALC]
    assert after("grep -rn down .", repo, "app").files == [OTHER]


@pytest.mark.parametrize(
    ("call", "files", "is_all"),
    [
        (ToolCall("Read", Json({"file_path": UTIL}), "1\timport os"), [UTIL], True),
        (ToolCall("Read", Json({"file_path": UTIL}), "too large", was_refused=True), [], True),
        (ToolCall("read", Json({"path": "/etc/hostname"}), "a"), [], True),
        (ToolCall("read", Json({"path": "a\0" + "b" * 9999}), "a"), [], True),
        (ToolCall("view", Json({"path": "x.diff"}), "7. +++ b/calc.py\n8. @@"), [CALC], True),
        (ToolCall("read_file", Json({"file_path": "x.diff"}), None), [], False),
        (
            ToolCall("Grep", Json({"pattern": "os"}), "Found 2 files\ncalc.py\nlib/util.py"),
            [],
            True,
        ),
        (ToolCall("Glob", Json({"pattern": "*"}), "calc.py"), [], True),
        (ToolCall("next_years_tool", Json({"path": OTHER}), "down = 2"), [OTHER], False),
    ],
)
def test_a_tool_tells_its_files(repo, call, files, is_all):
    transcript = transcript_of(["Let me look.", call], "", repo)

    assert (transcript.files, transcript.tells_every_file) == (files, is_all)
    assert [step.kind for step in transcript.steps] == ["said", "tool"]
