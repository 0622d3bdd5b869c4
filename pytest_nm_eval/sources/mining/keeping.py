"""Putting a mined bug into the corpus, once, and bringing waiting proposals up to date."""

import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels, read_manifest
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.sources.mining.outcome import IN_A_MERGE, Bug, PassedOver

# Below every proposal that nobody doubts.
_DOUBTED = 0.05


@dataclass(frozen=True)
class Kept:
    """A proposal in its case, and what this run did to it."""

    case_id: str
    commit: str
    proposal: Proposal
    change: Literal["new", "improved", "none"] = "none"


class Keeper:
    """With `dry_run`, it answers as it otherwise would and writes nothing."""

    def __init__(self, corpus: Corpus, git: Git, *, dry_run: bool = False) -> None:
        self._corpus, self._git, self._dry_run = corpus, git, dry_run
        self._by_fix = defaultdict[str, list[Kept]](list)
        self._by_commit = defaultdict[str, list[Kept]](list)
        # How many waiting proposals were moved to the end of the queue.
        self.doubted = 0
        for folder in corpus.case_folders() if corpus.cases.is_dir() else ():
            # A damaged case is for `check` to report, unless a proposal has to go there.
            with suppress(NmEvalError):
                if mined := [
                    proposal for proposal in read_proposals(folder) if proposal.fix_commit
                ]:
                    commit = read_manifest(folder).reviewed_head_sha
                    for proposal in mined:
                        self._index(Kept(folder.name, commit, proposal))

    def waiting(self, fix: str) -> list[Kept]:
        return [kept for kept in self._by_fix.get(fix, ()) if self._is_waiting(kept)]

    def answered(self, fix: str) -> Kept | None:
        """A proposal from this fix that a person has accepted or rejected."""
        return next((k for k in self._by_fix.get(fix, ()) if not self._is_waiting(k)), None)

    def keep(self, bug: Bug) -> Kept | PassedOver:
        """One fix has one proposal for a commit, and one for a merge. Only a model replaces one."""
        proposal = bug.proposal
        earlier = [
            kept
            for kept in self._by_fix[proposal.fix_commit]
            if (IN_A_MERGE in kept.proposal.id) == (IN_A_MERGE in proposal.id)
        ]
        if not earlier:
            return self._add(bug.commit, proposal)
        if not proposal.labelled_by or not all(map(self._is_waiting, earlier)):
            return max(earlier, key=lambda kept: kept.proposal.rank)
        for kept in earlier:
            if kept.commit != bug.commit:
                self._doubt(kept, f"{proposal.labelled_by} blames {bug.commit[:10]} instead.")
        for kept in earlier:
            if kept.commit == bug.commit:
                return self._rewrite(kept, proposal.model_copy(update={"id": kept.proposal.id}))
        own_id = f"{proposal.id}-{bug.commit[:7]}"
        return self._add(bug.commit, proposal.model_copy(update={"id": own_id}))

    def doubt(self, fix: str, note: str) -> None:
        """Put the fix's waiting proposals last, with the reason. Only a person rejects one."""
        for kept in self.waiting(fix):
            self._doubt(kept, note)

    def _doubt(self, kept: Kept, note: str) -> None:
        if note not in kept.proposal.notes:
            marks = {"notes": (*kept.proposal.notes, note), "strength": _DOUBTED}
            self._rewrite(kept, kept.proposal.model_copy(update=marks))
            self.doubted += 1

    def _index(self, kept: Kept) -> None:
        self._by_fix[kept.proposal.fix_commit].append(kept)
        self._by_commit[kept.commit].append(kept)

    def _is_waiting(self, kept: Kept) -> bool:
        folder = self._corpus.cases / kept.case_id
        labels = read_labels(folder) if folder.is_dir() else ()
        return not kept.proposal.rejected and all(g.id != kept.proposal.id for g in labels)

    def _add(self, commit: str, proposal: Proposal) -> Kept | PassedOver:
        if any(proposal.repeats(other.proposal) for other in self._by_commit[commit]):
            return PassedOver.REPEATED
        from pytest_nm_eval.corpus.writing import writing
        from pytest_nm_eval.sources.freezing import find_change, freeze

        # Only a first commit needs the folder, and that is never a culprit.
        change = find_change(self._git, commit, Path(tempfile.gettempdir()))
        is_new = True
        if not self._dry_run:
            with writing(self._corpus) as writer:
                is_new = bool(freeze(writer, change, proposals=[proposal]).proposals)
        self._index(kept := Kept(change.name, commit, proposal))
        return replace(kept, change="new") if is_new else kept

    def _rewrite(self, kept: Kept, proposal: Proposal) -> Kept:
        if proposal == kept.proposal:
            return kept
        if not self._dry_run:
            from pytest_nm_eval.corpus.writing import writing

            with writing(self._corpus):
                folder = self._corpus.cases / kept.case_id
                # A person may have answered it since it was read.
                now = read_proposals(folder)
                write_proposals(folder, [proposal if p == kept.proposal else p for p in now])
        return replace(kept, proposal=proposal, change="improved")
