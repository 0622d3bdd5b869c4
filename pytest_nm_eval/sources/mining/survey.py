"""One run of `mine`: from the fixes of a history to proposals in a corpus."""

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
from typing import TYPE_CHECKING, TypeVar

from pydantic import Field

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json, write_json, write_text
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.sources.mining.history import MainLine
from pytest_nm_eval.sources.mining.keeping import Keeper, Kept
from pytest_nm_eval.sources.mining.miner import Miner
from pytest_nm_eval.sources.mining.outcome import Bug, Outcome, PassedOver, Scope

# What earlier runs have read, so that the next one reads only new commits.
#
# It is a cache in the corpus that git ignores. Whatever could change an outcome is in its name.

_FOLDER = ".mined"
_TIPS_KEPT = 20


class _Stored(Record):
    # Every message behind these commits has been read.
    tips: tuple[str, ...] = ()
    main_line: str = ""
    # None for a fix that has not been followed yet.
    fixes: dict[str, Outcome | None] = Field(default_factory=dict)


class Memory:
    def __init__(self, corpus: Corpus, git: Git, scope: Scope, consultant: str = "") -> None:
        self._corpus, self._git, self._scope = corpus, git, scope
        rules = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        shallow = git.git_dir / git.text("rev-parse", "--git-path", "shallow")
        horizon = shallow.read_bytes() if shallow.is_file() else b""
        choices = (scope.unit, str(scope.max_lines), consultant, *sorted(scope.ignored))
        self._path = corpus.root / _FOLDER / f"{fingerprint(*rules, horizon, *choices)}.json"
        self._stored = _Stored()
        with suppress(NmEvalError):
            self._stored = _Stored.read(read_json(self._path), self._path)
        self._tips, self._fixes = self._stored.tips, dict(self._stored.fixes)
        last = self._stored.main_line
        if scope.unit == "merge" and last != scope.tip and not MainLine(git, scope.tip).holds(last):
            self._fixes = dict.fromkeys(self._fixes)

    def fixes(self) -> dict[str, bool]:
        """Each commit in scope, newest first, and whether it says that it repairs a bug."""
        revisions, tip = self._scope.revisions, self._scope.tip
        if tip not in self._tips:
            from pytest_nm_eval.sources.mining.fixes import Claim, read_commits

            known = (f"^{other}" for other in self._tips)
            for commit in read_commits(self._git, "--ignore-missing", *revisions, *known):
                if commit.parents and commit.claim is not Claim.NONE:
                    self._fixes.setdefault(commit.id, None)
            if self._scope.is_whole:
                self._tips = (tip, *self._tips)[:_TIPS_KEPT]
        commits = self._git.text("rev-list", "--topo-order", *revisions, "--").split()
        return {commit: commit in self._fixes for commit in commits}

    def outcome(self, fix: str) -> Outcome | None:
        return self._fixes.get(fix)

    def note(self, fix: str, outcome: Outcome) -> None:
        if fix in self._fixes and not (isinstance(outcome, PassedOver) and outcome.may_change):
            self._fixes[fix] = outcome

    def save(self) -> None:
        """Keep what is new, if there is a corpus to keep it in."""
        now = _Stored(tips=self._tips, main_line=self._scope.tip, fixes=self._fixes)
        if now != self._stored and self._corpus.cases.is_dir():
            write_text(self._path.with_name(".gitignore"), "*\n")
            write_json(self._path, now.model_dump(mode="json", exclude_defaults=True))


if TYPE_CHECKING:
    from pytest_nm_eval.sources.mining.consulting import Consultant


class Survey:
    """`found` and `passed_over` grow as it goes, so they hold however it ends."""

    def __init__(
        self,
        git: Git,
        scope: Scope,
        corpus: Corpus,
        *,
        limit: int,
        consultant: "Consultant | None" = None,
        dry_run: bool = False,
    ) -> None:
        self._git, self._scope, self._limit = git, scope, limit
        self._consultant, self._dry_run = consultant, dry_run
        self._memory = Memory(corpus, git, scope, consultant.identity if consultant else "")
        self.keeper = Keeper(corpus, git, dry_run=dry_run)
        self.fixes = [
            commit
            for commit, is_fix in self._memory.fixes().items()
            if is_fix or (consultant and self.keeper.waiting(commit))
        ]
        if consultant:
            # A budget goes first to the proposals that a person is about to read.
            self.fixes.sort(key=lambda commit: not self.keeper.waiting(commit))
        self.found: list[Kept] = []
        self.passed_over: dict[str, PassedOver] = {}

    @property
    def unread(self) -> int:
        return len(self.fixes) - len(self.found) - len(self.passed_over)

    def steps(self) -> Generator[None, None, None]:
        """Deal with one fix at each step, in their order. Close it after use."""
        known = {fix: self._known(fix) for fix in self.fixes}
        try:
            with closing(self._follow([fix for fix in self.fixes if not known[fix]])) as fresh:
                for fix in self.fixes:
                    if len(self.found) == self._limit:
                        return
                    if (outcome := known[fix] or next(fresh, None)) is None:
                        return
                    with _ctrl_c_held():
                        self._take(fix, outcome)
                    yield
        finally:
            if not self._dry_run:
                self._memory.save()

    def _known(self, fix: str) -> Outcome | Kept | None:
        # No model is paid to check what a person has decided.
        return (self._consultant and self.keeper.answered(fix)) or self._memory.outcome(fix)

    def _take(self, fix: str, outcome: Outcome | Kept) -> None:
        if not isinstance(outcome, Kept):
            self._memory.note(fix, outcome)
        result = self.keeper.keep(outcome) if isinstance(outcome, Bug) else outcome
        if isinstance(result, Kept):
            self.found.append(result)
            return
        self.passed_over[fix] = result
        if self._consultant and result.is_a_models_doubt:
            self.keeper.doubt(fix, f"Doubted by {self._consultant.name}: {result}.")

    def _follow(self, fixes: Sequence[str]) -> Generator[Outcome, None, None]:
        # A run that finds nothing new never gets here, and so starts quickly.
        from pytest_nm_eval.sources.mining.miner import Miner
        from pytest_nm_eval.sources.mining.question import question_about

        with indexed(self._git, self._scope.tip, len(fixes)) as git:
            if self._consultant is None:
                yield from each(Miner.bug_fixed_by, git, self._scope, fixes)
                return
            with (
                closing(each(question_about, git, self._scope, fixes)) as questions,
                closing(Miner(git, self._scope)) as miner,
            ):
                yield from self._consultant.outcomes(
                    miner, questions, lambda: self._limit - len(self.found)
                )


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """Let Ctrl-C act only after the block, so that what is saved is also counted."""
    pressed: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if pressed:
            signal.raise_signal(signal.SIGINT)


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
