"""Asking an agent a question that is not a review, such as a judge's."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.replay.environment import reviewer_environment
from pytest_nm_eval.replay.reviewer import Agent, Request
from pytest_nm_eval.replay.tries import ask_safely, pause_before_retry
from pytest_nm_eval.replay.worktree import empty_worktree
from pytest_nm_eval.scrub import scrub

_RETRIES = 2

# Takes what an answer cost, in the shape of a review of no case.
Charge = Callable[[Review], None]


def ask_question(
    agent: Agent,
    candidate: Candidate,
    timeout: float,
    charge: Charge | None,
    prompt: str,
    schema: Mapping[str, Any],
) -> str:
    """The agent's answer, given in an empty repository. Raises NmEvalError if there is none."""
    for retry in range(_RETRIES + 1):
        pause_before_retry(retry)
        with empty_worktree(Path(tempfile.gettempdir())) as worktree:
            request = Request(
                candidate=candidate,
                prompt=prompt,
                schema=schema,
                worktree=worktree.path,
                base=worktree.base,
                head=worktree.head,
                scratch=worktree.scratch,
                environment=reviewer_environment() | {"PWD": str(worktree.path)},
                timeout=timeout,
            )
            reply = ask_safely(agent, request)
        if charge:
            charge(
                Review(
                    case_id="",
                    candidate=candidate.name,
                    status="failed" if reply.error else "completed",
                    usage=reply.usage,
                    model=reply.model,
                )
            )
        if reply.error is None:
            return reply.answer
        error = reply.error
        if reply.error_kind != "transient":
            break
    raise NmEvalError(scrub(error))
