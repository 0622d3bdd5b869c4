"""The CI failures that a run fixed, which no-mistakes counts as misses of its review."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from pytest_nm_eval.corpus.brief import FIX_TRIGGERS, Round, RoundFinding
from pytest_nm_eval.model.finding import SEVERITIES
from pytest_nm_eval.model.gold import Gold

CI_MISS = "recorded-ci-false-negative"
# The CI failures that count. No review could find a provider's outage or a merge conflict.
_DEFECTS = ("ci-check", "ci-review-bot")

Row = Mapping[str, Any]


def fixed_failures(run: Row, step: Row, rounds: Sequence[Row]) -> Iterator[tuple[int, Gold]]:
    """Each fixed failure as (time reported, label). Label ids need the rows unmasked."""
    passed = run["status"] == step["status"] == "completed" and run.get("ci_ready_at")
    if not passed or run.get("ci_ready_no_ci") or (step.get("override_reason") or "").strip():
        return
    for row, repair in pairwise(rounds):
        failed = Round.read(row, f"the CI round {row['id']}")
        was_repaired = repair["trigger_type"] in FIX_TRIGGERS and repair.get("repair_published", 1)
        if was_repaired and failed.selection_source in ("auto_fix", "user"):
            defects = (finding for finding in failed.selected() if finding.category in _DEFECTS)
            yield from ((failed.created_at, _as_miss(finding)) for finding in defects)


def _as_miss(finding: RoundFinding) -> Gold:
    miss = finding.as_gold("false-negative", CI_MISS)
    parts = (finding.category, finding.check_id, finding.check, finding.file, str(finding.line))
    identity = "\0".join(part.strip() for part in (*parts, finding.description))
    # The id that no-mistakes gives it, so that a capture and an import make one label of it.
    name = f"ci-fn-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    severity = miss.severity if miss.severity in SEVERITIES else "error"
    return miss.model_copy(update={"id": name, "severity": severity, "action": ""})
