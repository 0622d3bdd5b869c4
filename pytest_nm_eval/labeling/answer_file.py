"""The answers that a person or a script filled into the listing of the open questions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any

from pydantic import BeforeValidator

from pytest_nm_eval.analysis.settled import words_of
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.labeling.questions import named_gold
from pytest_nm_eval.labeling.queue import Queue
from pytest_nm_eval.labeling.rulings import Answer, Ruling
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.scrub import scrub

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
