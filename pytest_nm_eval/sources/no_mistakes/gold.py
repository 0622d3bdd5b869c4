"""The gold of a captured case: what was decided about its round, and the labels in the home."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from pytest_nm_eval.corpus.brief import REVIEW, Round, RoundFinding, read_review_rounds, read_round
from pytest_nm_eval.corpus.reading import read_label_file, read_labels
from pytest_nm_eval.corpus.writing import has_completed, labels_not_in, write_labels
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.messages import NmEvalError, counted, one_line
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.issue import SEVERITIES, Gold, Kind, Remark, Wording, plain_path
from pytest_nm_eval.sources.no_mistakes.home import PipelineRun

# The `source` of each label that no-mistakes makes, and the kind that it gives that label.
_USER_FIX = "recorded-user-fix"
_USER_ADDED = "recorded-user-added"
_AUTO_FIX_MERGED = "recorded-auto-fix-merged"
_SHIPPED_UNFIXED = "recorded-shipped-unfixed"
_POST_PR_MISS = "recorded-post-pr-miss"
_CI_MISS = "recorded-ci-false-negative"
_KINDS: dict[str, Kind] = {
    _USER_FIX: "true-positive",
    _USER_ADDED: "false-negative",
    _AUTO_FIX_MERGED: "true-positive",
    _SHIPPED_UNFIXED: "false-positive",
    _POST_PR_MISS: "false-negative",
    _CI_MISS: "false-negative",
}
# The CI failures that count. No review could find a provider's outage or a merge conflict.
_DEFECTS = ("ci-check", "ci-review-bot")
# The similarity (0 to 100) at which findings are one issue, as each round rewords them.
_SAME_ISSUE = 65
# A miss may be pasted from a review, whose findings have keys that mean nothing in gold.
_DROPPED_KEYS = ("action", "review_scope", "user_instructions", "category", "requires_human_review")
# The home's labels as last seen, so that one that was removed here does not come back.
_SEEN = "original/imported-labels.json"


def recorded_gold(run: PipelineRun, round_: Round) -> list[Gold]:
    """The round's gold, in the order of no-mistakes, with each id labeled once."""
    gold: list[Gold] = []
    for finding, source in _decided_findings(run, round_):
        is_labeled = finding.key and any(finding.key == label.id.strip() for label in gold)
        if not is_labeled and (finding.key or finding.description.strip()):
            gold.append(finding.as_gold(_KINDS[source], source))
    misses = () if run.why_not_green(round_) else _fixed_ci_failures(run, round_)
    return gold + labels_not_in(gold, misses)


def _decided_findings(run: PipelineRun, round_: Round) -> Iterator[tuple[RoundFinding, str]]:
    """Each finding that becomes a label, with that label's source."""
    chooser, merged = round_.selection_source.strip(), run.pr_state == "merged"
    if chooser == "user":
        yield from ((f, _USER_FIX) for f in round_.selected() if f.source != "user")
    elif chooser == "auto_fix" and merged:
        yield from ((f, _AUTO_FIX_MERGED) for f in round_.selected())
    yield from ((f, _USER_ADDED) for f in round_.user_findings() if f.source == "user")
    if merged and (chooser or run.action_taken(round_) in ("fix", "skip", "approve")):
        selected = {selected_id.strip() for selected_id in round_.selected_ids()}
        for finding in round_.raised():
            is_left = finding.key and finding.key not in selected and finding.action != "no-op"
            if is_left and not _is_fixed_later(finding, round_, run.rounds_of(REVIEW)):
                yield finding, _SHIPPED_UNFIXED


def _is_fixed_later(issue: Gold | RoundFinding, own: Round, reviews: Sequence[Round]) -> bool:
    """Whether a later round fixed the issue. no-mistakes overlooks that, and calls it false."""
    from rapidfuzz import fuzz, utils

    fixed = (finding for r in reviews if r.round > own.round for finding in r.selected())
    texts = (f.description for f in fixed if plain_path(f.file) == plain_path(issue.file))
    tidy = utils.default_process
    return any(fuzz.token_set_ratio(tidy(issue.description), tidy(t)) >= _SAME_ISSUE for t in texts)


def _fixed_ci_failures(run: PipelineRun, round_: Round) -> Iterator[Gold]:
    """A miss for each defect that CI found after this review round, and that the run fixed."""
    step = run.step("ci")
    passed = run.status == step.status == "completed" and run.ci_ready_at
    if not passed or run.ci_ready_no_ci or step.override_reason:
        return
    for failed, repair in pairwise(run.rounds_of("ci")):
        # Only the last review before the failure missed it, since later ones saw the repair.
        earlier = [r for r in run.answered_rounds if r.created_at <= failed.created_at]
        is_missed = [round_] == (earlier or run.answered_rounds)[-1:]
        is_repaired = repair.follows_a_fix and repair.repair_published
        if is_missed and is_repaired and failed.selection_source in ("auto_fix", "user"):
            yield from (_ci_miss(f) for f in failed.selected() if f.category in _DEFECTS)


def _ci_miss(finding: RoundFinding) -> Gold:
    miss = finding.as_gold(_KINDS[_CI_MISS], _CI_MISS)
    parts = (finding.category, finding.check_id, finding.check, finding.file, str(finding.line))
    identity = "\0".join(part.strip() for part in (*parts, finding.description))
    # The id that no-mistakes gives it, so that a capture and an import make one label of it.
    name = f"ci-fn-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    severity = miss.severity if miss.severity in SEVERITIES else "error"
    return miss.model_copy(update={"id": name, "severity": severity, "action": ""})


