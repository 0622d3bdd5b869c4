"""A run's plan: its reviews and its graders, with all checked that can be without spending."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_nm_eval.agents.headless import check_setup
from pytest_nm_eval.agents.no_model import check_is_recorded, recording_name
from pytest_nm_eval.analysis.gate.early_stop import replay_order
from pytest_nm_eval.corpus.brief import read_brief
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.corpus.sets import sets_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.replay import ReadyCandidate, Replay, name_of
from pytest_nm_eval.grading.grader import FindGrader, Grader, grade_review, with_echo
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.gold import labels_fingerprint
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.session.corpus import diversified_ids
from pytest_nm_eval.session.judge import GraderChoice, choose_graders
from pytest_nm_eval.session.registry import (
    ProjectPaths,
    Registry,
    command_agents,
    refuse_own_output,
)
from pytest_nm_eval.session.settings import Settings

if TYPE_CHECKING:
    from pytest_nm_eval.session.coordinator import Coordinator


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


def make_plan(settings: Settings, hooks: Any, coordinator: "Coordinator") -> Plan:
    """Raises NmEvalError if the settings cannot be carried out."""
    refuse_own_output(settings.input, settings.outputs)
    commands = command_agents(settings.command, settings.input)
    results = [settings.baseline, *settings.outputs]
    paths = ProjectPaths(settings.project, settings.corpus, settings.store, settings.repo, results)
    registry = Registry(lambda: hooks, lambda: commands, lambda: paths)
    candidates = [_ready(candidate, settings, registry) for candidate in settings.candidates]
    _ = registry.plugin_graders  # so that a badly named one is refused now
    choice = choose_graders(settings, registry, settings.candidates)
    # Workers get these settings, so they use the same judge without reading the store.
    settings = settings.model_copy(update={"grader": choice.names, "judge": None})
    named = [registry.grader(name, coordinator, settings, coordinator) for name in choice.names]
    corpus = Corpus(settings.corpus, settings.repo)
    chosen, whole = _read(corpus, settings.names)
    for candidate in settings.candidates:
        check_is_recorded(candidate, whole)
    members = sets_of(chosen, diversified_ids(corpus, whole))
    cases = members[settings.cases]
    ordered = list(_replays(cases, candidates, settings.repeats))
    if settings.stop_early:
        ordered.sort(key=lambda replay: replay_order(replay.case.id, replay.repeat))
    replays = {replay.name: replay for replay in ordered}
    return Plan(
        settings=settings,
        candidates=candidates,
        grader_choice=choice,
        graders=list({grader.version: grader for grader in named}.values()),
        find_free_grader=partial(registry.free_grader, verdicts=coordinator),
        cases=cases,
        sets={name: {case.id for case in own} for name, own in members.items()},
        replays=replays if settings.names is None else _named(replays, settings.names),
        notes=[*choice.notes, *registry.warnings],
    )


def _ready(candidate: Candidate, settings: Settings, registry: Registry) -> ReadyCandidate:
    agent = registry.agent(candidate.agent)
    setup = settings.setups.get(candidate.name)
    check_setup(agent, candidate, setup)
    return ReadyCandidate(
        candidate,
        agent,
        settings.instructions[candidate.name],
        agent.check(candidate),
        agent.fingerprint,
        setup=setup,
        sandbox=registry.sandbox(agent, settings.sandbox),
        hidden=registry.hidden,
        recording_name=recording_name(candidate),
    )


def _read(corpus: Corpus, names: Sequence[str] | None) -> tuple[list[Case], list[Case]]:
    """The cases that are named, and all that can be read: the holdout is drawn from those."""
    if names is None:
        cases = read_cases(corpus)
        return cases, cases
    folders = {folder.name: folder for folder in corpus.case_folders()}
    ids = dict.fromkeys(name.partition("[")[0] for name in names)
    for case_id in ids:
        if case_id not in folders:
            raise NmEvalError(f"{corpus.root} has no case {case_id!r}")
    chosen = read_cases(corpus, map(folders.pop, ids))
    return chosen, [*chosen, *_readable(corpus, folders.values())]


def _readable(corpus: Corpus, folders: Iterable[Path]) -> Iterator[Case]:
    for folder in folders:
        with suppress(NmEvalError):
            yield read_case(corpus, folder)


def _replays(
    cases: Iterable[Case], candidates: Sequence[ReadyCandidate], repeats: int
) -> Iterator[Replay]:
    for case in cases:
        brief = read_brief(case)
        for repeat in range(1, repeats + 1):
            yield from (Replay(case, brief, ready, repeat) for ready in candidates)


def _named(replays: Mapping[str, Replay], names: Sequence[str]) -> dict[str, Replay]:
    for name in names:
        if "[" in name and name not in replays:
            raise NmEvalError(f"the plan has no item {name}; `--collect-only -q` lists them")
    wanted = set(names)
    return {name: r for name, r in replays.items() if name in wanted or r.case.id in wanted}
