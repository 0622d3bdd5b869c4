"""A person's answers, from the terminal or a file, and how they change a corpus."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BeforeValidator

from pytest_nm_eval import limits
from pytest_nm_eval.analysis.precision import words_of
from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.verdicts import verdicts_on, write_verdicts
from pytest_nm_eval.corpus.writing import CorpusWriter, write_labels, writing
from pytest_nm_eval.grading.plain import plain
from pytest_nm_eval.labeling.questions import Question, QuestionQueue, by_name, is_unconfirmed
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.issue import Gold, Remark, Wording, plain_path
from pytest_nm_eval.model.label_origin import made_from
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.model.verdicts import FindingText, Verdicts
from pytest_nm_eval.scrub import scrub

Answer = Literal["real", "minor", "false-positive", "same", "not-same", "skip"]
# A file may also answer in the words of the screen.
_SPELLINGS = {"reject": "false-positive", "same-as": "same", "not-the-same": "not-same"}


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


def _read(case: Case) -> tuple[tuple[Gold, ...], tuple[Proposal, ...], Verdicts]:
    # `rejected` is derived from the proposals, so it is cleared here.
    verdicts = verdicts_on(case).changed(code=case.code_fingerprint, rejected=frozenset())
    return read_labels(case.folder), read_proposals(case.folder), verdicts


class CaseEdit:
    """A case's labels, proposals and verdicts, as answers change them in memory."""

    def __init__(self, writer: CorpusWriter, queue: QuestionQueue, case: Case) -> None:
        self._queue, self._case = queue, case
        self._commits = cache(lambda: open_commits(case, writer.scratch()))
        self._before = self.gold, self.proposals, self.verdicts = _read(case)

    def save(self) -> None:
        """Write the files that differ. The caller holds the corpus's lock."""
        gold, proposals, verdicts = _read(self._case)
        if self.gold != gold:
            write_labels(self._case.folder, self.gold)
        if self.proposals != proposals:
            write_proposals(self._case.folder, self.proposals)
        if self.verdicts != verdicts:
            write_verdicts(self._case.folder, self.verdicts)
        self._queue.refresh(self._case.id)

    def undo(self) -> None:
        """Take back the saved answers, unless that would lose someone else's work."""
        with writing(self._queue.corpus):
            if _read(self._case) != (self.gold, self.proposals, self.verdicts):
                raise NmEvalError(f"cannot undo: the labels of {self._case.id} have changed since")
            self.gold, self.proposals, self.verdicts = self._before
            self.save()

    def apply(self, ruling: Ruling) -> None:
        question, proposal = ruling.question, ruling.question.proposal
        if not ruling.labels and any(label.id == question.id for label in self.gold):
            raise NmEvalError(f"{question.id} has just been answered by another command")
        if ruling.lacks_words:
            raise NmEvalError(f"{question.id}: description: needs words; say what goes wrong")
        # A proposal that does not say what goes wrong is of no use as a label's other wording.
        is_wordless = ruling.answer == "same" and proposal and proposal.needs_words
        made = question.label_to_confirm()
        # An earlier answer of the same file may have removed that label.
        if made in by_name(self.gold) and ruling.answer == "real" and not ruling.description:
            ruling = Ruling(question, "same", [made])
        for name in _overruled(ruling, self.gold):
            self._settle(question.remarks, name, same=False)
        for name in ruling.labels:
            self._settle([] if is_wordless else question.remarks, name, ruling.answer == "same")
        is_refuted = ruling.answer in ("minor", "false-positive")
        group = self.verdicts.by_model(question.remark)
        if is_refuted and group:
            self._withdraw(group.id)
        # A false positive is a reviewer's mistake. No reviewer raised a proposal, so reject it.
        if is_wordless or (is_refuted and proposal):
            self._reject(question.id)
        elif ruling.answer in ("real", "false-positive"):
            if len(self.gold) >= limits.GOLD_PER_CASE:
                raise NmEvalError(f"{self._case.id} is at the limit of {len(self.gold)} labels")
            self.gold += (self._new_label(ruling),)
        if ruling.answer == "minor":
            self._mark_minor(question, group.id if group else question.id)

    def _settle(self, remarks: Sequence[Remark], name: str, same: bool) -> None:
        """Add the wordings to a label's `same_as` or `not_same_as`, and take them off the other."""
        key, opposite = ("same_as", "not_same_as") if same else ("not_same_as", "same_as")
        labels = by_name(self.gold)
        if (label := labels.get(name)) is None:
            raise NmEvalError(f"{key}: {self._case.id} has no label {name!r}")
        said = set(map(words_of, remarks))
        # A wording holds on any line, so denying the label's own words would deny the label itself.
        new = [remark for remark in remarks if same or words_of(remark) != words_of(label)]
        update = {
            key: _with_wordings(getattr(label, key), new),
            opposite: tuple(w for w in getattr(label, opposite) if words_of(w) not in said),
        }
        labels[name] = label.model_copy(update=update)
        self.gold = tuple(labels.values())

    def _reject(self, id_: str) -> None:
        marks = {id_: {"rejected": True}}
        self.proposals = tuple(own.model_copy(update=marks.get(own.id)) for own in self.proposals)

    def _withdraw(self, id_: str) -> None:
        """Take back the verifier's proposal and label, unless a person has confirmed them."""
        is_verifiers = any(own.id == id_ and own.evidence == "verified" for own in self.proposals)
        if is_verifiers and all(is_unconfirmed(label) for label in self.gold if label.id == id_):
            self._reject(id_)
            self.gold = tuple(label for label in self.gold if label.id != id_)

    def _mark_minor(self, question: Question, group_id: str) -> None:
        """Mark the question's findings, and their whole group if its proposal is rejected."""
        minor = [*self.verdicts.minor, *(FindingText.of(o.finding) for o in question.occurrences)]
        if question.proposal or any(p.id == group_id and p.rejected for p in self.proposals):
            minor += (f for g in self.verdicts.groups if g.id == group_id for f in g.findings)
        self.verdicts = self.verdicts.changed(minor=tuple(dict.fromkeys(minor)))

    def _new_label(self, ruling: Ruling) -> Gold:
        question, remark = ruling.question, ruling.question.remark
        description = scrub(ruling.description or remark.description)
        if proposal := question.proposal:
            return proposal.as_label().model_copy(update={"description": description})
        label = Gold(
            id=question.id,
            kind="true-positive" if ruling.answer == "real" else "false-positive",
            source="adjudicated",
            file=plain_path(remark.file),
            description=description,
            raised_by=tuple(sorted({own.result.review.candidate for own in question.occurrences})),
            **remark.model_dump(include={"line", "severity", "action"}),
        )
        reviews = (result.review for result in self._queue.results[self._case.id])
        label = made_from(self._commits().placed(label), reviews)
        # Graders match a label's own words only in its own file, so any other needs a `same_as`.
        own = (label.file, plain(label.description)) if label.file else None
        others = [r for r in question.remarks if (r.file, plain(r.description)) != own]
        return label.model_copy(update={"same_as": _with_wordings((), others)})


