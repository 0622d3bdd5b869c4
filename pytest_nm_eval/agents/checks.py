"""What agents refuse before anything is spent."""

from collections.abc import Sequence

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate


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
