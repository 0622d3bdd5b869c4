"""A pytest project, opened alike by pytest, the `nm-eval` command and Python."""
