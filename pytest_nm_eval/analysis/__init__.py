"""Figures and summaries, as pure functions of results."""
