"""`nm-eval run`, which hands its options over to pytest."""

import argparse
import os
import sys
from typing import Any

import click

from pytest_nm_eval.cli.options import twins
from pytest_nm_eval.session.option_fields import FLAGS


@click.command("run", context_settings={"ignore_unknown_options": True})
@twins(*FLAGS)
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
def run_command(pytest_args: tuple[str, ...], **given: Any) -> None:
    """Review the cases with each candidate, through pytest.

    Each option is pytest's --nm-eval-OPTION, and has its ini value if it is left out. Any other
    argument goes to pytest as it is, such as -n 4 or -k "lang[go]". What only the project's
    tests need, such as tests/conftest.py and their plugins, is not loaded.
    """
    from pytest_nm_eval.session.options import ProjectConfig  # late, to keep --help quick

    # argparse reads `-c`, since click would also find one inside `-klocal`.
    parser = argparse.ArgumentParser("nm-eval run", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config-file", nargs="?", default="")
    project = ProjectConfig(ini=parser.parse_known_args(pytest_args)[0].config_file)
    # pytest takes this process's place, so that it gets Ctrl-C and sets the exit status itself.
    os.execv(sys.executable, project.run_command(given, pytest_args))
