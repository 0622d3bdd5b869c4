"""The gold that a person hands to `nm-eval add`."""

import json
import re
from pathlib import Path
from typing import Any

from pytest_nm_eval.corpus.reading import read_labels_json
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json, read_json, read_text
from pytest_nm_eval.model.answer import find_answer
from pytest_nm_eval.model.finding import Finding, plain_path
from pytest_nm_eval.model.gold import Gold, Kind, Labels
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.shapes.entries import entries_of, is_linter_report, value_of
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import one_line

TYPED_FORM = "'FILE:LINE: TEXT'"

_LISTS = {"findings", "items", "comments"}
_ADVICE = Finding.model_fields.keys() - Gold.model_fields.keys()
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
    """The labels in a file that holds what `labels.json` does, one label, or any answer."""
    try:
        data = read_json(path)
    except NmEvalError as error:
        if not isinstance(error.__cause__, json.JSONDecodeError):
            raise
        try:
            data = find_answer(read_text(path))
        except NmEvalError:
            raise error from None  # it tells the line and the column
    return _read_gold(read_labels_json(path) if _is_labels_json(data) else data, path)


def _is_labels_json(data: Any) -> bool:
    return value_of(data, "version") is not None and not is_linter_report(data)


def _as_labels(data: Any, where: object) -> Any:
    """What `labels.json` would hold. An unknown key stays, to be refused as a likely slip."""
    if _is_labels_json(data):
        return data
    is_one_label = isinstance(data, dict) and not _LISTS.intersection(map(str.lower, data))
    try:
        entries = entries_of([data] if is_one_label and not is_linter_report(data) else data)
    except NmEvalError as error:
        raise NmEvalError(f"{where}: {error}") from error
    return {"findings": [_less_advice(entry) for entry in entries]}


def _less_advice(entry: Any) -> Any:
    return (
        {k: v for k, v in entry.items() if k not in _ADVICE} if isinstance(entry, dict) else entry
    )


def _read_gold(data: Any, where: object) -> list[Gold]:
    """The labels in `data`, each with an id and a source."""
    labels = Labels.read(_as_labels(data, where), where)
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
