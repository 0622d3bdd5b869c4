"""What is known of the cases of a corpus from their reviews."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.no_mistakes.masking import Mask
from pytest_nm_eval.corpus.reading import recorded_findings
from pytest_nm_eval.grading import BUILT_IN
from pytest_nm_eval.grading.grader import Grader, grade_review
from pytest_nm_eval.grading.rescore import default_version
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.store.no_mistakes import evaluation_files, read_evaluation
from pytest_nm_eval.store.sqlite import Store


def cases_in_use(store: Path) -> set[str]:
    """The cases that a prune must leave for the sake of this store, which is not made for it."""
    if not Store.exists(store):
        return set()
    with Store(store) as results:
        return results.cases_in_use()


def completed_replays(cases: Sequence[Case], store: Path) -> list[Result]:
    """The completed replays of the cases: those of no-mistakes in place, then our own."""
    results = [
        read_evaluation(case, path, Mask())
        for case in cases
        for path in evaluation_files(case.folder)
    ]
    if Store.exists(store):
        with Store(store) as opened:
            results += opened.results()
    ids = {case.id for case in cases}
    return [r for r in results if r.review.case_id in ids and not r.review.failed]


def last_grader(stored: Sequence[Result]) -> str | None:
    """The grader of the last review; only a built-in one, since a judge costs money."""
    last = default_version(
        [r.score.grader_version for r in stored if r.review is stored[-1].review]
    )
    return str(last) if any(grader.version == last for grader in BUILT_IN) else None


def self_graded(case: Case, grader: Grader) -> Result:
    """The case's recorded review against its own gold."""
    findings = recorded_findings(case.recording)
    status: Literal["completed", "failed"] = "failed" if findings is None else "completed"
    review = Review(
        case_id=case.id, candidate="recorded+original", status=status, findings=findings
    )
    return grade_review(review, case.gold, grader, GitCaseView(case))
