"""One evaluation run, which may be resumed."""

from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.score import GraderVersion


class Run(Record):
    """What a run set out to do. `planned` gives the number of replays for each candidate."""

    id: str
    started_at: float
    # A judge's name, such as `hybrid:claude+opus@1a2b3c4d`, records the run's judge.
    graders: tuple[GraderVersion, ...]
    planned: dict[str, int]
    case_ids: tuple[str, ...]
    # Relative to the store, so that a project can move.
    corpus: str
    # The gate's baseline, also relative to the store; empty if there was none.
    baseline: str = ""
    # Equal for runs of the same cases, candidates and repeats.
    plan_id: str = ""
    # The ids of the earlier runs whose reviews this run reused.
    continues: tuple[str, ...] = ()
    # How the user narrowed the plan, such as `-k 'lang[go]'`.
    subset: str = ""
    # The prefix of its worktrees' paths, so that they can be removed after a crash.
    scratch: str = ""
