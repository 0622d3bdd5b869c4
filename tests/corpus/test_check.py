import json
import shutil

import pytest
from support import BUG, PROJECT, commit, git, nm_eval, snapshot, write_case, write_labels

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.commits import written_commits


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "corpus_fixtures"


def faults(*args):
    done = nm_eval("check", "--json", *args)
    found = [f"{row['case_id']}: {row['message']}" for row in json.loads(done.stdout)["faults"]]
    assert done.exit_code == (1 if found else 0)
    return found


def assert_faults(*expected):
    found = faults()
    assert len(found) == len(expected), found
    for part in expected:
        assert any(part in fault for fault in found), (part, found)


@pytest.mark.slow
def test_the_examples_are_sound():
    assert faults("--corpus", PROJECT / "corpus_fixtures") == []


def test_every_fault_of_every_case_is_listed(corpus):
    write_case(corpus, "sound")
    gold = [
        BUG,
        {**BUG, "file": "gone.py"},
        {**BUG, "id": "late", "line": 3},
        {**BUG, "id": "backward", "end_line": 1, "description": "another"},
        {**BUG, "id": "kind", "kind": "true"},
        {"id": "misspelt", "descripton": "x"},
        {**BUG, "id": "versions", "cause_words": ["9.2", "python 3.14"]},
    ]
    write_case(corpus, "gold", gold)
    twice = write_case(corpus, "twice")
    (twice / "manifest.json").write_text('{"version": 2, "id": "once"}')
    (twice / "labels.json").write_text("{")
    (twice / "proposals.json").write_text('{"version": 9}')
    (twice / "base/calc.py").write_text("other\n")
    assert_faults(
        "gold: labels.json: duplicate id: 2 labels are called 'drops-remainder'",
        "findings[1].file: there is no 'gone.py'",
        "findings[2].line: 3 is past the end of calc.py",
        "findings[3].end_line: 1 comes before line 2",
        "findings[4]: kind",
        "did you mean 'description'",
        "findings[6].cause_words: has only version words",
        "twice: manifest.json: id",
        "twice: labels.json: not valid JSON",
        "twice: proposals.json: format version 9 is newer",
        "twice: change.patch: does not apply",
    )
    assert nm_eval("check").stdout.endswith("Checked 3 cases: 11 faults.\n")
    assert faults("sound") == []


def test_objects_that_a_pool_lacks(corpus, tmp_path):
    commit(tmp_path / "repo", "Start", {"a.py": "a = 1\n"})
    commit(tmp_path / "repo", "Change", {"a.py": "a = 2\n"})
    nm_eval("add", "--repo", "repo", "--id", "one")
    (pool,) = (corpus / "pools").iterdir()
    shutil.rmtree(pool / "objects")
    shutil.copytree(tmp_path / "repo/.git/objects", pool / "objects")
    assert faults() == []
    blob = git(tmp_path / "repo", "rev-parse", "HEAD^:a.py")
    (pool / "objects" / blob[:2] / blob[2:]).unlink()
    assert_faults("lacks objects of this case")
    shutil.rmtree(pool)
    assert_faults("there is no pool")


@pytest.mark.slow
def test_doubtful_gold_is_a_warning_and_the_home_is_unchanged(nm_home):
    before = snapshot(nm_home)
    done = nm_eval("check", "--corpus", nm_home / "eval")
    assert done.exit_code == 0
    assert "left unfixed" in done.stdout
    assert snapshot(nm_home) == before


@pytest.mark.parametrize("name", ["manifest.json", "labels.json", "change.patch"])
def test_files_as_people_save_them(corpus, name):
    case = write_case(corpus, "saved", [{**BUG, "kind": "True-Positive", "line": "2"}])
    text = (case / name).read_text() + "\n\n"
    (case / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert faults() == []


@pytest.mark.parametrize("how", [("diff", "--binary", "HEAD^"), ("format-patch", "-1")])
def test_an_awkward_change_arrives_exactly(corpus, tmp_path, how):
    repo, case = tmp_path / "repo", corpus / "cases/awkward"
    files = {"old name.py": "one\ntwo\n" * 9, "gone.py": "x\n", "run": "", "dos.c": "a\r\nb\r\n"}
    commit(repo, "Start", {**files, "logo.png": "\0old"})
    shutil.copytree(repo, case / "base", ignore=shutil.ignore_patterns(".git"))
    (repo / "old name.py").rename(repo / "café menu.py")
    (repo / "run").chmod(0o755)
    (repo / "link").symlink_to("run")
    (repo / "library").mkdir()
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},library")
    commit(repo, "Change", {"gone.py": None, "dos.c": "a\r\nc\r\n", "logo.png": "\0new"})
    git(repo, *how, f"--output={case / 'change.patch'}")
    (case / "manifest.json").write_text('{"version": 2, "id": "awkward"}')
    places = [("café menu.py", 18), ("gone.py", 1), ("dos.c", 2), ("link", 1), ("library", None)]
    write_labels(case, [{"file": f, "line": line, "description": f} for f, line in places])
    assert faults() == []
    made = written_commits(case, tmp_path / "scratch")
    assert made.git.text("rev-parse", f"{made.head}^{{tree}}") == git(
        repo, "rev-parse", "HEAD^{tree}"
    )


def test_a_case_cannot_lead_out_of_its_folder(corpus, tmp_path):
    patch = "diff --git a/../out b/../out\nnew file mode 100644\n--- /dev/null\n+++ b/../out\n"
    (write_case(corpus, "patch", None) / "change.patch").write_text(patch + "@@ -0,0 +1 @@\n+x\n")
    write_case(corpus, "gold", [{**BUG, "file": "../labels.json"}])
    linked = write_case(corpus, "linked")
    (linked / "base").rename(tmp_path / "elsewhere")
    (linked / "base").symlink_to(tmp_path / "elsewhere")
    (corpus / "cases/alias").symlink_to("gold")
    before = snapshot(tmp_path)
    assert_faults("patch: change.patch", "gold: labels.json", "linked: base", "alias: ")
    assert snapshot(tmp_path) == before


def test_limits_are_faults(corpus):
    write_case(corpus, "gold", [{"description": "x"}] * (limits.GOLD_PER_CASE + 1))
    with (write_case(corpus, "patch") / "change.patch").open("ab") as patch:
        patch.truncate(limits.PATCH_BYTES + 1)
    assert_faults("at most 1000", "larger than the limit of 16 MiB")


def test_a_label_given_twice_or_as_both_true_and_false_is_a_fault(corpus):
    again = {**BUG, "id": "again", "file": "./calc.py", "description": BUG["description"].upper()}
    elsewhere = {**BUG, "id": "elsewhere", "line": 1}
    write_case(corpus, "it", [BUG, again, elsewhere, {**BUG, "id": "no", "kind": "false-positive"}])
    assert_faults(
        "findings[1]: is a duplicate of findings[0]",
        "findings[3]: is both true and false, with findings[0]",
    )
