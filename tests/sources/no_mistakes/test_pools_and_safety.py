import random
import shutil
import signal
import subprocess
import sys

import pytest
from histories import holdings, reached
from homes import right_gold
from support import commit, git, nm_eval

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import read_bundle
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.writing import pin_commits, release_commits, writing
from pytest_nm_eval.model.case import Manifest

# The command, in a process that is killed outright just before its Nth rename.
KILLED_AT = """
import itertools, os, signal, sys
from pytest_nm_eval.cli.main import main

last, renames = int(sys.argv.pop(1)), itertools.count(1)

def watch(event, _):
    if event == "os.rename" and next(renames) == last:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
main()
"""


def start(work, *args, killed_at=0):
    places = ["--corpus", work.corpus, "--store", work.store, "--nm-home", work.home]
    command = [sys.executable, "-B", "-c", KILLED_AT, str(killed_at), *args, *map(str, places)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def assert_whole(work, reference):
    cases = {case["id"]: case for case in reference.cases.values()}
    for case in read_cases(Corpus(work.corpus)):
        assert len(list(case.folder.glob("original/*.json"))) >= 8
        allowed = [right_gold(cases[case.id], key) for key in ("gold", "gold_at_capture")]
        assert work.gold(case.id) in [*allowed, cases[case.id]["gold"]]
        refs = git(case.pool, "for-each-ref", f"refs/no-mistakes/eval/{case.id}")
        names = {ref.rpartition("/")[2] for ref in refs.splitlines()}
        assert names - {"source-head"} == {"base", "head", "trusted-config"}
    for pool in work.corpus.glob("pools/*"):
        git(pool, "fsck", "--full")


def pin(corpus, case_id, repo, head):
    with writing(Corpus(corpus)) as writer:
        manifest = Manifest(version=2, id=case_id, repo_fingerprint="repo", reviewed_head_sha=head)
        pin_commits(writer, manifest, Git.discover(repo))
    return corpus / "pools/repo.git"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_killed_capture_leaves_whole_cases_and_can_be_run_again(pipeline, reference):
    run = reference.run_id("user-fix")
    counts = set()
    for rename in (9, 18, 20, 21, 34, 38):
        shutil.rmtree(pipeline.corpus, ignore_errors=True)

        assert start(pipeline, "capture", run, killed_at=rename).wait() == -signal.SIGKILL

        assert_whole(pipeline, reference)
        counts.add(len(pipeline.case_ids()))
        pipeline("capture", run)
        assert_whole(pipeline, reference)
        assert len(pipeline.case_ids()) == 2
        assert not (pipeline.corpus / ".staging").exists()
    assert counts == {0, 1}


@pytest.mark.slow
def test_a_killed_prune_leaves_whole_cases(imported, reference):
    for rename in (3, 4):
        process = start(imported, "prune", "--max-cases", "1", killed_at=rename)
        assert process.wait() == -signal.SIGKILL
        assert_whole(imported, reference)

    imported("prune", "--max-cases", "1")

    assert len(imported.case_ids()) == 12


@pytest.mark.slow
def test_commands_at_once_give_one_whole_corpus(work, reference):
    commands = [("capture", "--all"), ("import", "no-mistakes"), ("capture", "--all")]

    processes = [start(work, *command) for command in commands]

    assert [process.wait() for process in processes] == [0, 0, 0]
    ours = {case: work.gold(case) for case in work.case_ids()}
    # An import copies the false positive that a later round fixed, and a capture leaves it out.
    for case in reference.cases.values():
        assert ours.pop(case["id"]) in (case["gold"], right_gold(case))
    assert not ours
    assert_whole(work, reference)


def test_a_corpus_survives_a_commit_and_a_clone(pipeline, reference, tmp_path):
    pipeline("capture", reference.run_id("user-fix"))
    git(pipeline.corpus, "-c", "core.autocrlf=true", "init")
    commit(pipeline.corpus, "Keep the corpus", {})
    git(tmp_path, "-c", "core.autocrlf=true", "clone", pipeline.corpus, "clone")
    pipeline.corpus = tmp_path / "clone"

    pipeline("capture", reference.run_id("agent-ids"))

    assert len(pipeline.case_ids()) == 4
    assert_whole(pipeline, reference)


@pytest.mark.slow
def test_many_cases_cost_little_more_than_one(tmp_path):
    chance, repo = random.Random(1), tmp_path / "repo"
    files = {f"file{number}": chance.randbytes(20_000).hex("\n", 30) for number in range(40)}
    pool = pin(tmp_path / "corpus", "first", repo, commit(repo, "Start", files))
    one = size_of(pool)

    for number in range(40):
        head = commit(repo, "Change", {"file0": f"{files['file0']}\n{number}"})
        pin(tmp_path / "corpus", f"case-{number}", repo, head)

    assert size_of(pool) < 1.3 * one
    git(pool, "fsck", "--full")


@pytest.mark.parametrize("order", [("shallow", "full"), ("full", "shallow")])
def test_shallow_and_full_clones_share_a_pool(tmp_path, order):
    history = [commit(tmp_path / "full", "Change", {"file": str(number)}) for number in range(6)]
    git(tmp_path, "clone", "--depth=2", (tmp_path / "full").as_uri(), "shallow")
    heads = {"full": history[2], "shallow": history[5]}

    for name in order:
        pool = pin(tmp_path / "corpus", name, tmp_path / name, heads[name])
        git(pool, "fsck", "--full")

    assert git(pool, "rev-list", history[2]).split() == history[2::-1]
    assert git(pool, "merge-base", history[4], history[5]) == history[4]
    pin(tmp_path / "corpus", "deepened", tmp_path / "full", history[5])
    assert git(pool, "rev-list", history[5]).split() == history[::-1]


def test_a_shallow_clone_does_not_cut_the_history_that_a_pool_has(tmp_path):
    history = [commit(tmp_path / "full", "Change", {"file": str(number)}) for number in range(4)]
    git(tmp_path, "clone", "--depth=2", (tmp_path / "full").as_uri(), "shallow")
    pin(tmp_path / "corpus", "full", tmp_path / "full", history[3])
    newer = commit(tmp_path / "shallow", "Newer", {"file": "newer"})

    pool = pin(tmp_path / "corpus", "shallow", tmp_path / "shallow", newer)

    assert git(pool, "rev-list", newer).split() == [newer, *history[::-1]]


def test_a_boundary_that_a_killed_copy_left_cuts_no_history(tmp_path):
    history = [commit(tmp_path / "full", "Change", {"file": str(number)}) for number in range(4)]
    pool = pin(tmp_path / "corpus", "first", tmp_path / "full", history[0])
    (pool / "shallow").write_text(f"{history[2]}\n")

    pin(tmp_path / "corpus", "last", tmp_path / "full", history[3])

    assert git(pool, "rev-list", history[3]).split() == history[::-1]


def test_refs_that_git_has_packed_are_released_too(tmp_path):
    head = commit(tmp_path / "repo", "Start", {"file": "text"})
    for case_id in ("a b.lock", "a"):
        pool = pin(tmp_path / "corpus", case_id, tmp_path / "repo", head)
    git(pool, "gc")

    with writing(Corpus(tmp_path / "corpus")) as writer:
        release_commits(writer, "repo", "a")

    assert git(pool, "for-each-ref", "--format=%(refname)").split("/")[3:] == [
        "a%20b%2elock",
        "head",
    ]


@pytest.mark.parametrize("has_clone", [True, False])
def test_a_capture_into_a_linked_corpus_needs_nothing_of_the_home(work, reference, has_clone):
    run, pooled = reference.run_id("user-fix"), Corpus(work.home / "eval")
    expected = read_cases(pooled, pooled.cases.glob(f"{run}-*"))
    held = {
        c.manifest.reviewed_head_sha: reached(c.pool, c.manifest.reviewed_head_sha)
        for c in expected
    }
    if has_clone:
        git(work.home.parent, "init")
        git(
            work.home.parent,
            "fetch",
            expected[0].pool,
            f"{expected[0].manifest.base_sha}:refs/heads/trunk",
        )
    nm_eval("init", "--linked", "--corpus", work.corpus)

    work("capture", run)

    shutil.rmtree(work.home)
    assert holdings(Corpus(work.corpus), work.home.parent) == held
    assert {bool(read_bundle(work.folder(case.id)).needs) for case in expected} == {has_clone}
    assert nm_eval("check", "--corpus", work.corpus).exit_code == 0
