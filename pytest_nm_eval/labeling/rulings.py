"""A person's answers to the open questions, and what they do to a corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pytest_nm_eval import limits
from pytest_nm_eval.analysis.settled import words_of
from pytest_nm_eval.corpus.checking import misplaced
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.writing import CorpusWriter, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.plain import plain
from pytest_nm_eval.labeling.evidence import Evidence
from pytest_nm_eval.labeling.questions import Question, named_gold
from pytest_nm_eval.labeling.queue import Queue
from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold, Wording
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
