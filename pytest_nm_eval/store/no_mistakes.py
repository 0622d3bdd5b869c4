"""The evaluations that no-mistakes stored, as results of grader v1."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.no_mistakes.masking import Mask
from pytest_nm_eval.corpus.no_mistakes.rounds import parse_findings
from pytest_nm_eval.corpus.reading import case_file
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.record import AnyCase, TypedRecord
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.score import COUNTS, Score
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.store.sqlite import Store

GRADER_VERSION = 1
# Its reviewers were given another prompt than ours, so their reviews must never pool with ours.
_PROMPT = "no-mistakes"
# It names a file in the store, and one in `sessions/`.
_SESSION_ID = r"^[\w-]+$"


class _Evaluation(TypedRecord):
    id: str
    session_id: Annotated[str, Field(pattern=_SESSION_ID)]
    candidate: str
    status: Annotated[Literal["completed", "failed"], AnyCase]
    cohort: str = ""
    repeat: int = 1
    started_at: float = 0
    error: str | None = None
    findings_json: str = ""
    tokens_reported: bool = False
    duration_ms: int | None = None
    model: str | None = None


class _Session(TypedRecord):
    repeats: int = 1
    case_ids: tuple[str, ...] = ()


def evaluation_files(case_folder: Path) -> list[Path]:
    return sorted(case_folder.glob("evals/*/*/repeat-*.json"))


def read_evaluation(case: Case, path: Path, mask: Mask) -> Result:
    """One evaluation with the counts that it got then, under labels that it does not name."""
    data = read_json(path)
    evaluation = _Evaluation.read(mask.record(data) if isinstance(data, dict) else data, path)
    review = Review(
        **evaluation.model_dump(include={"status", "repeat", "started_at", "duration_ms", "model"}),
        **_candidate(evaluation.candidate),
        review_id=evaluation.id,
        run_id=evaluation.session_id,
        case_id=case.id,
        cohort=evaluation.cohort or Review.model_fields["cohort"].default,
        prompt_fingerprint=_PROMPT,
        code_fingerprint=case.code_fingerprint,
        strata=case.strata,
        findings=_findings(evaluation),
        error=evaluation.error and evaluation.error[: limits.TEXT_CHARACTERS],
        error_kind="error" if evaluation.status == "failed" else None,
        usage=Usage.read(data if evaluation.tokens_reported else {}, path),
    )
    counts = {name: data[name] for name in COUNTS if data.get(name)}
    return Result(review, None, Score.read({**counts, "grader_version": GRADER_VERSION}, path))


def store_evaluations(store: Store, results: Iterable[Result], theirs: Corpus, ours: Corpus) -> int:
    """Keep the results that the store lacks, with a run for each session; count them."""
    sessions = defaultdict(list)
    for result in sorted(results, key=lambda r: (r.review.run_id, r.review.review_id)):
        sessions[result.review.run_id].append(result)
    known_runs = {run.id for run in store.runs()}
    added = 0
    for run_id, session in sessions.items():
        run = _run(run_id, [result.review for result in session], theirs, store.relative(ours))
        stored = {review.review_id for review in store.reviews(run_id)}
        new = [result for result in session if result.review.review_id not in stored]
        if run_id not in known_runs:
            store.add_run(run, finished=True)
        if new:
            # Scores first: after a crash, a review that is there has its score.
            store.add_scores(new)
            store.add_reviews(
                r.review.model_copy(update={"planned": run.planned[r.review.candidate]})
                for r in new
            )
        added += len(new)
    return added


def _candidate(spelling: str) -> dict[str, Any]:
    try:
        candidate = Candidate.parse(spelling)
    except NmEvalError:
        return {"candidate": spelling}
    return {
        "candidate": candidate.name,
        "agent": candidate.agent,
        "requested_model": candidate.model,
        "effort": candidate.effort,
    }


def _findings(evaluation: _Evaluation) -> tuple[Finding, ...] | None:
    if not evaluation.findings_json.strip():
        return None
    raised = parse_findings(evaluation.findings_json)
    if raised is None:
        return None
    return tuple(f.as_finding() for f in raised if f.review_scope != "pipeline-owned-delivery")


def _run(run_id: str, reviews: Sequence[Review], theirs: Corpus, corpus: str) -> Run:
    # Where the session's file is lost, its evaluations stand for its plan.
    session = _Session()
    with suppress(NmEvalError):
        path = case_file(theirs.root, f"sessions/{run_id}.json")
        session = _Session.read(read_json(path), path)
    planned = len(session.case_ids) * session.repeats or len(reviews)
    return Run(
        id=run_id,
        started_at=min(review.started_at for review in reviews),
        graders=(GRADER_VERSION,),
        planned={review.candidate: planned for review in reviews},
        case_ids=session.case_ids or tuple(sorted({review.case_id for review in reviews})),
        corpus=corpus,
    )
