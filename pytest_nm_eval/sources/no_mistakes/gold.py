"""The gold of a captured case: what was decided about its round, and the labels in the home."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_nm_eval.corpus.brief import (
    REVIEW,
    Round,
    RoundFinding,
    parse_findings,
    read_review_rounds,
    read_round,
)
from pytest_nm_eval.corpus.layout import case_file
from pytest_nm_eval.corpus.reading import read_label_file, read_labels
from pytest_nm_eval.corpus.writing import CorpusWriter, has_completed, labels_json, labels_not_in
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json, write_json
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold, Kind, Wording
from pytest_nm_eval.sources.no_mistakes.ci_failures import CI_MISS
from pytest_nm_eval.sources.no_mistakes.home import PipelineRun, PipelineStep
from pytest_nm_eval.sources.no_mistakes.masking import Mask
from pytest_nm_eval.text import counted, one_line

USER_FIX = "recorded-user-fix"
USER_ADDED = "recorded-user-added"
AUTO_FIX_MERGED = "recorded-auto-fix-merged"
SHIPPED_UNFIXED = "recorded-shipped-unfixed"
POST_PR_MISS = "recorded-post-pr-miss"

# Sources of labels that are inferred from a merge alone, and removed if the merge is undone.
INFERRED = (AUTO_FIX_MERGED, SHIPPED_UNFIXED)
_RECORDED_FIELDS = {*Remark.model_fields, "kind", "source"}
# The similarity (0 to 100) at which findings are one issue, as each round rewords them.
_SAME_ISSUE = 65
# A miss may be pasted from a review, whose findings have keys that mean nothing in gold.
_DROPPED_KEYS = ("action", "review_scope", "user_instructions", "category", "requires_human_review")
# The home's labels as last seen, so that one that was removed here or there does not come back.
_SEEN = "original/imported-labels.json"
KINDS: dict[str, Kind] = {
    USER_FIX: "true-positive",
    USER_ADDED: "false-negative",
    AUTO_FIX_MERGED: "true-positive",
    SHIPPED_UNFIXED: "false-positive",
    POST_PR_MISS: "false-negative",
    CI_MISS: "false-negative",
}


def decision(step: PipelineStep, round_: Round) -> dict[str, Any]:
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


def recorded_gold(run: PipelineRun, round_: Round) -> list[Gold]:
    """The round's gold, in the order of no-mistakes, with each id labeled once."""
    gold, seen = [], set()
    for finding, source in _judged(run, round_):
        if finding.key not in seen and (finding.key or finding.description.strip()):
            gold.append(finding.as_gold(KINDS[source], source))
        if finding.key:
            seen.add(finding.key)
    misses = (miss for time, miss in run.ci_misses if _last_round_by(run, time) is round_)
    return gold + (labels_not_in(gold, misses) if not why_not_green(run, round_) else [])


def why_not_green(run: PipelineRun, round_: Round) -> str | None:
    """Why the round cannot be said to have let a bug through, if it cannot."""
    findings = parse_findings(round_.findings_json)
    if run.review.status != "completed":
        return f"the step is {run.review.status}, not completed"
    if findings is None:
        return "the answer of its last round cannot be read"
    return "its last round has a blocking finding" if any(f.blocks for f in findings) else None


def _last_round_by(run: PipelineRun, time: int) -> Round | None:
    """The last round up to `time`. Later rounds saw the repair, so could not find the bug."""
    return max(run.answered_rounds, key=lambda r: (r.created_at <= time, r.round), default=None)


def _action(step: PipelineStep, round_: Round) -> str:
    if round_.selected_ids():
        return "fix"
    if step.status == "skipped":
        return "skip"
    if step.status == "failed" and "aborted by user" in step.error:
        return "abort"
    if step.status == "completed" and any(finding.asks_user for finding in round_.raised()):
        return "approve"
    return "unknown"


def _judged(run: PipelineRun, round_: Round) -> Iterator[tuple[RoundFinding, str]]:
    chooser, merged = round_.selection_source.strip(), run.row.pr_state == "merged"
    if chooser == "user":
        yield from ((f, USER_FIX) for f in round_.selected() if f.source != "user")
    elif chooser == "auto_fix" and merged:
        yield from ((f, AUTO_FIX_MERGED) for f in round_.selected())
    yield from ((f, USER_ADDED) for f in round_.user_findings() if f.source == "user")
    if merged and (chooser or _action(run.review, round_) in ("fix", "skip", "approve")):
        selected = {selected_id.strip() for selected_id in round_.selected_ids()}
        later = [f for r in run.review_rounds if r.round > round_.round for f in r.selected()]
        for finding in round_.raised():
            is_left = finding.key and finding.key not in selected and finding.action != "no-op"
            # A finding that a later round fixed was not shipped, although no-mistakes says so.
            if is_left and not any(_same_issue(finding, fixed) for fixed in later):
                yield finding, SHIPPED_UNFIXED


def labels_by_a_person(folder: Path) -> list[Gold]:
    """A case's labels, less those that were inferred from a merge and not touched since."""
    recorded = read_round(folder)
    findings = [*recorded.raised(), *recorded.user_findings()]

    def is_inferred(label: Gold) -> bool:
        if label.source not in INFERRED or label.kind != KINDS[label.source]:
            return False
        same_id = [finding for finding in findings if finding.key == label.id.strip()]
        origins = [finding.as_gold(label.kind, label.source) for finding in same_id]
        return label in origins if origins else label.to_json().keys() <= _RECORDED_FIELDS

    return [label for label in read_labels(folder) if not is_inferred(label)]


