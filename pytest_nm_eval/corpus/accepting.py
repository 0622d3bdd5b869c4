"""`--accept`: turning proposals into model-labelled gold, without a person."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.writing import CorpusWriter, writing

Wanted = Callable[[Proposal], bool]


def accept_proposals(corpus: Corpus, wanted: Wanted) -> int:
    """Make labels of the wanted proposals that wait in any case, and count them."""
    if not corpus.cases.is_dir():
        return 0
    with writing(corpus) as writer:
        chosen = {folder.name: waiting(folder, wanted) for folder in corpus.case_folders()}
        for case_id, proposals in chosen.items():
            accept(writer, case_id, proposals)
    return sum(map(len, chosen.values()))


def accept(writer: CorpusWriter, case_id: str, chosen: Sequence[Proposal]) -> None:
    folder = writer.corpus.cases / case_id
    if chosen:
        writer.add_labels(case_id, [proposal.as_label(by_model=True) for proposal in chosen])
        marks = {proposal.id: {"accepted": True} for proposal in chosen}
        proposals = read_proposals(folder)
        write_proposals(folder, [own.model_copy(update=marks.get(own.id)) for own in proposals])


def count_waiting(corpus: Corpus, wanted: Wanted) -> int:
    """How many labels `accept_proposals` would make."""
    folders = corpus.case_folders() if corpus.cases.is_dir() else ()
    return sum(len(waiting(folder, wanted)) for folder in folders)


def waiting(folder: Path, wanted: Wanted) -> list[Proposal]:
    """The wanted proposals that a model has checked and worded, and that nobody has answered."""
    ready = [
        proposal
        for proposal in filter(wanted, read_proposals(folder))
        if proposal.labelled_by
        and not (proposal.needs_words or proposal.rejected or proposal.accepted)
    ]
    gold = read_labels(folder) if ready else ()
    return [proposal for proposal in ready if not proposal.is_among(gold)]
