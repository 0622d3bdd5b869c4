"""What the reviewer's worktree really holds, and that nothing of a case leads out of it."""

import json
import os
import shutil
from contextlib import closing, contextmanager

import pytest
from support import BUG, commit, git, nm_eval, snapshot, write_case

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.execution.worktree import Worktrees
from pytest_nm_eval.messages import NmEvalError

SECRET = "words from outside the case"
BEFORE = {
    "old name.py": "one\ntwo\n" * 9,
    "gone.py": "-- a comment\n",
    "run": "#!/bin/sh\n",
    "dos.c": "a\r\n\r\nb\r\nend",
    "src/unix.c": "a\nb\nc\n",
    "logo.png": "\0old\r\n",
    ".gitignore": "*.log\n",
}
AFTER = {
    "gone.py": None,
    "dos.c": "a\r\n\r\nc\r\nend",
    "src/unix.c": "a\nnew\nb\nc\n",
    "logo.png": "\0new\r\n",
    'src/naïve "x"': "++ new\n",
}
CHANGED = {*AFTER, "café menu.py", "run", "link", "added", "moved", "removed"}


def submodule(repo, name, digit):
    (repo / name).mkdir(exist_ok=True)
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{digit * 40},{name}")


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    """A repository whose last commit does all that git can do. Its parent is in ../base."""
    repo = tmp_path_factory.mktemp("awkward") / "repo"
    commit(repo, "Start", BEFORE)
    (repo / "kept link").symlink_to("src")
    (repo / "kept.log").write_text("ignored, but tracked\n")
    (repo / "kept.log").chmod(0o755)
    git(repo, "add", "--force", "kept.log")
    shutil.copytree(repo, repo.parent / "base", True, shutil.ignore_patterns(".git"))
    submodule(repo, "moved", "1")
    submodule(repo, "removed", "2")
    commit(repo, "Add submodules", {})
    (repo / "old name.py").rename(repo / "café menu.py")
    (repo / "run").chmod(0o755)
    (repo / "link").symlink_to("run")
    (repo / "removed").rmdir()
    submodule(repo, "moved", "3")
    submodule(repo, "added", "4")
    commit(repo, "Change\n\n- a list\n+ in the message", AFTER)
    return repo


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "corpus_fixtures"


@contextmanager
def checked_out(corpus):
    (case,) = read_cases(Corpus(corpus))
    with closing(Worktrees(corpus.parent)) as worktrees, worktrees.checkout(case) as worktree:
        yield case, worktree


