"""`nm-eval doctor`: which agents can run here, what can confine them, and how a judge does."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.agents import BUILT_IN
from pytest_nm_eval.agents.headless import HeadlessAgent
from pytest_nm_eval.cli import options, output
from pytest_nm_eval.corpus.git import OLDEST_GIT, git_version
from pytest_nm_eval.execution.agent import Agent
from pytest_nm_eval.execution.sandbox import MECHANISMS, problem_with
from pytest_nm_eval.grading.grader import Context
from pytest_nm_eval.grading.judge import judge_question
from pytest_nm_eval.messages import NmEvalError, one_line, prefixed
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.record import CommandResult, Record
from pytest_nm_eval.report.document import Block, Bullets, Paragraph, Table
from pytest_nm_eval.session.workspace import Workspace

# The model to check these agents with. Every other agent is checked with the model `default`.
_MODELS = {"recorded": "original", "control": "echo"}


class GitCheck(Record):
    version: str | None = None
    needed: str = "{}.{}".format(*OLDEST_GIT)
    problem: str | None = None


class AgentCheck(Record):
    agent: str
    found: bool
    path: str | None
    version: str | None
    tested_version: str | None
    # Whether the version found is the tested one; None if either is unknown.
    tested: bool | None
    problem: str | None

    @property
    def status(self) -> str:
        if self.problem:
            return "not found" if self.tested_version and not self.found else "not set up"
        if self.tested is None:
            return "found, but it tells no version" if self.tested_version else "ready"
        return "found, tested" if self.tested else "found, this version is untested"


class SandboxCheck(Record):
    mechanism: str
    works: bool
    problem: str | None


class MachineCheck(CommandResult):
    git: GitCheck
    agents: list[AgentCheck]
    # The mechanism that a run would use, or "none".
    sandbox: str
    sandboxes: list[SandboxCheck]


class KnownPair(Record):
    # What makes the pair hard, such as "terse" or "praise".
    style: str
    label: str
    finding: str
    same: bool


class JudgeCheck(CommandResult):
    judge: str
    pairs: int
    right: int
    wrong: list[KnownPair]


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
        machine = _check_machine()
        output.show(machine, _machine_blocks(machine))
    else:
        check = _check_judge(options.open_workspace(judge=judge or None, **given))
        output.show(check, _judge_blocks(check))


def _check_machine() -> MachineCheck:
    try:
        git = GitCheck(version=git_version())
    except NmEvalError as error:
        git = GitCheck(problem=str(error))
    problems = {name: problem_with(name) for name in MECHANISMS}
    tried = [SandboxCheck(mechanism=n, works=not why, problem=why) for n, why in problems.items()]
    used = next((each.mechanism for each in tried if each.works), "none")
    agents = list(map(_check_agent, BUILT_IN))
    return MachineCheck(git=git, agents=agents, sandbox=used, sandboxes=tried)


def _check_agent(agent: Agent) -> AgentCheck:
    path = version = tested_version = problem = None
    if isinstance(agent, HeadlessAgent):
        path, tested_version = agent.locate(), agent.tested_version
        version = agent.version() if path else None
        problem = None if path else f"install it with: npm install -g {agent.package}"
    if problem is None:
        try:
            model = _MODELS.get(agent.name, "default")
            version = agent.check(Candidate(agent=agent.name, model=model))
        except NmEvalError as error:
            problem = str(error)
    return AgentCheck(
        agent=agent.name,
        found=bool(path) or not problem,
        path=path,
        version=version,
        tested_version=tested_version,
        tested=version == tested_version if version and tested_version else None,
        problem=problem,
    )


def _machine_blocks(machine: MachineCheck) -> Iterator[Block]:
    git, agents = machine.git, machine.agents
    yield Paragraph(git.problem or f"git {git.version} works ({git.needed} or newer is needed).")
    versions = [(a.agent, a.version or "-", a.tested_version or "-", a.status) for a in agents]
    yield Table(("agent", "version", "tested", "status"), versions, 4)
    yield Bullets([f"{each.agent}: {each.problem}" for each in agents if each.problem])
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


def _check_judge(space: Workspace) -> JudgeCheck:
    """Ask the judge, in one call, about pairs whose answer is known. Raises if it gives none."""
    if not (choice := space.registry.choose_graders()).judges:
        raise NmEvalError("there is no judge to check; name one with --judge CANDIDATE")
    text = Path(__file__).with_name("judge_check.toml").read_text("utf-8")
    gold, findings, known = list[Gold](), list[Finding](), {}
    for row in tomllib.loads(text)["labels"]:
        for each in row.pop("findings"):
            pair = KnownPair(label=row["description"], finding=each["description"], **each)
            known[len(gold), len(findings)] = pair
            findings.append(Finding.model_validate(row | each))
        gold.append(Gold.model_validate(row))
    asker = space.registry.asker(judge := choice.judges[0])
    asker.cache = None  # a cached answer would not show whether the judge works now
    with prefixed(f"the judge {judge.name} failed"):
        same = asker.ask(judge_question(list(known), gold, findings, Context())).value
    wrong = [each for pair, each in known.items() if each.same != (pair in same)]
    right, notes = len(known) - len(wrong), (*choice.notes, *space.registry.warnings)
    return JudgeCheck(judge=judge.name, pairs=len(known), right=right, wrong=wrong, notes=notes)


def _judge_blocks(check: JudgeCheck) -> Iterator[Block]:
    score = f"The judge {check.judge} got {check.right} of {check.pairs} pairs right."
    yield Paragraph(score, "warning" if check.wrong else "good")
    for same, title in ((True, "It rejected these matches:"), (False, "It wrongly accepted:")):
        if wrong := [pair for pair in check.wrong if pair.same == same]:
            yield Paragraph(title)
            yield Bullets([f'{pair.style}: "{one_line(pair.finding, 120)}"' for pair in wrong])
