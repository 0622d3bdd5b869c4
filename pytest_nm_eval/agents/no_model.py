"""The reviewers that ask no model: recorded reviews, ruff, and the controls."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.agents.failures import AgentFailure
from pytest_nm_eval.agents.headless import check_effort, diff_of
from pytest_nm_eval.execution.agent import Agent, Reply, Request
from pytest_nm_eval.execution.sandbox import SandboxNeeds
from pytest_nm_eval.grading.controls import CONTROLS
from pytest_nm_eval.messages import NmEvalError, one_line
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import ORIGINAL, Case
from pytest_nm_eval.model.usage import FREE
from pytest_nm_eval.parsers.diff import diff_files

_BUG_RULES = "E9,F,B,PLE,ASYNC,DTZ"
_TIDINESS = "F401,F403,F405,F541,F842,B007,B009,B010,B013,B014,B028,B904,B905"
_FILES_PER_CALL = 200

# A control reads the intent from the prompt, so it knows no more than any other reviewer.
_INTENT = re.compile(r'^## Intent\n\n.*\n\n(".*")$', re.MULTILINE)


def _check_no_model_settings(candidate: Candidate) -> None:
    check_effort(candidate)
    if candidate.prompt:
        raise NmEvalError(f"{candidate.name}: {candidate.agent} reads no prompt; leave it out")


class Recorded(Agent):
    """Answers with the recording that the candidate names, at its recorded usage and time."""

    name = "recorded"
    sandbox_needs = None
    reports_cost = False
    needs_recording = True

    def check(self, candidate: Candidate) -> None:
        _check_no_model_settings(candidate)

    def ask(self, request: Request) -> Reply:
        if (given := request.recording) is None:
            return Reply(error="there is no recorded review to answer with")
        return Reply(answer=given.answer, usage=given.usage, duration_ms=given.duration_ms)


def recording_name(candidate: Candidate) -> str:
    """The recording that a candidate answers from. A plugin's agent gets the original."""
    if candidate.agent != Recorded.name:
        return ORIGINAL
    return candidate.model.lower().removesuffix("[bot]")


def check_is_recorded(candidate: Candidate, cases: Sequence[Case]) -> None:
    """Refuse a recording name that no case has, since the run would skip every case."""
    wanted = recording_name(candidate)
    known = sorted({name for case in cases for name in case.recordings})
    if wanted != ORIGINAL and wanted not in known:
        choice = ", ".join(f"recorded+{name}" for name in known[:10])
        way_out = f"use {choice}" if known else "`nm-eval import github` brings a bot's reviews"
        raise NmEvalError(f"{candidate.name}: no case has a recording of {wanted!r}; {way_out}")


class Ruff(Agent):
    """Reports what ruff finds on the changed lines. The model name selects the rules."""

    name = "ruff"
    sandbox_needs = SandboxNeeds(only_if_required=True)

    def check(self, candidate: Candidate) -> str:
        _check_no_model_settings(candidate)
        run = partial(subprocess.run, input="", env={}, capture_output=True, text=True)
        command = _ruff_command(candidate)
        if (trial := run([*command, "-"])).returncode > 1:
            said = one_line(trial.stderr.partition("For more information")[0], 200)
            raise NmEvalError(
                f"{candidate.name}: write ruff+default, or rules such as ruff+F,B (ruff: {said})"
            )
        return str(run([command[0], "--version"]).stdout.split()[-1])

    def ask(self, request: Request) -> Reply:
        root, command = request.worktree.resolve(), _ruff_command(request.candidate)
        added = {
            path: {line.position for line in lines if line.kind == "added"}
            for path, lines in diff_files(diff_of(request, "--text", "-U0")).items()
            if Path(path).suffix in (".py", ".pyi") and not (root / path).is_symlink()
        }
        # With `./` in front, no name reads as an option or as an @file of arguments.
        names = [f"./{path}" for path in added if added[path] and (root / path).is_file()]
        findings = []
        for start in range(0, len(names), _FILES_PER_CALL):
            batch = names[start : start + _FILES_PER_CALL]
            done = request.run([*command, *batch], env={"RUFF_OUTPUT_FILE": None})
            if done.stopped or done.returncode not in (0, 1):
                reply = Reply(output=done.output, usage=FREE)
                return AgentFailure.of_exit(done).applied_to(reply, self.name)
            for found in json.loads(done.stdout):
                path = Path(found["filename"]).relative_to(root).as_posix()
                rows = range(found["location"]["row"], found["end_location"]["row"] + 1)
                if changed := added[path].intersection(rows):
                    findings.append({"file": path, "line": min(changed), **_described(found)})
        return Reply(answer=json.dumps({"findings": findings}), usage=FREE)


def _ruff_command(candidate: Candidate) -> list[str]:
    from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

    try:
        program = os.fsdecode(find_ruff_bin())
    except FileNotFoundError:
        raise NmEvalError("ruff's program is missing; run: pip install --force ruff") from None
    rules = [f"--select={candidate.model.upper()}"]
    if candidate.model.lower() == "default":
        rules = [f"--select={_BUG_RULES}", f"--ignore={_TIDINESS}"]
    # A recent target version keeps new syntax and builtins from being reported as errors.
    options = "--isolated --no-cache --no-fix --output-format=json --target-version=py313"
    return [program, "check", *options.split(), *rules]


def _described(diagnostic: dict[str, Any]) -> dict[str, Any]:
    """What one of ruff's diagnostics says, under a finding's keys."""
    code = diagnostic["code"] or "invalid-syntax"
    return {
        "severity": "error" if code.startswith(("F82", "PLE", "invalid")) else "warning",
        "description": f"{diagnostic['message']} ({code})",
        "fix": (diagnostic["fix"] or {}).get("message"),
    }


class Control(Agent):
    """Answers from the diff and the intent alone. The model name selects the control."""

    name = "control"
    sandbox_needs = None

    def check(self, candidate: Candidate) -> None:
        if candidate.model.lower() not in CONTROLS:
            known = ", ".join(f"control+{name}" for name in CONTROLS)
            raise NmEvalError(f"{candidate.name}: there is no such control; use one of {known}")
        _check_no_model_settings(candidate)

    def ask(self, request: Request) -> Reply:
        quoted = _INTENT.search(request.prompt)
        intent = json.loads(quoted[1]) if quoted else ""
        said = CONTROLS[request.candidate.model.lower()](diff_of(request), intent)
        kept = islice(said, limits.FINDINGS_PER_REVIEW)
        findings = [finding.model_dump(exclude_defaults=True) for finding in kept]
        return Reply(answer=json.dumps({"findings": findings}, ensure_ascii=False), usage=FREE)
