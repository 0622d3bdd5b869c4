"""The built-in reviewers. A new one is a file here and a line below."""

from pytest_nm_eval.agents import claude, codex, copilot, gemini, no_model, openai, opencode, pi
from pytest_nm_eval.execution.agent import Agent

BUILT_IN: tuple[Agent, ...] = (
    claude.Claude(),
    codex.Codex(),
    copilot.Copilot(),
    gemini.Gemini(),
    opencode.OpenCode(),
    pi.Pi(),
    openai.OpenAI(),
    no_model.Recorded(),
    no_model.Ruff(),
    no_model.Control(),
)