def new_labels(present: Sequence[Gold], offered: Iterable[Gold]) -> list[Gold]:
    """The offered labels whose id is not there yet, and whose finding no one has judged here."""
    own = [label for label in present if label.source not in KINDS]
    wordings: list[Gold | Wording] = [*own, *(w for label in present for w in label.same_as)]
    judged = {(plain_path(wording.file), wording.description) for wording in wordings}
    unjudged = (one for one in offered if (plain_path(one.file), one.description) not in judged)
    return labels_not_in(present, unjudged)


def stored_labels(folder: Path, mask: Mask) -> list[Gold]:
    """The labels of a case in the home, masked, with those that a person excluded."""
    return list(map(mask.label, read_label_file(folder, "labels.json")))


def excluded_labels(folder: Path) -> list[Gold]:
    """The labels of our case that a person excluded in no-mistakes."""
    return [label for label in read_label_file(folder, _SEEN) if label.is_excluded]


def remember(folder: Path, case_id: str, stored: Sequence[Gold]) -> None:
    if stored and tuple(stored) != read_label_file(folder, _SEEN):
        write_json(case_file(folder, _SEEN), labels_json(stored, case_id))


def follow(
    writer: CorpusWriter, case_id: str, stored: Sequence[Gold], *, inferred: bool = True
) -> int:
    """Give a case the labels and rulings that are new in the home, and count them. Edits stay.

    Without `inferred`, those that follow from a merge alone are left for the caller to derive.
    """
    folder = writer.corpus.cases / case_id
    seen, present = read_label_file(folder, _SEEN), read_labels(folder)
    news = [label for label in stored if label not in seen]
    before = {_name(label): label for label in seen}
    rulings = {_name(label): label for label in news if label.adjudication}
    ruled = [_ruled(one, before.get(_name(one)), rulings.get(_name(one))) for one in present]
    wanted = (one for one in news if inferred or one.adjudication or one.source not in INFERRED)
    added = new_labels(ruled, (label for label in wanted if not label.is_excluded))
    if changes := len(added) + len(set(ruled) - set(present)):
        writer.write_labels(case_id, [label for label in ruled if not label.is_excluded] + added)
    remember(folder, case_id, stored)
    return changes


def _ruled(label: Gold, before: Gold | None, ruling: Gold | None) -> Gold:
    """The label under a new ruling, unless a person has decided its kind here."""
    given = before.kind if before and before.adjudication else KINDS.get(label.source)
    if ruling is None or (label != before and label.kind != given):
        return label
    return label.model_copy(update={"kind": ruling.kind, "adjudication": ruling.adjudication})


def _name(label: Gold) -> str:
    return label.id.strip() or f"{label.place} {label.description}"


def doubtful_gold(case: Case) -> list[str]:
    """Warnings about a captured case's gold; none for a case from elsewhere."""
    round_id = case.manifest.source_round_id
    reviews = read_review_rounds(case.folder) if round_id else []
    if (own := next((r for r in reviews if r.id == round_id), None)) is None:
        return []
    if own is not reviews[-1]:
        return list(fixed_later(case.folder))
    completed = has_completed(case.folder, REVIEW)
    return list(_unnoticed_approval(case.gold, own)) if completed else []


def fixed_later(folder: Path) -> Iterator[str]:
    """A warning for each false positive of no-mistakes that a later round fixed."""
    own = read_round(folder).round
    later = [round_ for round_ in read_review_rounds(folder) if round_.round > own]
    fixed = [(round_.round, finding) for round_ in later for finding in round_.selected()]
    for label in read_labels(folder):
        if label.source != SHIPPED_UNFIXED or label.is_true_issue or label.adjudication:
            continue
        if number := next((n for n, finding in fixed if _same_issue(label, finding)), None):
            yield (
                f"gold {one_line(label.id, 40)!r} is a false positive because it shipped unfixed, "
                f"but round {number} selected the same issue for fixing; "
                "`nm-eval relabel` takes such labels out of an imported corpus"
            )


def _same_issue(one: Gold | RoundFinding, other: RoundFinding) -> bool:
    from rapidfuzz import fuzz, utils

    texts = map(utils.default_process, (one.description, other.description))
    is_same_file = plain_path(one.file) == plain_path(other.file)
    return is_same_file and fuzz.token_set_ratio(*texts) >= _SAME_ISSUE


def _unnoticed_approval(gold: Sequence[Gold], last: Round) -> Iterator[str]:
    raised = last.raised()
    noticed = any(finding.asks_user for finding in raised)
    if noticed or last.selection_source.strip() or last.selected_ids():
        return
    known = {label.id.strip() for label in gold} | {label.description for label in gold}
    known |= {wording.description for label in gold for wording in label.same_as}
    left = [f for f in raised if f.blocks and f.action != "no-op"]
    if unjudged := [f for f in left if not {f.key or None, f.description} & known]:
        yield (
            f"the review was approved with {counted(len(unjudged), 'finding')} left unfixed, "
            "but no decision was recorded, so a merge gives no false-positive gold; "
            "replay it with recorded+original, then run `nm-eval adjudicate`"
        )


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
