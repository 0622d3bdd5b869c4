"""A person's answers to the open questions, and what they do to a corpus."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from pytest_nm_eval import limits
from pytest_nm_eval.analysis.settled import words_of
from pytest_nm_eval.corpus.check import misplaced
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.writing import CorpusWriter, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.plain import plain
from pytest_nm_eval.labeling.questions import Evidence, Question, named_gold
from pytest_nm_eval.labeling.queue import Queue
from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold, Wording
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.scrub import scrub

Answer = Literal["real", "false-positive", "same", "not-same", "skip"]


@dataclass(frozen=True)
class Ruling:
    """An answer. `label` is the one that it is or is not, and `description` rewords a new one."""

    question: Question
    answer: Answer
    label: str = ""
    description: str = ""

    @property
    def lacks_words(self) -> bool:
        """Whether it accepts a proposal that needs words, and gives none of its own."""
        proposal = self.question.proposal
        if self.answer != "real" or proposal is None or not proposal.needs_words:
            return False
        return plain(self.description) in ("", plain(proposal.description))


@dataclass(frozen=True)
class _State:
    gold: tuple[Gold, ...]
    proposals: tuple[Proposal, ...]


# By case id, what the case was and what it became.
Edits = dict[str, tuple[_State, _State]]


def record(queue: Queue, evidence: Evidence, rulings: Sequence[Ruling]) -> Edits:
    """Save the answers. If one cannot be saved, none is."""
    changes: Edits = {}
    with writing(queue.corpus) as writer:
        # Last, so that a finding can be the same as one that is accepted beside it.
        for ruling in sorted(rulings, key=lambda ruling: bool(ruling.label)):
            case = ruling.question.case
            before, now = changes.get(case.id) or (_read(case.folder),) * 2
            changes[case.id] = before, _answered(evidence, now, ruling)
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


def _answered(evidence: Evidence, state: _State, ruling: Ruling) -> _State:
    question, proposal = ruling.question, ruling.question.proposal
    if any(label.id == question.id for label in state.gold):
        raise NmEvalError(f"{question.id} has just been answered by another command")
    gold = state.gold
    if (guess := question.guess) and _overrules(ruling, guess.label, gold):
        gold = _settling(gold, question, guess.label, same=False)
    if ruling.answer in ("same", "not-same"):
        settled = _settling(gold, question, ruling.label, same=ruling.answer == "same")
        if ruling.answer == "same" and proposal and proposal.needs_words:
            # Its words say nothing, so the label does not learn them.
            return _rejecting(state, question)
        return replace(state, gold=settled)
    if ruling.answer == "false-positive" and proposal:
        # No reviewer said it, so it is no false positive: it is nothing.
        return _rejecting(state, question)
    if ruling.lacks_words:
        raise NmEvalError(
            f"{question.id}: description: this proposal needs words; "
            "say what goes wrong and why, as a reviewer would"
        )
    if len(gold) >= limits.GOLD_PER_CASE:
        raise NmEvalError(f"{question.case.id} is at the limit of {limits.GOLD_PER_CASE} labels")
    return replace(state, gold=(*gold, _new_gold(evidence, ruling)))


def _overrules(ruling: Ruling, guessed: str, gold: Sequence[Gold]) -> bool:
    """Whether the answer also says that the finding is not the label that the grader guessed."""
    label = dict(named_gold(gold)).get(guessed)
    if label is None or ruling.answer == "not-same":
        return False
    if ruling.answer == "same":
        return ruling.label != guessed
    # To call a finding false is not to say that it differs from a known false positive.
    return ruling.answer == "real" or label.is_true_issue


def _rejecting(state: _State, question: Question) -> _State:
    proposals = (
        p.model_copy(update={"rejected": True}) if p.id == question.id else p
        for p in state.proposals
    )
    return replace(state, proposals=tuple(proposals))


def _new_gold(evidence: Evidence, ruling: Ruling) -> Gold:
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
        origin = {"source": _source(proposal), "end_line": proposal.end_line}
        return label.model_copy(update={"kind": "false-negative", **origin})
    # A reviewer may name a place that does not exist, and gold may not.
    for field, absent in (("line", None), ("file", "")):
        if misplaced(label, evidence.commits(question.case)):
            label = label.model_copy(update={field: absent})
    # Graders know a label's own words only in its own file.
    own = (label.file, plain(label.description)) if label.file else None
    others = [r for r in question.remarks if (r.file, plain(r.description)) != own]
    return label.model_copy(
        update={
            "kind": "true-positive" if ruling.answer == "real" else "false-positive",
            "source": "adjudicated",
            "same_as": _with_wordings((), others),
            "raised_by": tuple(sorted({s.result.review.candidate for s in question.sightings})),
        }
    )


def _source(proposal: Proposal) -> str:
    source = "mined"
    if proposal.evidence in ("acted-on", "commented"):
        source = " ".join(filter(None, ("comment", proposal.author and f"by {proposal.author}")))
    model = proposal.labelled_by and f"model-labelled by {proposal.labelled_by}"
    return ", ".join(filter(None, (source, proposal.url, model)))


def _settling(
    gold: tuple[Gold, ...], question: Question, name: str, *, same: bool
) -> tuple[Gold, ...]:
    """The labels, with the question's wordings known as that label's, or as not that label's."""
    key, opposite = ("same_as", "not_same_as") if same else ("not_same_as", "same_as")
    said = set(map(words_of, question.remarks))
    for index, (own, label) in enumerate(named_gold(gold)):
        if own == name:
            # A wording has no line, so the label's own, said elsewhere, cannot count against it.
            remarks = [r for r in question.remarks if same or words_of(r) != words_of(label)]
            update = {
                key: _with_wordings(getattr(label, key), remarks),
                opposite: tuple(w for w in getattr(label, opposite) if words_of(w) not in said),
            }
            return (*gold[:index], label.model_copy(update=update), *gold[index + 1 :])
    raise NmEvalError(f"{question.id}: {key}: {question.case.id} has no label {name!r}")


