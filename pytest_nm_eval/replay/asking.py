"""Asking an agent questions that are not reviews, such as a judge's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.replay.environment import reviewer_environment
from pytest_nm_eval.replay.reviewer import Agent, Reply, Request
from pytest_nm_eval.replay.tries import ask_safely, pause_before_retry
from pytest_nm_eval.replay.worktree import empty_worktree
from pytest_nm_eval.scrub import scrub

_RETRIES = 2

# Takes what an answer cost, in the shape of a review of no case.
Charge = Callable[[Review], None]


@dataclass
class Asker:
    """Puts questions to one candidate, in an empty repository. After a fatal error it stops."""

    agent: Agent
    candidate: Candidate
    timeout: float
    charge: Charge | None = None
    _fatal: Reply | None = None

    def ask(self, prompt: str, schema: Mapping[str, Any]) -> str:
        """The agent's answer. Raises NmEvalError if there is none."""
        for retry in range(_RETRIES + 1):
            pause_before_retry(retry)
            reply = self._fatal or self._try_once(prompt, schema)
            if reply.error is None:
                return reply.answer
            if reply.error_kind == "fatal":
                self._fatal = reply
            if reply.error_kind != "transient":
                break
        raise NmEvalError(scrub(reply.error or ""))

    def _try_once(self, prompt: str, schema: Mapping[str, Any]) -> Reply:
        with empty_worktree() as worktree:
            request = Request(
                candidate=self.candidate,
                prompt=prompt,
                schema=schema,
                worktree=worktree.path,
                base=worktree.base,
                head=worktree.head,
                scratch=worktree.scratch,
                environment=reviewer_environment() | {"PWD": str(worktree.path)},
                timeout=self.timeout,
            )
            reply = ask_safely(self.agent, request)
        if self.charge:
            answer = Review(
                case_id="",
                candidate=self.candidate.name,
                status="failed" if reply.error else "completed",
                usage=reply.usage,
                model=reply.model,
            )
            self.charge(answer)
        return reply
