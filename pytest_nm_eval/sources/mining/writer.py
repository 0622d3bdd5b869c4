"""Writing mined bugs to the corpus, so that each bug is proposed once."""

import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels, read_manifest
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.sources.freezing import find_change, freeze
from pytest_nm_eval.sources.mining.miner import Bug, Location, SkipReason

# A strength below that of every proposal which nobody doubts.
_DOUBTED = 0.05


class StoredProposal(NamedTuple):
    """A proposal in its case, and what this run did to it."""

    case_id: str
    commit: str
    proposal: Proposal
    change: Literal["new", "improved", "none"] = "none"

    def overlaps(self, at: Location) -> bool:
        first = self.proposal.line or 0
        last = self.proposal.end_line or first
        return self.proposal.file == at.path and first <= at.last and at.first <= last


class ProposalWriter:
    """With `dry_run`, it gives the same results and writes nothing."""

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
        # The folder is needed only for a first commit, which is never a culprit.
        change = find_change(self._git, bug.commit, Path(tempfile.gettempdir()), self._corpus)
        is_new = True
        if not self._dry_run:
            with writing(self._corpus) as writer:
                is_new = bool(freeze(writer, change, proposals=[bug.proposal]).proposals)
        self._index(stored := StoredProposal(change.name, bug.commit, bug.proposal))
        return stored._replace(change="new") if is_new else stored

    def _rewrite(self, stored: StoredProposal, proposal: Proposal) -> StoredProposal:
        if proposal == stored.proposal:
            return stored
        if not self._dry_run:
            with writing(self._corpus):
                folder = self._corpus.cases / stored.case_id
                # A person may have answered it since it was read.
                now = read_proposals(folder)
                write_proposals(folder, [proposal if p == stored.proposal else p for p in now])
        return stored._replace(proposal=proposal, change="improved")
