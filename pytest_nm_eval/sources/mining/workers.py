"""Following many fixes on all the cores."""

import multiprocessing
import os
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.sources.mining.miner import Miner
from pytest_nm_eval.sources.mining.scope import Scope

_Result = TypeVar("_Result")

# Fewer than this are done before a process has started.
_FIXES_FOR_A_WORKER = 24
_MOST_WORKERS = 8
# Fixes that follow each other often share files, which a worker then parses once.
_BATCH = 4
# Filters of changed paths pay for their making once a history has a fix for so many commits.
_COMMITS_PER_FIX = 200

_miner: Miner


@contextmanager
def indexed(git: Git, tip: str, fixes: int) -> Iterator[Git]:
    """The repository with a commit graph, kept outside it: `git log -L` is ten times as fast."""
    objects = git.git_dir / git.text("rev-parse", "--git-path", "objects")
    commits = int(git.text("rev-list", "--count", tip, "--"))
    with tempfile.TemporaryDirectory(prefix="nm-eval-") as scratch:
        (Path(scratch) / "info").mkdir()
        (Path(scratch) / "info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        fast = git.using(GIT_OBJECT_DIRECTORY=scratch)
        filters = ["--changed-paths"] if fixes * _COMMITS_PER_FIX >= commits else []
        with suppress(GitError):
            fast.run("commit-graph", "write", "--stdin-commits", *filters, stdin=tip.encode())
        yield fast


def each(
    job: Callable[[Miner, str], _Result], git: Git, scope: Scope, fixes: Sequence[str]
) -> Generator[_Result, None, None]:
    """The job's result for each fix, in order. Little is done ahead of what is asked for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, _MOST_WORKERS, len(fixes) // _FIXES_FOR_A_WORKER)
    if workers < 2:
        with closing(Miner(git, scope)) as miner:
            yield from (job(miner, fix) for fix in fixes)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (git, scope))
    ahead = deque[Future[list[_Result]]]()
    try:
        for start in range(0, len(fixes), _BATCH):
            ahead.append(pool.submit(_do, job, fixes[start : start + _BATCH]))
            if len(ahead) > 4 * workers:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start(git: Git, scope: Scope) -> None:
    global _miner
    _miner = Miner(git, scope)
    # Ctrl-C is for the command to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _do(job: Callable[[Miner, str], _Result], fixes: Sequence[str]) -> list[_Result]:
    return [job(_miner, fix) for fix in fixes]
