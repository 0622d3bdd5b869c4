"""`nm-eval add`."""

import shlex
from pathlib import Path

import click

from pytest_nm_eval.cli.hints import say_next, warn_of_pools
from pytest_nm_eval.cli.options import (
    FILE,
    json_option,
    own_corpus_option,
    repo_option,
    say,
    say_json,
)
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.repositories import repositories
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.sources.adding import add_change
from pytest_nm_eval.sources.given_gold import TYPED_FORM, read_gold_file, read_typed_gold
from pytest_nm_eval.text import counted


@click.command("add")
@click.argument("revisions", metavar="[COMMIT | BASE..HEAD]", default="HEAD")
@repo_option
@click.option("--id", "case_id", help="The case's id. Default: made of the subject and the commit.")
@click.option("--intent", help="What the change is meant to do. Default: its commit messages.")
@click.option(
    "--gold",
    "true_issues",
    multiple=True,
    metavar=TYPED_FORM,
    help="A true issue, in this form or as a JSON label. Repeatable.",
)
@click.option(
    "--false-positive",
    "false_positives",
    multiple=True,
    metavar=TYPED_FORM,
    help="A complaint that would be wrong. Repeatable.",
)
@click.option("--gold-file", type=FILE, help="Labels, as in labels.json or as a JSON list.")
@own_corpus_option
@json_option
def add_command(
    revisions: str,
    repo: Path,
    case_id: str | None,
    intent: str | None,
    true_issues: tuple[str, ...],
    false_positives: tuple[str, ...],
    gold_file: Path | None,
    corpus: Corpus,
    as_json: bool,
) -> None:
    """Freeze a commit (HEAD by default) or a range as a case.

    A range is taken from the merge base, as a pull request shows it. Lines in gold are those
    after the change. Adding the same change again only adds the gold that is new.
    """
    refuse_no_mistakes_store(corpus)
    gold = read_gold_file(gold_file) if gold_file else []
    for text in true_issues:
        gold += read_typed_gold(text, "true-positive", "--gold")
    for text in false_positives:
        gold += read_typed_gold(text, "false-positive", "--false-positive")
    git = Git.discover(repo)
    manifest, is_new, _, _ = add_change(
        corpus, git, revisions, gold, case_id=case_id, intent=intent
    )
    warn_of_pools(corpus)
    total = len(read_labels(corpus.cases / manifest.id))
    if as_json:
        say_json({"schema": 1, "case_id": manifest.id, "new": is_new, "gold": total})
        return
    size = f"{counted(manifest.changed_files, 'file')}, {counted(manifest.changed_lines, 'line')}"
    say(
        f"{'Added' if is_new else 'Already have'} {manifest.id}: {size}, {counted(total, 'label')}."
    )
    if not total:
        say("It is pending until it has gold: review it, then adjudicate the findings.")
    command = "pytest --nm-eval-candidate=ruff+default"
    if manifest.is_linked and git not in repositories(corpus):
        command += f" --nm-eval-repo={shlex.quote(str(repo))}"
    say_next(corpus, command)
