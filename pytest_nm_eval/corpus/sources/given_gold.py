"""The gold that a person hands to `nm-eval add`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_nm_eval.corpus.reading import read_versioned
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.finding import plain_path
from pytest_nm_eval.model.gold import LABELS_VERSION, Gold, Labels
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.scrub import scrub


def read_gold_file(path: Path) -> list[Gold]:
    """The labels in a file that holds what `labels.json` does, a list of labels, or one."""
    return read_gold(read_versioned(path, LABELS_VERSION), path)


def read_gold(data: Any, where: object) -> list[Gold]:
    """The labels in `data`, each with an id and a source."""
    if isinstance(data, dict) and "findings" not in map(str.lower, data):
        data = [data]
    labels = Labels.read({"findings": data} if isinstance(data, list) else data, where)
    gold = []
    for index, label in enumerate(labels.findings):
        if not (label.description.strip() or label.cause_words):
            raise NmEvalError(f"{where}: findings[{index}].description: is required")
        label = label.model_copy(
            update={"file": plain_path(label.file), "description": scrub(label.description)}
        )
        made_id = f"added-{fingerprint(label.place, label.description, *label.cause_words)[:10]}"
        gold.append(
            label.model_copy(update={"id": label.id or made_id, "source": label.source or "added"})
        )
    return gold


def merged(known: Sequence[Gold], given: Sequence[Gold]) -> list[Gold]:
    """The known labels and the new ones. A label never replaces another that has its id."""
    gold = list(known)
    for label in given:
        twin = next((other for other in gold if other.id == label.id), None)
        if twin is None:
            gold.append(label)
        elif twin.model_copy(update={"same_as": label.same_as}) != label:
            raise NmEvalError(
                f"the case would have two different labels with the id {label.id!r}; "
                "give this one another id, or edit the case's labels.json"
            )
    return gold
