"""Measure AI code reviewers with pytest. The names in `__all__` are the public Python surface."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_nm_eval.execution.agent import Agent, Reply, Request
    from pytest_nm_eval.grading.grader import Grader, score_matches
    from pytest_nm_eval.messages import NmEvalError
    from pytest_nm_eval.model.candidate import Candidate
    from pytest_nm_eval.model.issue import Finding, Gold
    from pytest_nm_eval.model.score import Match, Score
    from pytest_nm_eval.model.usage import Usage
    from pytest_nm_eval.session.api import Project

__all__ = [
    "Agent",
    "Candidate",
    "Finding",
    "Gold",
    "Grader",
    "Match",
    "NmEvalError",
    "Project",
    "Reply",
    "Request",
    "Score",
    "Usage",
    "score_matches",
]

# Imported on first use, since every pytest run on the machine imports this package.
_HOMES = {
    "messages": ("NmEvalError",),
    "grading.grader": ("Grader", "score_matches"),
    "model.candidate": ("Candidate",),
    "model.issue": ("Finding", "Gold"),
    "model.score": ("Match", "Score"),
    "model.usage": ("Usage",),
    "session.api": ("Project",),
    "execution.agent": ("Agent", "Reply", "Request"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