def record(queue: QuestionQueue, rulings: Sequence[Ruling]) -> list[CaseEdit]:
    """Save the answers. If one cannot be saved, none is."""
    edits: dict[str, CaseEdit] = {}
    with writing(queue.corpus) as writer:
        # Answers that name a label go last, so that they can name one that is accepted with them.
        for ruling in sorted(rulings, key=lambda ruling: bool(ruling.labels)):
            if (case := ruling.question.case).id not in edits:
                edits[case.id] = CaseEdit(writer, queue, case)
            edits[case.id].apply(ruling)
        for edit in edits.values():
            edit.save()
    return list(edits.values())


def _overruled(ruling: Ruling, gold: Sequence[Gold]) -> list[str]:
    """The labels that a grader or the verifier took the finding for, and the answer rules out."""
    question, said, labels = ruling.question, words_of(ruling.question.remark), by_name(gold)
    guesses = question.guesses if ruling.answer == "minor" else question.guesses[:1]
    names = [guess.label for guess in guesses if guess.label in labels]
    for name, label in labels.items():
        if any(own.labelled_by and words_of(own) == said for own in label.same_as):
            names.append(name)
    if ruling.answer == "same":
        # A finding may report two true issues, so an open pair with another one stays open.
        kept = (n for n in question.open_labels if n in labels and labels[n].is_true_issue)
        return list({*names} - {*ruling.labels, *kept})
    if ruling.answer == "false-positive":
        # A finding that is called false may well be the same as a known false positive.
        return [name for name in names if labels[name].is_true_issue]
    return [] if ruling.answer == "not-same" else names


