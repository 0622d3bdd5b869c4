"""Figures and verdicts as terminal text, Markdown and HTML."""
