"""What pytest's path arguments select: a corpus, cases or items of it, and ordinary tests."""

from collections.abc import Sequence
from pathlib import Path

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.record import Record


class Targets(Record):
    """`names` holds case ids and item names; None selects the whole corpus."""

    corpus: Path | None = None
    names: tuple[str, ...] | None = None
    other_args: tuple[str, ...] = ()


def read_targets(args: Sequence[str], here: Path) -> Targets:
    """The arguments, split into those that lead into a corpus and all others."""
    corpora, names, others = set(), [], []
    for arg in args:
        if found := _locate(arg, here):
            corpora.add(found[0])
            names.append(found[1])
        else:
            others.append(arg)
    if len(corpora) > 1:
        raise NmEvalError(
            f"one run takes one corpus, not {' and '.join(map(str, sorted(corpora)))}"
        )
    return Targets(
        corpus=next(iter(corpora), None),
        names=tuple(names) if names and all(names) else None,
        other_args=tuple(others),
    )


def outside_cases(arg: str, here: Path) -> str:
    """The argument or, if it leads into a corpus, that corpus: no case's conftest is loaded."""
    found = _locate(arg, here)
    return str(found[0]) if found else arg


def _locate(arg: str, here: Path) -> tuple[Path, str] | None:
    """The corpus that an argument leads into, and the case or item that it names, if any."""
    text, _, item = arg.partition("::")
    path = (here / text).resolve()
    if not path.exists():
        return None
    for folder in reversed((path, *path.parents)):
        if folder.parent.name == "cases" and (folder / "manifest.json").is_file():
            return folder.parent.parent, item or folder.name
    for corpus in (Corpus(path), Corpus(path.parent)):
        if path in (corpus.root, corpus.cases) and any(corpus.cases.glob("*/manifest.json")):
            return corpus.root, item
    return None
