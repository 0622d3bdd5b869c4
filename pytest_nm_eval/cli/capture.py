"""`nm-eval capture`."""

from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.cli.home import (
    end_with_faults,
    home_option,
    naming_run,
    run_faults,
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
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.pruning import plan_prune, prune, pruned_ids
from pytest_nm_eval.corpus.sources.no_mistakes.capture import Capture, NothingToCaptureError
from pytest_nm_eval.corpus.sources.no_mistakes.home import Home
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.results.cases import cases_in_use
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
    outcome: dict[str, list[Any]] = {"skipped": [], "faults": [], "pruned": []}
    with writing_from(home, corpus) as (writer, history):
        capture = Capture(writer, history, pruned_ids(corpus) if every_run else ())
        if run_id is None:
            _capture_all(capture, outcome)
            try:
                cap = home.settings().max_cases if max_cases is None else max_cases
                plan = plan_prune(corpus, cap, cases_in_use(store), only_captured=True)
                outcome["pruned"] += prune(writer, plan)
            except NmEvalError as error:
                outcome["faults"].append({"run_id": None, "error": f"cannot prune: {error}"})
        else:
            with naming_run(run_id, capture):
                capture.run(run_id)
    cases = {name: getattr(capture, name) for name in ("captured", "relabeled", "unchanged")}
    if as_json:
        say_json({"schema": 1, **cases, **outcome})
    else:
        _say_captured(cases | outcome)
    end_with_faults(run_faults(outcome["faults"]))


def _capture_all(capture: Capture, outcome: dict[str, list[Any]]) -> None:
    for run_id in tracked(capture.history.run_ids(), "Capturing"):
        try:
            capture.run(run_id)
        except NothingToCaptureError as refusal:
            skipped = {"run_id": run_id, "reason": refusal.reason, "detail": refusal.detail}
            outcome["skipped"].append(skipped)
        except NmEvalError as error:
            outcome["faults"].append({"run_id": run_id, "error": str(error)})


def _say_captured(outcome: dict[str, list[Any]]) -> None:
    for verb in ("captured", "relabeled", "pruned"):
        for case_id in outcome[verb]:
            say(f"{verb} {case_id}")
    for run in outcome["skipped"]:
        say(f"skipped {run['run_id']}: {run['detail']}")
    parts = [f"Captured {counted(len(outcome['captured']), 'case')}"]
    parts += [
        f"{len(outcome[n]):,} {n}" for n in ("relabeled", "unchanged", "pruned") if outcome[n]
    ]
    if outcome["skipped"]:
        parts.append(f"{counted(len(outcome['skipped']), 'run')} skipped")
    if outcome["faults"]:
        parts.append(counted(len(outcome["faults"]), "fault"))
    say("; ".join(parts) + ".")
