"""Finding agents and graders by name."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pytest_nm_eval import agents, grading
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.hybrid import HybridGrader
from pytest_nm_eval.grading.judge import JudgeCache, JudgeGrader
from pytest_nm_eval.grading.protocol import Grader
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.replay.asking import Asker, Meter
from pytest_nm_eval.replay.reviewer import Agent
from pytest_nm_eval.run.settings import Choices

_JUDGES: dict[str, type[JudgeGrader | HybridGrader]] = {
    "judge": JudgeGrader,
    "hybrid": HybridGrader,
}
_ONLY_IN_NO_MISTAKES = ("rovodev", "grok", "cursor", "antigravity", "acp")


class Registry:
    """The agents and graders that one process knows."""

    def __init__(
        self, hooks: Callable[[], Any], commands: Callable[[], Mapping[str, Agent]]
    ) -> None:
        """Both are called once at most, and only for a name that is not a built-in grader's."""
        self._load_hooks, self._load_commands = hooks, commands

    def agent(self, name: str) -> Agent:
        if agent := self._commands.get(name) or self._agents.get(name):
            return agent
        own = f"--nm-eval-command='{name}=COMMAND LINE'"
        if name.partition(":")[0] in _ONLY_IN_NO_MISTAKES:
            raise NmEvalError(f"there is no adapter for the agent {name!r}; run it with {own}")
        known = ", ".join(sorted({*self._agents, *self._commands}))
        raise NmEvalError(f"unknown agent {name!r}; use one of {known}, or define it with {own}")

    def asker(self, candidate: Candidate, choices: Choices, meter: Meter) -> Asker:
        """Something to put questions to the candidate, which is checked first."""
        if candidate.setup:
            raise NmEvalError(f"{candidate.name}: only a reviewer takes setup=; leave it out here")
        agent = self.agent(candidate.agent)
        agent.check(candidate)
        return Asker(agent, candidate, choices.timeout, meter, choices.retries)

    def grader(
        self, name: int | str | None, verdicts: JudgeCache, choices: Choices, meter: Meter
    ) -> Grader:
        """The grader that a user names; None names the newest. A judge may be asked, at a cost."""
        if name is None:
            return grading.BUILT_IN[-1]
        if judge := _judge_in(name):
            kind, candidate = judge
            return _JUDGES[kind](candidate, self.asker(candidate, choices, meter).ask, verdicts)
        if grader := self.free_grader(parse_grader_version(name), verdicts):
            return grader
        known = [*(grader.version for grader in grading.BUILT_IN), *self.plugin_graders]
        judges = " or ".join(f"{kind}:<candidate>" for kind in _JUDGES)
        raise NmEvalError(
            f"unknown grader {name!r}; use one of {', '.join(map(str, known))}, or {judges}"
        )

    def free_grader(self, version: int | str, verdicts: JudgeCache) -> Grader | None:
        """The grader of stored scores, if it is at hand. A judge answers from its cache alone."""
        if judge := _judge_in(version):
            kind, candidate = judge
            grader = _JUDGES[kind](candidate, None, verdicts)
            return grader if version in (grader.version, f"{kind}:{candidate.name}") else None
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
        return {agent.name.lower(): agent for group in offered for agent in group}


def _judge_in(grader: int | str) -> tuple[str, Candidate] | None:
    """The kind of judge and the candidate that a grader's name holds; None if it is no judge."""
    kind, colon, rest = str(grader).strip().partition(":")
    if not colon or kind.lower() not in _JUDGES:
        return None
    return kind.lower(), Candidate.parse(_JUDGES[kind.lower()].without_fingerprint(rest))
