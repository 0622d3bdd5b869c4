"""Following the labels in the eval store of no-mistakes, without undoing an edit made here."""

from collections.abc import Sequence
from pathlib import Path

from pytest_nm_eval.corpus.layout import case_file
from pytest_nm_eval.corpus.reading import read_label_file, read_labels
from pytest_nm_eval.corpus.writing import CorpusWriter, labels_json
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.sources.no_mistakes.gold import INFERRED, KINDS, new_labels
from pytest_nm_eval.sources.no_mistakes.masking import Mask

# The home's labels as last seen, so that one that was removed here or there does not come back.
_SEEN = "original/imported-labels.json"


def stored_labels(folder: Path, mask: Mask) -> list[Gold]:
    """The labels of a case in the home, masked, with those that a person excluded."""
    return list(map(mask.label, read_label_file(folder, "labels.json")))


def excluded_labels(folder: Path) -> list[Gold]:
    """The labels of our case that a person excluded in no-mistakes."""
    return [label for label in read_label_file(folder, _SEEN) if label.is_excluded]


def remember(folder: Path, case_id: str, stored: Sequence[Gold]) -> None:
    if stored and tuple(stored) != read_label_file(folder, _SEEN):
        write_json(case_file(folder, _SEEN), labels_json(stored, case_id))


def follow(
    writer: CorpusWriter, case_id: str, stored: Sequence[Gold], *, inferred: bool = True
) -> int:
    """Give a case the labels and rulings that are new in the home, and count them.

    Without `inferred`, those that follow from a merge alone are left for the caller to derive.
    """
    folder = writer.corpus.cases / case_id
    seen, present = read_label_file(folder, _SEEN), read_labels(folder)
    news = [label for label in stored if label not in seen]
    before = {_name(label): label for label in seen}
    rulings = {_name(label): label for label in news if label.adjudication}
    ruled = [_ruled(one, before.get(_name(one)), rulings.get(_name(one))) for one in present]
    wanted = (one for one in news if inferred or one.adjudication or one.source not in INFERRED)
    added = new_labels(ruled, (label for label in wanted if not label.is_excluded))
    if changes := len(added) + len(set(ruled) - set(present)):
        writer.write_labels(case_id, [label for label in ruled if not label.is_excluded] + added)
    remember(folder, case_id, stored)
    return changes


def _ruled(label: Gold, before: Gold | None, ruling: Gold | None) -> Gold:
    """The label under a new ruling, unless a person has decided its kind here."""
    given = before.kind if before and before.adjudication else KINDS.get(label.source)
    if ruling is None or (label != before and label.kind != given):
        return label
    return label.model_copy(update={"kind": ruling.kind, "adjudication": ruling.adjudication})


def _name(label: Gold) -> str:
    return label.id.strip() or f"{label.place} {label.description}"
