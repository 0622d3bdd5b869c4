"""`nm-eval regrade`: scoring the stored reviews again, without a reviewer."""

from pathlib import Path

import click

from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.cli.loading import ResultSource, open_grader
from pytest_nm_eval.cli.options import FOLDER, command_option, store_option
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.render.summary import summary_blocks
from pytest_nm_eval.results.current import under_grader
from pytest_nm_eval.results.store import Store


@click.command("regrade")
@click.option(
    "--grader",
    "graders",
    multiple=True,
    metavar="N",
    help="A version, a plugin's grader or judge:<candidate>. Repeatable. Default: the newest.",
)
@store_option
@click.option(
    "--corpus", type=FOLDER, help="Take today's labels from here. Default: each run's corpus."
)
@command_option
@output_options
def regrade_command(
    graders: tuple[str, ...],
    store: Path,
    corpus: Path | None,
    commands: tuple[str, ...],
    output: Output,
) -> None:
    """Score the stored reviews with a grader, and keep the scores beside the others.

    No reviewer is called. A judge is asked about the pairs that it has not yet seen.
    """
    loaded = ResultSource(store, corpus).load()
    results: dict[int | str, list[Result]] = {}
    notes = list(loaded.notes)
    for name in graders or (None,):
        with open_grader(name, store, commands) as grader:
            graded = under_grader(loaded.results, grader, lambda each: tracked(each, "Grading"))
        with Store(store) as opened:
            opened.add_scores(graded.results)
        results[grader.version] = graded.results
        notes += graded.notes
    report = summarize(result for own in results.values() for result in own)
    output.show(summary_blocks(report), report.to_json(), notes)