def is_inferred(label: Gold) -> bool:
    """Whether the label follows from a merge alone, so that it goes if the merge is undone."""
    return label.source in (_AUTO_FIX_MERGED, _SHIPPED_UNFIXED) and not label.adjudication


def labels_by_a_person(folder: Path, gold: Iterable[Gold]) -> list[Gold]:
    """These labels of the case in `folder`, less those that are inferred and were never edited."""
    recorded = read_round(folder)
    findings = [*recorded.raised(), *recorded.user_findings()]

    def is_unedited(label: Gold) -> bool:
        kind, same_id = _KINDS[label.source], [f for f in findings if f.key == label.id.strip()]
        as_made = [finding.as_gold(kind, label.source) for finding in same_id]
        # If the round lacks the finding, only a changed kind or an added key shows an edit.
        bare = Gold(**label.model_dump(include={*Remark.model_fields, "source"}), kind=kind)
        return label in (as_made or [bare])

    return [label for label in gold if not (is_inferred(label) and is_unedited(label))]


def update_gold(folder: Path, theirs: Sequence[Gold], recorded: list[Gold] | None) -> int:
    """Bring a case's labels up to date, and count those that changed. A person's edits stay.

    `theirs` are the case's labels in the home. `recorded` is the gold that follows from its run,
    and replaces the inferred labels; with None, those of the home are taken instead.
    """
    present, seen = read_labels(folder), read_label_file(folder, _SEEN)
    offered = [label for label in theirs if label not in seen]
    before = {_name(label): label for label in seen}
    rulings = {_name(label): label for label in offered if label.adjudication}
    gold = [_ruled(one, before.get(_name(one)), rulings.get(_name(one))) for one in present]
    if recorded is not None:
        gold = labels_by_a_person(folder, dict.fromkeys(gold))
        offered = [*(label for label in offered if not is_inferred(label)), *recorded]
    excluded = [label for label in theirs or seen if label.is_excluded]
    gold += _new_labels(gold + excluded, offered)
    gold = [label for label in gold if not label.is_excluded]
    old, new = Counter(present), Counter(gold)
    if old != new:
        write_labels(folder, gold)
    if theirs and tuple(theirs) != seen:
        write_labels(folder, theirs, _SEEN)
    return len({_name(label) for label in (old - new) + (new - old)})


def _name(label: Gold) -> str:
    return label.id.strip() or f"{label.place} {label.description}"


def _ruled(label: Gold, before: Gold | None, ruling: Gold | None) -> Gold:
    """The label under a new ruling in the home, unless a person has decided its kind here."""
    given = before.kind if before and before.adjudication else _KINDS.get(label.source)
    if ruling is None or (label != before and label.kind != given):
        return label
    return label.model_copy(update={"kind": ruling.kind, "adjudication": ruling.adjudication})


def _new_labels(present: Sequence[Gold], offered: Iterable[Gold]) -> list[Gold]:
    """The offered labels whose id is not there yet, and whose finding no one has judged here."""
    own = [label for label in present if label.source not in _KINDS]
    wordings: list[Gold | Wording] = [*own, *(w for label in present for w in label.same_as)]
    judged = {(plain_path(wording.file), wording.description) for wording in wordings}
    unjudged = (one for one in offered if (plain_path(one.file), one.description) not in judged)
    return labels_not_in(present, unjudged)


def fixed_later(folder: Path) -> Iterator[str]:
    """A warning for each label that no-mistakes calls false although a later round fixed it."""
    for label in read_labels(folder):
        if label.source != _SHIPPED_UNFIXED or label.is_true_issue or label.adjudication:
            continue
        if _is_fixed_later(label, read_round(folder), read_review_rounds(folder)):
            yield (
                f"gold {one_line(label.id, 40)!r} is a false positive, but a later round fixed the "
                "same issue; `nm-eval relabel` takes such labels out of an imported corpus"
            )


def doubtful_gold(case: Case) -> Iterator[str]:
    """Warnings about a captured case's gold; none for a case from elsewhere."""
    round_id = case.manifest.source_round_id
    if not (reviews := read_review_rounds(case.folder) if round_id else []):
        return
    yield from fixed_later(case.folder)
    last = reviews[-1]
    asks_user = any(finding.asks_user for finding in last.raised())
    is_decided = asks_user or last.selection_source.strip() or last.selected_ids()
    if last.id != round_id or is_decided or not has_completed(case.folder, REVIEW):
        return
    known = {text for label in case.gold for text in (label.id.strip(), label.description)}
    known |= {wording.description for label in case.gold for wording in label.same_as}
    left = [f for f in last.raised() if f.blocks and f.action != "no-op"]
    if unjudged := [f for f in left if not {f.key or None, f.description} & known]:
        yield (
            f"the review was approved with {counted(len(unjudged), 'finding')} left unfixed, "
            "but no decision was recorded, so a merge gives no false-positive gold; "
            "replay it with recorded+original, then run `nm-eval adjudicate`"
        )


def parse_miss(text: str, where: object) -> Gold:
    """The label for a miss that is given as JSON."""
    data = parse_json(text.removeprefix("\ufeff"), where)
    fields = {
        key.strip().lower(): value.strip() if isinstance(value, str) else value
        for key, value in (data.items() if isinstance(data, dict) else ())
        if key.strip().lower() not in _DROPPED_KEYS
    }
    fields |= {"kind": _KINDS[_POST_PR_MISS], "source": _POST_PR_MISS}
    miss = Gold.read({**fields, "severity": fields.get("severity") or "error"}, where)
    if not (miss.id and miss.description):
        raise NmEvalError(f'{where}: should be an object with an "id" and a "description"')
    return miss
