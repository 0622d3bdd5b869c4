"""Adding a change that a person chose, with the gold that they gave."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_nm_eval.corpus.checking import misplaced
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.replay.paths import KnownPaths
from pytest_nm_eval.sources.freezing import Frozen, find_change, freeze, manifest_of
from pytest_nm_eval.sources.messages import storable
from pytest_nm_eval.text import one_line

# What `adjudicate` adds to a label.
_RULED_SINCE = {"same_as", "not_same_as", "raised_by"}


def add_change(
    corpus: Corpus,
    git: Git,
    revisions: str,
    gold: Sequence[Gold],
    *,
    case_id: str | None = None,
    intent: str | None = None,
) -> Frozen:
    """Freeze a commit or a range. If its case is there already, only the new gold is added."""
    with tempfile.TemporaryDirectory() as scratch:
        change = find_change(git, revisions, Path(scratch))
        change = replace(
            change,
            name=change.name if case_id is None else case_id,
            intent=change.intent if intent is None else storable(intent, git),
        )
        # Bad input is refused before the corpus is made.
        folder = corpus.cases / manifest_of(change).id
        gold = list(map(KnownPaths.of_commits(change.commits).resolved, gold))
        for label in gold:
            if fault := misplaced(label, change.commits):
                raise NmEvalError(f"the gold {one_line(label.description, 40)!r}: {fault}")
        _refuse_clashing_ids(read_labels(folder), gold)
        with writing(corpus) as writer:
            must_agree = intent is not None and writer.has_case(change.name)
            if must_agree and freeze(writer, change).manifest.intent != change.intent:
                raise NmEvalError(f"{folder} has another intent; edit it in manifest.json")
            return freeze(writer, change, list(dict.fromkeys(gold)))


def _refuse_clashing_ids(known: Sequence[Gold], given: Sequence[Gold]) -> None:
    by_id = {label.id: label for label in known}
    for label in given:
        twin = by_id.setdefault(label.id, label)
        if twin.model_dump(exclude=_RULED_SINCE) != label.model_dump(exclude=_RULED_SINCE):
            raise NmEvalError(
                f"the case would have two different labels with the id {label.id!r}; "
                "give this one another id, or edit the case's labels.json"
            )
