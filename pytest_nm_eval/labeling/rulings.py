"""A person's answers, from the terminal or a file, and how they change a corpus."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BeforeValidator

from pytest_nm_eval import limits
from pytest_nm_eval.analysis.precision import words_of
from pytest_nm_eval.corpus.check import placed
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.verdicts import read_verdicts, write_verdicts
from pytest_nm_eval.corpus.writing import CorpusWriter, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.plain import plain
from pytest_nm_eval.labeling.questions import CodeReader, Question, is_unconfirmed, named_gold
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold, Wording, names_of
from pytest_nm_eval.model.label_origin import made_from
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.model.verdicts import FindingText, Verdicts
from pytest_nm_eval.scrub import scrub

Answer = Literal["real", "minor", "false-positive", "same", "not-same", "skip"]

_SPELLINGS = {
    "": "skip",
    "accept": "real",
    "real-issue": "real",
    "true-positive": "real",
    "nit": "minor",
    "false": "false-positive",
    "reject": "false-positive",
    "same-as": "same",
    "not-same-as": "not-same",
    "not-the-same": "not-same",
}


class Ruling(NamedTuple):
    """An answer. `labels` are those that it is or is not, and `description` words a new one."""

    question: Question
    answer: Answer
    labels: Sequence[str] = ()
    description: str = ""

    @property
    def lacks_words(self) -> bool:
        """Whether it accepts a proposal that needs a description, and gives none."""
        proposal = self.question.proposal
        if self.answer != "real" or proposal is None or not proposal.needs_words:
            return False
        return plain(scrub(self.description)) in ("", plain(scrub(proposal.description)))


class _CaseFiles(NamedTuple):
    gold: tuple[Gold, ...]
    proposals: tuple[Proposal, ...]
    verdicts: Verdicts

    def rejecting(self, id_: str) -> "_CaseFiles":
        marks = {id_: {"rejected": True}}
        proposals = (own.model_copy(update=marks.get(own.id)) for own in self.proposals)
        return self._replace(proposals=tuple(proposals))


# By case id, the case before and after.
Edits = dict[str, tuple[_CaseFiles, _CaseFiles]]


def record(queue: QuestionQueue, code: CodeReader, rulings: Sequence[Ruling]) -> Edits:
    """Save the answers. If one cannot be saved, none is."""
    edits: Edits = {}
    with writing(queue.corpus) as writer:
        # Answers that name a label go last, so that they can name one that is accepted with them.
        for ruling in sorted(rulings, key=lambda ruling: bool(ruling.labels)):
            case = ruling.question.case
            before, now = edits.get(case.id) or (_read(case),) * 2
            edits[case.id] = before, _answered(queue, code, now, ruling)
        _write(writer, queue, edits)
    return edits


def take_back(queue: QuestionQueue, edits: Edits) -> None:
    """Undo what `record` did, unless that would lose someone else's work."""
    with writing(queue.corpus) as writer:
        for case_id, (_, after) in edits.items():
            if _read(queue.cases[case_id]) != after:
                raise NmEvalError(f"cannot undo: the labels of {case_id} have changed since")
        _write(writer, queue, {case_id: (new, old) for case_id, (old, new) in edits.items()})


def _read(case: Case) -> _CaseFiles:
    folder, code = case.folder, case.code_fingerprint
    # `rejected` is derived from the proposals, so it is cleared here.
    verdicts = read_verdicts(folder).on_code(code).changed(code=code, rejected=frozenset())
    return _CaseFiles(read_labels(folder), read_proposals(folder), verdicts)


def _write(writer: CorpusWriter, queue: QuestionQueue, edits: Edits) -> None:
    for case_id, (before, after) in edits.items():
        if after.gold != before.gold:
            writer.write_labels(case_id, after.gold)
        if after.proposals != before.proposals:
            write_proposals(writer.corpus.cases / case_id, after.proposals)
        if after.verdicts != before.verdicts:
            write_verdicts(writer.corpus.cases / case_id, after.verdicts)
    for case_id in edits:
        queue.refresh(case_id)


