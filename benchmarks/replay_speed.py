"""What a replay costs beyond its reviewer."""

import json
import random
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from timing import NM_EVAL, PYTEST, Row, in_turns, run

from pytest_nm_eval.corpus.git import Git

_GOLD = [{"file": "src/0/file0.py", "line": 1, "description": "The total is wrong."}]
_CANDIDATE = "--nm-eval-candidate=bench+x"


def rows(folder: Path) -> Iterator[Row]:
    large, tiny = folder / "large", folder / "tiny"
    git = _project(large, files=750, commits=500, cases=11)
    repeats = ("-k", "case-0", "--nm-eval-repeats=41")
    yield _one_more("One more replay, 750 files and 500 commits", large, git, repeats, 40, 1.5)
    yield _one_more("  one more case", large, git, (), 10, None)
    git = _project(tiny, files=3, commits=3)
    repeats = ("--nm-eval-repeats=401",)
    yield _one_more("One more replay, 3 files and 3 commits", tiny, git, repeats, 400, 4)


def parallel_rows(folder: Path) -> Iterator[Row]:
    _project(folder, files=3, commits=3)
    sleeper = "--nm-eval-command=bench=sh -c 'sleep 5; echo []'"
    seconds, _ = run([*PYTEST, sleeper, _CANDIDATE, "--nm-eval-repeats=64", "-n", "8"], folder)
    yield Row("64 reviews of 5 s with -n 8, against the ideal", seconds, 40, "s", 1.2)


def _one_more(
    what: str, folder: Path, git: Git, options: Sequence[str], more: int, target: float | None
) -> Row:
    """What the `more` replays that `options` add each cost, beside git alone on the same tree."""

    def replays(*selection: str) -> float:
        instant = ["--nm-eval-command=bench=echo []", _CANDIDATE, f"--basetemp={folder / 'temp'}"]
        return run([*PYTEST, *instant, *selection], folder)[0]

    def checkouts() -> float:
        tree = folder / "tree"
        where = {"GIT_DIR": git.git_dir, "GIT_WORK_TREE": tree, "GIT_INDEX_FILE": tree / ".index"}
        command = [shutil.which("git") or "git", "read-tree", "--reset", "-u", "main"]
        start = time.perf_counter()
        for _ in range(more):
            tree.mkdir()
            subprocess.run(command, env=where, cwd=tree, check=True)
            shutil.rmtree(tree)
        return time.perf_counter() - start

    times = in_turns(5, lambda: replays("-k", "case-0"), lambda: replays(*options), checkouts)
    one, many, bare = map(median, times)
    return Row(what, 1000 * (many - one) / more, 1000 * bare / more, "ms", target)


def generated(git_dir: Path, files: int, commits: int) -> Git:
    git = Git.create(git_dir)
    git.run("fast-import", "--quiet", stdin="".join(_history(files, commits)).encode())
    git.run("gc", "--quiet")
    return git


def _project(folder: Path, files: int, commits: int, cases: int = 1) -> Git:
    """A corpus of captured cases: the last commits of a generated history."""
    git = generated(folder / "origin.git", files, commits)
    (folder / "gold.json").write_text(json.dumps(_GOLD))
    for number in range(cases):
        options = [f"--id=case-{number}", f"--repo={git.git_dir}", "--gold-file=gold.json"]
        run([NM_EVAL, "add", f"main~{number}", *options], folder)
    return git


def _history(files: int, commits: int) -> Iterator[str]:
    """A first commit with every file of about 7 KB, then commits that each edit three."""
    chance = random.Random(0)
    words = [f"name{chance.getrandbits(16):x}" for _ in range(2000)]

    def line() -> str:
        return "{} = {}({})\n".format(*chance.choices(words, k=3))

    texts = {f"src/{n // 15}/file{n}.py": [line() for _ in range(240)] for n in range(files)}
    for number in range(commits):
        yield f"commit refs/heads/main\ncommitter a <a@example.invalid> {number} +0000\ndata 0\n"
        for path in chance.sample(list(texts), 3) if number else texts:
            texts[path][chance.randrange(240)] = line()
            content = "".join(texts[path])
            yield f"M 644 inline {path}\ndata {len(content)}\n{content}\n"
