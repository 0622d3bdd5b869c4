"""Asking an agent questions that are not reviews, such as a judge's."""

import random
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent, Reply, Request
from pytest_nm_eval.execution.process import reviewer_environment
from pytest_nm_eval.execution.worktree import empty_worktree
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.parsers.json_text import without_thinking
from pytest_nm_eval.scrub import scrub

_FIRST_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 120.0


def ask_safely(agent: Agent, request: Request) -> Reply:
    """The agent's reply, with its duration. An agent that breaks has given an error."""
    start = time.monotonic()
    try:
        reply = agent.ask(request)
    except NmEvalError as error:
        reply = Reply(error=str(error))
    except Exception as error:  # another party's agent must not end the run
        reply = Reply(error=f"the agent {agent.name} broke: {error!r}")
    if not isinstance(reply, Reply):
        reply = Reply(error=f"the agent {agent.name} returned {type(reply).__name__}, not a Reply")
    # How long it takes to read a recording says nothing about the review.
    if reply.duration_ms is None and request.recording is None:
        reply = replace(reply, duration_ms=round((time.monotonic() - start) * 1000))
    return reply


def tries(retries: int) -> Iterator[bool]:
    """For each try, whether another may follow. Each pause between is three times the last."""
    pause = _FIRST_PAUSE_SECONDS
    for _ in range(retries):
        yield True
        # Not the shared generator, which a plugin may have seeded alike in every worker.
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))
        pause = min(3 * pause, _LONGEST_PAUSE_SECONDS)
    yield False


def wait_asked_by(reply: Reply) -> float:
    """The seconds that the vendor asked to be left alone, up to our limit."""
    asked = reply.retry_after if reply.error_kind == "transient" else None
    return min(asked, limits.RETRY_AFTER_SECONDS) if asked and asked > 0 else 0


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
