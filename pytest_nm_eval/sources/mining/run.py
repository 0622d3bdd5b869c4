"""One run of `mine`: from the fixes of a history to proposals in a corpus."""

import signal
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels, read_manifest
from pytest_nm_eval.corpus.writing import accept_proposals, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import write_text
from pytest_nm_eval.model.call import AnswerCounts, ModelQuestion
from pytest_nm_eval.model.command_result import ProposingResult
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.sources.freezing import find_change, freeze
from pytest_nm_eval.sources.mining import verifier
from pytest_nm_eval.sources.mining.history import main_line_merges, scratch_repository
from pytest_nm_eval.sources.mining.messages import read_commits
from pytest_nm_eval.sources.mining.miner import (
    Bug,
    Location,
    Miner,
    Outcome,
    Scope,
    SkipReason,
    map_fixes,
)
from pytest_nm_eval.text import counted

if TYPE_CHECKING:
    from pytest_nm_eval.execution.asking import Asker

_Item = TypeVar("_Item")

_TIPS_KEPT = 20
_MODEL_DOUBTS = (SkipReason.NO_DEFECT, SkipReason.MODEL_UNSURE, SkipReason.NOT_VISIBLE)
# The strength of a proposal that a model doubts: low enough to sort after all others.
_DOUBTED = 0.05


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


class MiningAnswers(AnswerCounts):
    # How many waiting proposals were moved to the end of the queue.
    doubted: int


class MiningResult(ProposingResult):
    proposals: list[MinedProposal]
    passed_over: list[SkippedFix]
    answers: MiningAnswers | None = None


class MiningCache(BaseModel):
    """What earlier runs have read, so that the next one reads only new commits."""

    # The messages of these commits and of all their ancestors have been read.
    tips: list[str] = []
    # The tip that was mined last.
    main_line: str = ""
    # None for a fix that has not been followed yet.
    fixes: dict[str, Outcome | None] = {}

    def update(self, git: Git, scope: Scope) -> None:
        """Note the fixes among the commits that are new."""
        # If the main line was rewritten or switched, the cached merges of culprits are stale.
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


class StoredProposal(NamedTuple):
    """A proposal in its case, and what this run did to it."""

    case_id: str
    commit: str
    proposal: Proposal
    new: bool = False
    improved: bool = False

    def overlaps(self, at: Location) -> bool:
        first = self.proposal.line or 0
        last = self.proposal.end_line or first
        return self.proposal.file == at.path and first <= at.last and at.first <= last


