"""The built-in reviewers. A new one is a file here and a line below."""

from pytest_nm_eval.agents.recorded import Recorded
from pytest_nm_eval.agents.ruff import Ruff
from pytest_nm_eval.replay.reviewer import Agent

BUILT_IN: tuple[Agent, ...] = (
    Recorded(),
    Ruff(),
)
