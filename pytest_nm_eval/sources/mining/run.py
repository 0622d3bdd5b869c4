"""One run of `mine`: from the fixes of a history to proposals in a corpus."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import write_text
from pytest_nm_eval.model.call import ModelQuestion
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.sources.mining.history import main_line_merges, scratch_repository
from pytest_nm_eval.sources.mining.messages import read_commits
from pytest_nm_eval.sources.mining.miner import Bug, Miner, Outcome, Scope, SkipReason
from pytest_nm_eval.sources.mining.verifier import (
    FixAnswer,
    FixQuestion,
    question_about,
    validate_answer,
)
from pytest_nm_eval.sources.mining.writer import ProposalWriter, StoredProposal
from pytest_nm_eval.text import counted

if TYPE_CHECKING:
    from pytest_nm_eval.execution.asking import Asker

_Result = TypeVar("_Result")

_TIPS_KEPT = 20
# Fewer fixes than this are done before a worker process has started.
_FIXES_PER_WORKER = 24
_MAX_WORKERS = 8
_MODEL_DOUBTS = (SkipReason.NO_DEFECT, SkipReason.MODEL_UNSURE, SkipReason.NOT_VISIBLE)

_worker_miner: Miner


class MinedProposal(Record):
    case_id: str
    commit: str
    id: str
    file: str
    line: int | None
    end_line: int | None
    description: str
    fix_commit: str
    evidence: str
    needs_words: bool
    labelled_by: str
    new: bool
    improved: bool


class SkippedFix(Record):
    fix_commit: str
    reason: SkipReason


class AnswerCounts(Record):
    """What the model of `--with` was asked, and what that cost."""

    candidate: str
    asked: int
    cached: int
    failed: int
    doubted: int
    cost_usd: float | None
    tokens: int | None


class MiningResult(CommandResult):
    proposals: list[MinedProposal]
    passed_over: list[SkippedFix]
    answers: AnswerCounts | None = None


class MiningCache(BaseModel):
    """What earlier runs have read, so that the next one reads only new commits."""

    # Every message behind these commits has been read.
    tips: list[str] = []
    main_line: str = ""
    # None for a fix that has not been followed yet.
    fixes: dict[str, Outcome | None] = {}

    def update(self, git: Git, scope: Scope) -> None:
        """Note the fixes among the commits that are new."""
        # On another main line, other merges brought the culprits.
        last = self.main_line
        if last not in ("", scope.tip) and main_line_merges(git, scope.tip).get(last) != last:
            self.fixes = dict.fromkeys(self.fixes)
        self.main_line = scope.tip
        if scope.tip not in self.tips:
            known = (f"^{tip}" for tip in self.tips)
            for commit in read_commits(git, "--ignore-missing", *scope.revisions, *known):
                if commit.parents and commit.is_fix:
                    self.fixes.setdefault(commit.id, None)
            if len(scope.revisions) == 1:  # neither a range nor a date
                self.tips = [scope.tip, *self.tips][:_TIPS_KEPT]


class MiningRun:
    """Follows the fixes in scope, newest first. Ctrl-C keeps what was found."""

    def __init__(
        self,
        git: Git,
        scope: Scope,
        corpus: Corpus,
        asker: "Asker | None",
        *,
        limit: int,
        dry_run: bool,
    ) -> None:
        self._git, self._scope, self._corpus, self._asker = git, scope, corpus, asker
        self._limit, self._dry_run = limit, dry_run
        self._writer = ProposalWriter(corpus, git, dry_run=dry_run)
        self._cache_file, self._cache = (
            corpus.root / f".mined/{self._cache_key()}.json",
            MiningCache(),
        )
        with suppress(OSError, ValidationError):
            self._cache = MiningCache.model_validate_json(self._cache_file.read_bytes())
        self._cache.update(git, scope)
        commits = git.text("rev-list", "--topo-order", *scope.revisions, "--").split()
        # A model's budget goes first to the proposals that a person is about to read.
        waiting = [commit for commit in commits if asker and self._writer.waiting(commit)]
        self._fixes = list(
            dict.fromkeys([*waiting, *(c for c in commits if c in self._cache.fixes)])
        )
        self._found: dict[str, StoredProposal] = {}
        self._skipped: dict[str, SkipReason] = {}
        self.is_interrupted = False

    def run(self, track: Callable[[Sequence[str]], Iterable[str]] = iter, jobs: int = 1) -> None:
        """`track` may show progress. The model is asked `jobs` questions at a time."""
        known = {fix: self._known(fix) for fix in self._fixes}
        new = [fix for fix in self._fixes if not known[fix]]
        job: Any = question_about if self._asker else Miner.bug_fixed_by
        try:
            with (
                scratch_repository(self._git, self._scope.tip, len(new)) as git,
                closing(map_fixes(job, git, self._scope, new)) as results,
            ):
                outcomes = ((fix, known[fix] or next(results)) for fix in track(self._fixes))
                if self._asker:
                    with closing(Miner(git, self._scope)) as miner:
                        self._ask(self._asker, miner, outcomes, jobs)
                else:
                    for fix, outcome in self._up_to_limit(outcomes):
                        self._record(fix, outcome)
        except KeyboardInterrupt:
            self.is_interrupted = True
        finally:
            if not self._dry_run and self._corpus.cases.is_dir():
                write_text(self._cache_file.with_name(".gitignore"), "*\n")
                write_text(self._cache_file, self._cache.model_dump_json(exclude_defaults=True))

    def result(self, cost_usd: float | None = None, tokens: int | None = None) -> MiningResult:
        found = (self._found[fix] for fix in self._fixes if fix in self._found)
        rows = [
            MinedProposal(
                **stored.proposal.model_dump(),
                case_id=stored.case_id,
                commit=stored.commit,
                new=stored.change == "new",
                improved=stored.change == "improved",
            )
            for stored in found
        ]
        skipped = [SkippedFix(fix_commit=fix, reason=why) for fix, why in self._skipped.items()]
        answers = (asker := self._asker) and AnswerCounts(
            candidate=asker.candidate.name,
            asked=asker.asked,
            cached=asker.cached,
            failed=len(asker.failures),
            doubted=self._writer.doubted,
            cost_usd=cost_usd,
            tokens=tokens,
        )
        return MiningResult(proposals=rows, passed_over=skipped, answers=answers)

    def warnings(self) -> Iterator[str]:
        unread = len(self._fixes) - len(self._found) - len(self._skipped)
        older = counted(unread, "older fix", "older fixes")
        if self.is_interrupted:
            written = sum(stored.change != "none" for stored in self._found.values())
            saved = "nothing was" if self._dry_run or not written else counted(written, "proposal")
            yield f"interrupted before {older}; {saved} saved. Run it again to go on"
        elif unread and self._asker and self._asker.stopped:
            yield f"stopped before {older}: {self._asker.stopped}"
        elif unread:
            yield f"stopped at --limit {self._limit}, before {older}"
        if self._git.shallow:
            yield "this clone is shallow; `git fetch --unshallow` gives more history to mine"
        if self._dry_run:
            yield "this was a dry run: nothing was written to the corpus"

    def _cache_key(self) -> str:
        """A hash of all that could change an outcome, this code included."""
        scope, asker = self._scope, self._asker
        code = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        model = f"{asker.candidate.name} {asker.fingerprint}" if asker else ""
        commits = (*sorted(scope.ignored), "shallow", *sorted(self._git.shallow))
        return fingerprint(*code, model, scope.unit, str(scope.max_lines), *commits)

    def _known(self, fix: str) -> Outcome | StoredProposal | None:
        # No model is paid to check what a person has decided.
        return (self._asker and self._writer.answered(fix)) or self._cache.fixes.get(fix)

    def _up_to_limit(self, items: Iterator[_Result]) -> Iterator[_Result]:
        while len(self._found) < self._limit and (item := next(items, None)):
            yield item

    def _ask(self, asker: "Asker", miner: Miner, outcomes: Iterator[Any], jobs: int) -> None:
        asked = deque[FixQuestion]()

        def questions() -> Iterator[ModelQuestion[FixAnswer]]:
            for fix, outcome in self._up_to_limit(outcomes):
                if isinstance(outcome, FixQuestion):
                    asked.append(outcome)
                    yield outcome.for_model()
                else:
                    self._record(fix, outcome)

        answers = asker.ask_all(
            questions(), jobs=jobs, wanted=lambda: self._limit - len(self._found)
        )
        for _, answer in self._up_to_limit(answers):
            question = asked.popleft()
            if isinstance(answer, NmEvalError):
                self._record(question.fix.id, SkipReason.NO_ANSWER)
            else:
                self._record(question.fix.id, validate_answer(miner, question, answer))

    def _record(self, fix: str, outcome: Outcome | StoredProposal) -> None:
        is_final = outcome not in (SkipReason.UNREADABLE, SkipReason.NO_ANSWER)
        if is_final and fix in self._cache.fixes and not isinstance(outcome, StoredProposal):
            self._cache.fixes[fix] = outcome
        with _ctrl_c_deferred():
            result = self._writer.write(outcome) if isinstance(outcome, Bug) else outcome
            if isinstance(result, StoredProposal):
                self._found[fix] = result
                return
            self._skipped[fix] = result
            if self._asker and result in _MODEL_DOUBTS:
                self._writer.doubt(fix, f"Doubted by {self._asker.candidate.name}: {result}.")


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Let Ctrl-C act only after the block, so that what is saved is also counted."""
    pressed: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def map_fixes(
    job: Callable[[Miner, str], _Result], git: Git, scope: Scope, fixes: Sequence[str]
) -> Generator[_Result, None, None]:
    """The job's result for each fix, in order, from several processes if there are many."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, _MAX_WORKERS, len(fixes) // _FIXES_PER_WORKER)
    if workers < 2:
        with closing(Miner(git, scope)) as miner:
            yield from (job(miner, fix) for fix in fixes)
        return
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, _start_worker, (git, scope)) as pool:
        # Neighbouring fixes often share files, which a worker then parses once.
        yield from pool.map(partial(_work, job), fixes, chunksize=4)


def _start_worker(git: Git, scope: Scope) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    global _worker_miner
    _worker_miner = Miner(git, scope)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command handles Ctrl-C
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _work(job: Callable[[Miner, str], _Result], fix: str) -> _Result:
    return job(_worker_miner, fix)
