"""`nm-eval doctor`: which agents can run here, what can confine them, and how a judge does."""

from collections.abc import Iterator
from typing import Any

import click

from pytest_nm_eval.cli import options, output
from pytest_nm_eval.report.document import Block, Bullets, Paragraph, Table
from pytest_nm_eval.session.doctor import (
    AgentCheck,
    JudgeCheck,
    MachineCheck,
    check_judge,
    check_machine,
)
from pytest_nm_eval.text import one_line


@click.command()
@options.twin(
    "judge",
    is_flag=False,
    flag_value="",
    metavar="[CANDIDATE]",
    help="Check this judge instead; with no value, that of the options, baseline or last run.",
)
@options.twins("command", "input", "sandbox", "store")
@output.formats
def doctor_command(judge: str | None, **given: Any) -> None:
    """List the built-in agents and the sandboxes, and whether each works here.

    Each CLI on PATH is asked for its version. No model is asked, so logins are not checked.
    Each sandbox is tried on a small program.

    With --judge, one paid call puts 20 pairs of a label and a finding to the judge, and the command
    says how many it got right.
    """
    if judge is None:
        machine = check_machine()
        output.show(machine, _machine_blocks(machine))
    else:
        check = check_judge(options.open_workspace(judge=judge or None, **given))
        output.show(check, _judge_blocks(check))


def _machine_blocks(machine: MachineCheck) -> Iterator[Block]:
    git = machine.git
    yield Paragraph(git.problem or f"git {git.version} works ({git.needed} or newer is needed).")
    yield Table(("agent", "version", "tested", "status"), list(map(_row, machine.agents)), 4)
    yield Bullets([f"{each.agent}: {each.problem}" for each in machine.agents if each.problem])
    rows = []
    for each in machine.sandboxes:
        works = "works, and is used" if each.mechanism == machine.sandbox else "works"
        rows.append((each.mechanism, works if each.works else f"cannot be used: {each.problem}"))
    yield Table(("sandbox", "status"), rows, 2)
    if machine.sandbox == "none":
        yield Paragraph(
            "Without a sandbox, a reviewer can read the corpus and the fix. "
            "A review fails if its transcript shows that it did."
        )


def _judge_blocks(check: JudgeCheck) -> Iterator[Block]:
    score = f"The judge {check.judge} got {check.right} of {check.pairs} pairs right."
    yield Paragraph(score, "warning" if check.wrong else "good")
    for same, title in ((True, "It rejected these matches:"), (False, "It wrongly accepted:")):
        if wrong := [pair for pair in check.wrong if pair.same == same]:
            yield Paragraph(title)
            yield Bullets([f'{pair.style}: "{one_line(pair.finding, 120)}"' for pair in wrong])


def _row(check: AgentCheck) -> tuple[str, str, str, str]:
    if check.problem:
        status = "not found" if check.tested_version and not check.found else "not set up"
    elif check.tested_version is None:
        status = "ready"
    elif check.version is None:
        status = "found, but it tells no version"
    else:
        status = "found, tested" if check.tested else "found, this version is untested"
    return check.agent, check.version or "-", check.tested_version or "-", status
