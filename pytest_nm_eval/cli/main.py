"""The `nm-eval` entry point. A command's module is imported only when the command runs."""

import gc
import importlib
import sys
from typing import Any, NamedTuple

import click

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.text import printable

# The same status that pytest gives to a wrong option.
USAGE_ERROR = 4
# Results hold no cycles, and looking for some at Python's usual rate takes a third of a load.
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


class _Entry(NamedTuple):
    module: str
    summary: str


# Each is the attribute `<name>_command` of its module.
_SECTIONS = {
    "Start": {
        "init": _Entry("corpus", "Make a corpus, empty or with the example cases."),
        "run": _Entry("run", "Review cases with a candidate, through pytest."),
        "doctor": _Entry("doctor", "List the agents found here, and their versions."),
    },
    "Bring cases in": {
        "add": _Entry("corpus", "Freeze a commit or a range as a case."),
        "mine": _Entry("mine", "Propose cases from the bugs that a history fixed."),
        "capture": _Entry("no_mistakes", "Freeze the review rounds of no-mistakes runs."),
        "import": _Entry("importing", "Copy cases from no-mistakes or the AACR benchmark."),
    },
    "Keep them": {
        "check": _Entry("corpus", "Verify every case."),
        "sets": _Entry("corpus", "Show the sets, and pin the holdout."),
        "relabel": _Entry("no_mistakes", "Bring captured gold up to date."),
        "miss": _Entry("no_mistakes", "Record a bug that a review let through."),
        "adjudicate": _Entry("adjudicate", "Turn pending findings and proposals into gold."),
        "convert": _Entry("corpus", "Make a pooled corpus linked, or a linked one pooled."),
        "prune": _Entry("corpus", "Remove the oldest cases that nothing depends on."),
    },
    "Grade": {
        "score": _Entry("score", "Grade findings that were made anywhere."),
        "regrade": _Entry("results", "Score the stored reviews again, at no cost."),
    },
    "Decide": {
        "report": _Entry("results", "Print the figures of each candidate."),
        "compare": _Entry("results", "Say whether to switch from one candidate to another."),
        "effects": _Entry("results", "Show the effect of each factor, such as model or prompt."),
        "show": _Entry("results", "Show a case's reviews, their steps and why they missed."),
        "trials": _Entry("results", "List a row for each run, candidate and grader."),
        "gate": _Entry("results", "Fail if stored results are worse than a baseline."),
    },
}
_COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"pytest_nm_eval.cli.{_COMMANDS[cmd_name].module}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(n.ljust(width), e.summary) for n, e in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        usual = gc.get_threshold()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            return super().invoke(ctx)
        except NmEvalError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            sys.exit(USAGE_ERROR)
        except click.UsageError as error:
            error.show()
            sys.exit(USAGE_ERROR)
        finally:
            gc.set_threshold(*usual)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pytest-nm-eval")
def main() -> None:
    """Build a corpus of review cases, and decide from the results.

    The reviews themselves run under pytest: pytest --nm-eval-candidate=claude+opus
    """
