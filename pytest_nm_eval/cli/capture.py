"""`nm-eval capture`."""

from dataclasses import asdict
from pathlib import Path

import click

from pytest_nm_eval.cli.hints import warn_of_pools
from pytest_nm_eval.cli.home import (
    end_with_faults,
    home_option,
    naming_run,
    writing_from,
)
from pytest_nm_eval.cli.options import (
    json_option,
    own_corpus_option,
    say,
    say_json,
    store_option,
)
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.cli.repos import repos_option
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.no_mistakes.home import Home
from pytest_nm_eval.corpus.pruning import plan_prune, prune, pruned_ids
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.results.cases import cases_in_use
from pytest_nm_eval.sources.no_mistakes.capture import Capture, Fault
from pytest_nm_eval.text import counted


@click.command("capture")
@click.argument("run_id", required=False)
@click.option("--all", "every_run", is_flag=True, help="Capture every run, then prune.")
@click.option(
    "--max-cases",
    type=int,
    metavar="N",
    help="With --all: keep N captured cases, or all with 0. Default: the home's eval.max_cases.",
)
@home_option
@own_corpus_option
@repos_option
@store_option
@json_option
def capture_command(
    run_id: str | None,
    every_run: bool,
    max_cases: int | None,
    home: Home,
    corpus: Corpus,
    store: Path,
    as_json: bool,
) -> None:
    """Freeze each review round of a no-mistakes run as a case, with its gold.

    A case that is already there only has its gold brought up to date. --all suits a hook or a
    timer: a run with nothing to capture is skipped, and a fault makes the exit status 1 without
    stopping the other runs.
    """
    if every_run == (run_id is not None):
        raise click.UsageError("give a RUN_ID or --all")
    if max_cases is not None and not every_run:
        raise click.UsageError("--max-cases goes with --all")
    pruned: list[str] = []
    with writing_from(home, corpus) as (writer, history):
        capture = Capture(writer, history, pruned_ids(corpus) if every_run else ())
        if run_id is not None:
            with naming_run(run_id, capture):
                capture.run(run_id)
        else:
            for each in tracked(history.run_ids(), "Capturing"):
                capture.attempt(each)
            try:
                cap = home.settings().max_cases if max_cases is None else max_cases
                plan = plan_prune(corpus, cap, cases_in_use(store), only_captured=True)
                pruned = prune(writer, plan)
            except NmEvalError as error:
                capture.faults.append(Fault(None, f"cannot prune: {error}"))
    warn_of_pools(corpus)
    cases = {
        "captured": capture.captured,
        "relabeled": capture.relabeled,
        "unchanged": capture.unchanged,
        "pruned": pruned,
    }
    if as_json:
        skipped, faults = list(map(asdict, capture.skipped)), list(map(asdict, capture.faults))
        say_json({"schema": 1, **cases, "skipped": skipped, "faults": faults})
    else:
        _say_captured(cases, capture)
    end_with_faults(capture.faults)


def _say_captured(cases: dict[str, list[str]], capture: Capture) -> None:
    for verb in ("captured", "relabeled", "pruned"):
        for case_id in cases[verb]:
            say(f"{verb} {case_id}")
    for run in capture.skipped:
        say(f"skipped {run.run_id}: {run.detail}")
    parts = [f"Captured {counted(len(capture.captured), 'case')}"]
    parts += [f"{len(ids):,} {verb}" for verb, ids in cases.items() if ids and verb != "captured"]
    if capture.skipped:
        parts.append(f"{counted(len(capture.skipped), 'run')} skipped")
    if capture.faults:
        parts.append(counted(len(capture.faults), "fault"))
    say("; ".join(parts) + ".")
