"""Everything that a program can be written against, as a set of lines."""

import dataclasses
import inspect
import json

import click
from support import FOUND, commit, nm_eval

import pytest_nm_eval
from pytest_nm_eval.cli.main import main
from pytest_nm_eval.plugin import hookspecs

# Their keys are the user's own names.
_FREE_KEYS = {"left_out_reasons", "models", "withheld"}
_BOTH = ("recorded+original", "ruff+default")
_COMMANDS = [
    *(["report"], ["trials"], ["effects"], ["compare", *_BOTH], ["regrade", "--grader", "3"]),
    ["gate", "--baseline", "base.jsonl", "--max-drop", "0", "--fail-under", "recall=0.9"],
    *(["check"], ["sets"], ["adjudicate", "--list"], ["prune", "--dry-run", "--max-cases", "1"]),
    *(["mine", "--repo", "repo"], ["add", "HEAD", "--repo", "repo"]),
]


def commands(group=main, prefix=""):
    """Each command's name with its flags."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            flags = {flag for param in command.params for flag in param.opts if flag[:2] == "--"}
            yield prefix + name, flags


def declared(config):
    for name, flags in commands():
        yield from (f"command {name} {flag}" for flag in flags)
    for name in vars(config.option):
        if name.startswith("nm_eval_"):
            config.getini(name)
            yield f"option {name}"
    for name, hook in vars(hookspecs).items():
        if name.startswith("pytest_"):
            yield f"hook {name}({', '.join(inspect.signature(hook).parameters)})"
    for name in pytest_nm_eval.__all__:
        yield from (f"python {name}{member}" for member in _members(getattr(pytest_nm_eval, name)))


def printed(folder, run_pytest):
    """The JSON keys of each command and file, after runs in `folder`, the working directory."""
    nm_eval("init", "--examples")
    some = ["-k", "bulk-archive or nightly-job-lock or store-snapshots", "--nm-eval-grader=3"]
    some += [f"--nm-eval-candidate={name}" for name in _BOTH]
    run_pytest(*some, "--nm-eval-ledger=base.jsonl")
    run_pytest(*some, "--nm-eval-baseline=base.jsonl", "--json-report")
    report = json.loads((folder / ".report.json").read_text())
    yield from _keys("json nm_eval", report["nm_eval"])
    yield from _keys("property", [test["user_properties"] for test in report["tests"]])
    yield from _keys(
        "ledger", list(map(json.loads, (folder / "base.jsonl").read_text().splitlines()))
    )
    for message, operator in (
        ("Start", "+"),
        ("Add a margin", "-"),
        ("Fix wrong sign of the margin", "+ 1 +"),
    ):
        commit(
            folder / "repo", message, {"size.py": f"def size(a, b):\n    return a {operator} b\n"}
        )
    for args in _COMMANDS:
        yield from _keys(f"json {args[0]}", json.loads(nm_eval(*args, "--json").stdout))
    line = json.dumps({"gold": [FOUND], "findings": [FOUND]})
    yield from _keys(
        "json score", json.loads(nm_eval("score", "-", "--grader", "3", stdin=line).stdout)
    )


def _members(thing):
    yield ""
    if inspect.isfunction(thing):
        yield from (f" {n}:{name}" for n, name in enumerate(inspect.signature(thing).parameters))
        return
    own = [base for base in thing.__mro__ if base.__module__.startswith("pytest_nm_eval")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    if dataclasses.is_dataclass(thing):
        names |= {field.name for field in dataclasses.fields(thing)}
    yield from (f".{name}" for name in names if not name.startswith(("_", "model_")))


def _keys(path, value):
    if isinstance(value, list):
        for each in value:
            yield from _keys(path, each)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}"
            if key not in _FREE_KEYS:
                yield from _keys(f"{path}.{key}", each)
