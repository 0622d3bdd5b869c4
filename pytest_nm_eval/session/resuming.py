"""The state that a run starts from: its plan, and the reviews that it reuses on resuming."""

import re
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_nm_eval.analysis.grouping import is_complete_run
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.replay import Replay, name_of
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.case import Case, cohort_id, same_brief
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.parsers.answer import read_answer
from pytest_nm_eval.store.sqlite import Store
from pytest_nm_eval.text import counted

NOTHING_TO_RESUME = "nothing to resume: no earlier run has this plan, so all of it runs"

_CHANGES = {
    "code_fingerprint": "case",
    "prompt_fingerprint": "prompt",
    "command_fingerprint": "command",
    "setup_fingerprint": "set-up",
}
_NAMES_SHOWN = 5
# In a version 1 store, only the error's text shows that an answer could not be read.
_UNREAD = re.compile(r"(finding \d+ of )?the answer\b")
# A stored output that is longer than this may have lost its start.
_WHOLE_TAIL = 1_900


@dataclass
class RunState:
    """A run as it starts: its selected replays by name, and the reviews that it already has."""

    run: Run
    replays: Mapping[str, Replay]
    cases: Mapping[str, Sequence[Case]]
    cohorts: Mapping[str, str]
    # For each candidate, the selected replays that are skipped for lack of a recorded review.
    unrecorded: Counter[str]
    # The names of the replays that have an item: fewer than all in a retry of what failed.
    due: set[str] = field(default_factory=set)
    earlier: list[Review] = field(default_factory=list)
    # What the judges of those reviews cost.
    charges: list[ModelCall] = field(default_factory=list)
    # By name, the transcripts of the failed ones whose answer can now be read.
    readable: dict[str, Transcript] = field(default_factory=dict)
    # An earlier run whose whole plan this one takes over.
    finishes_run: str | None = None
    # Whether it takes all that run's reviews too, leaving nothing there to resume.
    takes_all_its_reviews: bool = False
    notes: list[str] = field(default_factory=list)

    def in_this_run(self, review: Review) -> Review:
        """The review with this run's id and plan."""
        name = review.candidate
        return review.model_copy(
            update={
                "run_id": self.run.id,
                "finishes_run": self.finishes_run,
                "cohort": self.cohorts[name],
                "subset": self.run.subset,
                "planned": self.run.planned[name],
            }
        )

    def is_as_planned(self, review: Review) -> bool:
        """False for a review during which its case or its reviewer was edited."""
        return _what_changed(review, self.replays[name_of(review)]) is None

    def to_make(self) -> list[Replay]:
        """The replays that this run's items will have to pay for."""
        return [replay for replay in self.missing() if replay.name in self.due]

    def missing(self) -> list[Replay]:
        """The replays that still need a review."""
        done = {name_of(review) for review in self.earlier if not review.failed}
        done.update(self.readable)
        return [replay for name, replay in self.replays.items() if name not in done]


def new_state(
    selected: Sequence[Replay], graders: Sequence[int | str], subset: str = ""
) -> RunState:
    """A new run of the selected replays. A candidate's cohort is what it will really review."""
    replays = {replay.name: replay for replay in selected if not replay.lacks_recording}
    cases: dict[str, dict[str, Case]] = defaultdict(dict)
    repeats = defaultdict(set)
    for replay in replays.values():
        cases[replay.ready.name][replay.case.id] = replay.case
        repeats[replay.ready.name].add(replay.repeat)
    now = time.time()
    run = Run(
        id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{uuid.uuid4().hex[:6]}",
        started_at=now,
        graders=tuple(graders),
        planned=Counter(replay.ready.name for replay in replays.values()),
        case_ids=tuple(dict.fromkeys(replay.case.id for replay in replays.values())),
        corpus="",
        plan_id=fingerprint(*sorted(replays)),
        subset=subset,
    )
    return RunState(
        run,
        replays,
        cases={name: list(own.values()) for name, own in cases.items()},
        cohorts={name: cohort_id(own, len(repeats[name])) for name, own in cases.items()},
        unrecorded=Counter(replay.ready.name for replay in selected if replay.lacks_recording),
    )


@dataclass
class _EarlierRun:
    """An earlier run, with those of its reviews that this plan calls for."""

    run: Run
    is_finished: bool
    count: int
    reusable: list[Review] = field(default_factory=list)
    # Those that cannot be reused, by what has changed since.
    stale: dict[str, list[Review]] = field(default_factory=lambda: defaultdict(list))

    @property
    def completed(self) -> int:
        return sum(not review.failed for review in self.reusable)


def mention_unfinished(state: RunState, store: Store) -> None:
    """Say so if there is a run to resume."""
    for source in _earlier_runs(state, store)[:1]:
        if not source.is_finished and not store.is_live(source.run.id):
            state.notes.append(
                f"an unfinished run ({source.run.id}) has {counted(source.completed, 'review')} "
                "of this plan; none is reused without --nm-eval-resume"
            )


