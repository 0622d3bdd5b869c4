"""Matching by words, for findings that say what a label says in another way."""
