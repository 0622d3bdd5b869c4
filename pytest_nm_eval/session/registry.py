"""Finding agents and graders by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

from pytest_nm_eval import agents, grading
from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent
from pytest_nm_eval.execution.asking import Asker, Meter
from pytest_nm_eval.execution.hidden_paths import HiddenPaths, hidden_paths
from pytest_nm_eval.execution.process import reviewer_environment
from pytest_nm_eval.execution.sandbox import Sandbox, SandboxPolicy
from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.grading.judge import JudgeCache, JudgeGrader, JudgeName
from pytest_nm_eval.grading.rescore import UnaskedGrader
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.session.option_fields import Definition
from pytest_nm_eval.session.options import Options, defined_name, path_from

_ONLY_IN_NO_MISTAKES = ("rovodev", "grok", "cursor", "antigravity", "acp")


@dataclass(frozen=True)
class ProjectPaths:
    """Where the answers are, which agents must not see."""

    project: Path
    corpus: Path
    store: Path
    repos: Sequence[Path]
    # Ledgers and reports.
    results: Sequence[Path | None]


class Registry:
    """The agents and graders that one process knows."""

    def __init__(
        self,
        hooks: Callable[[], Any],
        commands: Callable[[], Mapping[str, Agent]],
        paths: Callable[[], ProjectPaths],
    ) -> None:
        """Each is called once at most, and never for a built-in grader."""
        self._load_hooks, self._load_commands, self._paths = hooks, commands, cache(paths)
        self._policy: SandboxPolicy | None = None
        self._hidden: HiddenPaths | None = None

    def agent(self, name: str) -> Agent:
        if agent := self._commands.get(name) or self._agents.get(name):
            return agent
        own = f"--nm-eval-command='{name}=COMMAND LINE'"
        if name.partition(":")[0] in _ONLY_IN_NO_MISTAKES:
            raise NmEvalError(f"there is no adapter for the agent {name!r}; run it with {own}")
        known = ", ".join(sorted({*self._agents, *self._commands}))
        raise NmEvalError(f"unknown agent {name!r}; use one of {known}, or define it with {own}")

    def asker(self, candidate: Candidate, options: Options, meter: Meter) -> Asker:
        """Something to put questions to the candidate, which is checked first."""
        if candidate.setup:
            raise NmEvalError(f"{candidate.name}: only a reviewer takes setup=; leave it out here")
        agent = self.agent(candidate.agent)
        agent.check(candidate)
        paths = self._paths()
        return Asker(
            agent,
            candidate,
            options.timeout,
            options.retries,
            meter,
            sandbox=self.sandbox(agent, options.sandbox),
            cache=paths.store / "answers",
            environment=reviewer_environment([paths.corpus, paths.store]),
        )

    def fingerprint(self, candidate: Candidate) -> str:
        """What defines the candidate's agent beyond its name; empty if it is not known here."""
        agent = self._commands.get(candidate.agent) or self._agents.get(candidate.agent)
        return agent.fingerprint if agent else ""

    def sandbox(self, agent: Agent, mode: str) -> Sandbox | None:
        """What confines the agent, be it a reviewer or a judge."""
        self._policy = self._policy or SandboxPolicy(mode, self.hidden)
        return self._policy.sandbox_for(agent.sandbox_needs, agent.readable)

    def hidden(self) -> HiddenPaths:
        """The paths that could give the answer away. Finding them runs git, so it is put off."""
        at = self._paths()
        results = [at.store, *at.results]
        self._hidden = self._hidden or hidden_paths(at.project, at.corpus, at.repos, results)
        return self._hidden

    @property
    def warnings(self) -> list[str]:
        """About the agents that have had to go without a sandbox."""
        return self._policy.warnings if self._policy else []

    def grader(
        self, name: int | str | None, verdicts: JudgeCache, options: Options, meter: Meter
    ) -> Grader:
        """The grader that a user names; None names the newest. A judge may be asked, at a cost."""
        if name is None:
            return grading.BUILT_IN[-1]
        if judge := JudgeName.parse(name):
            asker = self.asker(judge.candidate, options, meter)
            return JudgeGrader(judge.today(asker.fingerprint), asker.ask, verdicts)
        if grader := self.free_grader(parse_grader_version(name), verdicts):
            return grader
        known = [*(grader.version for grader in grading.BUILT_IN), *self.plugin_graders]
        raise NmEvalError(
            f"unknown grader {name!r}; use one of {', '.join(map(str, known))}, "
            "or judge:<candidate> or hybrid:<candidate>"
        )

    def free_grader(self, version: int | str, verdicts: JudgeCache) -> Grader | None:
        """The grader of stored scores, if it is at hand. A judge answers from its cache alone."""
        if judge := JudgeName.parse(version):
            if judge.is_retired:
                way_out = f"run `nm-eval regrade --grader {judge.short}`"
                return UnaskedGrader(version, f"is of an earlier release; {way_out}")
            named = judge if judge.fingerprint else judge.today(self.fingerprint(judge.candidate))
            return JudgeGrader(named, None, verdicts)
        built_in = (grader for grader in grading.BUILT_IN if grader.version == version)
        return next(built_in, None) or self.plugin_graders.get(version)

    @cached_property
    def plugin_graders(self) -> dict[int | str, Grader]:
        graders: dict[int | str, Grader] = {}
        for group in reversed(self._hooks.pytest_nm_eval_graders()):
            for grader in group:
                # Numbers are kept for the built-in graders, those to come too.
                numbered = str(parse_grader_version(grader.version)).isdecimal()
                if numbered or grader.version in graders:
                    raise NmEvalError(
                        f"a plugin's grader needs a name of its own, not {grader.version!r}"
                    )
                graders[grader.version] = grader
        return graders

    @cached_property
    def _hooks(self) -> Any:
        return self._load_hooks()

    @cached_property
    def _commands(self) -> Mapping[str, Agent]:
        return self._load_commands()

    @cached_property
    def _agents(self) -> dict[str, Agent]:
        offered = (agents.BUILT_IN, *reversed(self._hooks.pytest_nm_eval_agents()))
        found = [agent for group in offered for agent in group]
        for agent in found:
            if not isinstance(agent, Agent):
                raise NmEvalError(f"a plugin's agent must subclass pytest_nm_eval.Agent: {agent!r}")
        return {agent.name.lower(): agent for agent in found}


