"""`sets` and `prune`."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import click

from pytest_nm_eval.analysis.sets import set_warnings, summarize_set
from pytest_nm_eval.cli.home import cases_in_use, home_option
from pytest_nm_eval.cli.loading import open_grader
from pytest_nm_eval.cli.options import corpus_option, json_option, say, say_json, store_option, warn
from pytest_nm_eval.cli.output import Output, output_options
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.pins import Holdout, read_holdout, write_holdout
from pytest_nm_eval.corpus.pruning import Plan, plan_prune, prune
from pytest_nm_eval.corpus.reading import read_cases, recorded_findings
from pytest_nm_eval.corpus.sets import fill_seats, sets_of
from pytest_nm_eval.corpus.sources.no_mistakes.home import Home
from pytest_nm_eval.corpus.sources.no_mistakes.masking import Mask
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store, writing
from pytest_nm_eval.grading.protocol import Grader, grade_review
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.render.sets import set_blocks
from pytest_nm_eval.results.current import under_current_labels, under_grader
from pytest_nm_eval.results.no_mistakes import evaluation_files, read_evaluation
from pytest_nm_eval.results.store import Store
from pytest_nm_eval.text import counted

_PROTECTIONS = {
    "evaluated": "evaluated or being replayed",
    "written": "written",
    "labeled": "labeled by a person",
    "proposed": "with mined proposals",
    "pinned": "pinned",
}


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
    help="Score with this grader. Default: that of the last stored replay, else the newest.",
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
    stored = _stored_results(corpus, cases, store)
    with open_grader(grader_name or _last_grader(stored), store) as grader:
        recorded = [_self_graded(case, grader) for case in cases if case.recording]
        by_id = {case.id: case for case in cases}
        current = under_current_labels(stored, lambda r: by_id[r.case_id], lambda _: None)
        replayed = under_grader(current.results, grader)
    holdout = _pinned(corpus, cases, size, refresh=refresh)
    sets = {
        name: summarize_set(members, recorded, replayed.results)
        for name, members in sets_of(cases, holdout.case_ids).items()
    }
    warnings = list(set_warnings(sets))
    as_json = {
        "schema": 1,
        "grader_version": grader.version,
        "size": holdout.size,
        "sets": {name: summary.to_json() for name, summary in sets.items()},
        "warnings": warnings,
    }
    output.show(set_blocks(sets, holdout.size, grader.version), as_json, replayed.notes)
    for warning in warnings:
        warn(warning)


@click.command("prune")
@click.option(
    "--max-cases",
    type=int,
    metavar="N",
    help="Keep N cases, or all with 0. Default: the no-mistakes home's eval.max_cases, else 200.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@home_option
@corpus_option
@store_option
@json_option
def prune_command(
    max_cases: int | None, dry_run: bool, home: Home, corpus: Corpus, store: Path, as_json: bool
) -> None:
    """Remove the oldest cases until the corpus is within a cap.

    A case stays, even above the cap, if it has a review in the store, is being replayed, is
    pinned, was written or labeled by a person, or has mined proposals.
    """
    cap = home.settings().max_cases if max_cases is None else max_cases
    if dry_run:
        plan = plan_prune(corpus, cap, cases_in_use(store))
    else:
        refuse_no_mistakes_store(corpus, home.root)
        corpus.case_folders()  # a misspelt corpus must not be made
        with writing(corpus) as writer:
            plan = plan_prune(corpus, cap, cases_in_use(store))
            prune(writer, plan)
    if as_json:
        removed = [case.id for case in plan.remove]
        counts = {"pruned": len(removed), "left": plan.left, "protected": plan.protected}
        say_json({"dry_run": dry_run, "max_cases": cap, "removed": removed, **counts})
    else:
        _tell_prune(plan, cap, dry_run=dry_run)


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


def _stored_results(corpus: Corpus, cases: Sequence[Case], store: Path) -> list[Result]:
    """The completed replays of the cases: those of no-mistakes in place, then our own."""
    results = [
        read_evaluation(case, path, Mask())
        for case in cases
        for path in evaluation_files(case.folder)
    ]
    if Store.exists(store):
        with Store(store) as opened:
            results += opened.results()
    ids = {case.id for case in cases}
    return [r for r in results if r.review.case_id in ids and not r.review.failed]


def _last_grader(stored: Sequence[Result]) -> str | None:
    # Only a built-in one: a judge costs money.
    last = (r.score.grader_version for r in stored if r.review is stored[-1].review)
    built_in = [version for version in last if isinstance(version, int)]
    return str(max(built_in)) if built_in else None


def _self_graded(case: Case, grader: Grader) -> Result:
    findings = recorded_findings(case.recording)
    status: Literal["completed", "failed"] = "failed" if findings is None else "completed"
    review = Review(
        case_id=case.id, candidate="recorded+original", status=status, findings=findings
    )
    return grade_review(review, case.gold, grader)


def _tell_prune(plan: Plan, cap: int, *, dry_run: bool) -> None:
    verb = "would remove" if dry_run else "removed"
    for case in plan.remove:
        say(f"{verb} {case.id}")
    limit = f"the cap is {cap:,}" if cap > 0 else "there is no cap"
    say(f"{verb.capitalize()} {counted(len(plan.remove), 'case')}, leaving {plan.left:,}; {limit}.")
    for reason, count in plan.protected.most_common():
        say(f"Kept {counted(count, 'case')}: {_PROTECTIONS[reason]}.")
