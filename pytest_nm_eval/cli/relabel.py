"""`nm-eval relabel` and `nm-eval miss ingest`: what became known after a capture."""

from collections.abc import Sequence
from dataclasses import asdict

import click

from pytest_nm_eval.cli.home import (
    end_with_faults,
    home_option,
    naming_run,
    writing_from,
)
from pytest_nm_eval.cli.options import (
    corpus_option,
    json_option,
    say,
    say_json,
    warn,
)
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.no_mistakes.home import Home
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.finding import SEVERITIES
from pytest_nm_eval.sources.no_mistakes.capture import Capture, Fault
from pytest_nm_eval.sources.no_mistakes.misses import ingest, parse_miss
from pytest_nm_eval.sources.no_mistakes.relabeling import relabel_run
from pytest_nm_eval.text import counted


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
