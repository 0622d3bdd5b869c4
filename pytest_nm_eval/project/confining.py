"""Which of a run's candidates go into a sandbox, and what it hides from them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from pytest_nm_eval.agents import BUILT_IN
from pytest_nm_eval.agents.control import Control
from pytest_nm_eval.agents.headless import HeadlessAgent
from pytest_nm_eval.agents.recorded import Recorded
from pytest_nm_eval.corpus.layout import default_no_mistakes_home
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.replay.layers import cache_folder
from pytest_nm_eval.replay.replayer import ReadyCandidate
from pytest_nm_eval.replay.reviewer import Agent
from pytest_nm_eval.replay.sandbox.confinement import (
    Needs,
    NoSandboxError,
    Sandbox,
    choose_mechanism,
)
from pytest_nm_eval.replay.sandbox.hidden import Hidden
from pytest_nm_eval.run.settings import Settings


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
