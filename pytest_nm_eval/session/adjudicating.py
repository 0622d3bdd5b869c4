"""Which reviews `nm-eval adjudicate` asks about, and under which grader."""

import os
from collections.abc import Sequence
from pathlib import Path

from pytest_nm_eval.grading.judge import judge_of
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.report.review import is_control
from pytest_nm_eval.session.results import of_candidates
from pytest_nm_eval.session.workspace import Loaded, Workspace, add_default_grader, load, load_all
from pytest_nm_eval.store.current import under_grader


def open_queue(
    space: Workspace, ledgers: Sequence[Path], names: Sequence[str], *, with_baseline: bool
) -> tuple[QuestionQueue, list[str]]:
    """The questions on the named candidates, or on all but the controls; and notes on loading."""
    loaded = load(space, ledgers, may_be_empty=True)
    # The same scores that `compare` uses, so that the questions it counts are the ones asked.
    add_default_grader(space, loaded, to_compare=bool(loaded.results))
    versions = list(dict.fromkeys(result.score.grader_version for result in loaded.results))
    settling = next((own for own in versions if own == V5.version or judge_of(own)), None)
    results = one_per_review(loaded.results, settling)
    if with_baseline and (settling or not versions) and (path := _baseline(space, loaded)):
        # A gate also waits for the baseline's open pairs, and its reviews may be in no store here.
        known = {result.review.review_id for result in results} - {""}
        recorded = load_all(space, [path], may_be_empty=True).results
        recorded = [result for result in recorded if result.review.review_id not in known]
        results += under_grader(recorded, loaded.find_grader(settling or V5.version) or V5).results
    results = of_candidates(results, names) if names else [r for r in results if not is_control(r)]
    return QuestionQueue(space.corpus, results, loaded.find_grader), loaded.notes


def _baseline(space: Workspace, loaded: Loaded) -> Path | None:
    """The baseline that the options name, else that of the last run."""
    path = space.options.baseline
    if path is None and loaded.runs and (last := loaded.runs[-1].baseline):
        path = Path(os.path.normpath(space.options.store / last))
    is_typed = space.options.origins.get("baseline") == "command"
    return path if path and (is_typed or path.is_file()) else None
