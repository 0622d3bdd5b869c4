"""What cases from a real repository's history cost, in CPU time with all child processes."""

import json
import os
import resource
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import replay_speed
from timing import NM_EVAL, PYTEST, Row, in_turns, run

from pytest_nm_eval.corpus.git import Git

CASES, SPREAD = 30, 1500


def rows(folder: Path, repo: Path, rounds: int) -> Iterator[Row]:
    git = Git.discover(repo)
    line = git.text("rev-list", "--first-parent", f"-n{SPREAD}", "HEAD").split()[:-1]
    if len(line) < CASES:
        sys.exit(f"{repo} needs more than {CASES} commits on its main line")
    # An empty change makes no case, so each is the first from its place that changes something.
    places = sorted({len(line) * number // CASES for number in range(CASES)})
    heads = [next(c for c in line[place:] if git.changes(f"{c}^", c)) for place in places]
    yield _adding(folder, repo, heads)
    size = sum(f.stat().st_size for f in (folder / "large").rglob("*") if f.is_file())
    yield Row(f"A linked corpus of {CASES} cases, against 300 KB", size / 1000, 300, "KB", 1)
    yield from _reviewing(folder, repo, heads, rounds)


def _adding(folder: Path, repo: Path, heads: list[str]) -> Row:
    small = replay_speed.generated(folder / "small.git", files=3, commits=10).git_dir
    for corpus in ("large", "small"):
        run([NM_EVAL, "init", "--linked", f"--corpus={corpus}"], folder)

    def add(corpus: str, source: Path, commit: str, number: int) -> float:
        gold = json.dumps({"description": "The total is wrong."})
        options = [f"--corpus={corpus}", f"--repo={source}", f"--id=case-{number:02}"]
        return _cpu(lambda: run([NM_EVAL, "add", commit, *options, "--gold", gold], folder))

    pairs = [
        (add("large", repo, head, number), add("small", small, f"main~{number % 9}", number))
        for number, head in enumerate(heads)
    ]
    ours, baseline = (1000 * median(times) for times in zip(*pairs, strict=True))
    return Row("add to it, against a history of 10 commits", ours, baseline, "ms", 1.5)


def _reviewing(folder: Path, repo: Path, heads: list[str], rounds: int) -> Iterator[Row]:
    """A run of all cases, less the same run on a case that costs next to nothing."""
    cache, tree = Path(os.environ["XDG_CACHE_HOME"]), folder / "tree"
    instant = ["--nm-eval-command=bench=echo []", "--nm-eval-candidate=bench+x"]

    def reviews(corpus: str, source: Path, *options: str) -> float:
        where = [f"--nm-eval-corpus={corpus}", f"--nm-eval-repo={source}", "--basetemp=temp"]
        shutil.rmtree(folder / ".nm-eval", ignore_errors=True)
        return _cpu(lambda: run([*PYTEST, *instant, *where, *options], folder))

    def cold() -> float:
        shutil.rmtree(cache, ignore_errors=True)
        return reviews("large", repo)

    def checkouts() -> None:
        where = {"GIT_WORK_TREE": tree, "GIT_INDEX_FILE": tree / ".index"}
        git = Git.discover(repo).using(**where)
        for head in heads:
            tree.mkdir()
            git.run("read-tree", "--reset", "-u", head)
            shutil.rmtree(tree)

    def idle() -> float:
        return reviews("small", folder / "small.git", "-k", "case-00")

    idle()  # the first run compiles what it imports
    times = in_turns(
        rounds,
        idle,
        cold,
        lambda: reviews("large", repo),
        lambda: _cpu(checkouts),
    )
    start, first, later, bare = (1000 * median(each) / len(heads) for each in times)
    yield Row("A case, cold cache, against a bare checkout", first - start, bare, "ms", 4)
    yield Row("A case, warm cache, against a bare checkout", later - start, bare, "ms", 1.3)
    size = sum(file.stat().st_size for file in cache.rglob("*"))
    packs = sum(f.stat().st_size for f in Git.discover(repo).objects.rglob("*"))
    yield Row("The cache, against the repository's objects", size / 1e6, packs / 1e6, "MB", None)


def _cpu(job: Callable[[], object]) -> float:
    def used() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    before = used()
    job()
    return used() - before
