"""Making gold: questions for a person, a model that verifies findings, and planted bugs."""