class ProposalWriter:
    """Proposes each bug once. With `dry_run`, it gives the same results and writes nothing."""

    def __init__(self, corpus: Corpus, git: Git, *, dry_run: bool = False) -> None:
        self._corpus, self._git, self._dry_run = corpus, git, dry_run
        self._by_fix = defaultdict[str, list[StoredProposal]](list)
        self._by_commit = defaultdict[str, list[StoredProposal]](list)
        self._fix_diffs: set[frozenset[str]] = set()
        # How many waiting proposals were moved to the end of the queue.
        self.doubted = 0
        for folder in corpus.case_folders() if corpus.cases.is_dir() else ():
            # A damaged case is for `check` to report, unless a proposal has to go there.
            with suppress(NmEvalError):
                for proposal in read_proposals(folder):
                    if proposal.id.startswith("mined-"):
                        commit = read_manifest(folder).reviewed_head_sha
                        self._index(StoredProposal(folder.name, commit, proposal))

    def waiting(self, fix: str) -> list[StoredProposal]:
        return [stored for stored in self._by_fix[fix] if self._is_waiting(stored)]

    def answered(self, fix: str) -> StoredProposal | None:
        """A proposal from this fix that a person has accepted or rejected."""
        return next((stored for stored in self._by_fix[fix] if not self._is_waiting(stored)), None)

    def write(self, bug: Bug) -> StoredProposal | SkipReason:
        """Add the bug unless it is known. Only a model's proposal replaces a waiting one."""
        proposal = bug.proposal
        if not (earlier := self._by_fix[proposal.fix_commit]):
            return self._add(bug)
        if not proposal.labelled_by or self.answered(proposal.fix_commit):
            return max(earlier, key=lambda stored: stored.proposal.rank)
        # The proposal stays in its case, also if that was made under the other `--unit`.
        places = {at.commit: at for at in bug.locations}
        for stored in earlier:
            if stored.commit not in places:
                self._doubt(stored, f"{proposal.labelled_by} blames {bug.commit[:10]} instead.")
        for stored in earlier:
            if at := places.get(stored.commit):
                place = {"id": stored.proposal.id, "file": at.path, "line": at.first}
                return self._rewrite(stored, proposal.model_copy(update=place))
        renamed = proposal.model_copy(update={"id": f"{proposal.id}-{bug.commit[:7]}"})
        return self._add(bug.model_copy(update={"proposal": renamed}))

    def doubt(self, fix: str, note: str) -> None:
        """Put the fix's waiting proposals last, with the reason. Only a person rejects one."""
        for stored in self.waiting(fix):
            self._doubt(stored, note)

    def _doubt(self, stored: StoredProposal, note: str) -> None:
        if note not in stored.proposal.notes:
            marks = {"notes": (*stored.proposal.notes, note), "strength": _DOUBTED}
            self._rewrite(stored, stored.proposal.model_copy(update=marks))
            self.doubted += 1

    def _index(self, stored: StoredProposal) -> None:
        self._by_fix[stored.proposal.fix_commit].append(stored)
        self._by_commit[stored.commit].append(stored)
        self._fix_diffs.add(frozenset(stored.proposal.fix_diff.split("\n")))

    def _is_waiting(self, stored: StoredProposal) -> bool:
        folder = self._corpus.cases / stored.case_id
        labels = read_labels(folder) if folder.is_dir() else ()
        return not stored.proposal.rejected and all(g.id != stored.proposal.id for g in labels)

    def _add(self, bug: Bug) -> StoredProposal | SkipReason:
        # A fix that was cherry-picked, or reverted and made again, points at the same lines.
        if any(other.overlaps(at) for at in bug.locations for other in self._by_commit[at.commit]):
            return SkipReason.REPEATED
        # This catches the revert of a fix whose own message did not call it one.
        rows = bug.proposal.fix_diff.split("\n")
        if {("+" if row[:1] == "-" else "-") + row[1:] for row in rows} in self._fix_diffs:
            return SkipReason.UNDOES_A_FIX
        # `find_change` writes to the folder only for a first commit, which is never a culprit.
        change = find_change(self._git, bug.commit, Path(tempfile.gettempdir()), self._corpus)
        is_new = True
        if not self._dry_run:
            with writing(self._corpus) as writer:
                is_new = bool(freeze(writer, change, proposals=[bug.proposal]).proposals)
        self._index(stored := StoredProposal(change.name, bug.commit, bug.proposal))
        return stored._replace(new=is_new)

    def _rewrite(self, stored: StoredProposal, proposal: Proposal) -> StoredProposal:
        if proposal == stored.proposal:
            return stored
        if not self._dry_run:
            with writing(self._corpus):
                folder = self._corpus.cases / stored.case_id
                # Read again, since a person may have answered the proposal in the meantime.
                now = read_proposals(folder)
                write_proposals(folder, [proposal if p == stored.proposal else p for p in now])
        return stored._replace(proposal=proposal, improved=True)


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
        self._cache_file = corpus.root / f".mined/{self._cache_key()}.json"
        self._cache = MiningCache()
        with suppress(OSError, ValidationError):
            self._cache = MiningCache.model_validate_json(self._cache_file.read_bytes())
        self._cache.update(git, scope)
        within = (*scope.revisions, "--", *scope.paths.pathspecs())
        commits = git.text("rev-list", "--topo-order", "--full-history", *within).split()
        # A model's budget goes first to the proposals that a person is about to read.
        waiting = [commit for commit in commits if asker and self._writer.waiting(commit)]
        fixes = [commit for commit in commits if commit in self._cache.fixes]
        self._fixes = list(dict.fromkeys(waiting + fixes))
        self._found: dict[str, StoredProposal] = {}
        self._skipped: dict[str, SkipReason] = {}
        self.is_interrupted = False

    def run(self, track: Callable[[Sequence[str]], Iterable[str]] = iter, jobs: int = 1) -> None:
        """`track` may show progress. The model is asked `jobs` questions at a time."""
        known = {fix: self._known(fix) for fix in self._fixes}
        new = [fix for fix in self._fixes if not known[fix]]
        job: Any = verifier.question_about if self._asker else Miner.bug_fixed_by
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

    def result(self, *, accept: bool = False) -> MiningResult:
        """With `accept`, what a model has checked and does not doubt first becomes gold."""
        found = (self._found[fix] for fix in self._fixes if fix in self._found)
        rows = [MinedProposal(**one.proposal.model_dump(), **one._asdict()) for one in found]
        skipped = [SkippedFix(fix_commit=fix, reason=why) for fix, why in self._skipped.items()]
        if not self._asker:
            return MiningResult(proposals=rows, passed_over=skipped)
        answers = MiningAnswers(**dict(self._asker.counts()), doubted=self._writer.doubted)
        accept = accept and not (self._dry_run or self.is_interrupted)
        count = accept_proposals(self._corpus, _is_undoubted, dry_run=not accept)
        result = MiningResult(proposals=rows, passed_over=skipped, answers=answers)
        return result.with_proposals(count, are_accepted=accept)

    def warnings(self) -> Iterator[str]:
        unread = len(self._fixes) - len(self._found) - len(self._skipped)
        older = counted(unread, "older fix", "older fixes")
        if self.is_interrupted:
            written = sum(one.new or one.improved for one in self._found.values())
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
        model = f"{asker.candidate.name} {asker.agent.fingerprint}" if asker else ""
        commits = (*sorted(scope.ignored), "shallow", *sorted(self._git.shallow))
        return fingerprint(*code, model, scope.unit, str(scope.max_lines), *scope.paths, *commits)

    def _known(self, fix: str) -> Outcome | StoredProposal | None:
        # With a model, use a person's answer if there is one, to save paying for a call.
        return (self._asker and self._writer.answered(fix)) or self._cache.fixes.get(fix)

    def _wanted(self) -> int:
        return self._limit - len(self._found)

    def _up_to_limit(self, items: Iterator[_Item]) -> Iterator[_Item]:
        while self._wanted() and (item := next(items, None)):
            yield item

    def _ask(self, asker: "Asker", miner: Miner, outcomes: Iterator[Any], jobs: int) -> None:
        asked = deque[verifier.FixQuestion]()

        def questions() -> Iterator[ModelQuestion[verifier.FixAnswer]]:
            for fix, outcome in self._up_to_limit(outcomes):
                if isinstance(outcome, verifier.FixQuestion):
                    asked.append(outcome)
                    yield outcome.for_model()
                else:
                    self._record(fix, outcome)

        answers = asker.ask_all(questions(), jobs=jobs, wanted=self._wanted)
        for _, answer in self._up_to_limit(answers):
            question = asked.popleft()
            if isinstance(answer, NmEvalError):
                self._record(question.fix.id, SkipReason.NO_ANSWER)
            else:
                self._record(question.fix.id, verifier.validate_answer(miner, question, answer))

    def _in_scope(self, outcome: _Item) -> _Item | SkipReason:
        if isinstance(outcome, Bug | StoredProposal) and not self._scope.paths.holds(
            outcome.proposal.file
        ):
            return SkipReason.OUTSIDE_PATH
        return outcome

    def _record(self, fix: str, outcome: Outcome | StoredProposal) -> None:
        is_final = outcome not in (SkipReason.UNREADABLE, SkipReason.NO_ANSWER)
        if is_final and fix in self._cache.fixes and not isinstance(outcome, StoredProposal):
            self._cache.fixes[fix] = outcome
        with _ctrl_c_deferred():
            outcome = self._in_scope(outcome)
            # The fix may have a proposal already, from a run with another --path.
            result = (
                self._in_scope(self._writer.write(outcome)) if isinstance(outcome, Bug) else outcome
            )
            if isinstance(result, StoredProposal):
                self._found[fix] = result
                return
            self._skipped[fix] = result
            if self._asker and result in _MODEL_DOUBTS:
                self._writer.doubt(fix, f"Doubted by {self._asker.candidate.name}: {result}.")


def _is_undoubted(_: Path, proposal: Proposal) -> bool:
    return proposal.id.startswith("mined-") and proposal.strength != _DOUBTED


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
