"""`capture`, `relabel` and `miss ingest`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.cli.home import cases_in_use, end_with_faults, home_option, writing_from
from pytest_nm_eval.cli.options import (
    corpus_option,
    json_option,
    own_corpus_option,
    say,
    say_json,
    store_option,
    warn,
)
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.pruning import plan_prune, prune, pruned_ids
from pytest_nm_eval.corpus.sources.no_mistakes.capture import Capture, NothingToCaptureError
from pytest_nm_eval.corpus.sources.no_mistakes.home import Home
from pytest_nm_eval.corpus.sources.no_mistakes.misses import ingest, parse_miss
from pytest_nm_eval.corpus.sources.no_mistakes.relabeling import relabel_run
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.finding import SEVERITIES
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
            with _naming_run(run_id, capture):
                capture.run(run_id)
    cases = {name: getattr(capture, name) for name in ("captured", "relabeled", "unchanged")}
    if as_json:
        say_json(cases | outcome)
    else:
        _tell_capture(cases | outcome)
    _end_with(outcome["faults"])


@click.command("relabel")
@click.argument("run_id", required=False)
@home_option
@corpus_option
@json_option
def relabel_command(run_id: str | None, home: Home, corpus: Corpus, as_json: bool) -> None:
    """Bring the gold of captured cases up to date, for one run or for all.

    A merge adds the gold that follows from it, and a merge undone takes that away. A label
    that a person made or edited always stays.
    """
    refuse_no_mistakes_store(corpus, home.root)
    captured_runs = {folder.name.rpartition("-")[0] for folder in corpus.case_folders()}
    cases: dict[str, list[str]] = {"relabeled": [], "unchanged": []}
    faults = []
    with writing_from(home, corpus) as (writer, history):
        known = [each for each in history.run_ids() if each in captured_runs]
        for each in tracked(known if run_id is None else [run_id], "Relabeling"):
            try:
                for case_id, changed in relabel_run(writer, history.run(each)):
                    cases["relabeled" if changed else "unchanged"].append(case_id)
            except NmEvalError as error:
                faults.append({"run_id": each, "error": str(error)})
    if as_json:
        say_json({**cases, "faults": faults})
    else:
        for case_id in cases["relabeled"]:
            say(f"relabeled {case_id}")
        say(
            f"Relabeled {counted(len(cases['relabeled']), 'case')}; "
            f"{len(cases['unchanged']):,} unchanged."
        )
    if run_id is not None and not faults and not any(cases.values()):
        warn(f"run {run_id} is unknown, or has no case in the corpus")
    _end_with(faults)


@click.group("miss")
def miss_command() -> None:
    """Record a bug that a review let through."""


@miss_command.command("ingest")
@click.argument("run_id")
@click.option(
    "--finding",
    "findings",
    multiple=True,
    required=True,
    metavar="JSON",
    help='A miss: {"id", "description"}, and "file", "line", "severity" if known. Repeatable.',
)
@home_option
@corpus_option
@json_option
def ingest_command(
    run_id: str, findings: Sequence[str], home: Home, corpus: Corpus, as_json: bool
) -> None:
    """Add false-negative gold to a run whose review passed green.

    The run is captured first, and the misses go to the case of its last review round. A miss
    whose id the case already has is ignored.
    """
    misses = [parse_miss(text, f"--finding {number}") for number, text in enumerate(findings, 1)]
    with writing_from(home, corpus) as (writer, history):
        capture = Capture(writer, history)
        with _naming_run(run_id, capture):
            result = ingest(capture, run_id, misses)
    if as_json:
        say_json(result._asdict())
    else:
        say(f"Added {counted(result.added, 'miss', 'misses')} to {result.case_id}.")
        say(f"The case has {counted(result.total, 'label')}.")
    if ignored := len(misses) - result.added:
        warn(f"ignored {counted(ignored, 'miss', 'misses')} whose id the case already has")
    for miss in misses:
        if miss.severity not in SEVERITIES:
            warn(f"{miss.id}: the severity {miss.severity!r} is none of {', '.join(SEVERITIES)}")


def _capture_all(capture: Capture, outcome: dict[str, list[Any]]) -> None:
    for run_id in tracked(capture.history.run_ids(), "Capturing"):
        try:
            capture.run(run_id)
        except NothingToCaptureError as refusal:
            skipped = {"run_id": run_id, "reason": refusal.reason, "detail": refusal.detail}
            outcome["skipped"].append(skipped)
        except NmEvalError as error:
            outcome["faults"].append({"run_id": run_id, "error": str(error)})


def _tell_capture(outcome: dict[str, list[Any]]) -> None:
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


@contextmanager
def _naming_run(run_id: str, capture: Capture) -> Iterator[None]:
    try:
        yield
    except NmEvalError as error:
        made = counted(len(capture.captured), "case")
        kept = f" ({made} captured before that, and kept)" if capture.captured else ""
        raise NmEvalError(f"run {run_id}: {error}{kept}") from error


def _end_with(faults: Sequence[dict[str, Any]]) -> None:
    end_with_faults(
        [f"run {f['run_id']}: {f['error']}" if f["run_id"] else f["error"] for f in faults]
    )
