"""The built-in reviewers. A new one is a file here and a line below."""

from pytest_nm_eval.agents import (
    claude,
    codex,
    control,
    copilot,
    gemini,
    openai,
    opencode,
    pi,
    recorded,
    ruff,
)
from pytest_nm_eval.execution.agent import Agent

BUILT_IN: tuple[Agent, ...] = (
    claude.Claude(),
    codex.Codex(),
    copilot.Copilot(),
    gemini.Gemini(),
    opencode.OpenCode(),
    pi.Pi(),
    openai.OpenAI(),
    recorded.Recorded(),
    ruff.Ruff(),
    control.Control(),
)
