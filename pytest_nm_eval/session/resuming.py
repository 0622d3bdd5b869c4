"""The state that a run starts from: its plan, and the reviews that it reuses on resuming."""

import re
import time
import uuid
from collections import Counter, defaultdict
from contextlib import suppress

from pytest_nm_eval.analysis.grouping import is_complete_run
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.replay import Replay, name_of
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.case import Case, cohort_id, same_brief
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.model.review import Review, Run, Transcript
from pytest_nm_eval.parsers.answer import read_answer
from pytest_nm_eval.session.plan import Plan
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
# An `output_tail` of this length or more may be truncated, so it is not parsed again.
_WHOLE_TAIL = 1_900


class Selection(Record):
    """Which of the plan's reviews a run is about, by name."""

    # The reviews that the user chose.
    chosen: tuple[str, ...]
    # The reviews that have a pytest item, by item id. Fewer than `chosen` when retrying failures.
    items: dict[str, str]
    # The pytest options by which the user chose, such as `-k`.
    filters: tuple[str, ...] = ()


class RunState:
    """A run as it starts: its selected replays by name, and the reviews that it already has."""

    def __init__(self, plan: Plan, selection: Selection) -> None:
        chosen = [plan.replays[name] for name in selection.chosen]
        self.replays = {replay.name: replay for replay in chosen if not replay.lacks_recording}
        # For each candidate, the selected replays that are skipped for lack of a recorded review.
        self.unrecorded = Counter(replay.ready.name for replay in chosen if replay.lacks_recording)
        self.due = set(selection.items.values())
        # For each candidate, the cases that it will really review, by id.
        self.cases = defaultdict[str, dict[str, Case]](dict)
        repeats = defaultdict(set)
        for replay in self.replays.values():
            self.cases[replay.ready.name][replay.case.id] = replay.case
            repeats[replay.ready.name].add(replay.repeat)
        self._cohorts = {n: cohort_id(own, len(repeats[n])) for n, own in self.cases.items()}
        now = time.time()
        self.run = Run(
            id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{uuid.uuid4().hex[:6]}",
            started_at=now,
            graders=tuple(grader.version for grader in plan.graders),
            planned=Counter(replay.ready.name for replay in self.replays.values()),
            case_ids=tuple(dict.fromkeys(replay.case.id for replay in self.replays.values())),
            corpus="",
            plan_id=fingerprint(*sorted(self.replays)),
            subset=_subset(plan, selection),
        )
        self.notes = [*plan.grader_choice.notes, *plan.registry.warnings]
        # The reviews that are taken from earlier runs, and what their judges cost.
        self.earlier: list[Review] = []
        self.charges: list[ModelCall] = []
        # By name, the transcripts of failed reviews whose answer can now be parsed.
        self.readable: dict[str, Transcript] = {}
        # An earlier run whose whole plan this one takes over.
        self.finishes_run: str | None = None
        # Whether this run reuses every review of `finishes_run`, leaving nothing there to resume.
        self.takes_all_its_reviews = False

    def in_this_run(self, review: Review) -> Review:
        """The review with this run's id and plan."""
        update = {
            "run_id": self.run.id,
            "finishes_run": self.finishes_run,
            "cohort": self._cohorts[review.candidate],
            "subset": self.run.subset,
            "planned": self.run.planned[review.candidate],
        }
        return review.model_copy(update=update)

    def what_changed(self, review: Review) -> str | None:
        """What the review was made with that differs from the plan's, such as "prompt"."""
        fresh = self.replays[name_of(review)].new_review()
        if not same_brief(review.brief_fingerprint, fresh.brief_fingerprint):
            return "case"
        changed = (key for key in _CHANGES if getattr(review, key) != getattr(fresh, key))
        return next(map(_CHANGES.get, changed), None)

    def to_make(self) -> list[Replay]:
        """The replays that this run's items will have to pay for."""
        return [replay for replay in self.missing() if replay.name in self.due]

    def missing(self) -> list[Replay]:
        """The replays that still need a review."""
        done = {name_of(review) for review in self.earlier if not review.failed}
        done.update(self.readable)
        return [replay for name, replay in self.replays.items() if name not in done]


