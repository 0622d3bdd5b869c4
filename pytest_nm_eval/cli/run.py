"""`nm-eval run`, which hands its options over to pytest."""

import os
import sys
from typing import Any

import click

from pytest_nm_eval.cli.options import configuration, twins
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.session.option_fields import FLAGS, pytest_arguments

# With one of these, pytest may find candidates that this command cannot see.
_MAY_NAME_CANDIDATES = ("--nm-eval-candidate", "-c", "--config-file", "-o", "--override-ini")


@click.command("run", context_settings={"ignore_unknown_options": True})
@twins(*FLAGS)
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
def run_command(pytest_args: tuple[str, ...], **given: Any) -> None:
    """Review the cases with each candidate, through pytest.

    Each option is pytest's --nm-eval-OPTION, and has its ini value if it is left out. Any other
    argument goes to pytest as it is, such as -n 4 or -k "lang[go]".
    """
    is_named = given["candidate"] or any(a.startswith(_MAY_NAME_CANDIDATES) for a in pytest_args)
    # Without a candidate, pytest would run the project's own tests instead.
    if not (is_named or configuration().options().candidate):
        raise NmEvalError("give --candidate, such as claude+opus, or set nm_eval_candidate")
    arguments = [*pytest_arguments(given), *pytest_args]
    # pytest takes this process's place, so that it gets Ctrl-C and sets the exit status itself.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "pytest", *arguments])
