"""Two sides of the same cases: their pairs, what changed, and what to advise."""
