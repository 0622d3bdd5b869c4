"""The hooks by which a plugin or a root `conftest.py` adds agents and graders, or sees results."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from pytest_nm_eval.execution.agent import Agent
    from pytest_nm_eval.grading.grader import Grader

hookspec = pluggy.HookspecMarker("pytest")


@hookspec
def pytest_nm_eval_agents() -> Iterable[Agent]:  # type: ignore[empty-body]
    """Return the agents that this plugin adds.

    Called once in the controller and in each worker, before any review. Every plugin is asked,
    and a conftest's or another plugin's agent takes the place of a built-in one of the same name.
    """


@hookspec
def pytest_nm_eval_graders() -> Iterable[Grader]:  # type: ignore[empty-body]
    """Return the graders that this plugin adds, each with a name as its `version`.

    Called like `pytest_nm_eval_agents`, and by `nm-eval` when it meets a grader that is not
    built in.
    """


@hookspec
def pytest_nm_eval_result(result: dict[str, Any]) -> None:
    """Watch results. `result` is plain JSON in the shape of a ledger line.

    Called in the controller alone, once for each review and grader, after the review is stored.
    """
