"""What `mine`, `plant` and `verify` share: the agent of `--with`, and how such a command ends."""

import shlex
import sys
from contextlib import suppress

import click

from pytest_nm_eval.cli import options, output
from pytest_nm_eval.cli.main import INTERRUPTED
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.messages import NmEvalError, counted, one_line
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.session.workspace import Workspace


def with_agent(purpose: str, *, required: bool = True) -> options.Decorator:
    """Give a command `--with`, and the options that go with it."""
    agent = click.option("--with", "agent", metavar="CANDIDATE", required=required, help=purpose)
    as_in_a_run = options.twins("command", "input", "max_cost", "sandbox", "timeout")
    jobs = options.count("--jobs", most=64, default=4, help="Ask this many questions at a time.")
    accept = click.option("--accept", is_flag=True, help="Make the proposals model-labelled gold.")
    return lambda command: agent(as_in_a_run(jobs(accept(command))))


def open_asker(space: Workspace, agent: str) -> Asker:
    if (model := Candidate.parse(agent)).prompt:
        raise NmEvalError(f"--with has its own prompt; leave out prompt={model.prompt}")
    asker = space.asker(model)
    output.warn(*space.registry.warnings)
    return asker


def keep_answers(asker: Asker) -> None:
    """Wait for the calls that are still running, since they are paid for."""
    if running := asker.unanswered():
        output.warn(f"waiting to keep {counted(running, 'answer')}; Ctrl-C leaves at once")
        with suppress(KeyboardInterrupt):
            asker.finish()


def end(asker: Asker | None, *, is_interrupted: bool) -> None:
    """Exit with a status that tells of Ctrl-C, or of an agent that gave no answers."""
    if is_interrupted:
        sys.exit(INTERRUPTED)
    if asker and asker.failures:
        times = counted(len(asker.failures), "time")
        message = f"{asker.candidate.name} failed {times}: {one_line(asker.failures[-1], 300)}"
        if asker.gave_up or len(asker.failures) == asker.asked + asker.cached:
            raise NmEvalError(message)
        output.warn(f"{message}. Run it again to ask those once more")


def as_typed(*names: str) -> str:
    """These options of the running command, for a suggested one. Each has a space before it."""
    context, words = click.get_current_context(), []
    for option in (option for option in context.command.params if option.name in names):
        value = context.params[option.name or ""]
        if str(value) != str(option.default):
            values = value if isinstance(value, tuple) else [value]
            words += [f" {option.opts[0]} {shlex.quote(str(own))}" for own in values if own]
    return "".join(words)


def run_step() -> str:
    """The command that has a reviewer review the labeled cases."""
    given = click.get_current_context().params
    reviewer = "AGENT+MODEL" if given["command"] else shlex.quote(given["agent"])
    return f"nm-eval run --candidate {reviewer} --cases labeled"
