"""`nm-eval sets`."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import click

from pytest_nm_eval.analysis.sets import set_warnings, split_advice, summarize_set
from pytest_nm_eval.cli.loading import open_workspace
from pytest_nm_eval.cli.options import corpus_option, store_option, warn
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.pins import Holdout, read_holdout, write_holdout
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.sets import fill_seats, sets_of
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.render.sets import set_blocks
from pytest_nm_eval.results.cases import completed_replays, last_grader, self_graded
from pytest_nm_eval.results.current import under_current_labels, under_grader


@click.command("sets")
@click.option(
    "--size",
    "--cap",
    type=click.IntRange(min=0),
    metavar="N",
    help="Hold out at most N cases from now on; 0 takes one of each stratum. At first 32.",
)
@click.option("--refresh", is_flag=True, help="Forget the pins, and choose the holdout anew.")
@click.option(
    "--grader",
    "grader_name",
    metavar="N",
    help="Score with this grader. Default: that of the last stored review, else the newest.",
)
@corpus_option
@store_option
@output_options
def sets_command(
    size: int | None,
    refresh: bool,
    grader_name: str | None,
    corpus: Corpus,
    store: Path,
    output: Output,
) -> None:
    """Show the sets all, labeled, diversified and tune, and pin the holdout.

    diversified is a stratified holdout whose cases keep their seats as the corpus grows, and
    tune is the rest of the labeled cases. In a no-mistakes home nothing is saved. No path, URL,
    diff or finding is printed.
    """
    cases = read_cases(corpus)
    stored = completed_replays(cases, store)
    space = open_workspace(store=store)
    # Not the ini file's grader, which may be a judge that costs money.
    grader = space.registry.grader(grader_name or last_grader(stored), space, space.choices, space)
    recorded = [self_graded(case, grader) for case in cases if case.recording]
    by_id = {case.id: case for case in cases}
    current = under_current_labels(stored, lambda r: by_id[r.case_id], lambda _: None)
    reviewed = under_grader(current.results, grader)
    holdout = _pinned(corpus, cases, size, refresh=refresh)
    sets = {
        name: summarize_set(members, recorded, reviewed.results)
        for name, members in sets_of(cases, holdout.case_ids).items()
    }
    warnings = list(set_warnings(sets))
    held, labeled = len(holdout.pins), len(sets["labeled"].cases)
    if size and held < size < labeled:
        advice = split_advice(size, labeled)
        warnings.append(f"the standing pins fill only {held:,} of the {size:,} seats; {advice}")
    as_json = {
        "schema": 1,
        "grader_version": grader.version,
        "size": holdout.size,
        "sets": {name: summary.to_json() for name, summary in sets.items()},
        "warnings": warnings,
    }
    output.show(set_blocks(sets, holdout.size, grader.version), as_json, reviewed.notes)
    for warning in warnings:
        warn(warning)


def _pinned(corpus: Corpus, cases: Sequence[Case], size: int | None, *, refresh: bool) -> Holdout:
    """The holdout with its free seats taken, and saved where the corpus is ours."""

    def chosen(stored: Holdout) -> Holdout:
        pins = () if refresh else stored.pins
        wanted = Holdout(size=stored.size if size is None else size, pins=pins)
        return fill_seats(wanted, cases, int(time.time()))

    stored = read_holdout(corpus)
    holdout = chosen(stored)
    if corpus.belongs_to_no_mistakes:
        if refresh or size is not None:
            warn("not saved: the pins belong to no-mistakes; see `nm-eval import no-mistakes`")
    elif holdout != stored:
        if not (refresh or size is not None or os.access(corpus.root, os.W_OK)):
            warn("the corpus is read-only, so its new pins were not saved")
            return holdout
        with writing(corpus) as writer:
            # Another command may have changed the pins since they were read.
            holdout = chosen(read_holdout(corpus))
            write_holdout(writer, holdout)
    return holdout
