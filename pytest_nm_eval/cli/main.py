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
# The status that a shell gives after Ctrl-C.
INTERRUPTED = 130
# At Python's usual rate, the garbage collector takes a third of the time to load results.
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


class _Command(NamedTuple):
    module: str
    summary: str


# The command NAME is the attribute `NAME_command` of its module.
_SECTIONS = {
    "Set up": {
        "init": _Command("corpus", "Make a corpus, empty or with the example cases."),
        "doctor": _Command("doctor", "Check the agents, the sandbox and the judge."),
    },
    "Collect cases": {
        "add": _Command("corpus", "Save a commit or a range as a case."),
        "mine": _Command("mine", "Propose cases from the bugs that a history fixed."),
        "plant": _Command("gold", "Make cases by putting bugs into real commits."),
        "import": _Command("importing", "Import from GitHub, GitLab, no-mistakes or AACR-Bench."),
        "capture": _Command("importing", "Save the review rounds of no-mistakes runs as cases."),
    },
    "Label cases": {
        "verify": _Command("gold", "Have a model check the unmatched findings against the code."),
        "adjudicate": _Command("adjudicate", "Decide which findings and proposals are real bugs."),
        "miss": _Command("importing", "Record a bug that a no-mistakes review let through."),
        "relabel": _Command("importing", "Update the labels of captured cases."),
    },
    "Run and grade reviews": {
        "plan": _Command("plan", "Say what a run would cost, and what drop it could detect."),
        "run": _Command("run", "Review the cases with each candidate, through pytest."),
        "regrade": _Command("results", "Grade the stored reviews again, calling no reviewer."),
        "score": _Command("results", "Grade findings that were made elsewhere."),
    },
    "Read the results": {
        "report": _Command("results", "Print the figures of each candidate."),
        "show": _Command("results", "Show a case's reviews, and why they missed a bug."),
        "trials": _Command("results", "List past runs, with a row for each candidate."),
    },
    "Make a decision": {
        "compare": _Command("results", "Say whether to switch from one candidate to another."),
        "effects": _Command("results", "Show how model, effort and prompt affect recall."),
        "gate": _Command("results", "Fail if stored results are worse than a baseline."),
    },
    "Maintain the corpus": {
        "check": _Command("corpus", "Find damaged cases and labels."),
        "sets": _Command("corpus", "Show which cases are for tuning and which are held out."),
        "convert": _Command("corpus", "Switch between linking to commits and copying them."),
        "prune": _Command("corpus", "Remove the oldest cases that nothing depends on."),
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
    """Measure how many real bugs an AI code reviewer finds.

    To try it, run `nm-eval init --examples`.
    """