def _with_wordings(known: Sequence[Wording], remarks: Sequence[Remark]) -> tuple[Wording, ...]:
    wordings = {(w.file, plain(w.description)): w for w in known}
    for remark in remarks:
        wording = Wording(description=remark.description, file=remark.file)
        wordings.setdefault((remark.file, plain(remark.description)), wording)
    return tuple(wordings.values())


_LISTS = ("pending", "matches")
_SPELLINGS = {
    "": "skip",
    "accept": "real",
    "real-issue": "real",
    "true-positive": "real",
    "false": "false-positive",
    "reject": "false-positive",
    "same-as": "same",
    "not-same-as": "not-same",
    "not-the-same": "not-same",
}


def _spelled(answer: Any) -> Any:
    word = re.sub(r"[\s_]+", "-", answer.strip().lower()) if isinstance(answer, str) else answer
    return _SPELLINGS.get(word, word) if isinstance(word, str) else word


class _Row(TypedRecord):
    id: str
    answer: Annotated[Answer, BeforeValidator(_spelled)] = "skip"
    same_as: str = ""
    not_same_as: str = ""
    description: str = ""


def read_rulings(data: Any, where: object, queue: Queue) -> list[Ruling]:
    """The answers in what `adjudicate --json` prints, or in a plain list.

    An answer that is already saved is left out, so a file can be filled in and applied in steps.
    """
    lists = [data[key] for key in _LISTS if key in data] if isinstance(data, dict) else [data]
    if not lists or not all(isinstance(rows, list) for rows in lists):
        raise NmEvalError(f"{where}: should hold what `nm-eval adjudicate --json` prints")
    by_id = {question.id: question for question in queue.unsettled()}
    saved = set(_saved_answers(queue))
    rulings: dict[str, Ruling] = {}
    for number, raw in enumerate(chain(*lists), 1):
        here = f"{where}, entry {number}"
        row = _Row.read(raw, here)
        if "answer" not in map(str.lower, raw):
            raise NmEvalError(
                f"{here}: answer: is required; use real, false-positive, same, not-same or skip"
            )
        label = row.same_as or row.not_same_as
        is_saved = (row.id, row.answer, label or scrub(row.description.strip())) in saved
        # A finding that is not one label stays open.
        if row.answer == "skip" or (is_saved and (row.id not in by_id or row.answer == "not-same")):
            continue
        if row.id not in by_id:
            raise NmEvalError(f"{here}: id: {row.id!r} is not pending, or has another answer")
        if row.id in rulings:
            raise NmEvalError(f"{here}: id: {row.id!r} is answered twice")
        for key, answer in (("same_as", "same"), ("not_same_as", "not-same")):
            if bool(getattr(row, key)) != (row.answer == answer):
                raise NmEvalError(
                    f'{here}: {key}: give a label\'s id if and only if answer is "{answer}"'
                )
        rulings[row.id] = Ruling(by_id[row.id], row.answer, label, row.description)
    return list(rulings.values())


def _saved_answers(queue: Queue) -> Iterator[tuple[str, Answer, str]]:
    """Each entry that the corpus agrees with: its id, its answer, and its label or its words."""
    for case, remarks in queue.remarks():
        ids = defaultdict(list)
        for id_, remark in remarks.items():
            ids[words_of(remark)].append(id_)
        rejected = [r for r in remarks.values() if isinstance(r, Proposal) and r.rejected]
        for name, label in named_gold(case.gold):
            answer: Answer = "real" if label.is_true_issue else "false-positive"
            yield from ((label.id, answer, words) for words in ("", label.description))
            yield from ((id_, "same", name) for w in label.same_as for id_ in ids[words_of(w)])
            yield from ((i, "not-same", name) for w in label.not_same_as for i in ids[words_of(w)])
            yield from ((p.id, "same", name) for p in rejected if p.needs_words)
        yield from ((p.id, "false-positive", w) for p in rejected for w in ("", p.description))
