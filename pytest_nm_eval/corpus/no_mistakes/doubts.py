"""Where the rules of no-mistakes are known to give gold that may be wrong."""

from collections.abc import Iterator, Sequence

from pytest_nm_eval.corpus.no_mistakes.findings import Raised
from pytest_nm_eval.corpus.no_mistakes.gold import SHIPPED_UNFIXED
from pytest_nm_eval.corpus.no_mistakes.rounds import REVIEW, Round, Step
from pytest_nm_eval.corpus.reading import optional_json
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.text import counted, one_line

# A reviewer words the same issue anew in each round. This is rapidfuzz's scale of 0 to 100.
_SAME_ISSUE = 65


def doubtful_gold(case: Case) -> list[str]:
    """Warnings about a captured case's gold; none for a case from elsewhere."""
    if not case.manifest.source_round_id:
        return []
    where = case.folder / "original"
    rounds = [
        Round.read(row, where / "rounds.json")
        for row in optional_json(case.folder, "original/rounds.json", list)
    ]
    steps = [
        Step.read(row, where / "steps.json")
        for row in optional_json(case.folder, "original/steps.json", list)
    ]
    reviews = [round_ for round_ in rounds if round_.step_name == REVIEW]
    own = next((r for r in reviews if r.id == case.manifest.source_round_id), None)
    if own is None:
        return []
    if later := [round_ for round_ in reviews if round_.round > own.round]:
        return list(_fixed_later(case.gold, later))
    completed = any(step.name == REVIEW and step.status == "completed" for step in steps)
    return list(_unnoticed_approval(case.gold, own)) if completed else []


def _fixed_later(gold: Sequence[Gold], later: Sequence[Round]) -> Iterator[str]:
    fixed = [(round_.round, finding) for round_ in later for finding in round_.selected()]
    for label in gold:
        if label.source != SHIPPED_UNFIXED or label.is_true_issue:
            continue
        if number := next((n for n, finding in fixed if _same_issue(label, finding)), None):
            yield (
                f"gold {one_line(label.id, 40)!r} is a false positive because it shipped unfixed, "
                f"but round {number} selected the same issue for fixing; if it is real, give it "
                'the kind "true-positive" and the source "adjudicated"'
            )


def _same_issue(label: Gold, finding: Raised) -> bool:
    from rapidfuzz import fuzz, utils

    return label.file == plain_path(finding.file) and (
        fuzz.token_set_ratio(
            label.description, finding.description, processor=utils.default_process
        )
        >= _SAME_ISSUE
    )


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
