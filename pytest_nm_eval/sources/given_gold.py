"""The gold that a person hands to `nm-eval add`."""

import re
from pathlib import Path
from typing import Any

from pytest_nm_eval.corpus.reading import read_versioned
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.model.finding import plain_path
from pytest_nm_eval.model.gold import LABELS_VERSION, Gold, Kind, Labels
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import one_line

TYPED_FORM = "'FILE:LINE: TEXT'"

_TYPED = re.compile(
    r"(?P<file>[^:]+)(?::(?P<line>\d+)(?:-(?P<end_line>\d+))?)?:\s*(?P<description>.+)", re.S
)


def read_typed_gold(text: str, kind: Kind, where: str) -> list[Gold]:
    """The labels in an option's value: a place and a text, JSON, or the name of a JSON file.

    They are of this `kind` unless they name their own.
    """
    if text.lstrip().startswith(("{", "[{")):
        gold = _read_gold(parse_json(text, where), where)
    elif found := _TYPED.fullmatch(text.strip()):
        gold = _read_gold(found.groupdict(), where)
    elif text.lower().endswith(".json"):
        gold = read_gold_file(Path(text))
    else:
        raise NmEvalError(f"{where}: {one_line(text, 40)!r} should be {TYPED_FORM} or JSON")
    return [
        label if "kind" in label.model_fields_set else label.model_copy(update={"kind": kind})
        for label in gold
    ]


def read_gold_file(path: Path) -> list[Gold]:
    """The labels in a file that holds what `labels.json` does, a list of labels, or one."""
    return _read_gold(read_versioned(path, LABELS_VERSION), path)


def _read_gold(data: Any, where: object) -> list[Gold]:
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
