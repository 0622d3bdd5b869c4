"""One run of `mine`: from the fixes of a history to proposals in a corpus."""

import json
import multiprocessing
import os
import signal
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import chain, takewhile, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from pytest_nm_eval.corpus.git import Git, GitError, lines_of
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels, read_manifest
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.files import write_text
from pytest_nm_eval.messages import NmEvalError, counted, with_progress
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.sources.freezing import find_change, freeze
from pytest_nm_eval.sources.mining.history import scratch_repository
from pytest_nm_eval.sources.mining.messages import Commit, read_commits
from pytest_nm_eval.sources.mining.miner import Bug, Miner, Outcome, Scope, SkipReason
from pytest_nm_eval.sources.mining.verifier import FixQuestion, question_about, validate_answer

if TYPE_CHECKING:
    from pytest_nm_eval.execution.asking import Asker

# What is done with each fix: the rules are applied, or a question for a model is written.
Job = Callable[[Miner, Commit], Outcome | FixQuestion]

_MODEL_DOUBTS = (SkipReason.NO_DEFECT, SkipReason.MODEL_UNSURE, SkipReason.NOT_VISIBLE)
# The strength of a proposal that a model doubts: low enough to sort after all others.
_DOUBTED = 0.05
# The tip that was mined last, and why each commit read gave no proposal (None: it is no fix).
# With the corpus's proposals, it lets the next run read only new commits.
_CACHE = TypeAdapter(tuple[str, dict[str, SkipReason | None]])
# Tracing this many fixes takes about as long as starting a worker process.
_FIXES_PER_WORKER = 24
_MAX_WORKERS = 8

_worker_miner: Miner


class MinedProposal(Proposal):
    """A proposal in its case, and what this run did to it."""

    case_id: str
    commit: str
    new: bool = False
    improved: bool = False

    def overlaps(self, bug: Bug) -> bool:
        """Whether the bug marks any of the same lines in this case."""
        if (other := bug.proposals.get(self.commit)) is None or other.file != self.file:
            return False
        start = max(self.line or 0, other.line or 0)
        return all(start <= (one.end_line or one.line or 0) for one in (self, other))


class SkippedFix(Record):
    fix_commit: str
    reason: SkipReason


class ProposalWriter:
    """Proposes each bug once. With `dry_run`, it gives the same results and writes nothing."""

    def __init__(self, corpus: Corpus, git: Git, *, dry_run: bool) -> None:
        self._corpus, self._git, self._dry_run = corpus, git, dry_run
        self.by_fix = defaultdict[str, list[MinedProposal]](list)
        # How many waiting proposals were moved to the end of the queue.
        self.doubted = 0
        for folder in corpus.case_folders() if corpus.cases.is_dir() else ():
            # A damaged case is for `check` to report, unless a proposal has to go there.
            with suppress(NmEvalError):
                for proposal in read_proposals(folder):
                    if proposal.id.startswith("mined-"):
                        self._index(proposal, folder.name, read_manifest(folder).reviewed_head_sha)

    def answered(self, fix: str) -> MinedProposal | None:
        """A proposal from this fix that has been accepted or rejected."""
        for stored in self.by_fix.get(fix, ()):
            folder = self._corpus.cases / stored.case_id
            labels = read_labels(folder) if folder.is_dir() else ()
            if stored.rejected or stored.accepted or any(one.id == stored.id for one in labels):
                return stored
        return None

    def write(self, bug: Bug) -> MinedProposal | SkipReason:
        """Add the bug. A fix that has a proposal comes here only from a model, to reword it."""
        proposal = bug.proposal
        if not (earlier := self.by_fix.get(proposal.fix_commit)):
            return self._add(bug, proposal)
        if answered := self.answered(proposal.fix_commit):
            return answered
        elsewhere = [stored for stored in earlier if stored.commit not in bug.proposals]
        self.doubt(elsewhere, f"{proposal.labelled_by} blames {bug.commit[:10]} instead.")
        # The proposal stays in its case, also if that was made under the other `--unit`.
        for stored in earlier:
            if new := bug.proposals.get(stored.commit):
                return self._update(stored, new.model_dump(exclude={"id", "rejected", "accepted"}))
        return self._add(bug, proposal.model_copy(update={"id": f"{proposal.id}-{bug.commit[:7]}"}))

    def doubt(self, proposals: Iterable[MinedProposal], note: str) -> None:
        """Put the proposals last in the queue, with the reason. Only a person rejects one."""
        for stored in proposals:
            if note not in stored.notes:
                self._update(stored, {"notes": (*stored.notes, note), "strength": _DOUBTED})
                self.doubted += 1

    def _index(self, proposal: Proposal, case_id: str, commit: str) -> MinedProposal:
        stored = MinedProposal(**dict(proposal), case_id=case_id, commit=commit)
        self.by_fix[proposal.fix_commit].append(stored)
        return stored

    def _add(self, bug: Bug, proposal: Proposal) -> MinedProposal | SkipReason:
        others = list(chain.from_iterable(self.by_fix.values()))
        # A fix that was cherry-picked, or reverted and made again, points at the same lines.
        if any(other.overlaps(bug) for other in others):
            return SkipReason.REPEATED
        # This catches the revert of a fix whose own message did not call it one.
        undone = {("+" if r[:1] == "-" else "-") + r[1:] for r in proposal.fix_diff.split("\n")}
        if any(undone == set(other.fix_diff.split("\n")) for other in others):
            return SkipReason.UNDOES_A_FIX
        # `find_change` writes to the folder only for a first commit, which is never a culprit.
        change = find_change(self._git, bug.commit, Path(tempfile.gettempdir()), self._corpus)
        if not self._dry_run:
            with writing(self._corpus) as writer:
                freeze(writer, change, proposals=[proposal])
        return self._index(proposal, change.name, bug.commit).model_copy(update={"new": True})

    def _update(self, stored: MinedProposal, changes: dict[str, Any]) -> MinedProposal:
        if all(getattr(stored, field) == value for field, value in changes.items()):
            return stored
        if not self._dry_run:
            with writing(self._corpus):
                folder = self._corpus.cases / stored.case_id
                # Read again, since a person may have answered a proposal in the meantime.
                now, edits = read_proposals(folder), {stored.id: changes}
                write_proposals(folder, [p.model_copy(update=edits.get(p.id)) for p in now])
        return stored.model_copy(update=changes | {"improved": True})


