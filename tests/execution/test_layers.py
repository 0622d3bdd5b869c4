import json
import os
import random
import shutil
from contextlib import closing

import pytest
from histories import (
    freeze_all,
    make_history,
    objects_in,
    random_history,
    reached,
    straight_history,
)
from scripted_project import wait_until, words
from support import copy_folder, git

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.execution import layers
from pytest_nm_eval.execution.worktree import Worktrees
from pytest_nm_eval.files import cache_folder

BULK = {"bulk": random.Random(0).randbytes(100_000).hex()}


def prepare(cases, progress=lambda done, total: None):
    layers.prepare(cases, progress)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def worktrees(tmp_path):
    with closing(Worktrees(tmp_path / "tree-")) as made:
        yield made


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo.git"


@pytest.fixture(scope="module")
def _frozen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    commits = straight_history(folder / "repo.git", 4, BULK)[2:]
    return folder, freeze_all(folder / "corpus", folder / "repo.git", commits, linked=True)


@pytest.fixture
def cases(_frozen, tmp_path, repo):
    folder, originals = _frozen
    corpus = Corpus(copy_folder(folder, tmp_path) / "corpus", (repo,))
    return [read_case(corpus, corpus.cases / case.id) for case in originals]


def assert_exact(worktrees, case, repo):
    with worktrees.checkout(case) as worktree:
        assert objects_in(worktree.path) == reached(repo, worktree.head)
        assert git(worktree.path, "fsck", "--no-progress") == ""


def cache_bytes():
    return sum(path.stat().st_size for path in cache_folder().rglob("*.pack"))


def random_cases(root, repo, seed, count):
    """By the seed's last bits: linked or pooled, whole or shallow."""
    chance = random.Random(seed)
    commits = random_history(repo, chance, 30)[1:]
    if seed & 2:
        cuts = chance.sample(commits[:15], 3)
        (repo / "shallow").write_text("".join(f"{cut}\n" for cut in cuts))
        git(repo, "gc", "--prune=now")
        commits = sorted(objects_in(repo).intersection(commits).difference(cuts))
    return freeze_all(root, repo, chance.sample(commits, count), linked=seed & 1)


@pytest.mark.parametrize(
    "seed", [2, 5, *(pytest.param(n, marks=pytest.mark.slow) for n in range(7, 20))]
)
def test_a_worktree_holds_exactly_what_its_commit_reaches(tmp_path, repo, worktrees, seed):
    cases = random_cases(tmp_path / "corpus", repo, seed, 6)
    if seed & 4:
        prepare(cases[:4])
    for case in cases:
        assert_exact(worktrees, case, case.pool or repo)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 5])
def test_two_workers_get_exact_worktrees_while_the_cache_is_deleted(project, repo, seed):
    cases = random_cases(project.corpus, repo, seed, 8)
    project.reviewer(f"""
        import shutil
        listing = ["git", "cat-file", "--batch-all-objects", "--batch-check=%(objectname)"]
        seen = subprocess.check_output(listing, text=True).split()
        json.dump(seen, open(f"{{HOME}}/{{os.environ['NM_EVAL_HEAD']}}-{{repeat}}", "w"))
        if repeat == 2:
            shutil.rmtree({str(cache_folder())!r}, ignore_errors=True)
        answer()
    """)
    result = project.run("-n", "2", f"--nm-eval-repo={repo}", "--nm-eval-repeats=2")
    assert "packing history into" in words(result)
    for case in cases:
        head = case.manifest.reviewed_head_sha
        for repeat in (1, 2):
            seen = json.loads((project.path / f"{head}-{repeat}").read_text())
            assert set(seen) == reached(case.pool or repo, head)


