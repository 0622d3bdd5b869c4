"""`nm-eval run`: the flags of no-mistakes' `eval run`, handed over to pytest."""

import os
import sys

import click


@click.command("run", context_settings={"ignore_unknown_options": True})
@click.option(
    "--candidate", multiple=True, required=True, metavar="AGENT+MODEL", help="Repeatable."
)
@click.option("--cases", metavar="SET", help="all, labeled, diversified or tune. Default: all.")
@click.option("--repeats", metavar="N", help="Reviews of each case. Default: 1.")
@click.option("--command", multiple=True, metavar="NAME=COMMAND", help="Define the agent NAME.")
@click.option("--corpus", metavar="DIR", help="The corpus. Default: as for pytest.")
@click.option("--store", metavar="DIR", help="The folder of results. Default: .nm-eval/.")
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
def run_command(pytest_args: tuple[str, ...], **given: str | tuple[str, ...] | None) -> None:
    """Review cases with a candidate, through pytest.

    Any other argument goes to pytest as it is, such as -n 4 or -k "lang[go]".
    """
    options = [
        f"--nm-eval-{name}={value}"
        for name, values in given.items()
        for value in ([values] if isinstance(values, str) else values or ())
    ]
    # pytest takes this process's place, so that it gets Ctrl-C and sets the exit status itself.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "pytest", *options, *pytest_args])
