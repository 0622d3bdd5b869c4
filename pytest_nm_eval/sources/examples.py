"""The example cases that ship with the package."""

import shutil
from pathlib import Path

from pytest_nm_eval.corpus.layout import DEFAULT_FOLDER, Corpus
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.errors import NmEvalError

_PACKAGE = Path(__file__).resolve().parents[1]


def copy_examples(corpus: Corpus) -> tuple[int, int]:
    """How many examples were copied, and how many were left out since their id is taken."""
    examples = _shipped().case_folders()
    with writing(corpus) as writer:
        absent = [folder for folder in examples if not writer.has_case(folder.name)]
        for folder in absent:
            draft = writer.scratch() / folder.name
            # pip compiles every .py file that it installs, those of the examples too.
            shutil.copytree(folder, draft, ignore=shutil.ignore_patterns("__pycache__"))
            draft.rename(corpus.cases / folder.name)
    return len(absent), len(examples) - len(absent)


def _shipped() -> Corpus:
    # A wheel holds them inside the package, and a checkout beside it.
    for root in (_PACKAGE / "examples", _PACKAGE.parent / DEFAULT_FOLDER):
        if (root / "cases").is_dir():
            return Corpus(root)
    raise NmEvalError("this installation lacks the example cases; install pytest-nm-eval again")
