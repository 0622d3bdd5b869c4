"""What was decided about a review round, and the gold that no-mistakes takes from that."""

from collections.abc import Iterator
from typing import Any

from pytest_nm_eval.corpus.sources.no_mistakes.findings import Raised
from pytest_nm_eval.corpus.sources.no_mistakes.rounds import Round, Step
from pytest_nm_eval.model.gold import Gold, Kind

USER_FIX = "recorded-user-fix"
USER_ADDED = "recorded-user-added"
AUTO_FIX_MERGED = "recorded-auto-fix-merged"
SHIPPED_UNFIXED = "recorded-shipped-unfixed"
POST_PR_MISS = "recorded-post-pr-miss"

# These follow from a merge alone, and go when it is undone.
INFERRED = (AUTO_FIX_MERGED, SHIPPED_UNFIXED)
KINDS: dict[str, Kind] = {
    USER_FIX: "true-positive",
    USER_ADDED: "false-negative",
    AUTO_FIX_MERGED: "true-positive",
    SHIPPED_UNFIXED: "false-positive",
    POST_PR_MISS: "false-negative",
}


def decision(step: Step, round_: Round) -> dict[str, Any]:
    """The content of `original/decision.json`."""
    selection = {
        "selection_source": round_.selection_source,
        "selected_finding_ids": round_.selected_ids(),
    }
    return {
        "action": _action(step, round_),
        **{key: value for key, value in selection.items() if value},
        "has_user_findings": bool(round_.user_findings_json.strip()),
    }


def recorded_gold(step: Step, round_: Round, pr_state: str) -> list[Gold]:
    """The round's gold, in the order of no-mistakes, with each id labeled once."""
    gold, seen = [], set()
    for finding, source in _judged(step, round_, merged=pr_state == "merged"):
        if finding.key not in seen and (finding.key or finding.description.strip()):
            gold.append(finding.as_gold(KINDS[source], source))
        if finding.key:
            seen.add(finding.key)
    return gold


def _action(step: Step, round_: Round) -> str:
    if round_.selected_ids():
        return "fix"
    if step.status == "skipped":
        return "skip"
    if step.status == "failed" and "aborted by user" in step.error:
        return "abort"
    if step.status == "completed" and any(finding.asks_user for finding in round_.raised()):
        return "approve"
    return "unknown"


def _judged(step: Step, round_: Round, *, merged: bool) -> Iterator[tuple[Raised, str]]:
    chooser = round_.selection_source.strip()
    if chooser == "user":
        yield from ((f, USER_FIX) for f in round_.selected() if f.source != "user")
    elif chooser == "auto_fix" and merged:
        yield from ((f, AUTO_FIX_MERGED) for f in round_.selected())
    yield from ((f, USER_ADDED) for f in round_.user_findings() if f.source == "user")
    if merged and (chooser or _action(step, round_) in ("fix", "skip", "approve")):
        selected = {selected_id.strip() for selected_id in round_.selected_ids()}
        for finding in round_.raised():
            if finding.key and finding.key not in selected and finding.action != "no-op":
                yield finding, SHIPPED_UNFIXED
