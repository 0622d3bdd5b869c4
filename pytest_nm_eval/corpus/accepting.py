"""`--accept`: turning proposals into model-labelled gold, without a person."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.writing import writing

# Takes a case's folder and one of its proposals.
Wanted = Callable[[Path, Proposal], bool]


def accept_proposals(corpus: Corpus, wanted: Wanted, *, dry_run: bool) -> int:
    """Make labels of the wanted proposals that a model has checked and nobody has answered.

    It returns their number, and with `dry_run` only counts them.
    """
    count, folders = 0, corpus.case_folders() if corpus.cases.is_dir() else []
    with nullcontext() if dry_run or not folders else writing(corpus) as writer:
        for folder in folders:
            proposals = read_proposals(folder)
            chosen = [p for p in proposals if _is_ready(folder, p) and wanted(folder, p)]
            count += len(chosen)
            if writer and chosen:
                writer.add_labels(folder.name, [p.as_label(by_model=True) for p in chosen])
                marks = {proposal.id: {"accepted": True} for proposal in chosen}
                write_proposals(folder, [p.model_copy(update=marks.get(p.id)) for p in proposals])
    return count


def _is_ready(folder: Path, proposal: Proposal) -> bool:
    if proposal.needs_words or proposal.rejected or proposal.accepted or not proposal.labelled_by:
        return False
    return not proposal.is_among(read_labels(folder))
