import json
import subprocess
import sys
import time

import pytest
from support import commit, git, nm_eval, snapshot, write_case

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases

COMMAND = [sys.executable, "-c", "from pytest_nm_eval.cli.main import main; main()"]


@pytest.fixture
def repo(tmp_path, monkeypatch):
    commit(tmp_path / "repo", "Start", {"a.py": "a = 1\n"})
    commit(tmp_path / "repo", "Add b", {"b.py": "b = 1\nc = 2\n"})
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


def cases(repo):
    return read_cases(Corpus(repo / "corpus_fixtures"))


def test_a_commit_with_gold_from_flags(repo):
    flags = ["--gold", "./b.py:1-2: b is off", "--false-positive", '{"description": "c is off"}']
    assert nm_eval("add", "--intent", "Count", *flags).exit_code == 0
    (case,) = cases(repo)
    assert (case.manifest.intent, case.changed_paths) == ("Count", ("b.py",))
    assert [(g.kind, g.source, g.place, g.end_line) for g in case.gold] == [
        ("true-positive", "added", "b.py:1", 2),
        ("false-positive", "added", "", None),
    ]
    before = snapshot(repo)
    assert "Already have" in nm_eval("add", *flags).stdout
    assert snapshot(repo) == before
    nm_eval("add", "--gold", "b.py:2: one more")
    assert len(cases(repo)[0].gold) == 3


@pytest.mark.parametrize("wrap", [list, lambda gold: {"version": 2, "findings": gold}])
def test_gold_from_a_file_as_people_save_it(repo, tmp_path, wrap):
    gold = wrap([{"Kind": "False-Negative", "file": "b.py", "line": "2", "description": "é"}])
    text = json.dumps(gold, indent=1, ensure_ascii=False).replace("\n", "\r\n\r\n")
    (tmp_path / "gold.json").write_bytes(text.encode("utf-8-sig"))
    nm_eval("add", "--gold-file", tmp_path / "gold.json")
    assert [(g.kind, g.line, g.description) for g in cases(repo)[0].gold] == [
        ("false-negative", 2, "é")
    ]


@pytest.mark.parametrize("dots", ["..", "..."])
def test_a_range_starts_at_the_merge_base(repo, dots):
    git(repo, "switch", "-qc", "feature")
    commit(repo, "Add c", {"c.py": "c = 1\n"})
    commit(repo, "Add d", {"d.py": "d = 1\n"})
    git(repo, "switch", "-q", "main")
    commit(repo, "Move on", {"a.py": "a = 2\n"})
    nm_eval("add", f"main{dots}feature")
    (case,) = cases(repo)
    assert (case.changed_paths, case.manifest.intent) == (("c.py", "d.py"), "Add d")


def test_the_first_commit_is_a_change_from_nothing(repo):
    before = snapshot(repo / ".git")
    assert nm_eval("add", "HEAD^", "--gold", "a.py:1: wrong").exit_code == 0
    assert cases(repo)[0].changed_paths == ("a.py",)
    assert nm_eval("check").exit_code == 0
    assert snapshot(repo / ".git") == before


def test_typed_gold_may_leave_out_the_line(repo):
    assert nm_eval("add", "--id", "it", "--gold", "b.py: It is never imported.").exit_code == 0
    (label,) = cases(repo)[0].gold
    assert (label.file, label.line, label.description) == ("b.py", None, "It is never imported.")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["nowhere"], "no commit 'nowhere'"),
        (["HEAD..HEAD^"], "changes nothing"),
        (["--id", "../out"], "id: "),
        (["--gold", "b.py:9: late"], "line: 9 is past the end of b.py"),
        (["--gold", "z.py:1: lost"], "there is no 'z.py'"),
        (["--gold", "just words"], "should be 'FILE:LINE: TEXT'"),
        (["--gold", '{"descripton": "x"}'], "did you mean 'description'"),
        (["--repo", ".."], "not a git repository"),
    ],
)
def test_bad_input_leaves_nothing_behind(repo, args, cause):
    done = nm_eval("add", *args)
    assert done.exit_code == 4
    assert cause in done.stderr
    assert not (repo / "corpus_fixtures").exists()


def test_an_id_is_not_reused_for_another_change(repo):
    nm_eval("add", "--id", "one")
    assert "holds another change" in nm_eval("add", "HEAD^", "--id", "one").stderr


def test_no_url_credential_or_absolute_path_is_stored(repo):
    token = "ghp_" + "a1B2" * 9
    git(repo, "remote", "add", "origin", f"https://me:{token}@forge.example/acme/shop.git")
    message = (
        f"Serve /api/users from https://forge.example/acme/shop\n\nToken {token}, in {repo}/b.py "
        "and git@forge.example:acme/shop.git.\n\nSigned-off-by: Someone <someone@forge.example>"
    )
    commit(repo, message, {"b.py": "b = 2\n"})
    nm_eval("add")
    intent = "Serve /api/users from [url]\n\nToken [redacted], in .../b.py and [url]."
    assert cases(repo)[0].manifest.intent == intent
    stored = snapshot(repo / "corpus_fixtures")
    for path, content in stored.items():
        if content and path.suffix != ".pack":
            for secret in (token, "forge", str(repo)):
                assert secret.encode() not in content + path.name.encode()


def test_a_corpus_survives_the_projects_git_settings(repo, tmp_path):
    nm_eval("init", "--pooled")
    nm_eval("add", "--gold", "b.py:1: wrong")
    write_case(repo / "corpus_fixtures", "written", recorded=[])
    rules = {
        ".gitignore": "*.git\n*.pack\n*.idx\n*.patch\n*.json\nconfig\nbase/\n",
        ".gitattributes": "* text eol=crlf\n",
    }
    commit(repo, "Add the corpus", rules)
    git(tmp_path, "clone", "-q", "-c", "core.autocrlf=true", repo, "clone")
    cloned = tmp_path / "clone/corpus_fixtures"
    assert "Checked 2 cases: no faults" in nm_eval("check", "--corpus", cloned).stdout
    assert nm_eval("add", "HEAD~2", "--corpus", cloned).exit_code == 0
    assert not (cloned / ".staging").exists()


@pytest.mark.slow
def test_commands_at_once_and_a_kill_leave_whole_cases(repo):
    for number in range(3):
        commit(repo, f"Change {number}", {"b.py": f"b = {number}\n"})
    nm_eval("init", "--pooled")
    killed = subprocess.Popen([*COMMAND, "add"], stdout=subprocess.DEVNULL)
    while killed.poll() is None and not (repo / "corpus_fixtures/.staging").exists():
        time.sleep(0.001)
    killed.kill()
    killed.wait()
    assert nm_eval("check").exit_code == 0
    revisions = ["HEAD", "HEAD", "HEAD~1", "HEAD~2"]
    adding = [subprocess.Popen([*COMMAND, "add", r], stdout=subprocess.DEVNULL) for r in revisions]
    assert [process.wait() for process in adding] == [0] * 4
    assert nm_eval("check").stdout == "Checked 3 cases: no faults.\n"
    assert len(list((repo / "corpus_fixtures/pools").iterdir())) == 1


@pytest.mark.parametrize("command", ["add", "mine", "init"])
def test_a_no_mistakes_home_is_refused(repo, nm_home, command):
    before = snapshot(nm_home)
    assert "import no-mistakes" in nm_eval(command, "--corpus", nm_home / "eval").stderr
    assert snapshot(nm_home) == before
