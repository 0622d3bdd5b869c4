"""The controls as reviewers: they show what a corpus pays for no understanding."""

import json
import re
from itertools import islice

from pytest_nm_eval import limits
from pytest_nm_eval.agents.headless import check_no_model_settings
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.agent import Agent, Reply, Request
from pytest_nm_eval.grading.control_reviewers import CONTROLS
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.usage import FREE

# A control gets no more than any reviewer does, so it reads the intent from the prompt.
_INTENT = re.compile(r'^## Intent\n\n.*\n\n(".*")$', re.MULTILINE)


class Control(Agent):
    """Answers from the diff and the intent alone. The model name selects the control."""

    name = "control"
    sandbox_needs = None

    def check(self, candidate: Candidate) -> None:
        if candidate.model.lower() not in CONTROLS:
            known = ", ".join(f"control+{name}" for name in CONTROLS)
            raise NmEvalError(f"{candidate.name}: there is no such control; use one of {known}")
        check_no_model_settings(candidate)

    def ask(self, request: Request) -> Reply:
        diff = Git(request.worktree / ".git").diff(request.base, request.head)
        quoted = _INTENT.search(request.prompt)
        intent = json.loads(quoted[1]) if quoted else ""
        said = CONTROLS[request.candidate.model.lower()](diff, intent)
        findings = [
            finding.model_dump(exclude_defaults=True)
            for finding in islice(said, limits.FINDINGS_PER_REVIEW)
        ]
        return Reply(answer=json.dumps({"findings": findings}, ensure_ascii=False), usage=FREE)
