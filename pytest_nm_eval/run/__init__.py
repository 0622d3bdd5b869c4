"""A run without pytest: its plan, resuming, the budget, writing results, and its ending."""
