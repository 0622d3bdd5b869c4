"""Bringing a case's gold up to date without losing what a person put there."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from pytest_nm_eval.corpus.no_mistakes.gold import KINDS, labels_by_a_person, recorded_gold
from pytest_nm_eval.corpus.no_mistakes.rounds import Round
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.writing import CorpusWriter, identity
from pytest_nm_eval.model.finding import plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.sources.no_mistakes.history import PipelineRun


def relabel_run(writer: CorpusWriter, run: PipelineRun | None) -> Iterator[tuple[str, bool]]:
    """Relabel each case that a run has in the corpus, giving its id and whether it changed."""
    if run is None:
        return
    for round_ in run.review_rounds:
        if writer.has_case(case_id := run.case_id(round_)):
            yield case_id, relabel(writer, run, round_)


def relabel(writer: CorpusWriter, run: PipelineRun, round_: Round) -> bool:
    """Make the gold of the round's case follow the run's present state; say whether it changed."""
    assert run.review is not None  # it has a round
    case_id = run.case_id(round_)
    folder = writer.corpus.cases / case_id
    kept = list(dict.fromkeys(labels_by_a_person(folder)))
    gold = kept + new_labels(kept, recorded_gold(run.review, round_, run.row.pr_state))
    before = read_labels(folder)
    if len(gold) == len(before) and set(gold) == set(before):
        return False
    writer.write_labels(case_id, gold)
    return True


def new_labels(present: Sequence[Gold], offered: Iterable[Gold]) -> list[Gold]:
    """The offered labels whose id is not there yet, and whose finding no one has judged here."""
    known = {identity(label) for label in present}
    judged = {_wording(label) for label in present if label.source not in KINDS}
    judged |= {(plain_path(w.file), w.description) for label in present for w in label.same_as}
    new: dict[Hashable, Gold] = {}
    for label in offered:
        if identity(label) not in known and _wording(label) not in judged:
            new.setdefault(identity(label), label)
    return list(new.values())


def _wording(label: Gold) -> tuple[str, str]:
    return plain_path(label.file), label.description
