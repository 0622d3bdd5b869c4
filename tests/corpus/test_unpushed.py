"""What a corpus keeps of commits that no remote has: all that a review needs, and no more."""

import json
import random
import re
import shutil
import subprocess

import pytest
from histories import as_if_killed, holdings, objects_in
from support import PROJECT, commit, git, nm_eval, snapshot

from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import read_bundle
from pytest_nm_eval.corpus.reading import read_cases

PASSWORD = {"settings.py": "PASSWORD = 'hunter2'\n"}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    for number in range(2):
        commit(tmp_path / "repo", f"Step {number}", {"calc.py": f"a = {number}\n"})
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


def publish(repo):
    git(repo, "init", "--bare", "../remote.git")
    git(repo, "remote", "add", "origin", repo.parent / "remote.git")
    git(repo, "push", "-u", "origin", "main")


def slip(repo):
    """Commit a password, remove it and go on; return the commit and the blob to stay behind."""
    bad = commit(repo, "Try it", PASSWORD)
    commit(repo, "Tidy", {"settings.py": "PASSWORD = None\n"})
    commit(repo, "Finish", {"calc.py": "a = 'done'\n"})
    return {bad, git(repo, "rev-parse", f"{bad}:settings.py")}


def stored_objects(root, repo):
    """Every object in the corpus's pools and bundles, reachable or not."""
    found = set().union(*map(objects_in, root.glob("pools/*")))
    for pack in (read_bundle(path.parent).pack for path in root.glob("cases/*/commits.bundle")):
        command = ["git", "index-pack", "--stdin", "--fix-thin", repo.parent / "one.pack"]
        subprocess.run(command, input=pack, cwd=repo, check=True, capture_output=True)
        listing = git(repo, "verify-pack", "-v", repo.parent / "one.idx")
        found |= {row.split()[0] for row in listing.splitlines()}
        for path in repo.parent.glob("one.*"):
            path.unlink()
    return found


def forget(repo):
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")


def diff_in(root):
    (case,) = read_cases(Corpus(root))
    return GitCaseView(case).diff


@pytest.mark.parametrize("has_remote", [True, False])
@pytest.mark.parametrize("kind", ["--linked", "--pooled"])
@pytest.mark.parametrize("change", ["main..HEAD", "HEAD"])
def test_nothing_between_or_before_base_and_head_is_kept(repo, change, kind, has_remote):
    if has_remote:
        publish(repo)
    git(repo, "switch", "-c", "work")
    secret, root = slip(repo), repo / "corpus_fixtures"
    expected = git(repo, "diff", "HEAD^" if change == "HEAD" else "main", "HEAD")
    nm_eval("init", kind)
    assert nm_eval("add", change).exit_code == 0
    assert "Already have" in nm_eval("add", change).stdout
    assert not secret & stored_objects(root, repo)
    git(repo, "switch", "main")
    git(repo, "branch", "-D", "work")
    forget(repo)
    assert diff_in(root) == expected
    (held,) = holdings(Corpus(root), repo.parent).values()
    assert (git(repo, "rev-parse", "main^") in held) == (has_remote or kind == "--linked")
    assert nm_eval("check").stdout == "Checked 1 case: no faults.\n"


def stored_text(root):
    return repr(snapshot(root)).lower()


def test_an_unpushed_message_stays_out_and_pushing_makes_no_second_case(repo):
    publish(repo)
    git(repo, "switch", "-c", "work")
    commit(repo, "Log in with hunter2", {"login.py": "x\n"})
    commit(repo, "Finish", {"calc.py": "a = 'done'\n"})
    nm_eval("add", "main..work")
    assert "hunter2" not in stored_text(repo / "corpus_fixtures")
    git(repo, "push", "origin", "work")
    assert "Already have" in nm_eval("add", "main..work").stdout
    nm_eval("add", "main..work", "--id", "pushed")
    intents = {case.manifest.intent for case in read_cases(Corpus(repo / "corpus_fixtures"))}
    assert intents == {"Finish", "Log in with hunter2\n\nFinish"}


@pytest.mark.parametrize(("kind", "unit"), [("--linked", "merge"), ("--pooled", "commit")])
def test_mining_keeps_a_password_in_an_unpushed_commit_out(repo, kind, unit):
    publish(repo)
    git(repo, "switch", "-c", "work")
    secret, root = slip(repo), repo / "corpus_fixtures"
    code = "def pages(items, size):\n    count = len(items)\n    return {} // size\n"
    commit(repo, "Count pages", {"pages.py": code.format("count")})
    git(repo, "switch", "main")
    git(repo, "merge", "--no-ff", "-m", "Merge branch 'work'", "work")
    commit(repo, "Fix the lost last page", {"pages.py": code.format("(count + size - 1)")})
    nm_eval("init", kind)
    assert nm_eval("mine", "--unit", unit).exit_code == 0
    assert "+    return count // size" in diff_in(root)
    assert not secret & stored_objects(root, repo)
    assert not re.search("hunter2|try.it", stored_text(root))


def test_a_merged_local_branch_leaves_no_commit_behind_its_merge(repo):
    publish(repo)
    git(repo, "switch", "-c", "work")
    secret = slip(repo)
    git(repo, "switch", "main")
    git(repo, "merge", "--no-ff", "-m", "Merge", "work")
    nm_eval("add")
    assert not secret & stored_objects(repo / "corpus_fixtures", repo)
    assert "+a = 'done'" in diff_in(repo / "corpus_fixtures")


