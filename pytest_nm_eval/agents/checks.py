"""What agents refuse before anything is spent."""

from collections.abc import Sequence

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.replay.reviewer import Agent
from pytest_nm_eval.replay.setup import Setup


def check_effort(candidate: Candidate, efforts: Sequence[str] = ()) -> None:
    """Refuse an effort that the agent would ignore, since results would be filed under it."""
    if candidate.effort is None or candidate.effort in efforts:
        return
    way_out = f"use one of {', '.join(efforts)}" if efforts else "leave it out"
    raise NmEvalError(
        f"{candidate.name}: {candidate.agent} cannot take the effort {candidate.effort!r}; "
        + way_out
    )


def check_no_model_settings(candidate: Candidate) -> None:
    """Refuse an effort or a prompt for a reviewer that asks no model."""
    check_effort(candidate)
    if candidate.prompt:
        raise NmEvalError(f"{candidate.name}: {candidate.agent} reads no prompt; leave it out")


def check_setup(agent: Agent, candidate: Candidate, setup: Setup | None) -> None:
    """Refuse a set-up that would not reach the model, since results would be filed under it."""
    if setup is None:
        return
    if not getattr(agent, "loads_setup", False):
        raise NmEvalError(
            f"{candidate.name}: {agent.name} cannot load a set-up; leave out setup=, "
            "or use an agent CLI such as claude or codex"
        )
    patterns = getattr(agent, "setup_files", ())
    if patterns and not any(file.is_among(patterns) for file in setup.files):
        raise NmEvalError(
            f"{candidate.name}: {agent.name} would load nothing from {candidate.setup}; "
            f"it looks for {', '.join(patterns)}"
        )
