"""An example plugin with an agent, a grader and a watcher."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_nm_eval import Agent, Finding, Gold, Match, Reply, Request, Score, score_matches


class Nervous(Agent):
    """A reviewer that doubts every changed file."""

    name = "nervous"
    reports_tokens = reports_cost = False

    def ask(self, request: Request) -> Reply:
        done = request.run(["git", "diff", "--name-only", "-z", request.base, request.head])
        if done.returncode:
            return Reply(error="git could not list the change", output=done.output)
        files = done.stdout.split("\0")[:-1]
        findings = [{"file": file, "description": "This may be wrong."} for file in files]
        return Reply(answer=json.dumps({"findings": findings}))


class SameFile:
    """A grader for which pointing at the right file is enough."""

    version = "same-file-1"

    def grade(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Score:
        labels = {label.file: index for index, label in enumerate(gold) if label.file}
        found = {finding.file: index for index, finding in enumerate(findings)}
        matches = [
            Match(gold=labels[f], finding=found[f], tier="file") for f in labels if f in found
        ]
        return score_matches(self.version, gold, findings, matches)


def pytest_nm_eval_agents() -> list[Agent]:
    return [Nervous()]


def pytest_nm_eval_graders() -> list[SameFile]:
    return [SameFile()]


def pytest_nm_eval_result(result: dict[str, Any]) -> None:
    with Path("found.log").open("a") as log:
        print(result["case_id"], result["true_positive"], file=log)
