"""Finding agents and graders by name. The built-in ones come through the same hooks as any."""

import importlib.util
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import pytest

from pytest_nm_eval import agents, grading, hookspecs
from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.judge import JudgeCache, JudgeGrader
from pytest_nm_eval.grading.protocol import Grader
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.score import parse_grader_version
from pytest_nm_eval.replay.asking import Asker, Charge
from pytest_nm_eval.replay.reviewer import Agent

_JUDGE = "judge:"
_ONLY_IN_NO_MISTAKES = ("rovodev", "grok", "cursor", "antigravity", "acp")


class _BuiltIns:
    @pytest.hookimpl(trylast=True)
    def pytest_nm_eval_agents(self) -> Iterable[Agent]:
        return agents.BUILT_IN

    @pytest.hookimpl(trylast=True)
    def pytest_nm_eval_graders(self) -> Iterable[Grader]:
        return grading.BUILT_IN


class Registry:
    """The agents and graders that one process knows."""

    def __init__(self, plugins: pytest.PytestPluginManager, commands: Iterable[Agent]) -> None:
        plugins.register(_BuiltIns())
        self._plugins = plugins
        self._commands: dict[str, Agent] = {}
        for agent in commands:
            if self._commands.setdefault(agent.name, agent) is not agent:
                raise NmEvalError(f"the command {agent.name!r} is defined twice")
        self._unloaded_project: Path | None = None

    @classmethod
    def outside_pytest(cls, project: Path, commands: Sequence[str] = ()) -> Self:
        """A registry that loads the user's plugins only if a name is not built in."""
        plugins = pytest.PytestPluginManager()
        plugins.add_hookspecs(hookspecs)
        registry = cls(plugins, (CommandAgent.parse(line, Path.cwd()) for line in commands))
        registry._unloaded_project = project
        return registry

    def agent(self, name: str) -> Agent:
        if name not in self._agents:
            self._load_project()
        if name in self._agents:
            return self._agents[name]
        own = f"--nm-eval-command='{name}=COMMAND LINE'"
        if name.partition(":")[0] in _ONLY_IN_NO_MISTAKES:
            raise NmEvalError(f"there is no adapter for the agent {name!r}; run it with {own}")
        known = ", ".join(sorted(self._agents))
        raise NmEvalError(f"unknown agent {name!r}; use one of {known}, or define it with {own}")

    def grader(
        self,
        name: int | str | None,
        verdicts: JudgeCache,
        timeout: float,
        charge: Charge | None = None,
    ) -> Grader:
        """The grader that a user names; None names the newest. A judge may be asked, at a cost."""
        if name is None:
            return grading.BUILT_IN[-1]
        if candidate := judge_of(name):
            agent = self.agent(candidate.agent)
            agent.check(candidate)
            ask = Asker(agent, candidate, timeout, charge).ask
            return JudgeGrader(candidate, ask, verdicts)
        if grader := self.free_grader(parse_grader_version(name), verdicts):
            return grader
        known = ", ".join(map(str, self._graders))
        raise NmEvalError(f"unknown grader {name!r}; use one of {known}, or judge:<candidate>")

    def free_grader(self, version: int | str, verdicts: JudgeCache) -> Grader | None:
        """The grader of stored scores, if it is at hand. A judge answers from its cache alone."""
        if candidate := judge_of(version):
            judge = JudgeGrader(candidate, None, verdicts)
            return judge if version in (judge.version, _JUDGE + candidate.name) else None
        if version not in self._graders:
            self._load_project()
        return self._graders.get(version)

    @cached_property
    def _agents(self) -> dict[str, Agent]:
        offered = reversed(self._plugins.hook.pytest_nm_eval_agents())
        return {agent.name.lower(): agent for group in offered for agent in group} | self._commands

    @cached_property
    def _graders(self) -> dict[int | str, Grader]:
        graders: dict[int | str, Grader] = {}
        for group in reversed(self._plugins.hook.pytest_nm_eval_graders()):
            for grader in group:
                numbered = isinstance(parse_grader_version(grader.version), int)
                if grader not in grading.BUILT_IN and (numbered or grader.version in graders):
                    raise NmEvalError(
                        f"a plugin's grader needs a name of its own, not {grader.version!r}"
                    )
                graders[grader.version] = grader
        return graders

    def _load_project(self) -> None:
        if self._unloaded_project is None:
            return
        conftest, self._unloaded_project = self._unloaded_project / "conftest.py", None
        self._plugins.set_blocked("nm_eval")  # its hooks are already specified
        self._plugins.load_setuptools_entrypoints("pytest11")
        spec = importlib.util.spec_from_file_location("conftest", conftest)
        if conftest.is_file() and spec and spec.loader:
            module = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except Exception as error:
                raise NmEvalError(f"{conftest} cannot be loaded: {error!r}") from error
            self._plugins.register(module)
        for cached in ("_agents", "_graders"):
            vars(self).pop(cached, None)


def judge_of(grader: int | str) -> Candidate | None:
    """The candidate that a judge's name holds; None if this is no judge."""
    name = str(grader).strip()
    if not name.lower().startswith(_JUDGE):
        return None
    return Candidate.parse(JudgeGrader.without_fingerprint(name[len(_JUDGE) :]))
