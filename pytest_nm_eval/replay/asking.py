"""Asking an agent questions that are not reviews, such as a judge's."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.answer_thinking import without_thinking
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.replay.environment import reviewer_environment
from pytest_nm_eval.replay.reviewer import Agent, Reply, Request
from pytest_nm_eval.replay.tries import ask_safely, tries, wait_asked_by
from pytest_nm_eval.replay.worktree import empty_worktree
from pytest_nm_eval.scrub import scrub


class Meter(Protocol):
    """What holds questions to a budget."""

    def charge(self, answer: Review) -> None:
        """Count what an answer cost, given in the shape of a review of no case."""
        ...

    def why_not_ask(self) -> str | None:
        """Why no question may be put now, if none may."""
        ...


@dataclass
class Asker:
    """Puts questions to one candidate, in an empty repository. After a fatal error it stops."""

    agent: Agent
    candidate: Candidate
    timeout: float
    meter: Meter | None = None
    retries: int = 2
    _fatal: Reply | None = None

    def ask(self, prompt: str, schema: Mapping[str, Any]) -> str:
        """The agent's answer. Raises NmEvalError if there is none."""
        for may_retry in tries(self.retries):
            if refusal := self.meter and self.meter.why_not_ask():
                raise NmEvalError(refusal)
            reply = self._fatal or self._try_once(prompt, schema)
            if reply.error is None:
                return without_thinking(reply.answer)
            if reply.error_kind == "fatal":
                self._fatal = reply
            if reply.error_kind != "transient" or not may_retry:
                break
            time.sleep(wait_asked_by(reply))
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
        if self.meter:
            answer = Review(
                review_id=uuid.uuid4().hex,
                case_id="",
                candidate=self.candidate.name,
                status="failed" if reply.error else "completed",
                requested_model=self.candidate.model,
                usage=reply.usage,
                model=reply.model,
            )
            self.meter.charge(answer)
        return reply