def holdings(folder):
    return {
        path.relative_to(folder).as_posix(): path.readlink()
        if path.is_symlink()
        else path.is_dir() or (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in folder.rglob("*")
        if ".git" not in path.parts
    }


def assert_arrives_exactly(corpus, repo):
    with checked_out(corpus) as (case, worktree):
        assert holdings(worktree.path) == holdings(repo)
        assert set(case.changed_paths) == CHANGED
        trees = ("rev-parse", "HEAD^{tree}", "HEAD^^{tree}")
        assert git(worktree.path, *trees) == git(repo, *trees)
        assert git(worktree.path, "status", "--porcelain") == ""


def as_an_editor_saves(patch):
    lines = patch.replace(b"\r\n", b"\n").split(b"\n")
    return b"\xef\xbb\xbf" + b"\r\n".join(b"" if line == b" " else line for line in lines)


@pytest.mark.parametrize(
    ("how", "saved"),
    [
        ("diff --binary HEAD^", bytes),
        ("diff --binary HEAD^", as_an_editor_saves),
        ("diff --binary HEAD^", lambda patch: patch.replace(b"\n", b"\r\n")),
        ("diff --binary HEAD^", lambda patch: patch.replace(b"\r\n", b"\n")),
        ("diff --binary --no-prefix HEAD^", bytes),
        ("diff --binary -U0 HEAD^", bytes),
        ("-c core.quotePath=false -c diff.mnemonicPrefix diff --binary HEAD^", bytes),
        ("format-patch -1", bytes),
        ("format-patch -1", as_an_editor_saves),
    ],
)
def test_a_written_case_arrives_exactly(corpus, repo, how, saved):
    folder = write_case(corpus, "awkward é", None)
    shutil.rmtree(folder / "base")
    shutil.copytree(repo.parent / "base", folder / "base", symlinks=True)
    patch = folder / "change.patch"
    git(repo, *how.split(), f"--output={patch}")
    patch.write_bytes(saved(patch.read_bytes()))
    assert_arrives_exactly(corpus, repo)


def test_a_captured_case_arrives_exactly(corpus, repo):
    assert nm_eval("add", "--repo", repo, "--id", "awkward").exit_code == 0
    assert_arrives_exactly(corpus, repo)


def test_a_series_of_patches_is_one_change(corpus, tmp_path):
    folder, repo = write_case(corpus, "series"), tmp_path / "repo"
    for text in ((folder / "base/calc.py").read_text(), "first\n", "second\n"):
        commit(repo, "Step", {"calc.py": text})
    git(repo, "format-patch", "-2", f"--output={folder / 'change.patch'}")
    with checked_out(corpus) as (_, worktree):
        assert (worktree.path / "calc.py").read_text() == "second\n"


def test_a_binary_change_without_its_content_names_the_way_out(corpus, tmp_path):
    folder, repo = write_case(corpus, "binary"), tmp_path / "repo"
    commit(repo, "Start", {})
    commit(repo, "Change", {"logo.png": "\0"})
    git(repo, "diff", "HEAD^", f"--output={folder / 'change.patch'}")
    with pytest.raises(NmEvalError, match="git diff --binary"), checked_out(corpus):
        pass


def test_the_projects_attributes_change_no_byte(corpus):
    base = write_case(corpus, "attributes") / "base"
    (base / ".gitattributes").write_text("* text eol=crlf ident\n")
    (base / "id.txt").write_bytes(b"$Id$\nmixed\r\n")
    with checked_out(corpus) as (_, worktree):
        assert (worktree.path / "id.txt").read_bytes() == b"$Id$\nmixed\r\n"


def test_what_tools_leave_in_base_is_no_part_of_the_case(corpus, tmp_path):
    base = write_case(corpus, "litter") / "base"
    (base / "vendor").mkdir()
    (base / "vendor/lib.py").write_text("x = 1\n")
    with checked_out(corpus) as (case, worktree):
        clean = (case, worktree.head, holdings(worktree.path))
    commit(base, "Made only to write the patch", {"__pycache__/calc.pyc": "", ".DS_Store": ""})
    commit(tmp_path / "outside", SECRET, {})
    (base / "vendor/.git").write_text(f"gitdir: {tmp_path}/outside/.git\n")
    with checked_out(corpus) as (case, worktree):
        assert (case, worktree.head, holdings(worktree.path)) == clean


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret.py").write_text(f"undefined_name  # {SECRET}\n")
    before = snapshot(tmp_path / "outside")
    yield tmp_path / "outside"
    assert snapshot(tmp_path / "outside") == before


def new_file(name, text="x", mode="100644"):
    return (
        f"diff --git a/{name} b/{name}\nnew file mode {mode}\n--- /dev/null\n+++ b/{name}\n"
        f"@@ -0,0 +1 @@\n+{text}\n\\ No newline at end of file\n"
    )


@pytest.mark.parametrize(
    "patch",
    [
        new_file("../../outside/new"),
        new_file("{outside}/new"),
        new_file(".git/hooks/post-checkout"),
        new_file("door/new"),
        new_file("gate", "{outside}", "120000") + new_file("gate/new"),
        "diff --git a/door/secret.py b/copy.py\ncopy from door/secret.py\ncopy to copy.py\n",
        "diff --git a/../labels.json b/gold\nrename from ../labels.json\nrename to gold\n",
        "diff --git a/../x b/../x\nindex 1..2 160000\n--- a/../x\n+++ b/../x\n@@ -1 +1 @@\n"
        f"-Subproject commit {'1' * 40}\n+Subproject commit {'2' * 40}\n",
    ],
    ids=["up", "absolute", "git", "link", "new link", "copy", "rename", "submodule"],
)
def test_a_patch_cannot_reach_outside(corpus, outside, patch):
    folder = write_case(corpus, "reaching")
    (folder / "base/door").symlink_to(outside)
    (folder / "change.patch").write_text(patch.format(outside=outside))
    before = snapshot(corpus.parent)
    with pytest.raises(NmEvalError, match=r"change\.patch: does not apply"), checked_out(corpus):
        pass
    assert snapshot(corpus.parent) == before


@pytest.mark.parametrize(
    "name",
    ["manifest.json", "labels.json", "change.patch", "base", "original", "original/round.json"],
)
def test_no_file_of_a_case_may_be_a_link(corpus, tmp_path, name):
    path = write_case(corpus, "linked", recorded=[]) / name
    path.symlink_to(path.rename(tmp_path / "moved"))
    with pytest.raises(NmEvalError, match=f"{name}: may not be a symbolic link"):
        read_cases(Corpus(corpus))


@pytest.mark.parametrize("key", ["id", "repo_fingerprint", "base_sha", "reviewed_head_sha"])
@pytest.mark.parametrize("value", ["../../outside", "/outside", "..", "--output=x"])
def test_no_name_in_a_manifest_is_a_path_or_an_option(corpus, key, value):
    manifest = {"version": 2, "id": "named", key: value}
    (write_case(corpus, "named") / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(NmEvalError, match=f"manifest.json: {key}: "):
        read_cases(Corpus(corpus))


def test_a_case_id_in_a_ledger_is_no_path(corpus, tmp_path):
    write_case(corpus, "one")
    write_case(tmp_path / "other", "two", intent=SECRET)
    line = {"case_id": "../../other/cases/two", "candidate": "bot+a", "findings": []}
    (tmp_path / "ledger.jsonl").write_text(json.dumps(line))
    done = nm_eval("report", "--ledger", "ledger.jsonl", "--html", "page.html")
    assert "not in the corpus" in done.output
    assert SECRET not in (tmp_path / "page.html").read_text()


@pytest.mark.usefixtures("_imported")
def test_no_command_follows_a_link_in_the_code(pytester, outside):
    places = ["new.py", "old.py", "door/secret.py", f"{outside}/secret.py"]
    places.append("../" * 12 + places[-1])
    findings = [{"file": file, "line": 1, "description": f"about {file}"} for file in places]
    gold = [BUG, *({**f, "description": "other"} for f in findings)]
    folder = write_case(pytester.path / "corpus_fixtures", "links", [BUG], recorded=findings)
    (folder / "base/door").symlink_to(outside)
    (folder / "base/old.py").symlink_to(outside / "secret.py")
    with (folder / "change.patch").open("a") as patch:
        patch.write(new_file("new.py", outside / "secret.py", "120000"))
    # Reading a pipe that nobody writes to would never end.
    os.mkfifo(pytester.path / "pipe")
    (folder / "base/pipe.py").symlink_to(pytester.path / "pipe")
    candidates = ("--nm-eval-candidate=recorded+original", "--nm-eval-candidate=ruff+default")
    run = pytester.runpytest_inprocess(*candidates, "--nm-eval-ledger=l.jsonl")
    assert run.ret == 0
    lines = map(json.loads, (pytester.path / "l.jsonl").read_text().splitlines())
    counts = {line["candidate"]: line["finding_count"] for line in lines}
    assert counts == {"recorded+original": 5, "ruff+default": 0}
    asked = nm_eval("adjudicate", "--list").stdout
    (folder / "labels.json").write_text(json.dumps({"findings": gold}))
    checked = nm_eval("check").stdout
    nm_eval("report", "--html", "page.html")
    page = (pytester.path / "page.html").read_text()
    for text in (asked, checked, page):
        assert "door/secret.py" in text
        assert SECRET not in text
