"""Making a run's plan, with everything checked that can be without spending."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pytest_nm_eval.agents import BUILT_IN
from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.agents.control import Control
from pytest_nm_eval.agents.headless import HeadlessAgent, check_setup
from pytest_nm_eval.agents.recorded import Recorded, check_is_recorded, recording_name
from pytest_nm_eval.analysis.gate.early_stop import replay_order
from pytest_nm_eval.corpus.brief import read_brief
from pytest_nm_eval.corpus.layout import Corpus, default_no_mistakes_home
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.corpus.sets import diversified_ids, sets_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent
from pytest_nm_eval.execution.layers import cache_folder
from pytest_nm_eval.execution.replay import ReadyCandidate, Replay
from pytest_nm_eval.execution.sandbox.confinement import (
    Needs,
    NoSandboxError,
    Sandbox,
    choose_mechanism,
)
from pytest_nm_eval.execution.sandbox.paths import Hidden
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.session.coordinator import Coordinator
from pytest_nm_eval.session.plan import Plan, Settings
from pytest_nm_eval.session.registry import (
    Registry,
    command_agents,
    inputs_of,
    named_files,
    refuse_own_output,
)


def confine(
    candidates: Sequence[ReadyCandidate], settings: Settings
) -> tuple[list[ReadyCandidate], list[str]]:
    """The candidates with their sandboxes, and a warning if one has to go without.

    Under `require`, that raises NmEvalError instead.
    """
    hidden = cache(lambda: _hidden(settings))
    confined, lacking = [], {}
    for ready in candidates:
        if _is_confined(ready.agent, settings.sandbox):
            needs = getattr(ready.agent, "sandbox_needs", Needs())
            try:
                sandbox = Sandbox(choose_mechanism(needs), hidden(), needs, ready.inputs)
                ready = replace(ready, sandbox=sandbox)
            except NoSandboxError as error:
                lacking[ready.agent.name] = str(error)
        confined.append(ready)
    if not lacking:
        return confined, []
    reasons = "; ".join(dict.fromkeys(lacking.values()))
    problem = f"no sandbox works here for {', '.join(lacking)} ({reasons})"
    if settings.sandbox == "require":
        raise NmEvalError(f"{problem}; mend that, or do without by --nm-eval-sandbox=auto")
    return confined, [f"warning: {problem}, so a reviewer can read the corpus and the fix"]


def _is_confined(agent: Agent, mode: str) -> bool:
    if mode == "require":
        return not isinstance(agent, Recorded | Control)  # these start no program
    return mode == "auto" and isinstance(agent, HeadlessAgent) and agent in BUILT_IN


def _hidden(settings: Settings) -> Hidden:
    # It cannot be covered unless it exists, and another run may fill it at any time.
    with suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True)
    return Hidden.of(
        settings.project,
        answers=[
            settings.corpus,
            cache_folder(),
            *filter(None, [settings.baseline, *settings.outputs]),
        ],
        repositories=[settings.corpus, *settings.repos],
        folders=[home for home in [default_no_mistakes_home()] if home.exists()],
    )


def make_plan(settings: Settings, hooks: Any, coordinator: Coordinator) -> Plan:
    """Raises NmEvalError if the settings cannot be carried out."""
    refuse_own_output(settings.inputs, settings.outputs)
    commands = command_agents(settings.commands, settings.inputs)
    registry = Registry(lambda: hooks, lambda: commands)
    candidates = [_ready(candidate, settings, registry) for candidate in settings.candidates]
    candidates, notes = confine(candidates, settings)
    _ = registry.plugin_graders  # so that a badly named one is refused now
    named = [
        registry.grader(name, coordinator, settings, coordinator)
        for name in settings.grader or [None]
    ]
    corpus = Corpus(settings.corpus, settings.repos)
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
        graders=list({grader.version: grader for grader in named}.values()),
        find_free_grader=partial(registry.free_grader, verdicts=coordinator),
        cases=cases,
        sets={name: {case.id for case in own} for name, own in members.items()},
        replays=replays if settings.names is None else _named(replays, settings.names),
        notes=notes,
    )


def _ready(candidate: Candidate, settings: Settings, registry: Registry) -> ReadyCandidate:
    agent = registry.agent(candidate.agent)
    setup = settings.setups.get(candidate.name)
    check_setup(agent, candidate, setup)
    command = agent if isinstance(agent, CommandAgent) else None
    return ReadyCandidate(
        candidate,
        agent,
        settings.instructions[candidate.name],
        agent.check(candidate),
        command.fingerprint if command else "",
        setup=setup,
        inputs=tuple(inputs_of(candidate.agent, settings.inputs)),
        named_files=named_files(command, settings.project) if command else {},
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
