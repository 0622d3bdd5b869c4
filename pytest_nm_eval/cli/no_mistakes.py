"""What the commands that read a no-mistakes home share."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import click

from pytest_nm_eval.cli.options import (
    FOLDER,
    corpus_option,
    json_option,
    own_corpus_option,
    repos_option,
    store_option,
)
from pytest_nm_eval.cli.output import say, say_json, tracked, warn, warn_of_pools
from pytest_nm_eval.corpus.layout import Corpus, default_no_mistakes_home
from pytest_nm_eval.corpus.no_mistakes.home import Home
from pytest_nm_eval.corpus.prune import plan_prune, prune, pruned_ids
from pytest_nm_eval.corpus.writing import CorpusWriter, refuse_no_mistakes_store, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.finding import SEVERITIES
from pytest_nm_eval.sources.no_mistakes.capture import Capture, Fault
from pytest_nm_eval.sources.no_mistakes.history import History, open_history
from pytest_nm_eval.sources.no_mistakes.misses import ingest, parse_miss
from pytest_nm_eval.sources.no_mistakes.relabeling import relabel_run
from pytest_nm_eval.store.cases import cases_in_use
from pytest_nm_eval.text import counted, printable


def _home(_: click.Context, __: click.Parameter, given: Path | None) -> Home:
    return Home((given or default_no_mistakes_home()).expanduser())


home_option = click.option(
    "--nm-home",
    "home",
    type=FOLDER,
    callback=_home,
    help="The no-mistakes home, which is only read. Default: $NM_HOME, else ~/.no-mistakes.",
)


@contextmanager
def writing_from(home: Home, corpus: Corpus) -> Iterator[tuple[CorpusWriter, History]]:
    """The corpus's lock, and the pipeline's history as it is once the lock is ours."""
    refuse_no_mistakes_store(corpus, home.root)
    if not home.state.is_file():
        raise NmEvalError(
            f"{home.root} is not a no-mistakes home: it has no {home.state.name}. "
            "Name the home with --nm-home or NM_HOME"
        )
    with writing(corpus) as writer, open_history(home) as history:
        yield writer, history


def end_with_faults(faults: Sequence[Fault | str]) -> None:
    """Name what failed while the rest went on, and exit with status 1 if anything did."""
    for fault in faults:
        click.echo(f"Error: {printable(str(fault))}", err=True)
    if faults:
        sys.exit(1)


@contextmanager
def naming_run(run_id: str, capture: Capture) -> Iterator[None]:
    """Say of an error which run it is about, and what was captured before it."""
    try:
        yield
    except NmEvalError as error:
        made = counted(len(capture.captured), "case")
        kept = f" ({made} captured before that, and kept)" if capture.captured else ""
        raise NmEvalError(f"run {run_id}: {error}{kept}") from error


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
                faults.append(Fault(each, str(error)))
    if as_json:
        say_json({"schema": 1, **cases, "faults": list(map(asdict, faults))})
    else:
        for case_id in cases["relabeled"]:
            say(f"relabeled {case_id}")
        say(
            f"Relabeled {counted(len(cases['relabeled']), 'case')}; "
            f"{len(cases['unchanged']):,} unchanged."
        )
    if run_id is not None and not faults and not any(cases.values()):
        warn(f"run {run_id} is unknown, or has no case in the corpus")
    end_with_faults(faults)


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
        with naming_run(run_id, capture):
            result = ingest(capture, run_id, misses)
    if as_json:
        say_json({"schema": 1, **result._asdict()})
    else:
        say(f"Added {counted(result.added, 'miss', 'misses')} to {result.case_id}.")
        say(f"The case has {counted(result.total, 'label')}.")
    if ignored := len(misses) - result.added:
        warn(f"ignored {counted(ignored, 'miss', 'misses')} whose id the case already has")
    for miss in misses:
        if miss.severity not in SEVERITIES:
            warn(f"{miss.id}: the severity {miss.severity!r} is none of {', '.join(SEVERITIES)}")
