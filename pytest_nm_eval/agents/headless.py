"""What the coding-agent CLIs share: being found, run once without a terminal, and read."""

import os
import re
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pytest_nm_eval.agents.checks import check_effort
from pytest_nm_eval.agents.events import Events
from pytest_nm_eval.agents.failures import failed
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import EFFORTS, Candidate
from pytest_nm_eval.model.review import ErrorKind
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.replay.process import Finished, run_process
from pytest_nm_eval.replay.reviewer import Agent, Reply, Request

_ENQUIRY_SECONDS = 15
_VERSION = re.compile(r"^[^{\n]{0,40}?(?<![\w.])v?(\d+\.\d+\.\d+(?:-[\w.]*\w)?)", re.MULTILINE)


@dataclass(frozen=True)
class Invocation:
    """How to start a CLI. None in `env` unsets a variable."""

    arguments: Sequence[str]
    stdin: str
    env: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class CliOutput:
    """What a CLI's output says of its run."""

    # Whether the output goes as far as the event that closes a run.
    complete: bool
    answer: str
    usage: Usage
    model: str | None = None
    # The CLI's own words for what went wrong, and their kind if more than the words tells it.
    error: str | None = None
    kind: ErrorKind | None = None


class HeadlessAgent(Agent):
    """A CLI that is named like the agent, reads a prompt and prints JSON lines."""

    # On npm, with the release that `make test-agents` runs.
    package: str
    tested_version: str
    efforts: Sequence[str] = EFFORTS
    # How the lines start that it prints for each token. They would fill the limit on output.
    chatter: Sequence[str] = ()

    @abstractmethod
    def prepare(self, request: Request) -> Invocation:
        """Shield the CLI from the worktree's agent settings, and say how to start it."""

    @abstractmethod
    def read(self, events: Events, done: Finished, request: Request) -> CliOutput:
        """Make sense of the output, also of a run that was cut short."""

    def locate(self) -> str | None:
        """The program on PATH. It is absolute, or it could name a file of the reviewed code."""
        found = shutil.which(self.name)
        return found and str(Path(found).absolute())

    def version(self) -> str | None:
        """The installed version, if the program tells it."""
        found = _VERSION.search(self.enquire("--version"))
        return found[1] if found else None

    def enquire(self, *arguments: str) -> str:
        """What the program prints for a question that costs nothing; empty if it fails."""
        return _enquire(self._program(), *arguments)

    def check(self, candidate: Candidate) -> str | None:
        check_effort(candidate, self.efforts)
        return self.version()

    def ask(self, request: Request) -> Reply:
        call = self.prepare(request)
        argv = [self._program(), *call.arguments]
        done = request.run(argv, stdin=call.stdin, env=call.env, chatter=self.chatter)
        said = self.read(Events(done.stdout), done, request)
        if said.complete and not (said.error or done.returncode or done.stopped):
            return Reply(answer=said.answer, output=done.output, usage=said.usage, model=said.model)
        reason = said.error
        if not reason and done.returncode == 0:
            reason = "its output ends before the run does"
        return failed(
            self.name, done, usage=said.usage, reason=reason, kind=said.kind, model=said.model
        )

    def _program(self) -> str:
        if program := self.locate():
            return program
        raise NmEvalError(
            f"the program {self.name!r} was not found on PATH; "
            f"install it with: npm install -g {self.package}"
        )


def option(flag: str, value: str | None) -> list[str]:
    """A flag with its value, or nothing if there is no value."""
    return [flag, value] if value else []


def home(environment: Mapping[str, str], variable: str, default: str) -> Path:
    """The folder of a CLI's user settings: where `variable` says, else `default` under HOME."""
    return Path(environment.get(variable) or Path(environment.get("HOME") or Path.home(), default))


@cache
def _enquire(*argv: str) -> str:
    # In an empty folder, where no project's settings are picked up.
    with tempfile.TemporaryDirectory() as folder:
        done = run_process(argv, cwd=Path(folder), env=os.environ, timeout=_ENQUIRY_SECONDS)
    return "" if done.returncode or done.stopped else done.output
