"""Finding agents and graders by name, and choosing the judge."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple, Protocol

from pytest_nm_eval import agents, grading
from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.agents.headless import HeadlessAgent
from pytest_nm_eval.agents.openai import OpenAI
from pytest_nm_eval.execution.agent import Agent
from pytest_nm_eval.execution.asking import Asker, Meter
from pytest_nm_eval.execution.hidden_paths import HiddenPaths, hidden_paths
from pytest_nm_eval.execution.sandbox import Sandbox, best_mechanism, why_no_sandbox
from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.grading.judge import JudgeCache, JudgeGrader, JudgeName, judge_of
from pytest_nm_eval.grading.rescore import UnaskedGrader
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.session.options import Options, defined_name
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.store.sqlite import Store

# A command may put the model's name into a shell line, so a file may name only a plain one.
_PLAIN_MODEL = re.compile(r"[\w.:/@\[\]-]+")
_BUILT_IN_GRADERS: dict[int | str, Grader] = {own.version: own for own in grading.BUILT_IN}


class JudgeRecords(JudgeCache, Meter, Protocol):
    """Keeps a judge's verdicts, and holds its calls to a budget."""


class GraderChoice(NamedTuple):
    """The graders to use, by name. `source` says how their judge was chosen, if by default."""

    names: tuple[str, ...]
    source: str = ""
    notes: tuple[str, ...] = ()

    @property
    def judges(self) -> list[Candidate]:
        return list(dict.fromkeys(filter(None, map(judge_of, self.names))))

    def describe(self) -> str:
        if not self.judges:
            is_default = self.names == (str(V5.version),)
            return "no judge" + ("; --nm-eval-judge names one" if is_default else "")
        names = " and ".join(judge.name for judge in self.judges)
        return f"the judge is {names}" + (f", {self.source}" if self.source else "")


