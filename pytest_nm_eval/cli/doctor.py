"""`nm-eval doctor`: which agents can run here, what can confine them, and how a judge does."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import click

from pytest_nm_eval.agents import BUILT_IN
from pytest_nm_eval.agents.headless import HeadlessAgent
from pytest_nm_eval.cli.options import json_option, open_workspace, twin_option, twin_options
from pytest_nm_eval.cli.output import Output, say, say_json
from pytest_nm_eval.corpus.git import OLDEST_GIT, git_version
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent
from pytest_nm_eval.execution.sandbox import MECHANISMS, problem_with
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.report.document import Block, Bullets, Paragraph
from pytest_nm_eval.session.judge_check import JudgeCheck, check_judge
from pytest_nm_eval.text import one_line

# Every other agent's `check` takes the model `default`.
_MODELS = {"recorded": "original", "control": "echo"}
_SANDBOX_WIDTH = max(map(len, MECHANISMS))


@dataclass
class _Diagnosis:
    agent: str
    found: bool = False
    path: str | None = None
    version: str | None = None
    tested_version: str | None = None
    # Whether the version found is the tested one; None if either is unknown.
    tested: bool | None = None
    problem: str | None = None


@click.command()
@twin_option(
    "judge",
    is_flag=False,
    flag_value="",
    metavar="[CANDIDATE]",
    help="Check this judge instead; with no value, the one that a run would use.",
)
@twin_options("command", "input", "sandbox", "store")
@json_option
def doctor_command(as_json: bool, judge: str | None, **given: Any) -> None:
    """List the built-in agents and the sandboxes, and whether each works here.

    Each CLI on PATH is asked for its version. No model is asked, so logins are not checked.
    Each sandbox is tried on a small program.

    With --judge, one paid call puts 20 pairs of a label and a finding to the judge, and the command
    says how many it got right.
    """
    if judge is not None:
        check = check_judge(open_workspace(judge=judge or None, **given))
        Output("json" if as_json else "terminal").print(check, _judge_blocks(check))
        return
    diagnoses = [_diagnose(agent) for agent in BUILT_IN]
    sandboxes = {mechanism: problem_with(mechanism) for mechanism in MECHANISMS}
    chosen = next((name for name, problem in sandboxes.items() if not problem), "none")
    git = _diagnose_git()
    if as_json:
        tried = [{"mechanism": m, "works": not p, "problem": p} for m, p in sandboxes.items()]
        agents = [asdict(diagnosis) for diagnosis in diagnoses]
        say_json({"schema": 1, "git": git, "agents": agents, "sandbox": chosen, "sandboxes": tried})
        return
    say(git["problem"] or f"git {git['version']} works ({git['needed']} or newer is needed).")
    say()
    _say_agents(diagnoses)
    say()
    _say_beside("sandbox", "status", _SANDBOX_WIDTH)
    for mechanism, problem in sandboxes.items():
        works = "works, and is used" if mechanism == chosen else "works"
        _say_beside(mechanism, f"cannot be used: {problem}" if problem else works, _SANDBOX_WIDTH)
    if chosen == "none":
        say("Without a sandbox, a reviewer can read the corpus and the fix.")


def _judge_blocks(check: JudgeCheck) -> Iterator[Block]:
    score = f"The judge {check.judge} got {check.right} of {check.pairs} pairs right."
    yield Paragraph(score, "warning" if check.wrong else "good")
    for same, title in ((True, "It rejected these matches:"), (False, "It wrongly accepted:")):
        if wrong := [pair for pair in check.wrong if pair.same == same]:
            yield Paragraph(title)
            yield Bullets([f'{pair.style}: "{one_line(pair.finding, 120)}"' for pair in wrong])


def _diagnose_git() -> dict[str, str | None]:
    needed = "{}.{}".format(*OLDEST_GIT)
    try:
        return {"version": git_version(), "needed": needed, "problem": None}
    except NmEvalError as error:
        return {"version": None, "needed": needed, "problem": str(error)}


def _say_agents(diagnoses: list[_Diagnosis]) -> None:
    rows = [("agent", "version", "tested", "status"), *map(_row, diagnoses)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
    if problems := [d for d in diagnoses if d.problem]:
        say()
    for diagnosis in problems:
        _say_beside(diagnosis.agent, diagnosis.problem or "", widths[0])


def _say_beside(name: str, text: str, width: int) -> None:
    label = name.ljust(width + 2)
    say(textwrap.fill(label + text, 80, subsequent_indent=" " * len(label)))


def _diagnose(agent: Agent) -> _Diagnosis:
    diagnosis = _Diagnosis(agent.name)
    if isinstance(agent, HeadlessAgent):
        diagnosis.path, diagnosis.tested_version = agent.locate(), agent.tested_version
        if diagnosis.path is None:
            diagnosis.problem = f"install it with: npm install -g {agent.package}"
            return diagnosis
        diagnosis.version = agent.version()
    try:
        model = _MODELS.get(agent.name, "default")
        diagnosis.version = agent.check(Candidate(agent=agent.name, model=model))
    except NmEvalError as error:
        diagnosis.problem = str(error)
    diagnosis.found = bool(diagnosis.path) or not diagnosis.problem
    if diagnosis.version and diagnosis.tested_version:
        diagnosis.tested = diagnosis.version == diagnosis.tested_version
    return diagnosis


def _row(diagnosis: _Diagnosis) -> tuple[str, str, str, str]:
    if diagnosis.problem:
        status = "not found" if diagnosis.tested_version and not diagnosis.found else "not set up"
    elif diagnosis.tested_version is None:
        status = "ready"
    elif diagnosis.version is None:
        status = "found, but it tells no version"
    else:
        status = "found, tested" if diagnosis.tested else "found, this version is untested"
    return diagnosis.agent, diagnosis.version or "-", diagnosis.tested_version or "-", status