def test_history_is_packed_once_whatever_the_order_and_the_branch(tmp_path, repo):
    trunk = [("main", [n - 1] * bool(n), n, {"a": str(n)} if n else BULK) for n in range(4)]
    sides = [(f"side{n}", [n], 9, {"b": str(n)}) for n in (1, 2)]
    commits = make_history(repo, trunk + sides)
    cases = freeze_all(tmp_path / "corpus", repo, commits[:2:-1], linked=True)
    steps = []
    prepare(cases, lambda *step: steps.append(step))
    assert steps == [(done, 5) for done in range(6)]
    assert cache_bytes() < 1.5 * len(BULK["bulk"]) / 2
    prepare(cases, pytest.fail)


def test_many_cases_give_a_worktree_few_packs(tmp_path, repo, worktrees, monkeypatch):
    monkeypatch.setattr(layers, "_MERGED", 2)
    cases = freeze_all(tmp_path / "corpus", repo, straight_history(repo, 8)[1:], linked=True)
    prepare(cases)
    with worktrees.checkout(cases[-1]) as worktree:
        assert len(list(worktree.path.glob(".git/objects/pack/*.pack"))) == 3
        assert objects_in(worktree.path) == reached(repo, "main")


def scribble(path):
    """Spoil a file in place, and leave its size and times as they were."""
    before = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.write(b"\0" * before.st_size)
    times = before.st_atime_ns, before.st_mtime_ns
    # Unlike a reviewer, this may be done within one tick of the file system's clock.
    wait_until(lambda: os.utime(path, ns=times) or path.stat().st_ctime_ns != before.st_ctime_ns)


def through_a_link(path):
    os.link(path, link := path.parents[4] / "scratch" / path.name)
    scribble(link)
    link.unlink()


@pytest.mark.parametrize("harm", [scribble, through_a_link, os.unlink])
def test_a_reviewer_that_damages_its_packs_harms_no_other(cases, repo, worktrees, tmp_path, harm):
    with closing(Worktrees(tmp_path / "other-")) as others, others.checkout(cases[1]) as beside:
        with worktrees.checkout(cases[1]) as worktree:
            for path in list(worktree.path.glob(".git/objects/pack/*")):
                harm(path)
        assert git(beside.path, "fsck", "--no-progress") == ""
    for case in cases[::-1]:
        assert_exact(worktrees, case, repo)


def test_no_later_layer_lies_beside_a_worktree(cases, worktrees, tmp_path):
    prepare(cases)
    assert_exact(worktrees, cases[1], cases[1].repos[0])
    with worktrees.checkout(cases[0]) as worktree:
        assert list(tmp_path.glob("tree-*/**/*.pack")) == list(worktree.path.rglob("*.pack"))


@pytest.mark.parametrize("fate", ["deleted", "cut short", "half gone", "no folder"])
def test_whatever_befalls_the_cache_costs_only_time(cases, repo, worktrees, fate):
    prepare(cases)
    assert_exact(worktrees, cases[0], repo)
    for pack in list(cache_folder().rglob("*.pack")):
        if fate == "cut short":
            pack.chmod(0o644)
            pack.write_bytes(b"PACK")
        elif fate == "half gone":
            pack.with_suffix(".idx").unlink()
        else:
            shutil.rmtree(cache_folder(), ignore_errors=True)
    if fate == "no folder":
        cache_folder().touch()
        prepare(cases)
    assert_exact(worktrees, cases[1], repo)


def test_the_cache_drops_what_other_runs_left_when_it_is_full(cases, tmp_path, monkeypatch):
    prepare(cases)
    for layer in (cache_folder() / "layers").iterdir():
        os.utime(layer, (layer.stat().st_mtime - 60,) * 2)
    monkeypatch.setattr(layers, "CACHE_BYTES", 1)
    commits = straight_history(tmp_path / "other.git", 2)
    others = freeze_all(tmp_path / "others", tmp_path / "other.git", commits[1:], linked=True)
    prepare(others)
    assert [path.name[-40:] for path in (cache_folder() / "layers").iterdir()] == commits[1:]
