"""Opening a run: a new one, or the last of its plan taken up again."""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_nm_eval.model.case import Case, cohort_id
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.replay.replayer import Replay, name_of
from pytest_nm_eval.results.store import Store
from pytest_nm_eval.text import counted

_CHANGES = {
    "code_fingerprint": "case",
    "brief_fingerprint": "case",
    "prompt_fingerprint": "prompt",
    "command_fingerprint": "command",
}
_NAMES_SHOWN = 5


@dataclass
class Opening:
    """A run as it starts: its selected replays by name, and the reviews that it already has."""

    run: Run
    replays: Mapping[str, Replay]
    cases: Mapping[str, Sequence[Case]]
    cohorts: Mapping[str, str]
    earlier: list[Review] = field(default_factory=list)
    # An earlier run that this one finishes in its place.
    supersedes: Run | None = None
    notes: list[str] = field(default_factory=list)

    def stamped(self, review: Review) -> Review:
        """The review as a part of this run."""
        name = review.candidate
        return review.model_copy(
            update={
                "run_id": self.run.id,
                "cohort": self.cohorts[name],
                "planned": self.run.planned[name],
            }
        )

    def to_make(self) -> list[Replay]:
        """The replays that still need a review."""
        done = {name_of(review) for review in self.earlier if not review.failed}
        return [replay for name, replay in self.replays.items() if name not in done]


def new_opening(selected: Iterable[Replay], graders: Sequence[int | str]) -> Opening:
    """A new run of the selected replays. A candidate's cohort is what it will really review."""
    replays = {replay.name: replay for replay in selected if not replay.lacks_recording}
    cases: dict[str, dict[str, Case]] = defaultdict(dict)
    repeats = defaultdict(set)
    for replay in replays.values():
        cases[replay.entrant.name][replay.case.id] = replay.case
        repeats[replay.entrant.name].add(replay.repeat)
    now = time.time()
    run = Run(
        id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{uuid.uuid4().hex[:6]}",
        started_at=now,
        graders=tuple(graders),
        planned=Counter(replay.entrant.name for replay in replays.values()),
        case_ids=tuple(dict.fromkeys(replay.case.id for replay in replays.values())),
        corpus="",
        plan_id=fingerprint(*sorted(replays)),
    )
    return Opening(
        run,
        replays,
        cases={name: list(own.values()) for name, own in cases.items()},
        cohorts={name: cohort_id(own, len(repeats[name])) for name, own in cases.items()},
    )


def mention_unfinished(opening: Opening, store: Store) -> None:
    """Say so if resuming would save the user reviews."""
    run, reviews = _last_run(opening, store)
    if run and run in store.unfinished_runs() and not store.is_live(run.id):
        done = counted(sum(not review.failed for review in reviews), "review")
        opening.notes.append(
            f"an unfinished run ({run.id}) has {done} of this plan; none is reused "
            "without --nm-eval-resume"
        )


def resume(opening: Opening, store: Store) -> None:
    """Take over the reviews of the last run of this plan that still hold."""
    run, reviews = _last_run(opening, store)
    if run is None:
        opening.notes.append("nothing to resume: no earlier run has this plan, so all of it runs")
        return
    store.hold(run.id)
    changed = defaultdict(list)
    for review in reviews:
        fresh = opening.replays[name_of(review)].new_review()
        differing = (
            w for key, w in _CHANGES.items() if getattr(review, key) != getattr(fresh, key)
        )
        if what := next(differing, None):
            changed[what].append(review)
        else:
            opening.earlier.append(review)
    if not changed and run.plan_id == opening.run.plan_id:
        opening.run = opening.run.model_copy(update={"id": run.id, "started_at": run.started_at})
    else:
        # What no longer holds stays with the old run, so that the two are never mixed.
        opening.supersedes = run
        opening.earlier = [opening.stamped(review.moved()) for review in opening.earlier]
    reused = counted(len(opening.replays) - len(opening.to_make()), "review")
    opening.notes.append(f"resuming run {run.id}: {reused} reused")
    opening.notes += [_not_reused(what, stale) for what, stale in changed.items()]


def _last_run(opening: Opening, store: Store) -> tuple[Run | None, list[Review]]:
    """The newest run with this plan, or an unfinished one with a part of it, and its reviews.

    A run that completed nothing does not hide an older one: the user may have stopped it on
    reading that the older one could be resumed.
    """
    unfinished = {run.id for run in store.unfinished_runs()}
    fruitless: tuple[Run | None, list[Review]] = None, []
    for run in reversed(store.runs()):
        same = run.plan_id == opening.run.plan_id
        if not (same or (run.id in unfinished and _is_part_of(run, opening.run))):
            continue
        reviews = store.reviews(run.id)
        if not all(name_of(review) in opening.replays for review in reviews):
            continue
        if not all(review.failed for review in reviews):
            hidden = fruitless[0] is not None and run.id not in unfinished
            return fruitless if hidden else (run, reviews)
        if same and fruitless[0] is None:
            fruitless = run, reviews
    return fruitless


def _is_part_of(part: Run, whole: Run) -> bool:
    fits = all(count <= whole.planned.get(name, 0) for name, count in part.planned.items())
    return bool(part.plan_id) and fits and set(part.case_ids) <= set(whole.case_ids)


def _not_reused(what: str, stale: Sequence[Review]) -> str:
    names = sorted({review.case_id if what == "case" else review.candidate for review in stale})
    shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
    return f"{counted(len(stale), 'review')} not reused: the {what} has changed ({shown})"
