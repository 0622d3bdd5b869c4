"""The commands that plan, grade and read reviews, such as `nm-eval plan`, `report` and `gate`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.cli import options, output
from pytest_nm_eval.cli.options import open_workspace
from pytest_nm_eval.files import numbered_lines, parse_json_line
from pytest_nm_eval.messages import printable
from pytest_nm_eval.report.printers import to_csv
from pytest_nm_eval.session import estimate, results
from pytest_nm_eval.session.api import Project
from pytest_nm_eval.session.option_fields import JUDGE, SOURCE

_html = click.option("--html", type=options.FILE, help="Also write it as a page for offline use.")
_corpus = options.twin("corpus", help="Take the labels from here. Default: each run's corpus.")


def _reads_results(*names: str) -> options.Decorator:
    """The options of a command that prints from the store or from ledgers, with these added."""
    others = options.twins(*names, *(name for name in SOURCE if name != "corpus"))
    return lambda command: others(_corpus(options.ledger(output.formats(command))))


@click.command("plan")
@click.option("--drop", default=10.0, metavar="POINTS", help="The drop to detect. Default: 10.")
@click.option("--pilot", is_flag=True, help="First pay for reviews of three cases.")
@options.twins(*estimate.OPTIONS)
@output.formats
def plan_command(drop: float, pilot: bool, **given: Any) -> None:
    """Say what a run would cost, and what drop in recall it could detect.

    The cost comes from earlier reviews, or else from the cases' sizes and --prices. No model is
    called without --pilot.
    """
    run = partial(Project().run, **given) if pilot else None
    output.show(*estimate.estimate_run(open_workspace(**given), drop, run))


@click.command("report")
@click.option("--candidate", metavar="NAME", multiple=True, help="Only this one. Repeatable.")
@_reads_results("cases", "prices")
@_html
def report_command(candidate: tuple[str, ...], **given: Any) -> None:
    """Print the figures of each candidate, in a section for each grader.

    Each selection of cases and repeats gets a table of recall, precision, false alarms and
    cost, followed by the details. A figure without evidence is a dash, with the reason.
    """
    output.show(*results.report(open_workspace(**given), candidate))
    _name_page(given["html"])


def _name_page(html: Path | None) -> None:
    if html is not None:
        click.echo(printable(f"Wrote {html}"), err=True)


@click.command("trials")
@_reads_results("prices")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every column.")
def trials_command(as_csv: bool, **given: Any) -> None:
    """List a row for each run, candidate and grader, the oldest run first.

    n counts the reviews, tokens are per review, and cost is the whole trial's. A dash means
    that a figure is not known.
    """
    if as_csv and output.form() != "terminal":
        raise click.UsageError("give only one of --csv, --json and --markdown")
    trials, blocks = results.trials(open_workspace(**given))
    if not as_csv:
        output.show(trials, blocks)
        return
    rows = [trial.model_dump(by_alias=True) for own in trials.graders for trial in own.trials]
    click.echo(to_csv(rows), nl=False)
    output.warn(*trials.notes)


@click.command("compare")
@click.argument("a")
@click.argument("b")
@_reads_results("cases", "prices", "max_noise")
@_html
def compare_command(a: str, b: str, **given: Any) -> None:
    """Say whether to switch from candidate A to candidate B.

    The two are paired on the cases that both ran, and each grader gets its own verdict: adopt B,
    reject B, inconclusive, or unsettled if it depends on findings that a judge or a person must
    match first. The exit status is 0 for all four.

    A name that ran with several prompts or command lines has a label for each, such as
    claude+opus:1a2b3c, as `report` shows. With just two, give the name twice to compare the
    older with the newer.
    """
    output.show(*results.compare(open_workspace(**given), a, b))
    _name_page(given["html"])


@click.command("effects")
@_reads_results("cases")
def effects_command(**given: Any) -> None:
    """Show the effect on recall of each factor that varies: agent, model, effort, prompt, set-up.

    An effect is paired by case, between candidates that differ in that factor alone, and is
    given overall and by stratum. Intervals and p-values allow for the number of comparisons.
    """
    output.show(*results.effects(open_workspace(**given)))


@click.command("gate")
@_reads_results("baseline", "max_drop", "max_noise", "fail_under", "cases")
@click.option("--run", metavar="ID", help="A run's id, `latest` or `all`.")
def gate_command(run: str | None, **given: Any) -> None:
    """Fail, with exit status 1, if stored results are worse than a baseline or under a floor.

    The gate fails on a significant paired drop in recall, a rise in false alarms, or too much
    noise. It never passes without evidence: no case in common, a failed review, a run cut short
    and an unsettled verdict each fail. Each grader gets its own verdict, and all must pass.

    Without --run it judges the store's latest run, or all of a ledger. Any other option that is
    not given has the value of its twin in pytest's ini file.
    """
    shown = results.gate(open_workspace(**given), run)
    output.show(*shown)
    if not shown.result.passed:
        sys.exit(1)


@click.command("show")
@click.argument("case", default="")
@click.option("--missed", is_flag=True, help="List only the misses; without CASE, of all cases.")
@click.option("--candidate", metavar="NAME", help="Show only this candidate's reviews.")
@click.option("--full", is_flag=True, help="Shorten nothing, and add answers and tools' output.")
@_reads_results("cases")
def show_command(case: str, missed: bool, candidate: str | None, full: bool, **given: Any) -> None:
    """Print a case's gold, and each review of it with its steps.

    Each miss has the reason that the evidence supports: the review failed; the file was never
    opened or shown; it was seen, and nothing was said there; or what was said did not match.

    --missed gives the text to edit a prompt from. Add --cases tune to keep the holdout unseen.
    """
    if not (case or missed):
        raise click.UsageError("name a CASE, or give --missed for the misses of all cases")
    show = results.missed if missed else results.show
    output.show(*show(open_workspace(**given), Path(case).name, candidate, full=full))


@click.command("regrade")
@options.twins("store", "repo", "grader", *JUDGE, "prices")
@_corpus
@output.formats
def regrade_command(**given: Any) -> None:
    """Score the stored reviews again, and keep the scores.

    No reviewer is called. The judge, by default that of the baseline or the last run, is asked
    about the pairs that it has not yet seen. If it leaves a pair unanswered, the exit status is 1.
    """
    shown = results.regrade(open_workspace(cases="all", **given))
    output.show(*shown)
    rows = (row for grader in shown.result.to_json()["graders"] for row in grader["candidates"])
    if any(row["judge_errors"] for row in rows):
        sys.exit(1)


@click.command("score")
@click.argument("file", type=options.FILE_OR_STDIN)
@options.twins("grader", *JUDGE, "store")
def score_command(file: Path, **given: Any) -> None:
    """Grade findings that were made anywhere.

    FILE (- is standard input) holds one review a line: {"gold": [...], "findings": [...]}.
    Gold needs no id, and its kind defaults to true-positive. The findings may be in any shape
    that a reviewer may print. Add the change as "diff" and "intent", so that paths are resolved
    against it and what a finding only repeats from it earns nothing.

    Each review gets a line of JSON with its counts and matches. If the grader gives no score,
    the counts are null and "ungraded" says why. If a judge leaves pairs unsettled, "judge_error"
    says why. Both make the exit status 1. Only a judge uses the store, for its verdicts.
    """
    complete, registry = True, open_workspace(**given).registry
    choice = registry.choose_graders()
    grader = registry.grader(choice.names[0])
    if choice.source:
        click.echo(printable(f"note: {choice.describe()}"), err=True)
    output.warn(*choice.notes, *registry.warnings)
    for number, line in numbered_lines(file):
        where = f"{'standard input' if str(file) == '-' else file}, line {number}"
        score = results.score_line(grader, parse_json_line(line, where), where)
        click.echo(json.dumps(results.score_json(score)))
        if reason := score.ungraded or score.judge_error:
            output.warn(f"{where} is {'ungraded' if score.ungraded else 'unsettled'}: {reason}")
            complete = False
    if not complete:
        sys.exit(1)