def _answered(
    queue: QuestionQueue, code: CodeReader, now: _CaseFiles, ruling: Ruling
) -> _CaseFiles:
    question, proposal, gold = ruling.question, ruling.question.proposal, now.gold
    if not ruling.labels and any(label.id == question.id for label in gold):
        raise NmEvalError(f"{question.id} has just been answered by another command")
    made = question.label_to_confirm
    # An earlier answer of the same file may have removed that label.
    if made and ruling.answer == "real" and not ruling.description and made in names_of(gold):
        ruling = Ruling(question, "same", [made])
    for name in _overruled(ruling, gold):
        gold = _settle(gold, question, name, same=False)
    for name in ruling.labels:
        gold = _settle(gold, question, name, same=ruling.answer == "same")
    # A proposal that does not say what goes wrong is of no use as a label's other wording.
    if proposal and proposal.needs_words and ruling.answer == "same":
        return now.rejecting(question.id)
    now, group = now._replace(gold=gold), now.verdicts.by_model(question.remark)
    if ruling.answer in ("minor", "false-positive") and group:
        # The verifier was wrong, so withdraw the proposal and label that it made of the finding.
        now = _refuted(now, group.id)
    if ruling.answer == "minor":
        now = _with_minor(now, question, group.id if group else question.id)
    # A false positive is a reviewer's mistake. No reviewer raised a proposal, so just reject it.
    if proposal and ruling.answer in ("minor", "false-positive"):
        return now.rejecting(question.id)
    if ruling.labels or ruling.answer == "minor":
        return now
    if ruling.lacks_words:
        raise NmEvalError(
            f"{question.id}: description: this proposal needs words; "
            "say what goes wrong and why, as a reviewer would"
        )
    if len(now.gold) >= limits.GOLD_PER_CASE:
        raise NmEvalError(f"{question.case.id} is at the limit of {limits.GOLD_PER_CASE} labels")
    return now._replace(gold=(*now.gold, _new_label(queue, code, ruling)))


def _refuted(now: _CaseFiles, id_: str) -> _CaseFiles:
    """The case without the verifier's proposal and label, unless a person has confirmed them."""
    is_verifiers = any(own.id == id_ and own.evidence == "verified" for own in now.proposals)
    if not is_verifiers or any(g.id == id_ and not is_unconfirmed(g) for g in now.gold):
        return now
    return now.rejecting(id_)._replace(gold=tuple(g for g in now.gold if g.id != id_))


def _with_minor(now: _CaseFiles, question: Question, group_id: str) -> _CaseFiles:
    """The case with the findings marked minor; their whole group if its proposal is withdrawn."""
    falls = question.proposal or any(p.id == group_id and p.rejected for p in now.proposals)
    groups = (group for answer in now.verdicts.answers for group in answer.groups)
    members = (f for group in groups if falls and group.id == group_id for f in group.findings)
    own = (FindingText.of(own.finding) for own in question.occurrences)
    minor = tuple(dict.fromkeys((*now.verdicts.minor, *own, *members)))
    return now._replace(verdicts=now.verdicts.changed(minor=minor))


def _overruled(ruling: Ruling, gold: Sequence[Gold]) -> list[str]:
    """The labels that the answer implies are a different issue from the finding."""
    question, said = ruling.question, words_of(ruling.question.remark)
    guesses = question.guesses if ruling.answer == "minor" else question.guesses[:1]
    names = [guess.label for guess in guesses]
    for name, label in named_gold(gold):
        if any(own.labelled_by and words_of(own) == said for own in label.same_as):
            names.append(name)
    return [name for name in names if _overrules(ruling, name, gold)]


def _overrules(ruling: Ruling, guessed: str, gold: Sequence[Gold]) -> bool:
    label = dict(named_gold(gold)).get(guessed)
    if label is None or ruling.answer == "not-same":
        return False
    if ruling.answer == "same":
        # A finding may report two true issues, so an open pair with another one stays open.
        stays_open = label.is_true_issue and guessed in ruling.question.open_labels
        return guessed not in ruling.labels and not stays_open
    # A finding that is called false may well be the same as a known false positive.
    return ruling.answer != "false-positive" or label.is_true_issue


def _new_label(queue: QuestionQueue, code: CodeReader, ruling: Ruling) -> Gold:
    question, remark = ruling.question, ruling.question.remark
    description = scrub(ruling.description.strip() or remark.description)
    if proposal := question.proposal:
        return proposal.as_label().model_copy(update={"description": description})
    label = Gold(
        id=question.id,
        file=plain_path(remark.file),
        description=description,
        **remark.model_dump(include={"line", "severity", "action"}),
    )
    label = placed(label, code.commits(question.case))
    # Graders match a label's own words only in its own file, so any other needs a `same_as`.
    own = (label.file, plain(label.description)) if label.file else None
    others = [r for r in question.remarks if (r.file, plain(r.description)) != own]
    origin = {
        "kind": "true-positive" if ruling.answer == "real" else "false-positive",
        "source": "adjudicated",
        "same_as": _with_wordings((), others),
        "raised_by": tuple(sorted({own.result.review.candidate for own in question.occurrences})),
    }
    reviews = (result.review for result in queue.results[question.case.id])
    return made_from(label.model_copy(update=origin), reviews)


