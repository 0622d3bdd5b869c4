"""Bugs that a review let through, recorded as gold on the round that passed them."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_nm_eval.corpus.no_mistakes.gold import KINDS, POST_PR_MISS
from pytest_nm_eval.corpus.no_mistakes.rounds import parse_findings
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.sources.no_mistakes.capture import Capture
from pytest_nm_eval.sources.no_mistakes.history import PipelineRun

# A miss may be pasted from a review, whose findings have keys that mean nothing in gold.
_DROPPED_KEYS = ("action", "review_scope", "user_instructions", "category", "requires_human_review")


class Ingested(NamedTuple):
    """The case that took the misses, how many were new, and how many labels it now has."""

    case_id: str
    added: int
    total: int


def parse_miss(text: str, where: object) -> Gold:
    """The label for a miss that is given as JSON."""
    data = parse_json(text.removeprefix("\ufeff"), where)
    if not isinstance(data, dict):
        raise NmEvalError(f'{where}: should be an object with an "id" and a "description"')
    fields = {
        key.strip().lower(): value.strip() if isinstance(value, str) else value
        for key, value in data.items()
        if key.strip().lower() not in _DROPPED_KEYS
    }
    fields |= {"kind": KINDS[POST_PR_MISS], "source": POST_PR_MISS}
    miss = Gold.read({**fields, "severity": fields.get("severity") or "error"}, where)
    for name in ("id", "description"):
        if not getattr(miss, name):
            raise NmEvalError(f"{where}: {name}: is required")
    return miss


def ingest(capture: Capture, run_id: str, misses: Sequence[Gold]) -> Ingested:
    """Capture the run, and add each miss whose id is new to the case of its last round."""
    case_id = _green_case(capture.run(run_id))
    masked = [Gold.read(capture.history.mask.record(miss.to_json()), miss.id) for miss in misses]
    added = capture.writer.add_labels(case_id, masked)
    return Ingested(case_id, added, len(read_labels(capture.writer.corpus.cases / case_id)))


def _green_case(run: PipelineRun) -> str:
    last = run.answered_rounds[-1]
    findings = parse_findings(last.findings_json)
    if run.review and run.review.status != "completed":
        problem = f"the step is {run.review.status}, not completed"
    elif findings is None:
        problem = "the answer of its last round cannot be read"
    elif any(finding.blocks for finding in findings):
        problem = "its last round has a blocking finding"
    else:
        return run.case_id(last)
    raise NmEvalError(
        f"its review did not pass green: {problem}. "
        f"To label it anyway, edit labels.json of the case {run.case_id(last)}"
    )
