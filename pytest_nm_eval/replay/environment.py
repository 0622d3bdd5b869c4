"""The environment of a reviewer: the user's own, less whatever leads to the answer."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from pytest_nm_eval.corpus.git import ISOLATION

# These hold the item's id or the command line, or would tie the reviewer to the user's project.
_TELLING = re.compile(r"_?PYTEST_.*|NM_EVAL_.*|NM_HOME|GIT_.*|COV_CORE_.*|MAKEFLAGS|OLDPWD|_")
_NEEDED = ("PATH", "HOME")


def reviewer_environment(hidden: Iterable[Path] = ()) -> dict[str, str]:
    """The variables to hand on. One that names a `hidden` corpus or store is left out."""
    spellings = {str(path) for folder in hidden for path in (folder, folder.resolve())}
    pointers = [re.compile(rf"{re.escape(path)}(/pools|/?(?![\w./-]))") for path in spellings]
    # A relative path to a case, or an item's id.
    pointers += [re.compile(rf"{re.escape(Path(path).name)}(/cases|::)") for path in spellings]
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _NEEDED
        or not (_TELLING.fullmatch(name) or any(pointer.search(value) for pointer in pointers))
    }
    return kept | ISOLATION