def _subset(plan: Plan, selection: Selection) -> str:
    """In words, how the run was narrowed to a part of the corpus; empty if it was not."""
    settings = plan.settings
    ways = [f"the set {settings.cases}"] if settings.cases != "all" else []
    if settings.names:
        ways.append(counted(len(settings.names), "path"))
    if len(selection.chosen) < len(plan.replays):
        ways += selection.filters or ["a plugin's choice of items"]
    return " and ".join(ways)


class _EarlierRun:
    """An earlier run, with those of its reviews that this plan calls for."""

    def __init__(self, run: Run, reviews: list[Review], state: RunState, *, finished: bool) -> None:
        self.run, self.reviews, self.finished = run, reviews, finished
        # The reviews that cannot be reused, grouped by what has changed since.
        self.stale = defaultdict[str | None, list[Review]](list)
        for review in reviews:
            if name_of(review) in state.replays:
                self.stale[state.what_changed(review)].append(review)
        self.reusable = self.stale.pop(None, [])
        self.completed = sum(not review.failed for review in self.reusable)


def mention_unfinished(state: RunState, store: Store) -> None:
    """Say so if there is a run to resume."""
    for source in _earlier_runs(state, store)[:1]:
        if not source.finished and not store.is_live(source.run.id):
            state.notes.append(
                f"an unfinished run ({source.run.id}) has {counted(source.completed, 'review')} "
                "of this plan; none is reused without --nm-eval-resume"
            )


def resume(state: RunState, store: Store) -> None:
    """Continue the earlier run that has most of the plan, and add the reviews of other runs."""
    if not (sources := _earlier_runs(state, store)):
        state.notes.append(NOTHING_TO_RESUME)
        return
    best, *others = sources
    store.hold(best.run.id)
    _continue(state, best)
    taken: dict[str, Review] = {}
    for source in (best, *(other for other in others if not store.is_live(other.run.id))):
        new = [r for r in source.reusable if source is best or not r.failed]
        new = [review for review in new if name_of(review) not in taken]
        if new and source.run.id != state.run.id:
            new = [state.in_this_run(review.moved()) for review in new]
            continues = (*state.run.continues, source.run.id)
            state.run = state.run.model_copy(update={"continues": continues})
        taken |= {name_of(review): review for review in new}
    state.earlier = list(taken.values())
    state.charges = store.charges({state.run.id, *state.run.continues})
    for name, review in taken.items():
        if review.failed and (transcript := _now_readable(review, store)):
            state.readable[name] = transcript
    reused = counted(len(state.replays) - len(state.missing()), "review")
    state.notes.append(f"resuming run {best.run.id}: {reused} reused")
    for what, stale in best.stale.items():
        names = sorted({review.case_id if what == "case" else review.candidate for review in stale})
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        count = counted(len(stale), "review")
        state.notes.append(f"{count} not reused: the {what} has changed ({shown})")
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
    """Reuse the earlier run's id if nothing has changed; else its stale reviews stay with it."""
    run, ours = source.run, state.run
    if run.plan_id == ours.plan_id and not source.stale:
        graders = tuple(dict.fromkeys((*ours.graders, *run.graders)))
        state.run = run.model_copy(update={"graders": graders, "subset": ours.subset})
    elif set(run.case_ids) <= set(ours.case_ids) and all(
        count <= ours.planned.get(name, count) for name, count in run.planned.items()
    ):
        state.finishes_run = run.id
        state.takes_all_its_reviews = len(source.reusable) == len(source.reviews)


def _earlier_runs(state: RunState, store: Store) -> list[_EarlierRun]:
    """The last run of this plan, and unfinished runs that share some of it; most to reuse first.

    It looks back only to the plan's last complete run. Anything older is another measurement,
    such as last night's with one failure, and must not replace this one.
    """
    unfinished = {run.id for run in store.unfinished_runs()}
    sources: list[_EarlierRun] = []
    for run in reversed(store.runs()):
        same = run.plan_id == state.run.plan_id
        if not (same or (run.plan_id and unfinished.intersection((run.id, *run.continues)))):
            continue
        source = _EarlierRun(run, store.reviews(run.id), state, finished=run.id not in unfinished)
        if same and is_complete_run(run, source.reviews):
            if not any(newer.run.plan_id == run.plan_id for newer in sources):
                sources.append(source)
            break
        if same or source.completed:
            sources.append(source)
    return sorted(sources, key=lambda source: -source.completed)