class MiningRun:
    """Follows the fixes in scope, newest first. Ctrl-C keeps what was found."""

    def __init__(
        self, scope: Scope, corpus: Corpus, asker: "Asker | None", *, limit: int, dry_run: bool
    ) -> None:
        self._scope, self._corpus, self._asker = scope, corpus, asker
        self._limit, self._dry_run = limit, dry_run
        self._writer = ProposalWriter(corpus, scope.git, dry_run=dry_run)
        self._cache_file = corpus.root / f".mined/{self._cache_key()}.json"
        self._cache = self._read_cache()
        self._fixes = self._list_fixes()
        self._found: dict[str, MinedProposal] = {}
        self.skipped: list[SkippedFix] = []
        self.is_interrupted = False

    def run(self) -> None:
        scope, new = self._scope, [fix for fix in self._fixes.values() if isinstance(fix, Commit)]
        job: Job = question_about if self._asker else Miner.bug_fixed_by
        try:
            with (
                scratch_repository(scope.git, scope.tip, len(new)) as git,
                closing(map_fixes(job, git, scope, new)) as results,
            ):
                questions = self._follow(with_progress("Following fixes", self._fixes), results)
                if self._asker:
                    self._ask(self._asker, Miner(git, scope), questions)
                else:
                    list(questions)  # the rules have none, but this follows the fixes
        except KeyboardInterrupt:
            self.is_interrupted = True
        finally:
            if not self._dry_run and self._corpus.cases.is_dir():
                write_text(self._cache_file.with_name(".gitignore"), "*\n")
                write_text(self._cache_file, json.dumps([scope.tip, self._cache]))

    def found(self) -> list[MinedProposal]:
        return [self._found[fix] for fix in self._fixes if fix in self._found]

    def notes(self) -> Iterator[str]:
        if doubted := self._writer.doubted:
            yield f"The model doubts {counted(doubted, 'waiting proposal')}, now last in the queue."

    def warnings(self) -> Iterator[str]:
        unread = len(self._fixes) - len(self._found) - len(self.skipped)
        older = counted(unread, "older fix", "older fixes")
        if self.is_interrupted:
            yield f"interrupted before {older}. Run it again to go on"
        elif unread and self._asker and self._asker.stopped:
            yield f"stopped before {older}: {self._asker.stopped}"
        elif unread:
            yield f"stopped at --limit {self._limit}, before {older}"
        if self._scope.git.shallow:
            yield "this clone is shallow; `git fetch --unshallow` gives more history to mine"
        if self._dry_run:
            yield "this was a dry run: nothing was written to the corpus"

    def _cache_key(self) -> str:
        """A hash of all that could change an outcome, this code included."""
        scope, asker = self._scope, self._asker
        code = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        model = f"{asker.candidate.name} {asker.agent.fingerprint}" if asker else ""
        commits = (*sorted(scope.ignored), "shallow", *sorted(scope.git.shallow))
        return fingerprint(*code, model, scope.unit, str(scope.max_lines), *scope.paths, *commits)

    def _read_cache(self) -> dict[str, SkipReason | None]:
        with suppress(OSError, ValidationError):
            tip, reasons = _CACHE.validate_json(self._cache_file.read_bytes())
            # On another main line, other merges brought the culprits.
            if tip in self._scope.git.rev_list([self._scope.tip], (), "--first-parent"):
                return reasons
        return {}

    def _list_fixes(self) -> dict[str, Commit | MinedProposal | SkipReason]:
        """The fixes in the order of the run, each with its known result or else its commit."""
        within = (*self._scope.revisions, "--", *self._scope.paths.pathspecs())
        ids = self._scope.git.text("rev-list", "--topo-order", "--full-history", *within).split()
        known: dict[str, Commit | MinedProposal | SkipReason | None] = dict(self._cache)
        proposed = self._writer.by_fix
        # The model first checks the proposals that wait for a person, in case the budget runs out.
        waiting = {fix for fix in proposed if self._asker and not self._writer.answered(fix)}
        ids.sort(key=lambda id_: id_ not in waiting)
        for fix in proposed.keys() - waiting:
            known[fix] = max(proposed[fix], key=lambda stored: stored.rank)
        unread = lines_of(id_ for id_ in ids if id_ not in known)
        for commit in read_commits(self._scope.git, "--no-walk", "--stdin", stdin=unread):
            if commit.parents and (commit.is_fix or commit.id in waiting):
                known[commit.id] = commit
            else:
                self._cache[commit.id] = None
        return {id_: found for id_ in ids if (found := known.get(id_))}

    def _wanted(self) -> int:
        return self._limit - len(self._found)

    def _follow(self, fixes: Iterable[str], results: Iterator[Any]) -> Iterator[FixQuestion]:
        """Record each fix's outcome, or yield the question that a model must answer first."""
        for fix in takewhile(lambda _: self._wanted(), fixes):
            outcome = next(results) if isinstance(known := self._fixes[fix], Commit) else known
            if isinstance(outcome, FixQuestion):
                yield outcome
            else:
                self._record(fix, outcome)

    def _ask(self, asker: "Asker", miner: Miner, asked: Iterator[FixQuestion]) -> None:
        ahead, asked = tee(asked)
        answers = asker.ask_all(map(FixQuestion.for_model, ahead), self._wanted)
        for answer, question in zip(answers, asked, strict=False):
            if not self._wanted():
                break
            outcome: Outcome = SkipReason.NO_ANSWER
            if answer:
                outcome = _unless_unreadable(validate_answer, miner, question, answer)
            self._record(question.fix.id, outcome)

    def _record(self, fix: str, outcome: Outcome | MinedProposal) -> None:
        if isinstance(outcome, Bug) and self._scope.paths.holds(outcome.proposal.file):
            outcome = self._writer.write(outcome)
        # The fix may have a proposal already, from a run with another --path.
        if isinstance(outcome, MinedProposal) and self._scope.paths.holds(outcome.file):
            self._found[fix] = outcome
            return
        reason = outcome if isinstance(outcome, SkipReason) else SkipReason.OUTSIDE_PATH
        self.skipped.append(SkippedFix(fix_commit=fix, reason=reason))
        if reason not in (SkipReason.UNREADABLE, SkipReason.NO_ANSWER):  # the next run may succeed
            self._cache[fix] = reason
        if self._asker and reason in _MODEL_DOUBTS:
            note = f"Doubted by {self._asker.candidate.name}: {reason}."
            self._writer.doubt(self._writer.by_fix.get(fix, ()), note)


def map_fixes(job: Job, git: Git, scope: Scope, fixes: Sequence[Commit]) -> Generator[Any]:
    """The job's result for each fix, in order, from several processes if there are many."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, _MAX_WORKERS, len(fixes) // _FIXES_PER_WORKER)
    if workers < 2:
        yield from map(partial(_unless_unreadable, job, Miner(git, scope)), fixes)
        return
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, _start_worker, (git, scope)) as pool:
        # Workers inherit this mask, so only the command sees Ctrl-C, even while they start.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        # Neighbouring fixes often share files, which a worker then parses once.
        results = pool.map(partial(_work, job), fixes, chunksize=4)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield from results


def _start_worker(git: Git, scope: Scope) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    global _worker_miner
    _worker_miner = Miner(git, scope)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _work(job: Job, fix: Commit) -> Any:
    return _unless_unreadable(job, _worker_miner, fix)


def _unless_unreadable(job: Callable[..., Any], *args: object) -> Any:
    try:
        return job(*args)
    except GitError:
        return SkipReason.UNREADABLE


def is_undoubted(_: Path, proposal: Proposal) -> bool:
    return proposal.id.startswith("mined-") and proposal.strength != _DOUBTED
