"""Importing the eval store of no-mistakes: cases into a corpus, evaluations into a store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.no_mistakes.home import Home, database_copy
from pytest_nm_eval.corpus.no_mistakes.masking import Mask
from pytest_nm_eval.corpus.reading import (
    case_file,
    left_out_keys,
    read_case,
    read_labels,
    read_labels_json,
)
from pytest_nm_eval.corpus.sets import has_pin_file, read_holdout, read_their_holdout, write_holdout
from pytest_nm_eval.corpus.writing import (
    CorpusWriter,
    labels_json,
    refuse_no_mistakes_store,
    writing,
)
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json, read_text, write_json, write_text
from pytest_nm_eval.model.case import Case, Manifest
from pytest_nm_eval.model.gold import Gold, Labels
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.sources.no_mistakes.relabeling import new_labels
from pytest_nm_eval.store.no_mistakes import evaluation_files, read_evaluation, store_evaluations
from pytest_nm_eval.store.sqlite import Store

# Their labels at the last import, so that one which a person removed here does not come back.
_SEEN = "original/imported-labels.json"


def mask_for(home: Home) -> Mask:
    """The mask for a home, whose pipeline database an import does not need."""
    if not home.state.is_file():
        return Mask.of(home, None)
    with database_copy(home.state) as state:
        return Mask.of(home, state)


def copy_pins(writer: CorpusWriter, home: Home) -> None:
    """Take over the holdout. A corpus that has its own gains only the pins of cases it lacks."""
    holdout = read_their_holdout(home.corpus)
    if has_pin_file(writer.corpus):
        ours = read_holdout(writer.corpus)
        new = [
            pin
            for pin in holdout.pins
            if pin.case_id not in ours.case_ids
            and not writer.has_case(pin.case_id)
            and (home.corpus.cases / pin.case_id).is_dir()
        ]
        if not new:
            return
        holdout = ours.model_copy(update={"pins": (*ours.pins, *new)})
    write_holdout(writer, holdout)


def copy_case(writer: CorpusWriter, case: Case, mask: Mask) -> None:
    """Copy a case that the corpus lacks, with its commits."""
    folder = case.folder
    if case.pool is None:
        raise NmEvalError("no-mistakes did not capture this case; copy it by hand")
    manifest = Manifest.read(mask.record(case.manifest.model_dump()), folder)
    gold = _their_labels(folder, mask)
    with writer.new_case(manifest, gold, Git(case.pool.absolute())) as copy:
        for name in _files(folder, "config/*.yaml"):
            path = case_file(folder, name)
            write_text(copy / name, mask.config(read_text(path), path))
        for name in _files(folder, "original/*.json"):
            write_json(copy / name, _masked(read_json(case_file(folder, name)), mask))
        _note_seen(copy, gold)


def copy_new_labels(writer: CorpusWriter, folder: Path, mask: Mask) -> int:
    """Add to our case the labels that theirs has gained since the last import; count them."""
    ours = writer.corpus.cases / folder.name
    path = case_file(ours, _SEEN)
    seen = Labels.read(read_labels_json(path) if path.exists() else {}, path).findings
    theirs = _their_labels(folder, mask)
    offered = new_labels(read_labels(ours), [label for label in theirs if label not in seen])
    added = writer.add_labels(folder.name, offered)
    if theirs != seen:
        _note_seen(ours, theirs)
    return added


def _their_labels(folder: Path, mask: Mask) -> tuple[Gold, ...]:
    return tuple(Gold.read(mask.record(label.to_json()), folder) for label in read_labels(folder))


def _note_seen(folder: Path, gold: Sequence[Gold]) -> None:
    if gold:
        write_json(case_file(folder, _SEEN), labels_json(gold, folder.name))


def _files(folder: Path, pattern: str) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.glob(pattern)]


def _masked(content: Any, mask: Mask) -> Any:
    if isinstance(content, list):
        return [_masked(item, mask) for item in content]
    return mask.record(content) if isinstance(content, dict) else content


@dataclass
class Imported:
    """What was new. `labels` counts those added to cases that were already here."""

    cases: int = 0
    unchanged: int = 0
    labels: int = 0
    pins: int = 0
    evaluations: int = 0
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def import_eval_store(
    home: Home,
    corpus: Corpus,
    store: Path,
    watched: Callable[[list[Path]], Iterable[Path]] = iter,
) -> Imported:
    """Copy what is new. The case folders pass through `watched`, which may show progress."""
    refuse_no_mistakes_store(corpus, home.root)
    if store.resolve().is_relative_to(home.root.resolve()):
        raise NmEvalError(f"{store} is in a no-mistakes home; name another folder as the store")
    if not home.corpus.cases.is_dir():
        raise NmEvalError(
            f"{home.root} has no eval/cases/ folder. Name a no-mistakes home with --nm-home, "
            "or make cases from its runs with `nm-eval capture --all`"
        )
    imported = Imported()
    mask = mask_for(home)
    with Store(store) as results, writing(corpus) as writer:
        pinned = read_holdout(corpus).case_ids
        try:
            copy_pins(writer, home)
        except NmEvalError as error:
            imported.faults.append(f"the pins were not copied: {error}")
        imported.pins = len(read_holdout(corpus).case_ids - pinned)
        evaluations = []
        for folder in watched(home.corpus.case_folders()):
            try:
                case = read_case(home.corpus, folder)
                _import_case(writer, case, mask, imported)
            except NmEvalError as error:
                imported.faults.append(f"case {folder.name}: {error}")
            else:
                imported.warnings += [f"case {case.id}: {text}" for text in left_out_keys(folder)]
                evaluations += _evaluations(case, mask, imported.faults)
        imported.evaluations = store_evaluations(results, evaluations, home.corpus, corpus)
    return imported


def _import_case(writer: CorpusWriter, case: Case, mask: Mask, imported: Imported) -> None:
    if not writer.has_case(case.id):
        copy_case(writer, case, mask)
        imported.cases += 1
    elif labels := copy_new_labels(writer, case.folder, mask):
        imported.labels += labels
    else:
        imported.unchanged += 1


def _evaluations(case: Case, mask: Mask, faults: list[str]) -> list[Result]:
    results = []
    for path in evaluation_files(case.folder):
        try:
            results.append(read_evaluation(case, path, mask))
        except NmEvalError as error:
            faults.append(str(error))
    return results