def command_agents(
    commands: Sequence[Definition], inputs: Sequence[Definition] = ()
) -> dict[str, CommandAgent]:
    """The commands that the options define, by name."""
    agents: dict[str, CommandAgent] = {}
    for line, folder in commands:
        agent = CommandAgent.parse(line, folder, _inputs_of(defined_name(line), inputs))
        if agents.setdefault(agent.name, agent) is not agent:
            raise NmEvalError(f"the command {agent.name!r} is defined twice")
    for line, _ in inputs:
        if defined_name(line) not in agents or not line.partition("=")[2].strip():
            raise NmEvalError(
                f"input {line!r}: write NAME=PATH, where NAME is a command that is defined"
                + (f" ({', '.join(agents)})" if agents else " with --nm-eval-command")
            )
    return agents


def _inputs_of(name: str, inputs: Sequence[Definition]) -> list[Path]:
    return [
        path_from(folder, line.partition("=")[2].strip())
        for line, folder in inputs
        if defined_name(line) == name and line.partition("=")[2].strip()
    ]


def refuse_own_output(inputs: Sequence[Definition], outputs: Sequence[Path]) -> None:
    """An input that each run changes would let no review be used again."""
    for line, _ in inputs:
        for path, output in product(_inputs_of(defined_name(line), inputs), outputs):
            if output.resolve().is_relative_to(path.resolve()):
                raise NmEvalError(
                    f"the input {path} holds {output}, which the run writes; name only what the "
                    "command reads"
                )
