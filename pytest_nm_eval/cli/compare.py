"""`nm-eval compare` and `nm-eval effects`."""

import click

from pytest_nm_eval.analysis.compare.advice import compare_by_grader
from pytest_nm_eval.analysis.compare.effects import effects_json, effects_of
from pytest_nm_eval.analysis.compare.lookup import sides_named
from pytest_nm_eval.analysis.prices import PriceTable
from pytest_nm_eval.cli.loading import ResultSource, prices_option, result_source
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.render.comparison import comparisons_blocks
from pytest_nm_eval.render.effects import effects_blocks


@click.command("compare")
@click.argument("a")
@click.argument("b")
@result_source
@prices_option
@output_options
def compare_command(
    a: str, b: str, source: ResultSource, prices: PriceTable | None, output: Output
) -> None:
    """Say whether to switch from candidate A to candidate B.

    The two are paired on the cases that both ran, and each grader gets its own verdict: adopt B,
    reject B, or inconclusive. The exit status is 0 for all three.

    A name that ran with several prompts or command lines has a label for each, such as
    claude+opus:1a2b3c, as `report` shows. With just two, give the name twice to compare the
    older with the newer.
    """
    loaded = source.load()
    first, second = sides_named(a, b, loaded.results, loaded.find_grader)
    comparisons = compare_by_grader(first, second, prices)
    notes = comparisons.notes + loaded.notes
    output.show(comparisons_blocks(comparisons), comparisons.to_json(), notes)


@click.command("effects")
@result_source
@output_options
def effects_command(source: ResultSource, output: Output) -> None:
    """Show the effect on recall of each factor that varies: agent, model, effort and prompt.

    An effect is paired by case, between candidates that differ in that factor alone, and is
    given overall and by stratum. Intervals and p-values allow for the number of comparisons.
    """
    loaded = source.load()
    sections = effects_of(loaded.results)
    output.show(effects_blocks(sections), effects_json(sections), loaded.notes)
