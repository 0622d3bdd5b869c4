"""The `nm-eval` entry point. A command's module is imported only when the command runs."""

import gc
import importlib
import sys
from typing import Any

import click

from pytest_nm_eval.messages import NmEvalError, draws_progress, printable

# The same status that pytest gives to a wrong option.
USAGE_ERROR = 4
# The status that a shell gives after Ctrl-C.
INTERRUPTED = 130
# At Python's usual rate, the garbage collector takes a third of the time to load results.
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000

# Each command's module and summary. The command NAME is the module's attribute `NAME_command`.
_SECTIONS = {
    "Set up": {
        "init": ("corpus", "Make a corpus, empty or with the example cases."),
        "doctor": ("doctor", "Check the agents, the sandbox and the judge."),
    },
    "Collect cases": {
        "add": ("corpus", "Save a commit or a range as a case."),
        "mine": ("gold", "Propose cases from the bugs that a history fixed."),
        "plant": ("gold", "Make cases by putting bugs into real commits."),
        "import": ("importing", "Import from GitHub, GitLab, no-mistakes or AACR-Bench."),
        "capture": ("importing", "Save the review rounds of no-mistakes runs as cases."),
    },
    "Label cases": {
        "verify": ("gold", "Have a model check the unmatched findings against the code."),
        "adjudicate": ("adjudicate", "Decide which findings and proposals are real bugs."),
        "miss": ("importing", "Record a bug that a no-mistakes review let through."),
        "relabel": ("importing", "Update the labels of captured cases."),
    },
    "Run and grade reviews": {
        "plan": ("results", "Say what a run would cost, and what drop it could detect."),
        "run": ("run", "Review the cases with each candidate, through pytest."),
        "regrade": ("results", "Grade the stored reviews again, calling no reviewer."),
        "score": ("results", "Grade findings that were made elsewhere."),
    },
    "Read the results": {
        "report": ("results", "Print the figures of each candidate."),
        "show": ("results", "Show a case's reviews, and why they missed a bug."),
        "trials": ("results", "List past runs, with a row for each candidate."),
    },
    "Make a decision": {
        "compare": ("results", "Say whether to switch from one candidate to another."),
        "effects": ("results", "Show how model, effort and prompt affect recall."),
        "gate": ("results", "Fail if stored results are worse than a baseline."),
    },
    "Maintain the corpus": {
        "check": ("corpus", "Find damaged cases and labels."),
        "sets": ("corpus", "Show which cases are for tuning and which are held out."),
        "convert": ("corpus", "Switch between linking to commits and copying them."),
        "prune": ("corpus", "Remove the oldest cases that nothing depends on."),
    },
}
_MODULES = {name: own[name][0] for own in _SECTIONS.values() for name in own}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"pytest_nm_eval.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(n.ljust(width), text) for n, (_, text) in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        draws_progress.set(sys.stderr.isatty())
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