class Registry:
    """Finds agents and graders by name: built-in ones, those of plugins, and commands."""

    def __init__(self, options: Options, hooks: Callable[[], Any], records: JudgeRecords) -> None:
        """`hooks` runs conftests, so it is called only for an agent or a plugin's grader."""
        self._options, self._hooks, self._records = options, cache(hooks), records
        # Computed on first use, since finding the paths to hide from an agent runs git.
        self.hidden = cache(self._hidden_paths)
        # Warnings about agents that run without a sandbox.
        self.warnings: list[str] = []

    def agent(self, name: str) -> Agent:
        if agent := self._agents.get(name):
            return agent
        own = f"--nm-eval-command='{name}=COMMAND LINE'"
        known = ", ".join(sorted(self._agents))
        raise NmEvalError(f"unknown agent {name!r}; use one of {known}, or define it with {own}")

    def asker(self, candidate: Candidate) -> Asker:
        """Something to put questions to the candidate, which is checked first."""
        if candidate.setup:
            raise NmEvalError(f"{candidate.name}: only a reviewer takes setup=; leave it out here")
        agent = self.agent(candidate.agent)
        agent.check(candidate)
        options = self._options
        return Asker(
            agent,
            candidate,
            options.timeout,
            self.sandbox(agent),
            secret_folders=(options.corpus, options.store),
            retries=options.retries,
            meter=self._records,
            max_cost=options.max_cost,
            cache=options.store / "answers",
        )

    def sandbox(self, agent: Agent) -> Sandbox | None:
        """What confines the agent. Raises NmEvalError under `require` if nothing can."""
        mode, needs = self._options.sandbox, agent.sandbox_needs
        if needs is None or mode == "off" or (needs.only_if_required and mode != "require"):
            return None
        if mechanism := best_mechanism():
            return Sandbox(mechanism, self.hidden(), needs, agent.readable)
        problem = why_no_sandbox()
        if mode == "require":
            raise NmEvalError(f"{problem}; mend that, or do without by --nm-eval-sandbox=auto")
        self.warnings = [
            f"warning: {problem}. A review fails if its transcript shows a read of the corpus, "
            "the store or the source repository, but what a command reads cannot be seen"
        ]
        return None

    def grader(self, name: int | str) -> Grader:
        """The grader that a user names. A judge may be asked, at a cost."""
        if judge := JudgeName.parse(name):
            asker = self.asker(judge.candidate)
            return JudgeGrader(judge.today(asker.agent.fingerprint), asker.ask, self._records)
        if grader := self.free_grader(parse_grader_version(name)):
            return grader
        known = ", ".join(map(str, [*_BUILT_IN_GRADERS, *self.plugin_graders]))
        judges = "judge:<candidate> or hybrid:<candidate>"
        raise NmEvalError(f"unknown grader {name!r}; use one of {known}, or {judges}")

    def graders(self, choice: GraderChoice) -> list[Grader]:
        """Each of them once, however it is spelled."""
        return list({g.version: g for g in map(self.grader, choice.names)}.values())

    def free_grader(self, version: int | str) -> Grader | None:
        """The grader of stored scores, if it is at hand. A judge answers from its cache alone."""
        if judge := JudgeName.parse(version):
            if judge.is_retired:
                way_out = f"run `nm-eval regrade --grader {judge.short}`"
                return UnaskedGrader(version, f"is of an earlier release; {way_out}")
            if not judge.fingerprint:
                agent = self._agents.get(judge.candidate.agent)
                judge = judge.today(agent.fingerprint if agent else "")
            return JudgeGrader(judge, None, self._records)
        return _BUILT_IN_GRADERS.get(version) or self.plugin_graders.get(version)

    def choose_graders(self, reviewers: Sequence[Candidate] = ()) -> GraderChoice:
        """The graders that the options name; else `hybrid:` with the judge; else grader 5."""
        if choice := named_graders(self._options):
            for judge in choice.judges:
                self._judge_agent(judge)
            return choice
        notes = []
        for source, judge in _earlier_judges(self._options):
            try:
                if judge.prompt or judge.setup or not _PLAIN_MODEL.fullmatch(judge.model):
                    raise NmEvalError("a file may name only an agent, a plain model and an effort")
                self._judge_agent(judge).check(judge)
                return GraderChoice((f"hybrid:{judge.name}",), f"as in {source}")
            except NmEvalError as error:
                problem = f"the judge of {source}, {judge.name}, cannot be used: {error}"
                # No fallback: another judge would have to be paid to regrade the whole baseline.
                if source == "the baseline":
                    raise NmEvalError(f"{problem}. Or name another judge, or `none`") from error
                notes.append(problem)
        for reviewer in reviewers:
            if _is_built_in_model(self.agent(reviewer.agent)):
                bare = reviewer.model_copy(update={"prompt": None, "setup": None})
                return GraderChoice((f"hybrid:{bare.name}",), "the run's first model", tuple(notes))
        return GraderChoice((str(V5.version),), notes=tuple(notes))

    def _judge_agent(self, judge: Candidate) -> Agent:
        agent = self.agent(judge.agent)
        if agent in agents.BUILT_IN and not _is_built_in_model(agent):
            raise NmEvalError(f"{agent.name} cannot be a judge; name a model, such as claude+haiku")
        return agent

    def _hidden_paths(self) -> HiddenPaths:
        at = self._options
        answers = [at.corpus, at.store, at.baseline, at.ledger, at.html, *at.reports]
        return hidden_paths(at.project, filter(None, answers), [at.corpus, *at.repo])

    @cached_property
    def plugin_graders(self) -> dict[int | str, Grader]:
        graders: dict[int | str, Grader] = {}
        for grader in chain(*reversed(self._hooks().pytest_nm_eval_graders())):
            name = grader.version
            # Numbers are reserved for the built-in graders, including future ones.
            if str(parse_grader_version(name)).isdecimal() or name in graders:
                raise NmEvalError(f"a plugin's grader needs a name of its own, not {name!r}")
            graders[name] = grader
        return graders

    @cached_property
    def _agents(self) -> dict[str, Agent]:
        found = [*agents.BUILT_IN, *chain(*reversed(self._hooks().pytest_nm_eval_agents()))]
        for agent in found:
            if not isinstance(agent, Agent):
                raise NmEvalError(f"a plugin's agent must subclass pytest_nm_eval.Agent: {agent!r}")
        commands, inputs = dict[str, Agent](), self._options.command_inputs()
        for line, folder in self._options.command:
            command = CommandAgent(line, folder, inputs[defined_name(line)])
            if commands.setdefault(command.name, command) is not command:
                raise NmEvalError(f"the command {command.name!r} is defined twice")
        return {agent.name.lower(): agent for agent in found} | commands


def named_graders(options: Options) -> GraderChoice | None:
    """What the options `grader` and `judge` ask for; None if neither is given."""
    if options.judge is None:
        return GraderChoice(options.grader) if options.grader else None
    wants_none = options.judge.strip().lower() == "none"
    if not options.grader:
        return GraderChoice((str(V5.version) if wants_none else f"hybrid:{options.judge}",))
    used = _first_judge(options.grader)
    if wants_none and used:
        raise NmEvalError(f"the judge is `none`, but a grader would ask {used.name}; drop one")
    if wants_none or used == Candidate.parse(options.judge):
        return GraderChoice(options.grader)
    unused = f"the judge {options.judge} is not asked, since a grader is named"
    return GraderChoice(options.grader, notes=(unused,))


def _earlier_judges(options: Options) -> Iterator[tuple[str, Candidate]]:
    if options.baseline and options.baseline.is_file():
        results = reversed(read_ledgers([options.baseline]).results)
        if judge := _first_judge(dict.fromkeys(r.score.grader_version for r in results)):
            yield "the baseline", judge
    with Store(options.store) as store:
        last = store.runs()[-1:]
    if judge := _first_judge(version for run in last for version in run.graders):
        yield "the last run", judge


def _first_judge(graders: Iterable[int | str]) -> Candidate | None:
    return next(filter(None, map(judge_of, graders)), None)


def _is_built_in_model(agent: Agent) -> bool:
    return agent in agents.BUILT_IN and isinstance(agent, HeadlessAgent | OpenAI)
