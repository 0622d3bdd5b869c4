"""Finding the reviews that a plan has already paid for, and taking them into its run."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.replay import Replay, name_of
from pytest_nm_eval.model.case import same_brief
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.parsers.answer import read_answer
from pytest_nm_eval.session.plan import RunState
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
# Before transcripts, only its words told that a review had failed for its answer.
_UNREAD = re.compile(r"(finding \d+ of )?the answer\b")
# A longer end of the output may be only a part of it.
_WHOLE_TAIL = 1_900


@dataclass
class _Source:
    """An earlier run, with its reviews sorted by what they are worth to this plan."""

    run: Run
    is_finished: bool
    count: int
    holding: list[Review] = field(default_factory=list)
    # By what has changed since.
    stale: dict[str, list[Review]] = field(default_factory=lambda: defaultdict(list))

    @property
    def completed(self) -> int:
        return sum(not review.failed for review in self.holding)


def mention_unfinished(state: RunState, store: Store) -> None:
    """Say so if there is a run to resume."""
    for source in _sources(state, store)[:1]:
        if not source.is_finished and not store.is_live(source.run.id):
            state.notes.append(
                f"an unfinished run ({source.run.id}) has {counted(source.completed, 'review')} "
                "of this plan; none is reused without --nm-eval-resume"
            )


def resume(state: RunState, store: Store) -> None:
    """Take up the earlier run that has most of the plan, and add what others have besides."""
    sources = _sources(state, store)
    if not sources:
        state.notes.append(NOTHING_TO_RESUME)
        return
    best, *others = sources
    store.hold(best.run.id)
    others = [source for source in others if not store.is_live(source.run.id)]
    _take_up(state, best)
    taken: dict[str, Review] = {}
    for source in (best, *others):
        new = [r for r in source.holding if source is best or not r.failed]
        new = [review for review in new if name_of(review) not in taken]
        moves = source.run.id != state.run.id
        taken |= {name_of(r): state.stamped(r.moved()) if moves else r for r in new}
        if moves and new:
            continues = (*state.run.continues, source.run.id)
            state.run = state.run.model_copy(update={"continues": continues})
    state.earlier = list(taken.values())
    state.charges = store.charges({state.run.id, *state.run.continues})
    for review in state.earlier:
        if review.failed and (transcript := _now_readable(review, store)):
            state.readable[name_of(review)] = transcript
    reused = counted(len(state.replays) - len(state.to_make()), "review")
    state.notes.append(f"resuming run {best.run.id}: {reused} reused")
    if state.readable:
        answers = counted(len(state.readable), "stored answer")
        state.notes.append(f"{answers} that could not be read before can be now, at no cost")
    state.notes += [_not_reused(what, stale) for what, stale in best.stale.items()]
    if not state.to_make():
        is_command = any(review.command_fingerprint for review in state.earlier)
        state.notes.append(
            "no review is made: all figures come from earlier reviews; for new ones, leave out "
            "--nm-eval-resume"
            + (", or name the files that a command reads with --nm-eval-input" * is_command)
        )


def mention_changed_files(state: RunState, store: Store) -> None:
    """Say so if a command is the same as in its last run, but a file that it names is not."""
    commands = {replay.ready.command_fingerprint: replay.ready for replay in state.replays.values()}
    for key, ready in commands.items():
        runs = (run for run in reversed(store.runs()) if key in run.named_files)
        before = next((run.named_files[key] for run in runs), {}) if ready.named_files else {}
        state.notes += [
            f"warning: {path} has changed since the last run of {ready.name}, and yet the old and "
            f"new reviews pool; if the command reads it, add --nm-eval-input="
            f"{ready.candidate.agent}={path}"
            for path, content in ready.named_files.items()
            if before.get(path, content) != content
        ]


def _now_readable(review: Review, store: Store) -> Transcript | None:
    """The transcript of a review that failed only for its answer, if today's reader takes that."""
    transcript = store.transcript(review) if review.is_unread else None
    tail = review.output_tail or ""
    if not review.is_unread and review.command_fingerprint and _UNREAD.match(review.error or ""):
        transcript = Transcript(answer=tail) if len(tail) < _WHOLE_TAIL else None
    with suppress(NmEvalError):
        if transcript:
            read_answer(transcript.answer)
            return transcript
    return None


def _take_up(state: RunState, source: _Source) -> None:
    """Go on as that run if all of it holds. Else what does not stays there, never to be mixed."""
    run, ours = source.run, state.run
    if run.plan_id == ours.plan_id and not source.stale:
        graders = tuple(dict.fromkeys((*ours.graders, *run.graders)))
        state.run = run.model_copy(update={"graders": graders, "subset": ours.subset})
    elif set(run.case_ids) <= set(ours.case_ids) and all(
        count <= ours.planned.get(name, count) for name, count in run.planned.items()
    ):
        state.finishes_run, state.empties_it = run.id, len(source.holding) == source.count


def _sources(state: RunState, store: Store) -> list[_Source]:
    """The runs to draw on: the one with most to reuse first and, among equals, the newest."""
    return sorted(_newest_first(state, store), key=lambda source: -source.completed)


def _newest_first(state: RunState, store: Store) -> Iterator[_Source]:
    """The last run of this plan, and unfinished runs that share some of it.

    It looks back only to the last run of the plan that reached its end. Anything older is another
    measurement, such as last night's with one failure, and must not stand in for this one.
    """
    unfinished = {run.id for run in store.unfinished_runs()}
    met_the_plan = False
    for run in reversed(store.runs()):
        same = run.plan_id == state.run.plan_id
        if not (same or (run.plan_id and unfinished.intersection((run.id, *run.continues)))):
            continue
        source = _classify(run, run.id not in unfinished, store.reviews(run.id), state)
        reached_its_end = same and source.count >= sum(run.planned.values())
        if reached_its_end and met_the_plan:
            return
        if same or source.completed:
            yield source
        if reached_its_end:
            return
        met_the_plan |= same


def _classify(run: Run, finished: bool, reviews: Sequence[Review], state: RunState) -> _Source:
    source = _Source(run, finished, len(reviews))
    for review in reviews:
        if replay := state.replays.get(name_of(review)):
            what = _what_changed(review, replay)
            (source.stale[what] if what else source.holding).append(review)
    return source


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
