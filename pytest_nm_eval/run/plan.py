"""The replays that the settings call for, and the graders that will score them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest

from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.corpus.brief import read_brief
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.corpus.sets import diversified_ids, sets_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.gate.early_stop import replay_order
from pytest_nm_eval.grading.protocol import Grader
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.gold import labels_fingerprint
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.project.registry import Registry
from pytest_nm_eval.replay.replayer import ReadyCandidate, Replay
from pytest_nm_eval.run.coordinator import Coordinator
from pytest_nm_eval.run.settings import Settings


@dataclass(frozen=True)
class Plan:
    """All replays, before pytest's `-k` and the like select among them."""

    settings: Settings
    registry: Registry
    candidates: Sequence[ReadyCandidate]
    graders: Sequence[Grader]
    cases: Sequence[Case]
    # The ids of each set's cases.
    sets: Mapping[str, set[str]]
    # By name. The candidates take turns, so that a run cut short has the same cases for each.
    replays: Mapping[str, Replay]

    def node_id(self, replay: Replay) -> str:
        return f"{self.settings.id_prefix}::{replay.name}"

    def replay_of(self, node_id: str) -> Replay | None:
        return self.replays.get(node_id.removeprefix(f"{self.settings.id_prefix}::"))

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
                case.recording.model_dump_json() if case.recording else "",
            )
            for case in self.cases
            if case.id in briefs
        }
        return cases | commands | shared


def make_plan(
    settings: Settings, plugins: pytest.PytestPluginManager, coordinator: Coordinator
) -> Plan:
    """The plan, with everything checked that can be without spending. Raises NmEvalError."""
    commands = (CommandAgent.parse(line, folder) for line, folder in settings.commands)
    registry = Registry(plugins, commands)
    candidates = [_ready(candidate, settings, registry) for candidate in settings.candidates]
    named = [
        registry.grader(name, coordinator, settings.timeout, coordinator.charge)
        for name in settings.grader or [None]
    ]
    graders = list({grader.version: grader for grader in named}.values())
    corpus = Corpus(settings.corpus)
    names = settings.targets.names
    chosen, whole = _read(corpus, names)
    members = sets_of(chosen, diversified_ids(corpus, whole))
    sets = {name: {case.id for case in own} for name, own in members.items()}
    cases = members[settings.cases]
    ordered = list(_replays(cases, candidates, settings.repeats))
    if settings.stop_early:
        ordered.sort(key=lambda replay: replay_order(replay.case.id, replay.repeat))
    replays = {replay.name: replay for replay in ordered}
    if names is not None:
        replays = _named(replays, names)
    return Plan(settings, registry, candidates, graders, cases, sets, replays)


def _ready(candidate: Candidate, settings: Settings, registry: Registry) -> ReadyCandidate:
    agent = registry.agent(candidate.agent)
    return ReadyCandidate(
        candidate,
        agent,
        settings.instructions[candidate.name],
        agent.check(candidate),
        agent.fingerprint if isinstance(agent, CommandAgent) else "",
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
