"""The checks of `nm-eval doctor`: git, the agents and the sandboxes, or a judge."""

import tomllib
from importlib.resources import files

from pytest_nm_eval.agents import BUILT_IN
from pytest_nm_eval.agents.headless import HeadlessAgent
from pytest_nm_eval.corpus.git import OLDEST_GIT, git_version
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent
from pytest_nm_eval.execution.sandbox import MECHANISMS, problem_with
from pytest_nm_eval.grading.grader import Context
from pytest_nm_eval.grading.judge import judge_question
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import Record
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
    wrong: tuple[KnownPair, ...]


def check_machine() -> MachineCheck:
    """Find out what works here, without asking any model."""
    try:
        git = GitCheck(version=git_version())
    except NmEvalError as error:
        git = GitCheck(problem=str(error))
    problems = {mechanism: problem_with(mechanism) for mechanism in MECHANISMS}
    return MachineCheck(
        git=git,
        agents=list(map(_check_agent, BUILT_IN)),
        sandbox=next((name for name, problem in problems.items() if not problem), "none"),
        sandboxes=[
            SandboxCheck(mechanism=name, works=not problem, problem=problem)
            for name, problem in problems.items()
        ],
    )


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


def check_judge(space: Workspace) -> JudgeCheck:
    """Ask the judge, in one call, about pairs whose answer is known. Raises if it gives none."""
    if not (judges := space.grader_choice.judges):
        raise NmEvalError("there is no judge to check; name one with --judge CANDIDATE")
    text = files("pytest_nm_eval.session").joinpath("judge_check.toml").read_text("utf-8")
    gold, findings, known = list[Gold](), list[Finding](), {}
    for row in tomllib.loads(text)["labels"]:
        for each in row.pop("findings"):
            pair = KnownPair(label=row["description"], finding=each["description"], **each)
            known[len(gold), len(findings)] = pair
            findings.append(Finding.model_validate(row | each))
        gold.append(Gold.model_validate(row))
    asker = space.asker(judges[0])
    # A cached answer would not show whether the judge works now.
    asker.cache = None
    try:
        same = asker.ask(judge_question(list(known), gold, findings, Context())).value
    except NmEvalError as error:
        raise NmEvalError(f"the judge {judges[0].name} failed: {error}") from error
    wrong = tuple(each for pair, each in known.items() if each.same != (pair in same))
    return JudgeCheck(
        judge=judges[0].name,
        pairs=len(known),
        right=len(known) - len(wrong),
        wrong=wrong,
        notes=(*space.grader_choice.notes, *space.registry.warnings),
    )
