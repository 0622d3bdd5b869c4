"""`nm-eval prune`."""

from pathlib import Path

import click

from pytest_nm_eval.cli.home import home_option
from pytest_nm_eval.cli.options import corpus_option, json_option, say, say_json, store_option
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.no_mistakes.home import Home
from pytest_nm_eval.corpus.pruning import PrunePlan, plan_prune, prune
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store, writing
from pytest_nm_eval.results.cases import cases_in_use
from pytest_nm_eval.text import counted

_PROTECTIONS = {
    "evaluated": "evaluated or being replayed",
    "written": "written",
    "labeled": "labeled by a person",
    "proposed": "with mined proposals",
    "pinned": "pinned",
}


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
        say_json({"schema": 1, "dry_run": dry_run, "max_cases": cap, "removed": removed, **counts})
    else:
        _say_pruned(plan, cap, dry_run=dry_run)


def _say_pruned(plan: PrunePlan, cap: int, *, dry_run: bool) -> None:
    verb = "would remove" if dry_run else "removed"
    for case in plan.remove:
        say(f"{verb} {case.id}")
    limit = f"the cap is {cap:,}" if cap > 0 else "there is no cap"
    say(f"{verb.capitalize()} {counted(len(plan.remove), 'case')}, leaving {plan.left:,}; {limit}.")
    for reason, count in plan.protected.most_common():
        say(f"Kept {counted(count, 'case')}: {_PROTECTIONS[reason]}.")
