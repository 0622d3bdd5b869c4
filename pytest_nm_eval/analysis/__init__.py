"""Figures and verdicts, as pure functions of results."""
