"""`nm-eval show`: one case with its reviews, their steps and why they missed."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_nm_eval.analysis.grouping import Variant, variant_labels
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.rescore import one_per_review, with_matches
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.misses import EXPLANATIONS, misses_of
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.report.review import case_blocks, is_control, review_blocks, unsettled_labels
from pytest_nm_eval.scrub import scrub_json
from pytest_nm_eval.session.results import Shown, load
from pytest_nm_eval.session.workspace import Workspace

_LABEL_KEYS = {"id", "file", "line", "description"}


class CaseWithReviews(CommandResult):
    case_id: str
    intent: str
    gold: list[dict[str, Any]]
    reviews: list[dict[str, Any]]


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
    wanted = of_candidates(results, [candidate]) if candidate and results else results
    for result in sorted(wanted, key=is_control):
        label, transcript = labels[Variant.of(result.review)], space.transcript(result.review)
        blocks += review_blocks(label, result, transcript, full=full)
        reviews.append(_as_json(label, result, transcript))
    notes = [] if results else ["it has no review yet; run `pytest --nm-eval-candidate=...`"]
    fields = {"intent": intent, "gold": [label.to_json() for label in gold], "reviews": reviews}
    shown = CaseWithReviews(case_id=case_id, **scrub_json(fields))
    return Shown(blocks, shown.to_json(), [*loaded.notes, *notes])


def of_candidates(results: Sequence[Result], names: Sequence[str]) -> list[Result]:
    """The results of the named candidates. Raises NmEvalError for a name that has none."""
    labels, wanted = variant_labels(results), set[Variant]()
    for name in names:
        spellings = {name}
        with suppress(NmEvalError):
            spellings.add(Candidate.parse(name).name)
        if not (own := {v for v, label in labels.items() if spellings & {label, v.candidate}}):
            known = ", ".join(labels.values()) or "nobody"
            raise NmEvalError(f"{name} made none of these reviews; {known} did")
        wanted |= own
    return [result for result in results if Variant.of(result.review) in wanted]


def _as_json(label: str, result: Result, transcript: Transcript | None) -> dict[str, Any]:
    return {
        "candidate": label,
        **result.review.model_dump(mode="json", include={"repeat", "run_id", "error", "findings"}),
        "outcome": result.outcome,
        "grader_version": result.score.grader_version,
        "answer": transcript and transcript.answer,
        "transcript": transcript and [step.model_dump(mode="json") for step in transcript.steps],
        "files_seen": transcript and transcript.files,
        "is_cut": transcript and transcript.is_cut,
        "missed": [
            {
                **miss.label.model_dump(include=_LABEL_KEYS),
                "reason": miss.reason,
                "explanation": EXPLANATIONS[miss.reason],
                "said_there": [finding.description for finding in miss.said_there],
            }
            for miss in misses_of(result)
        ],
        "unsettled": [
            {
                **own.label.model_dump(include={*_LABEL_KEYS, "kind"}),
                "may_be": [finding.description for finding in own.findings.values()],
            }
            for own in unsettled_labels(result).values()
        ],
    }
