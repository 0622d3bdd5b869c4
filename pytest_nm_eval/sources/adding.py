"""Adding a change that a person chose, with the gold that they gave."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval.corpus.checking import misplaced
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_labels, read_manifest
from pytest_nm_eval.corpus.writing import CorpusWriter, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.case import Manifest
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.sources.commit_range import find_change, freeze, manifest_of
from pytest_nm_eval.sources.messages import storable
from pytest_nm_eval.text import one_line


class Added(NamedTuple):
    """The case, whether it is new, and how many labels it now has."""

    manifest: Manifest
    is_new: bool
    labels: int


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
    gold = _merged([], gold)
    with tempfile.TemporaryDirectory() as scratch:
        change = find_change(git, revisions, Path(scratch))
        if intent is not None:
            change = replace(change, intent=storable(intent, git))
        manifest = manifest_of(change, change.name if case_id is None else case_id)
        for label in gold:
            if fault := misplaced(label, change.commits):
                raise NmEvalError(f"the gold {one_line(label.description, 40)!r}: {fault}")
        with writing(corpus) as writer:
            if writer.has_case(manifest.id):
                return _extend(writer, manifest, gold, has_intent=intent is not None)
            freeze(writer, change, manifest, gold)
            return Added(manifest, True, len(gold))


def _extend(
    writer: CorpusWriter, manifest: Manifest, given: Sequence[Gold], *, has_intent: bool
) -> Added:
    folder = writer.corpus.cases / manifest.id
    old = read_manifest(folder)
    if (old.base_sha, old.reviewed_head_sha) != (manifest.base_sha, manifest.reviewed_head_sha):
        raise NmEvalError(f"{folder} holds another change; choose another --id")
    if has_intent and old.intent != manifest.intent:
        raise NmEvalError(f"{folder} has another intent; edit it in manifest.json")
    known = read_labels(folder)
    gold = _merged(known, given)
    if len(gold) > len(known):
        writer.write_labels(manifest.id, gold)
    return Added(manifest, False, len(gold))


def _merged(known: Sequence[Gold], given: Sequence[Gold]) -> list[Gold]:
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
