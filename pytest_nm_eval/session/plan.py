"""The reviews that the settings call for, and the graders that will score them."""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.execution.replay import ReadyCandidate, Replay, name_of
from pytest_nm_eval.grading.grader import FindGrader, Grader, grade_review, with_echo
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.case import Case, cohort_id
from pytest_nm_eval.model.gold import labels_fingerprint
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.run import Run
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.session.judge import GraderChoice
from pytest_nm_eval.session.settings import Settings


@dataclass(frozen=True)
class Plan:
    """All replays, before pytest's `-k` and the like select among them."""

    settings: Settings
    candidates: Sequence[ReadyCandidate]
    grader_choice: GraderChoice
    graders: Sequence[Grader]
    find_free_grader: FindGrader
    cases: Sequence[Case]
    # The ids of each set's cases.
    sets: Mapping[str, set[str]]
    # By name. The candidates take turns, so that a run cut short has the same cases for each.
    replays: Mapping[str, Replay]
    # For the user, before anything is spent.
    notes: Sequence[str] = ()
    _last_view: list[GitCaseView] = field(default_factory=list)

    def graded(self, review: Review, *, free: bool = False) -> list[Result]:
        """The review under each grader. With `free`, a judge answers from its cache alone."""
        case = self.replays[name_of(review)].case
        graders = [self.find_free_grader(g.version) or g if free else g for g in self.graders]
        return [grade_review(review, case.gold, grader, self.view(case)) for grader in graders]

    def with_echo(self, review: Review) -> Review:
        return with_echo(review, self.view(self.replays[name_of(review)].case))

    def view(self, case: Case) -> GitCaseView:
        """The last one is kept, since a case's reviews come one after another."""
        if not self._last_view or self._last_view[0].case is not case:
            self._last_view[:] = [GitCaseView(case)]
        return self._last_view[0]

    def fingerprints(self) -> dict[str, str]:
        """What a worker must have in common with the controller, each under a name to show."""
        shared = {
            "the release of pytest-nm-eval": version("pytest-nm-eval"),
            "the graders": fingerprint(*(str(grader.version) for grader in self.graders)),
            "the corpus's holdout": fingerprint(*sorted(self.sets["diversified"])),
        }
        commands = {f"the command of {e.name}": e.command_fingerprint for e in self.candidates}
        briefs = {replay.case.id: replay.brief for replay in self.replays.values()}
        cases = {
            f"the corpus's case {case.id}": fingerprint(
                case.code_fingerprint,
                briefs[case.id].fingerprint,
                labels_fingerprint(case.gold),
                *(name + one.model_dump_json() for name, one in sorted(case.recordings.items())),
            )
            for case in self.cases
            if case.id in briefs
        }
        return cases | commands | shared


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
    charges: list[ModelCall] = field(default_factory=list)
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