def _settle(gold: tuple[Gold, ...], question: Question, name: str, same: bool) -> tuple[Gold, ...]:
    """The labels, with the question's wordings added to one label's `same_as` or `not_same_as`."""
    key, opposite = ("same_as", "not_same_as") if same else ("not_same_as", "same_as")
    said = set(map(words_of, question.remarks))
    for index, (own, label) in enumerate(named_gold(gold)):
        if own == name:
            # A wording has no line, so denying the label's own words would deny the label itself.
            remarks = [r for r in question.remarks if same or words_of(r) != words_of(label)]
            update = {
                key: _with_wordings(getattr(label, key), remarks),
                opposite: tuple(w for w in getattr(label, opposite) if words_of(w) not in said),
            }
            return (*gold[:index], label.model_copy(update=update), *gold[index + 1 :])
    raise NmEvalError(f"{question.id}: {key}: {question.case.id} has no label {name!r}")


def _with_wordings(known: Sequence[Wording], remarks: Sequence[Remark]) -> tuple[Wording, ...]:
    wordings = (*known, *map(Wording.of, remarks))
    return tuple({(w.file, plain(w.description)): w for w in wordings}.values())


def _spelled(answer: Any) -> Any:
    word = re.sub(r"[\s_]+", "-", str(answer).strip().lower())
    return _SPELLINGS.get(word, word) if isinstance(answer, str) else answer


class _AnswerRow(TypedRecord):
    id: str
    answer: Annotated[Answer, BeforeValidator(_spelled)] = "skip"
    same_as: str = ""
    not_same_as: str = ""
    open_labels: tuple[str, ...] = ()
    description: str = ""


def read_rulings(data: Any, where: object, queue: QuestionQueue) -> list[Ruling]:
    """The answers in what `adjudicate --json` prints, or in a plain list.

    An answer that is already saved is left out, so a file can be filled in and applied in steps.
    """
    keys = ("pending", "matches", "repeats")
    lists = [data[key] for key in keys if key in data] if isinstance(data, dict) else [data]
    if not lists or not all(isinstance(rows, list) for rows in lists):
        raise NmEvalError(f"{where}: should hold what `nm-eval adjudicate --json` prints")
    by_id = {question.id: question for question in queue.everything()}
    saved = set(_saved_answers(queue))
    rulings: dict[str, Ruling] = {}
    for number, raw in enumerate(chain(*lists), 1):
        here = f"{where}, entry {number}"
        row = _AnswerRow.read(raw, here)
        if "answer" not in map(str.lower, raw):
            raise NmEvalError(f"{here}: answer: is required; use {', '.join(get_args(Answer))}")
        question = by_id.get(row.id)
        labels: Sequence[str] = [name for name in (row.same_as, row.not_same_as) if name]
        if row.answer == "not-same" and not labels:
            labels = row.open_labels or (question.open_labels if question else ())
        details = labels or [scrub(row.description.strip())]
        is_saved = all((row.id, row.answer, detail) in saved for detail in details)
        # After `not-same` the question stays, since the finding may be another issue.
        if row.answer == "skip" or (is_saved and (not question or row.answer == "not-same")):
            continue
        if question is None:
            raise NmEvalError(f"{here}: id: {row.id!r} is no open question, or has another answer")
        if row.id in rulings:
            raise NmEvalError(f"{here}: id: {row.id!r} is answered twice")
        for key, answer in (("same_as", "same"), ("not_same_as", "not-same")):
            if not labels if row.answer == answer else getattr(row, key):
                raise NmEvalError(
                    f'{here}: {key}: give a label\'s id if and only if answer is "{answer}"'
                )
        rulings[row.id] = Ruling(question, row.answer, labels, row.description)
    return list(rulings.values())


def _saved_answers(queue: QuestionQueue) -> Iterator[tuple[str, Answer, str]]:
    """Each answer that the corpus already holds: the id, the answer, and its label or its words."""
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
            confirmed = (w for w in label.same_as if label.is_from_verifier and not w.labelled_by)
            yield from ((id_, "real", "") for w in confirmed for id_ in ids[words_of(w)])
        minor = read_verdicts(case.folder).minor
        answered: list[tuple[str, Answer]] = [(p.id, "false-positive") for p in rejected]
        answered += [(p.id, "minor") for p in rejected]
        answered += [(id_, "minor") for finding in minor for id_ in ids[words_of(finding)]]
        for id_, answer in answered:
            yield from ((id_, answer, words) for words in ("", scrub(remarks[id_].description)))