@pytest.mark.parametrize(("remote", "is_kept"), [("origin", True), ("no-mistakes", False)])
def test_a_pushed_branch_keeps_its_commits_but_the_local_gate_is_no_remote(repo, remote, is_kept):
    publish(repo)
    git(repo, "switch", "-c", "work")
    secret = slip(repo)
    git(repo, "update-ref", f"refs/remotes/{remote}/work", "HEAD")
    nm_eval("add", "main..work")
    assert bool(secret & stored_objects(repo / "corpus_fixtures", repo)) == is_kept


@pytest.mark.parametrize("revision", ["HEAD", "HEAD^"])
def test_a_case_on_a_local_main_survives_a_rebase_and_reaches_a_teammate(repo, tmp_path, revision):
    publish(repo)
    git(tmp_path, "clone", "remote.git", "mate")
    commit(tmp_path / "mate", "Theirs", {"other.py": "b = 1\n"})
    git(tmp_path / "mate", "push")
    for name in ("one", "two", "three"):
        commit(repo, name, {"calc.py": f"a = '{name}'\n"})
    expected = git(repo, "diff", f"{revision}^", revision)
    nm_eval("add", revision)
    commit(repo, "Keep the case", {})
    git(repo, "pull", "--rebase")
    git(repo, "push")
    git(tmp_path / "mate", "pull")
    root = tmp_path / "mate/corpus_fixtures"
    assert diff_in(root) == expected
    assert nm_eval("check", "--corpus", root).stdout == "Checked 1 case: no faults.\n"


def test_without_a_remote_the_newest_commit_may_still_be_amended(repo):
    nm_eval("add")
    git(repo, "commit", "--amend", "-m", "Reworded")
    forget(repo)
    assert "+a = 1" in diff_in(repo / "corpus_fixtures")


@pytest.mark.parametrize("prepare", [(), ("init",)])
def test_the_repository_around_the_corpus_is_linked_and_another_is_copied(repo, tmp_path, prepare):
    commit(tmp_path / "other", "Start", {"x.py": "x\n"})
    if prepare:
        nm_eval(*prepare)
    nm_eval("add", "--id", "own")
    nm_eval("add", "--id", "first", "HEAD^")
    assert not (repo / "corpus_fixtures/pools").exists()
    nm_eval("add", "--id", "other", "--repo", tmp_path / "other")
    cases = read_cases(Corpus(repo / "corpus_fixtures"))
    assert {case.id for case in cases if case.manifest.is_linked} == {"own", "first"}


@pytest.mark.parametrize("kind", ["--linked", "--pooled"])
@pytest.mark.slow
def test_cases_that_carry_their_commits_stay_small(repo, kind):
    commit(repo, "Grow", {"data": random.Random(0).randbytes(200_000).hex()})
    if kind == "--linked":
        publish(repo)
    nm_eval("init", kind, "--corpus", repo.parent / "corpus")
    for number in range(4):
        commit(repo, "Change", {"calc.py": f"b = {number}\n"})
        nm_eval("add", "--corpus", repo.parent / "corpus")
    size = sum(path.stat().st_size for path in repo.parent.glob("corpus/**/*") if path.is_file())
    assert size < (10_000 if kind == "--linked" else 300_000)


def as_an_older_release_stored_it(repo, kind):
    """A case with all its unpushed history, which is then deleted from the repository."""
    publish(repo)
    git(repo, "switch", "-c", "work")
    secret, root = slip(repo), repo / "corpus_fixtures"
    base, head = git(repo, "rev-parse", "main", "work").split()
    (folder := root / "cases/old").mkdir(parents=True)
    commits = {"repo_fingerprint": "r", "base_sha": base, "reviewed_head_sha": head}
    manifest = {"version": 3 if kind == "linked" else 2, "id": "old", **commits}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    if kind == "linked":
        git(repo, "bundle", "create", folder / "commits.bundle", "main..work")
    else:
        git(repo, "clone", "--bare", ".", root / "pools/r.git")
    git(repo, "switch", "main")
    git(repo, "branch", "-D", "work")
    forget(repo)
    assert secret <= stored_objects(root, repo)
    return secret, root


@pytest.mark.parametrize(
    ("old", "new"), [("pooled", "--linked"), ("linked", "--linked"), ("linked", "--pooled")]
)
@pytest.mark.slow
def test_converting_drops_what_an_older_release_kept(repo, old, new):
    secret, root = as_an_older_release_stored_it(repo, old)
    before = diff_in(root), read_cases(Corpus(root))[0].code_fingerprint
    assert "Converted 1 case" in nm_eval("convert", new).stdout
    assert not secret & stored_objects(root, repo)
    assert (diff_in(root), read_cases(Corpus(root))[0].code_fingerprint) == before
    assert "Converted 0 cases" in nm_eval("convert", new).stdout


@pytest.mark.slow
def test_a_kill_while_a_bundle_is_replaced_loses_nothing(repo, monkeypatch):
    secret, root = as_an_older_release_stored_it(repo, "linked")
    before = diff_in(root)
    copies = as_if_killed(monkeypatch, root, lambda: nm_eval("convert", "--linked"))
    assert len(copies) > 3
    for copy in copies:
        assert diff_in(copy) == before
        nm_eval("convert", "--linked", "--corpus", copy)
        assert (diff_in(copy), secret & stored_objects(copy, repo)) == (before, set())


def test_the_stored_sample_opens(tmp_path):
    sample = shutil.copytree(PROJECT / "tests/stored/manifest-4", tmp_path / "sample")
    git(tmp_path, "clone", sample / "repository.bundle", "repo")
    (case,) = read_cases(Corpus(sample / "corpus_fixtures", (tmp_path / "repo",)))
    assert case.manifest.head != case.manifest.reviewed_head_sha
    assert "+    return total // people" in GitCaseView(case).diff
