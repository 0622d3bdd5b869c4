"""The protocol between a replay and an agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pytest_nm_eval.execution.process import Finished, run_process
from pytest_nm_eval.execution.sandbox.confinement import Needs, Sandbox
from pytest_nm_eval.execution.setup import Setup
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Recording
from pytest_nm_eval.model.review import ErrorKind
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.model.usage import Usage


@dataclass(frozen=True, kw_only=True)
class Request:
    """One question for an agent: a review, or a judge's verdict. It does not name the case."""

    candidate: Candidate
    prompt: str
    # JSON Schema of the answer, in the strict form that OpenAI's API demands.
    schema: Mapping[str, Any]
    # A git repository with `head` checked out. For a verdict, `base` and `head` are one commit.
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
        chatter: Sequence[str] = (),
    ) -> Finished:
        """Run a program in the worktree under the time limit; None in `env` unsets a variable.

        Lines of its output that start with one of `chatter` are dropped as they come.
        """
        merged = {**self.environment, **(env or {})}
        given = {name: value for name, value in merged.items() if value is not None}
        if self.sandbox:
            argv, given = self.sandbox.wrap(
                argv, given, worktree=self.worktree, scratch=self.scratch
            )
        return run_process(
            argv,
            cwd=self.worktree,
            env=given,
            stdin=stdin,
            timeout=self.timeout,
            chatter=chatter,
        )


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What came back. The caller reads `answer`, unless `error` says why there is none."""

    answer: str = ""
    error: str | None = None
    error_kind: ErrorKind = "error"
    # Raw output, whose end is kept if the review fails. The default is the answer.
    output: str = ""
    usage: Usage = field(default_factory=Usage)
    # The model that was served, if the agent tells.
    model: str | None = None
    # Only for an agent that knows better than the clock.
    duration_ms: int | None = None
    # The seconds that the vendor asked to wait, with a transient error.
    retry_after: float | None = None
    # What it said and did on the way. The caller adds the answer, and masks and caps the whole.
    transcript: Transcript | None = None


class Agent(Protocol):
    """A reviewer. Subclass it to get the defaults."""

    name: str
    # Whether its replies can carry token counts and dollars; a budget needs them.
    reports_tokens: bool = True
    reports_cost: bool = True
    # Whether it answers from the case's recorded review. Cases without one are skipped.
    needs_recording: bool = False
    sandbox_needs: Needs = Needs()
    # Whether it loads the instructions and skills of a request's `setup`.
    loads_setup: bool = False
    # How the paths of the files end that it would load, such as `AGENTS.md`; empty for any.
    setup_files: Sequence[str] = ()

    def check(self, candidate: Candidate) -> str | None:
        """The agent's version, if known. Raises NmEvalError if the candidate cannot run.

        It is called before anything is spent, and must spend nothing.
        """
        return None

    def ask(self, request: Request) -> Reply:
        """Put the request to the model, once."""
        ...
