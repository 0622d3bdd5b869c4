"""Importing the eval store of no-mistakes: cases into a corpus, evaluations into a store."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.no_mistakes.home import Home
from pytest_nm_eval.corpus.no_mistakes.masking import Mask
from pytest_nm_eval.corpus.pins import read_holdout
from pytest_nm_eval.corpus.reading import left_out_keys, read_case
from pytest_nm_eval.corpus.writing import CorpusWriter, refuse_no_mistakes_store, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.results.no_mistakes import evaluation_files, read_evaluation, store_evaluations
from pytest_nm_eval.results.store import Store
from pytest_nm_eval.sources.no_mistakes import copying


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
    mask = copying.mask_for(home)
    with Store(store) as results, writing(corpus) as writer:
        pinned = read_holdout(corpus).case_ids
        try:
            copying.copy_pins(writer, home)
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
        copying.copy_case(writer, case, mask)
        imported.cases += 1
    elif labels := copying.copy_new_labels(writer, case.folder, mask):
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
