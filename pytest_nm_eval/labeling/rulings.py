"""A person's answers to the open questions, and what they do to a corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.checking import misplaced
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.writing import CorpusWriter, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.plain import plain
from pytest_nm_eval.labeling.questions import Question, Queue, named_gold
from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold, Wording
from pytest_nm_eval.scrub import scrub

Answer = Literal["real", "false-positive", "same", "skip"]


@dataclass(frozen=True)
class Ruling:
    """An answer. `same_as` names a label, and `description` rewords the new one."""

    question: Question
    answer: Answer
    same_as: str = ""
    description: str = ""


@dataclass(frozen=True)
class _State:
    gold: tuple[Gold, ...]
    proposals: tuple[Proposal, ...]


# By case id, what the case was and what it became.
Edits = dict[str, tuple[_State, _State]]


def record(queue: Queue, rulings: Sequence[Ruling]) -> Edits:
    """Save the answers. If one cannot be saved, none is."""
    changes: Edits = {}
    with writing(queue.corpus) as writer:
        # Last, so that a finding can be the same as one that is accepted beside it.
        for ruling in sorted(rulings, key=lambda ruling: ruling.answer == "same"):
            case = ruling.question.case
            before, now = changes.get(case.id) or (_read(case.folder),) * 2
            changes[case.id] = before, _answered(queue, now, ruling)
        _write(writer, changes)
    for case_id in changes:
        queue.refresh(case_id)
    return changes


def take_back(queue: Queue, changes: Edits) -> None:
    """Undo what `record` did, unless that would lose someone else's work."""
    with writing(queue.corpus) as writer:
        for case_id, (_, after) in changes.items():
            if _read(queue.corpus.cases / case_id) != after:
                raise NmEvalError(f"cannot undo: the labels of {case_id} have changed since")
        _write(writer, {case_id: (new, old) for case_id, (old, new) in changes.items()})
    for case_id in changes:
        queue.refresh(case_id)


def _read(folder: Path) -> _State:
    return _State(read_labels(folder), read_proposals(folder))


def _write(writer: CorpusWriter, changes: Edits) -> None:
    for case_id, (before, after) in changes.items():
        if after.gold != before.gold:
            writer.write_labels(case_id, after.gold)
        if after.proposals != before.proposals:
            write_proposals(writer.corpus.cases / case_id, after.proposals)


def _answered(queue: Queue, state: _State, ruling: Ruling) -> _State:
    question = ruling.question
    if any(label.id == question.id for label in state.gold):
        raise NmEvalError(f"{question.id} has just been answered by another command")
    if ruling.answer == "same":
        return replace(state, gold=_with_wordings(state.gold, ruling))
    if ruling.answer == "false-positive" and question.proposal:
        # No reviewer said it, so it is no false positive: it is nothing.
        proposals = (
            p.model_copy(update={"rejected": True}) if p.id == question.id else p
            for p in state.proposals
        )
        return replace(state, proposals=tuple(proposals))
    if len(state.gold) >= limits.GOLD_PER_CASE:
        raise NmEvalError(f"{question.case.id} is at the limit of {limits.GOLD_PER_CASE} labels")
    return replace(state, gold=(*state.gold, _new_gold(queue, ruling)))


def _new_gold(queue: Queue, ruling: Ruling) -> Gold:
    question, remark = ruling.question, ruling.question.remark
    label = Gold(
        id=question.id,
        file=plain_path(remark.file),
        line=remark.line,
        description=scrub(ruling.description.strip()) or remark.description,
        severity=remark.severity,
        action=remark.action,
    )
    if proposal := question.proposal:
        mined = {"kind": "false-negative", "source": "mined", "end_line": proposal.end_line}
        return label.model_copy(update=mined)
    # A reviewer may name a place that does not exist, and gold may not.
    for field, absent in (("line", None), ("file", "")):
        if misplaced(label, queue.commits(question.case)):
            label = label.model_copy(update={field: absent})
    # Graders know a label's own words only in its own file.
    own = (label.file, plain(label.description)) if label.file else None
    others = [r for r in question.remarks if (r.file, plain(r.description)) != own]
    kind = "true-positive" if ruling.answer == "real" else "false-positive"
    return _knowing(label, others).model_copy(update={"kind": kind, "source": "adjudicated"})


def _with_wordings(gold: tuple[Gold, ...], ruling: Ruling) -> tuple[Gold, ...]:
    question = ruling.question
    for index, (name, label) in enumerate(named_gold(gold)):
        if name == ruling.same_as:
            return (*gold[:index], _knowing(label, question.remarks), *gold[index + 1 :])
    raise NmEvalError(f"{question.id}: same_as: {question.case.id} has no label {ruling.same_as!r}")


def _knowing(label: Gold, remarks: Sequence[Remark]) -> Gold:
    wordings = {(w.file, plain(w.description)): w for w in label.same_as}
    for remark in remarks:
        wording = Wording(description=remark.description, file=remark.file)
        wordings.setdefault((remark.file, plain(remark.description)), wording)
    return label.model_copy(update={"same_as": tuple(wordings.values())})
