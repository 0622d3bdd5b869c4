"""The protocol that every agent follows, and calling an agent safely."""

import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.execution.process import Finished, reviewer_environment, run_process
from pytest_nm_eval.execution.sandbox import Sandbox, SandboxNeeds
from pytest_nm_eval.execution.setup import Setup
from pytest_nm_eval.execution.worktree import Worktree
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Recording
from pytest_nm_eval.model.review import ErrorKind, Transcript
from pytest_nm_eval.model.usage import Usage

_FIRST_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 120.0
_YEAR_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Request:
    """One question for an agent: a review, or another question. It never names the case."""

    candidate: Candidate
    prompt: str
    # JSON Schema of the answer, in the strict form that OpenAI's API demands.
    schema: Mapping[str, Any]
    # A git repository with `head` checked out. For a judge, `base` equals `head`.
    worktree: Path
    base: str
    head: str
    # An empty folder outside the worktree, removed after the request.
    scratch: Path
    environment: Mapping[str, str]
    timeout: float
    repeat: int = 1
    # Given only to an agent that `needs_recording`.
    recording: Recording | None = None
    # For an agent that `loads_setup`, which calls `setup.lay_over(worktree)` before it starts.
    setup: Setup | None = None
    # What confines the programs that `run` starts.
    sandbox: Sandbox | None = None

    def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str = "",
        env: Mapping[str, str | None] | None = None,
        ignored_lines: Sequence[str] = (),
    ) -> Finished:
        """Run a program in the worktree under the time limit; None in `env` unsets a variable.

        Output lines that start with one of the prefixes in `ignored_lines` are dropped.
        """
        merged = {**self.environment, **(env or {})}
        given = {name: value for name, value in merged.items() if value is not None}
        if self.sandbox:
            argv, given = self.sandbox.wrap(argv, given, self.worktree, self.scratch)
        return run_process(argv, self.worktree, given, self.timeout, stdin, ignored_lines)


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What came back. The caller reads `answer`, unless `error` says why there is none."""

    answer: str = ""
    error: str | None = None
    error_kind: ErrorKind = "error"
    # Raw output, whose end is stored if the review fails. If empty, the answer is used.
    output: str = ""
    usage: Usage = field(default_factory=Usage)
    # The model that was served, if the agent tells.
    model: str | None = None
    # Measured by the caller, unless the agent gives it, as for a recorded review.
    duration_ms: int | None = None
    # The seconds that the vendor asked to wait, with a transient error.
    retry_after: float | None = None
    # The agent's messages and tool calls. The caller adds the answer, masks and truncates.
    transcript: Transcript | None = None

    @property
    def wait(self) -> float:
        """The seconds to wait before the next request, at the vendor's wish."""
        return max(0, self.retry_after or 0) if self.error_kind == "transient" else 0


class Agent:
    """A reviewer. Subclass it, set `name` and write `ask`."""

    name: str
    # Whether the agent reports token counts and dollars; a budget needs them.
    reports_tokens: bool = True
    reports_cost: bool = True
    # Whether the agent answers from the case's recorded review. Cases without one are skipped.
    needs_recording: bool = False
    # None for an agent that starts no program.
    sandbox_needs: SandboxNeeds | None = SandboxNeeds()
    # A hash of what defines the agent, such as its script. A new hash stops reuse of results.
    fingerprint: str = ""
    # The files and folders that the agent needs, which a sandbox leaves readable.
    readable: Sequence[Path] = ()
    # Whether the agent loads the instructions and skills of a request's `setup`.
    loads_setup: bool = False
    # Patterns of the set-up files that the agent loads, such as `AGENTS.md`; empty for any.
    setup_files: Sequence[str] = ()

    def check(self, candidate: Candidate) -> str | None:
        """The agent's version, if known. Raises NmEvalError if the candidate cannot run.

        It is called before anything is spent, and must spend nothing.
        """
        return None

    def personal_files(self) -> Sequence[Path]:
        """The user's instruction files that the agent loads. They count as part of the set-up."""
        return ()

    def changed(self) -> str | None:
        """A message naming a file of the agent that was edited during the run, if any."""
        return None

    def ask(self, request: Request) -> Reply:
        """Put the request to the model, once."""
        raise NotImplementedError


@dataclass
class AgentRunner:
    """An agent, the candidate that it answers for, and the limits under which it runs."""

    agent: Agent
    candidate: Candidate
    timeout: float
    sandbox: Sandbox | None = None
    # The corpus and the store. A variable that points to one of them is not handed on.
    secret_folders: Sequence[Path] = ()

    def request(self, worktree: Worktree, prompt: str, schema: Mapping[str, Any]) -> Request:
        return Request(
            candidate=self.candidate,
            prompt=prompt,
            schema=schema,
            worktree=worktree.path,
            base=worktree.base,
            head=worktree.head,
            scratch=worktree.scratch,
            environment={**self._environment, "PWD": str(worktree.path)},
            timeout=self.timeout,
            sandbox=self.sandbox and self.sandbox.for_review(worktree.folder.parent),
        )

    @cached_property
    def _environment(self) -> dict[str, str]:
        return reviewer_environment(self.secret_folders)


def ask_safely(agent: Agent, request: Request) -> Reply:
    """The agent's reply, with its duration. An exception in the agent becomes an error reply."""
    start = time.monotonic()
    try:
        reply = agent.ask(request)
    except NmEvalError as error:
        reply = Reply(error=str(error))
    except Exception as error:  # a plugin's agent must not end the run
        reply = Reply(error=f"the agent {agent.name} broke: {error!r}")
    if not isinstance(reply, Reply):
        reply = Reply(error=f"the agent {agent.name} returned {type(reply).__name__}, not a Reply")
    # How long it takes to read a recording says nothing about the review.
    if reply.duration_ms is None and request.recording is None:
        reply = replace(reply, duration_ms=round((time.monotonic() - start) * 1000))
    if reply.error is not None and (wait := reply.retry_after or 0) > limits.RETRY_AFTER_SECONDS:
        until = datetime.now(UTC) + timedelta(seconds=min(wait, _YEAR_SECONDS) + 60)
        when = f"resume after {until:%Y-%m-%d %H:%M} UTC, as the vendor asks"
        reply = replace(reply, error=f"{when}: {reply.error}", error_kind="fatal")
    return reply


def tries(retries: int) -> Iterator[bool]:
    """For each try, whether another may follow. It sleeps between them, with backoff."""
    pause = _FIRST_PAUSE_SECONDS
    for _ in range(retries):
        yield True
        # SystemRandom, since a plugin may seed `random` alike in all workers, undoing the jitter.
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))
        pause = min(3 * pause, _LONGEST_PAUSE_SECONDS)
    yield False
