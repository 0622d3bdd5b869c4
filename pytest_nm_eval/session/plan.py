"""The reviews that the settings call for, and the graders that will score them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.execution.replay import ReadyCandidate, Replay, name_of
from pytest_nm_eval.grading.grader import FindGrader, Grader, grade_review, with_echo
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.gold import labels_fingerprint
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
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
