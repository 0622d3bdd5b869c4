"""The state of a run: its selected reviews, those that it has, and how it resumes earlier runs."""

import re
import time
import uuid
from collections import Counter
from contextlib import suppress

from pytest_nm_eval.execution.replay import Replay, name_of
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.case import cohort_id, same_brief
from pytest_nm_eval.model.record import Record, fingerprint, group
from pytest_nm_eval.model.review import Review, Run, Transcript
from pytest_nm_eval.parsers.answer import read_answer
from pytest_nm_eval.session.run_plan import RunPlan
from pytest_nm_eval.store.sqlite import Store

_CHANGES = {"code": "case", "prompt": "prompt", "command": "command", "setup": "set-up"}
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
    # In words, how the user narrowed the run to a part of the corpus; empty if they did not.
    subset: str


class RunState:
    """A run's record, and its replays and reviews by name."""

    def __init__(self, plan: RunPlan, selection: Selection) -> None:
        chosen = [plan.replays[name] for name in selection.chosen]
        self.replays = {replay.name: replay for replay in chosen if not replay.lacks_recording}
        self.by_candidate = group(self.replays.values(), lambda replay: replay.ready.name)
        # For each candidate, the replays that are skipped for lack of a recorded review.
        self.unrecorded = Counter(replay.ready.name for replay in chosen if replay.lacks_recording)
        self._cohorts = {
            name: cohort_id({each.case.id for each in own}, len({each.repeat for each in own}))
            for name, own in self.by_candidate.items()
        }
        self.run = Run(
            id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}",
            started_at=time.time(),
            graders=tuple(grader.version for grader in plan.graders),
            planned={name: len(own) for name, own in self.by_candidate.items()},
            case_ids=tuple(dict.fromkeys(replay.case.id for replay in self.replays.values())),
            corpus="",
            plan_id=fingerprint(*sorted(self.replays)),
            subset=selection.subset,
        )
        # The reviews and the judges' calls so far, with those taken from earlier runs.
        self.reviews: dict[str, Review] = {}
        self.charges: list[ModelCall] = []
        # The transcripts of failed reviews whose answer can now be parsed.
        self.readable: dict[str, Transcript] = {}
        # An earlier run whose whole plan this one takes over, and whether all its reviews too.
        self.finishes_run: str | None = None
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
        for part, word in _CHANGES.items():
            if getattr(review, f"{part}_fingerprint") != getattr(fresh, f"{part}_fingerprint"):
                return word
        return None if same_brief(review.brief_fingerprint, fresh.brief_fingerprint) else "case"

    def missing(self) -> list[Replay]:
        """The replays for which a reviewer is still to be paid."""
        done = {*self.readable, *(name for name, own in self.reviews.items() if not own.failed)}
        return [replay for name, replay in self.replays.items() if name not in done]


class _EarlierRun:
    """An earlier run, with those of its reviews that this plan calls for."""

    def __init__(self, run: Run, store: Store, state: RunState) -> None:
        self.run, self.reviews = run, store.reviews(run.id)
        wanted = [review for review in self.reviews if name_of(review) in state.replays]
        # The reviews that cannot be reused, grouped by what has changed since.
        self.stale = group(wanted, state.what_changed)
        self.reusable = self.stale.pop(None, [])
        self.completed = sum(not review.failed for review in self.reusable)


def mention_unfinished(state: RunState, store: Store) -> list[str]:
    """A note for the user if there is a run to resume."""
    return [
        f"an unfinished run ({source.run.id}) has {counted(source.completed, 'review')} "
        "of this plan; none is reused without --nm-eval-resume"
        for source in _earlier_runs(state, store)[:1]
        if source.completed and source.run in store.unfinished_runs()
        if not store.is_live(source.run.id)
    ]


def resume(state: RunState, store: Store) -> list[str]:
    """Continue the run that has most of the plan, and add other runs' reviews. Returns notes."""
    if not (sources := _earlier_runs(state, store)):
        return ["nothing to resume: no earlier run has this plan, so all of it runs"]
    best, *others = sources
    store.hold(best.run.id)
    _continue(state, best)
    for source in (best, *(other for other in others if not store.is_live(other.run.id))):
        new = [r for r in source.reusable if source is best or not r.failed]
        new = [review for review in new if name_of(review) not in state.reviews]
        if new and source.run.id != state.run.id:
            new = [state.in_this_run(review.moved()) for review in new]
            continues = (*state.run.continues, source.run.id)
            state.run = state.run.model_copy(update={"continues": continues})
        state.reviews |= {name_of(review): review for review in new}
    state.charges = store.charges({state.run.id, *state.run.continues})
    for name, review in state.reviews.items():
        if review.failed and (transcript := _unread_answer(review, store)):
            with suppress(NmEvalError):  # the answer is still unreadable
                read_answer(transcript.answer)
                state.readable[name] = transcript
    reused = counted(len(state.replays) - len(state.missing()), "review")
    notes = [f"resuming run {best.run.id}: {reused} reused"]
    for what, stale in best.stale.items():
        notes.append(f"{counted(len(stale), 'review')} not reused: the {what} has changed")
    if not state.missing():
        notes.append(
            "no review is made: all figures come from earlier reviews; for new ones, leave out "
            "--nm-eval-resume, or name the files that a command reads with --nm-eval-input"
        )
    return notes


def _unread_answer(review: Review, store: Store) -> Transcript | None:
    """The stored answer of a review that failed only because that could not be parsed."""
    if review.is_unread:
        return store.transcript(review)
    tail, was_unread = review.output_tail or "", _UNREAD.match(review.error or "")
    is_whole = review.command_fingerprint and len(tail) < _WHOLE_TAIL
    return Transcript(answer=tail) if was_unread and is_whole else None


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
        source = _EarlierRun(run, store, state)
        # A run is complete once it has made every review that it planned, failed ones included.
        if same and Counter(run.planned) <= Counter(review.candidate for review in source.reviews):
            if not any(newer.run.plan_id == run.plan_id for newer in sources):
                sources.append(source)
            break
        if same or source.completed:
            sources.append(source)
    return sorted(sources, key=lambda source: -source.completed)
