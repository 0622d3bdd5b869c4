"""Keeping a review that the store could not take, until it can."""

import os
import tempfile
from pathlib import Path

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.results.ledger import append_to_ledger, read_ledgers
from pytest_nm_eval.results.store import Store

_PREFIX = "unsaved-"


def rescue(review: Review, store_folder: Path) -> Path:
    """The ledger that now holds the review: in the store's folder or, failing that, elsewhere."""
    name = f"{_PREFIX}{review.run_id}.jsonl"
    line = [Result(review, None, Score(ungraded="not graded yet"))]
    try:
        append_to_ledger(path := store_folder / name, line)
    except NmEvalError:
        append_to_ledger(path := Path(tempfile.gettempdir()) / name, line)
    return path


def take_in_rescued(store: Store) -> None:
    """Move the reviews that the store's ended runs left outside it into the store."""
    ours = {run.id for run in store.runs()}
    for folder in (store.folder, Path(tempfile.gettempdir())):
        for path in sorted(folder.glob(f"{_PREFIX}*.jsonl")):
            run_id = path.stem.removeprefix(_PREFIX)
            # Anyone can put a file into the temporary folder.
            is_ours = folder == store.folder or (
                run_id in ours and path.lstat().st_uid == os.getuid()
            )
            if is_ours and not store.is_live(run_id):
                store.add_reviews(result.review for result in read_ledgers([path]).results)
                path.unlink(missing_ok=True)
