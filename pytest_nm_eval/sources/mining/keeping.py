"""Putting a mined bug into the corpus, once."""

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals, write_proposals
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.sources.commit_range import find_change, freeze, manifest_of
from pytest_nm_eval.sources.mining.miner import Bug


def propose(corpus: Corpus, git: Git, bug: Bug) -> tuple[str, bool]:
    """The id of the bug's case, and whether the proposal is new to it."""
    with writing(corpus) as writer:
        change = find_change(git, bug.culprit, writer.scratch())
        if not writer.has_case(change.name):
            freeze(writer, change, manifest_of(change, change.name), proposals=[bug.proposal])
            return change.name, True
        folder = corpus.cases / change.name
        known = read_proposals(folder)
        # A fix that was picked onto a second branch has another id, and repairs the same bug.
        is_new = all(
            other.id != bug.proposal.id
            and (other.place, other.fix_diff) != (bug.proposal.place, bug.proposal.fix_diff)
            for other in known
        )
        if is_new:
            write_proposals(folder, [*known, bug.proposal])
        return change.name, is_new
