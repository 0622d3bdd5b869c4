"""`nm-eval compare` and `nm-eval effects`."""

import time
from collections.abc import Sequence
from contextlib import suppress

import click

from pytest_nm_eval.analysis.changes import with_matches
from pytest_nm_eval.analysis.comparison import Side, compare_by_grader
from pytest_nm_eval.analysis.effects import effects_json, effects_of
from pytest_nm_eval.analysis.grouping import by_candidate, variant_labels
from pytest_nm_eval.analysis.prices import PriceTable
from pytest_nm_eval.cli.loading import Loaded, ResultSource, prices_option, result_source
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.result import Result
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
    pools = by_candidate(loaded.results, variant_labels(loaded.results))
    sides = [Side(label, results) for label, results in pools.items()]
    first, second = (_naming_issues(side, loaded) for side in _chosen(a, b, sides, loaded.results))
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


def _chosen(a: str, b: str, sides: Sequence[Side], oldest_first: list[Result]) -> list[Side]:
    first, second = _named(a, sides), _named(b, sides)
    if [side.label for side in first] == [side.label for side in second] and len(first) == 2:
        return sorted(first, key=lambda side: oldest_first.index(side.results[0]))
    for text, found in ((a, first), (b, second)):
        if len(found) > 1:
            raise NmEvalError(
                f"{text} ran with several prompts or command lines, which are never pooled; "
                f"name one of {', '.join(map(_dated, found))}"
            )
    if first[0].label == second[0].label:
        raise NmEvalError(f"A and B are both {first[0].label}; name two candidates")
    return first + second


def _named(text: str, sides: Sequence[Side]) -> list[Side]:
    """The side with this label, or all variants of this candidate, in either of its spellings."""
    spellings = [text]
    with suppress(NmEvalError):
        spellings.append(Candidate.parse(text).name)
    for name in spellings:
        if found := [s for s in sides if name in (s.label, s.results[0].review.candidate)]:
            return found
    known = ", ".join(side.label for side in sides)
    raise NmEvalError(f"no results of the candidate {text}; there are results of {known}")


def _dated(side: Side) -> str:
    last = max(result.review.started_at for result in side.results)
    with suppress(OverflowError, OSError):
        if last:
            return (
                f"{side.label} (last run {time.strftime('%Y-%m-%d %H:%M', time.localtime(last))})"
            )
    return side.label


def _naming_issues(side: Side, loaded: Loaded) -> Side:
    """Where a ledger line tells no matches, find them, unless that would change its counts."""
    results = []
    for result in side.results:
        again = with_matches(result, loaded.find_grader(result.score.grader_version))
        agrees = again is result or again.properties() == result.properties()
        results.append(again if agrees else result)
    return Side(side.label, results)
