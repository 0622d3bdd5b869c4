"""A run as it starts: what was selected, and in which cohorts."""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_nm_eval.model.case import Case, cohort_id
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.replay.replayer import Replay, name_of


@dataclass
class RunState:
    """A run as it starts: its selected replays by name, and the reviews that it already has."""

    run: Run
    replays: Mapping[str, Replay]
    cases: Mapping[str, Sequence[Case]]
    cohorts: Mapping[str, str]
    # For each candidate, the selected replays that are skipped for lack of a recorded review.
    unrecorded: Counter[str]
    earlier: list[Review] = field(default_factory=list)
    # What the judges of those reviews cost.
    charges: list[Review] = field(default_factory=list)
    # By name, the transcripts of the failed ones whose answer can now be read.
    readable: dict[str, Transcript] = field(default_factory=dict)
    # An earlier run whose whole plan this one takes over.
    finishes_run: str | None = None
    # Whether it takes all that run's reviews too, leaving nothing there to resume.
    empties_it: bool = False
    notes: list[str] = field(default_factory=list)

    def stamped(self, review: Review) -> Review:
        """The review as a part of this run."""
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

    def to_make(self) -> list[Replay]:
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
        named_files={
            r.ready.command_fingerprint: dict(r.ready.named_files)
            for r in replays.values()
            if r.ready.named_files
        },
    )
    return RunState(
        run,
        replays,
        cases={name: list(own.values()) for name, own in cases.items()},
        cohorts={name: cohort_id(own, len(repeats[name])) for name, own in cases.items()},
        unrecorded=Counter(replay.ready.name for replay in selected if replay.lacks_recording),
    )
