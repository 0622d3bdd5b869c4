"""One try at a request, and the wait before the next."""

import random
import time
from collections.abc import Iterator
from dataclasses import replace

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.replay.reviewer import Agent, Reply, Request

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
