"""Measure AI code reviewers on frozen review cases, with pytest."""
