"""What `init` and `add` put into a corpus: the examples, or a change with the gold given for it."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import DEFAULT_FOLDER, Corpus
from pytest_nm_eval.corpus.reading import read_labels, read_labels_json, read_manifest
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.execution.storing import KnownPaths
from pytest_nm_eval.files import parse_json, read_json, read_text, scratch_folder
from pytest_nm_eval.messages import NmEvalError, one_line, prefixed
from pytest_nm_eval.model.issue import Finding, Gold, Kind, Labels, plain_path
from pytest_nm_eval.model.record import CommandResult, fingerprint
from pytest_nm_eval.parsers.answer import find_answer
from pytest_nm_eval.parsers.json_text import value_of
from pytest_nm_eval.parsers.tool_formats import entries_of, is_linter_report
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.freezing import find_change, freeze, storable

# The keys that `nm-eval adjudicate` adds. Labels that differ only in these are the same label.
_ADJUDICATED = {"same_as", "not_same_as", "raised_by", "made_from", "judged_reviews"}

TYPED_FORM = "'FILE:LINE: TEXT'"

_LISTS = {"findings", "items", "comments"}
# A finding has these keys and a label does not, such as `fix`.
_FINDING_KEYS = Finding.model_fields.keys() - Gold.model_fields.keys()
_TYPED = re.compile(
    r"(?P<file>[^:]+)(?::(?P<line>\d+)(?:-(?P<end_line>\d+))?)?:\s*(?P<description>.+)", re.S
)
_PACKAGE = Path(__file__).resolve().parents[1]


class Added(CommandResult):
    """The result of `add`. `gold` counts all labels that the case now has."""

    case_id: str
    new: bool
    gold: int


def add_change(
    corpus: Corpus,
    git: Git,
    revisions: str,
    gold: Sequence[Gold],
    *,
    case_id: str | None = None,
    intent: str | None = None,
) -> Added:
    """Freeze a commit or a range. If its case is there already, only the new gold is added."""
    with scratch_folder() as scratch:
        change = find_change(git, revisions, Path(scratch), corpus)
        change = replace(
            change,
            name=change.name if case_id is None else case_id,
            intent=change.intent if intent is None else storable(intent, git),
        )
        # Bad input is refused before the corpus is made.
        folder = corpus.cases / change.manifest().id
        gold = list(map(KnownPaths.of_commits(change.commits).resolved, gold))
        by_id = {label.id: label for label in read_labels(folder)}
        for label in gold:
            if fault := change.commits.misplaced(label):
                raise NmEvalError(f"the gold {one_line(label.description, 40)!r}: {fault}")
            twin = by_id.setdefault(label.id, label)
            if twin.model_dump(exclude=_ADJUDICATED) != label.model_dump(exclude=_ADJUDICATED):
                raise NmEvalError(
                    f"the case would have two different labels with the id {label.id!r}; "
                    "give this one another id, or edit the case's labels.json"
                )
        if intent is not None and folder.exists() and read_manifest(folder).intent != change.intent:
            raise NmEvalError(f"{folder} has another intent; edit it in manifest.json")
        with writing(corpus) as writer:
            is_new = not writer.has_case(change.name)
            freeze(writer, change, list(dict.fromkeys(gold)))
    return Added(case_id=folder.name, new=is_new, gold=len(read_labels(folder)))


def read_typed_gold(text: str, kind: Kind, where: str) -> list[Gold]:
    """The labels in a place with a text, or in JSON. They are of `kind` unless they name one."""
    if text.lstrip().startswith(("{", "[{")):
        data = parse_json(text, where)
    elif found := _TYPED.fullmatch(text.strip()):
        data = found.groupdict()
    else:
        raise NmEvalError(f"{where}: {one_line(text, 40)!r} should be {TYPED_FORM} or JSON")
    return [
        label if "kind" in label.model_fields_set else label.model_copy(update={"kind": kind})
        for label in _read_gold(data, where)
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
            raise error from None  # the JSON error gives the line and the column
    return _read_gold(read_labels_json(path) if _is_labels_json(data) else data, path)


def _is_labels_json(data: Any) -> bool:
    return value_of(data, "version") is not None and not is_linter_report(data)


def _read_gold(data: Any, where: object) -> list[Gold]:
    """The labels in `data`, each with an id and a source. An unknown key is refused."""
    if not _is_labels_json(data):
        is_one_label = isinstance(data, dict) and not _LISTS.intersection(map(str.lower, data))
        with prefixed(where):
            rows = entries_of([data] if is_one_label and not is_linter_report(data) else data)
        for row in rows:
            for key in _FINDING_KEYS if isinstance(row, dict) else ():
                row.pop(key, None)
        data = {"findings": rows}
    gold = []
    for index, label in enumerate(Labels.read(data, where).findings):
        if not (label.description.strip() or label.cause_words):
            raise NmEvalError(f"{where}: findings[{index}].description: is required")
        tidy = {"file": plain_path(label.file), "description": scrub(label.description)}
        label = label.model_copy(update=tidy | {"source": label.source or "added"})
        made_id = f"added-{fingerprint(label.place, label.description, *label.cause_words)[:10]}"
        gold.append(label.model_copy(update={"id": label.id or made_id}))
    return gold


def copy_examples(corpus: Corpus) -> tuple[int, int]:
    """How many examples were copied, and how many were left out since their id is taken."""
    # A wheel holds them inside the package, and a checkout beside it.
    shipped = _PACKAGE / "examples"
    shipped = shipped if (shipped / "cases").is_dir() else _PACKAGE.parent / DEFAULT_FOLDER
    examples = Corpus(shipped).case_folders()
    with writing(corpus) as writer:
        absent = [folder for folder in examples if not writer.has_case(folder.name)]
        for folder in absent:
            draft = writer.scratch() / folder.name
            # pip compiles every .py file that it installs, those of the examples too.
            shutil.copytree(folder, draft, ignore=shutil.ignore_patterns("__pycache__"))
            draft.rename(corpus.cases / folder.name)
    return len(absent), len(examples) - len(absent)