def _with_wordings(known: Sequence[Wording], remarks: Sequence[Remark]) -> tuple[Wording, ...]:
    wordings = (*known, *map(Wording.of, remarks))
    return tuple({(w.file, plain(w.description)): w for w in wordings}.values())


def _spelled(answer: object) -> str:
    word = re.sub(r"[\s_]+", "-", str(answer).strip().lower())
    return _SPELLINGS.get(word, word) or "skip"


class _ListedGuess(TypedRecord):
    id: str = ""


class _AnswerRow(TypedRecord):
    id: str
    answer: Annotated[Answer, BeforeValidator(_spelled)] = "skip"
    same_as: str = ""
    not_same_as: str = ""
    open_labels: tuple[str, ...] = ()
    guess: _ListedGuess = _ListedGuess()
    description: str = ""


def read_rulings(data: Any, where: object, queue: QuestionQueue) -> list[Ruling]:
    """The answers in what `adjudicate --json` prints, or in a plain list.

    An answer that is already saved is left out, so a file can be filled in and applied in steps.
    """
    keys = ("pending", "matches", "repeats")
    lists = [data[key] for key in keys if key in data] if isinstance(data, dict) else [data]
    if not lists or not all(isinstance(rows, list) for rows in lists):
        raise NmEvalError(f"{where}: should hold what `nm-eval adjudicate --json` prints")
    questions = {question.id: question for question in queue.everything()}
    remarks = {id_: (case, remark) for id_, case, remark in queue.remarks()}
    rulings: dict[str, Ruling] = {}
    for number, raw in enumerate(chain(*lists), 1):
        row = _AnswerRow.read(raw, here := f"{where}, entry {number}")
        if "answer" not in map(str.lower, raw):
            raise NmEvalError(f"{here}: answer: is required; use {', '.join(get_args(Answer))}")
        question = questions.get(row.id)
        labels: Sequence[str] = [name for name in (row.same_as, row.not_same_as) if name]
        if row.answer == "not-same" and not labels:
            labels = row.open_labels or (question.open_labels if question else ())
            labels = labels or ([row.guess.id] if row.guess.id else [])
        # After `not-same` the question stays, since the finding may be another issue.
        may_be_saved = row.id in remarks and (not question or row.answer == "not-same")
        if row.answer == "skip" or (may_be_saved and _is_saved(row, labels, *remarks[row.id])):
            continue
        if question is None:
            raise NmEvalError(f"{here}: id: {row.id!r} is no open question, or has another answer")
        if row.id in rulings:
            raise NmEvalError(f"{here}: id: {row.id!r} is answered twice")
        for key, answer in (("same_as", "same"), ("not_same_as", "not-same")):
            if row.answer == answer and not labels:
                raise NmEvalError(f"{here}: {key}: give a label's id")
            if row.answer != answer and getattr(row, key):
                raise NmEvalError(f'{here}: {key}: goes only with the answer "{answer}"')
        rulings[row.id] = Ruling(question, row.answer, labels, _new_words(row, question.remark))
    return list(rulings.values())


def _new_words(row: _AnswerRow, remark: Remark) -> str:
    """The entry's description; empty if that is still the one which `--json` printed."""
    words = scrub(row.description.strip())
    return "" if words == scrub(remark.description.strip()) else words


def _is_saved(row: _AnswerRow, names: Sequence[str], case: Case, remark: Remark) -> bool:
    """Whether the case already holds this answer, about the labels of these names."""
    said, labels = words_of(remark), by_name(case.gold)
    is_rejected = isinstance(remark, Proposal) and remark.rejected
    if row.answer in ("same", "not-same"):
        key = "same_as" if row.answer == "same" else "not_same_as"
        has_it = {name for name, g in labels.items() if said in map(words_of, getattr(g, key))}
        # `same` rejects a proposal that needs words.
        is_wordless = is_rejected and getattr(remark, "needs_words", False)
        return bool(names) and (is_wordless or has_it.issuperset(names))
    if row.answer == "minor":
        return is_rejected or said in map(words_of, verdicts_on(case).minor)
    if label := labels.get(row.id):
        has_words = _new_words(row, remark) in ("", label.description)
        return has_words and label.is_true_issue == (row.answer == "real")
    confirmed = (w for g in case.gold if g.is_from_verifier for w in g.same_as if not w.labelled_by)
    return said in map(words_of, confirmed) if row.answer == "real" else is_rejected
