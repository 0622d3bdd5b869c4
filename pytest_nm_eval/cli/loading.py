"""Opening the project for the commands that score and decide."""

import functools
from collections.abc import Callable
from typing import Any

import click

from pytest_nm_eval.cli.options import FILE, FOLDER, configuration
from pytest_nm_eval.project.options import NAMES
from pytest_nm_eval.project.workspace import Workspace

Command = Callable[..., Any]

# The twins of pytest's options. One that is not given has its ini value.
_TWINS: dict[str, dict[str, Any]] = {
    "store": {"type": FOLDER, "help": "The folder of results. Default: .nm-eval/."},
    "corpus": {
        "type": FOLDER,
        "help": "Take today's labels from here. Default: each run's corpus.",
    },
    "repo": {"type": FOLDER, "help": "A further repository that holds linked commits."},
    "grader": {
        "metavar": "N",
        "help": "A version, a plugin's, judge:<candidate> or hybrid:<candidate>. Repeatable.",
    },
    "cases": {"metavar": "SET", "help": "Count only a set: labeled, diversified or tune."},
    "command": {"metavar": "NAME=COMMAND", "help": "Define the agent NAME, for a judge to use."},
    "max_cost": {"metavar": "DOLLARS", "help": "Ask a judge nothing more once it has cost this."},
    "prices": {
        "type": FILE,
        "help": "Dollars per million tokens, for reviews that report no cost: a JSON file such as "
        '{"opus": {"input": 5, "output": 25}}.',
    },
    "baseline": {"metavar": "FILE", "help": "The ledger to compare with."},
    "max_drop": {
        "metavar": "SHARE",
        "help": "Fail on any drop in recall above this, from 0 to 1, even if it could be chance.",
    },
    "max_noise": {"metavar": "N", "help": "The unmatched findings per review to put up with."},
    "fail_under": {
        "metavar": "FIGURE=VALUE",
        "help": "Fail if a figure is under this floor, such as recall=0.6. Repeatable.",
    },
}
SOURCE = ("store", "corpus", "repo", "grader")

ledger_option = click.option(
    "--ledger", "ledgers", type=FILE, multiple=True, help="Read this ledger, not the store."
)


def open_workspace(**given: Any) -> Workspace:
    """The project under these options, open until the running command ends."""
    return click.get_current_context().with_resource(Workspace(configuration(), **given))


def workspace_options(*names: str) -> Callable[[Command], Command]:
    """Give a command these twins of pytest's options as one argument, `space`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_space(**options: Any) -> Any:
            space = open_workspace(**{name: options.pop(name) for name in names})
            return command(space=space, **options)

        for name in reversed(names):
            flag = f"--{name.replace('_', '-')}"
            click.option(flag, multiple=NAMES[name] is list, **_TWINS[name])(with_space)
        return with_space

    return decorate
