"""What was decided about a review round, and the gold that no-mistakes takes from that."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_nm_eval.corpus.no_mistakes.findings import Raised
from pytest_nm_eval.corpus.no_mistakes.rounds import Round, Step
from pytest_nm_eval.corpus.reading import optional_json, read_labels
from pytest_nm_eval.model.finding import Remark
from pytest_nm_eval.model.gold import Gold, Kind

USER_FIX = "recorded-user-fix"
USER_ADDED = "recorded-user-added"
AUTO_FIX_MERGED = "recorded-auto-fix-merged"
SHIPPED_UNFIXED = "recorded-shipped-unfixed"
POST_PR_MISS = "recorded-post-pr-miss"

# These follow from a merge alone, and go when it is undone.
INFERRED = (AUTO_FIX_MERGED, SHIPPED_UNFIXED)
_RECORDED_FIELDS = {*Remark.model_fields, "kind", "source"}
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


def labels_by_a_person(folder: Path) -> list[Gold]:
    """A case's labels, less those that were inferred from a merge and not touched since."""
    where = "original/round.json"
    recorded = Round.read(optional_json(folder, where, dict), folder / where)
    findings = [*recorded.raised(), *recorded.user_findings()]

    def is_inferred(label: Gold) -> bool:
        if label.source not in INFERRED or label.kind != KINDS[label.source]:
            return False
        origins = [
            f.as_gold(label.kind, label.source) for f in findings if f.key == label.id.strip()
        ]
        return label in origins if origins else label.to_json().keys() <= _RECORDED_FIELDS

    return [label for label in read_labels(folder) if not is_inferred(label)]