def resume(state: RunState, store: Store) -> None:
    """Continue the earlier run that has most of the plan, and add the reviews of other runs."""
    sources = _earlier_runs(state, store)
    if not sources:
        state.notes.append(NOTHING_TO_RESUME)
        return
    best, *others = sources
    store.hold(best.run.id)
    others = [source for source in others if not store.is_live(source.run.id)]
    _continue(state, best)
    taken: dict[str, Review] = {}
    for source in (best, *others):
        new = [r for r in source.reusable if source is best or not r.failed]
        new = [review for review in new if name_of(review) not in taken]
        moves = source.run.id != state.run.id
        taken |= {name_of(r): state.in_this_run(r.moved()) if moves else r for r in new}
        if moves and new:
            continues = (*state.run.continues, source.run.id)
            state.run = state.run.model_copy(update={"continues": continues})
    state.earlier = list(taken.values())
    state.charges = store.charges({state.run.id, *state.run.continues})
    for review in state.earlier:
        if review.failed and (transcript := _now_readable(review, store)):
            state.readable[name_of(review)] = transcript
    reused = counted(len(state.replays) - len(state.missing()), "review")
    state.notes.append(f"resuming run {best.run.id}: {reused} reused")
    state.notes += [_not_reused(what, stale) for what, stale in best.stale.items()]
    if not state.missing():
        state.notes.append(
            "no review is made: all figures come from earlier reviews; for new ones, leave out "
            "--nm-eval-resume, or name the files that a command reads with --nm-eval-input"
        )


def _now_readable(review: Review, store: Store) -> Transcript | None:
    """The transcript of a review whose answer could not be read then, but can be now."""
    transcript = store.transcript(review) if review.is_unread else None
    tail = review.output_tail or ""
    if not review.is_unread and review.command_fingerprint and _UNREAD.match(review.error or ""):
        transcript = Transcript(answer=tail) if len(tail) < _WHOLE_TAIL else None
    with suppress(NmEvalError):
        if transcript:
            read_answer(transcript.answer)
            return transcript
    return None


def _continue(state: RunState, source: _EarlierRun) -> None:
    """Keep that run's id if nothing has changed. Otherwise its stale reviews stay behind in it."""
    run, ours = source.run, state.run
    if run.plan_id == ours.plan_id and not source.stale:
        graders = tuple(dict.fromkeys((*ours.graders, *run.graders)))
        state.run = run.model_copy(update={"graders": graders, "subset": ours.subset})
    elif set(run.case_ids) <= set(ours.case_ids) and all(
        count <= ours.planned.get(name, count) for name, count in run.planned.items()
    ):
        state.finishes_run = run.id
        state.takes_all_its_reviews = len(source.reusable) == source.count


def _earlier_runs(state: RunState, store: Store) -> list[_EarlierRun]:
    """The runs to draw on: the one with most to reuse first and, among equals, the newest."""
    return sorted(_newest_first(state, store), key=lambda source: -source.completed)


def _newest_first(state: RunState, store: Store) -> Iterator[_EarlierRun]:
    """The last run of this plan, and unfinished runs that share some of it.

    It looks back only to the plan's last complete run. Anything older is another measurement,
    such as last night's with one failure, and must not replace this one.
    """
    unfinished = {run.id for run in store.unfinished_runs()}
    has_newer_attempt = False
    for run in reversed(store.runs()):
        same = run.plan_id == state.run.plan_id
        if not (same or (run.plan_id and unfinished.intersection((run.id, *run.continues)))):
            continue
        reviews = store.reviews(run.id)
        source = _EarlierRun(run, run.id not in unfinished, len(reviews))
        for review in reviews:
            if replay := state.replays.get(name_of(review)):
                what = _what_changed(review, replay)
                (source.stale[what] if what else source.reusable).append(review)
        is_complete = same and is_complete_run(run, reviews)
        if is_complete and has_newer_attempt:
            return
        if same or source.completed:
            yield source
        if is_complete:
            return
        has_newer_attempt |= same


def _what_changed(review: Review, replay: Replay) -> str | None:
    fresh = replay.new_review()
    if not same_brief(review.brief_fingerprint, fresh.brief_fingerprint):
        return "case"
    changed = (
        what for key, what in _CHANGES.items() if getattr(review, key) != getattr(fresh, key)
    )
    return next(changed, None)


def _not_reused(what: str, stale: Sequence[Review]) -> str:
    names = sorted({review.case_id if what == "case" else review.candidate for review in stale})
    shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
    return f"{counted(len(stale), 'review')} not reused: the {what} has changed ({shown})"
