"""A pytest project, opened alike by pytest, the `nm-eval` command and Python.

`ProjectConfig` reads the ini file, `Options` holds each option's value, and `Registry` finds the
agents and graders that they name. A run adds `RunSettings`; any other command opens a `Workspace`.
"""
