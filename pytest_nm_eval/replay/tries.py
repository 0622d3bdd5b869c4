"""One try at a request, and the wait before the next."""

import random
import time
from dataclasses import replace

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


def pause_before_retry(retry: int) -> None:
    """Wait three times longer for each retry, and not at all before the first try."""
    if retry:
        pause = min(_FIRST_PAUSE_SECONDS * 3 ** (retry - 1), _LONGEST_PAUSE_SECONDS)
        # Not the shared generator, which a plugin may have seeded alike in every worker.
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))
