"""The `nm-eval` command."""
