"""One case with its reviews, their steps and why they missed."""

import difflib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_nm_eval.analysis.grouping import Variant, variant_labels
from pytest_nm_eval.analysis.summary import REPORT_SCHEMA
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.rescore import one_per_review, with_matches
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.misses import EXPLANATIONS, misses_of
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.model.transcript import Step, Transcript
from pytest_nm_eval.report.review import case_blocks, review_blocks
from pytest_nm_eval.session.results import Shown, load
from pytest_nm_eval.session.workspace import Workspace


def show(
    space: Workspace, ledgers: Sequence[Path], case_id: str, candidate: str | None, *, full: bool
) -> Shown:
    """With `full`, the text leaves nothing out. The JSON never does."""
    loaded = load(space, ledgers, may_be_empty=True, case_id=case_id)
    first = space.options.grader[0] if space.options.grader else None
    results = [
        with_matches(result, space.find_grader(result.score.grader_version))
        for result in one_per_review(loaded.results, first and parse_grader_version(first))
    ]
    case = loaded.find_case(
        results[-1].review if results else Review(case_id=case_id, candidate="")
    )
    if case is None and not results:
        ids = [f.name for own in loaded.corpora if own.cases.is_dir() for f in own.case_folders()]
        close = [known for known in ids if known.startswith(case_id)]
        close = close[:3] or difflib.get_close_matches(case_id, ids)
        hint = f"did you mean {' or '.join(close)}?" if close else "give its folder's name"
        raise NmEvalError(f"there is no case {case_id!r}; {hint}")
    gold = case.gold if case else results[-1].gold or ()
    intent = case.manifest.intent if case else ""
    labels = variant_labels(results)
    blocks, reviews = list(case_blocks(case_id, intent, gold, full=full)), []
    for result in _of_candidate(results, candidate, labels):
        label, transcript = labels[Variant.of(result.review)], space.transcript(result.review)
        blocks += review_blocks(label, result, transcript, full=full)
        reviews.append(_as_json(label, result, transcript))
    if not results:
        loaded.notes.append("it has no review yet; run `pytest --nm-eval-candidate=...`")
    about = {"case_id": case_id, "intent": intent, "gold": [label.to_json() for label in gold]}
    return Shown(blocks, {"schema": REPORT_SCHEMA, **about, "reviews": reviews}, loaded.notes)


def _of_candidate(
    results: list[Result], name: str | None, labels: dict[Variant, str]
) -> Iterator[Result]:
    spellings = {name}
    with suppress(NmEvalError):
        spellings.add(Candidate.parse(name or "").name)
    wanted = {v for v, label in labels.items() if name is None or spellings & {label, v.candidate}}
    if results and not wanted:
        known = ", ".join(labels.values())
        raise NmEvalError(f"{name} has not reviewed this case; {known} did")
    return (result for result in results if Variant.of(result.review) in wanted)


def _as_json(label: str, result: Result, transcript: Transcript | None) -> dict[str, Any]:
    review = result.review
    steps: Sequence[Step] = transcript.steps if transcript else ()
    return {
        "candidate": label,
        **review.model_dump(mode="json", include={"repeat", "run_id", "error", "findings"}),
        "outcome": result.outcome,
        "grader_version": result.score.grader_version,
        "answer": transcript and transcript.answer,
        "transcript": transcript and [step.model_dump(mode="json") for step in steps],
        "files_seen": transcript and transcript.files,
        "is_cut": transcript and transcript.is_cut,
        "missed": [
            {
                **miss.label.model_dump(include={"id", "file", "line", "description"}),
                "reason": miss.reason,
                "explanation": EXPLANATIONS[miss.reason],
                "said_there": [finding.description for finding in miss.said_there],
            }
            for miss in misses_of(result)
        ],
    }
