"""`nm-eval import`: cases that were labelled elsewhere."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from pytest_nm_eval.cli.github import github_command
from pytest_nm_eval.cli.no_mistakes import end_with_faults, home_option
from pytest_nm_eval.cli.options import (
    FILE,
    json_option,
    own_corpus_option,
    repos_option,
    store_option,
)
from pytest_nm_eval.cli.output import say, say_json, say_next, tracked, warn, warn_of_pools
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.no_mistakes.home import Home
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.sources import aacr
from pytest_nm_eval.sources.no_mistakes.importing import Imported, import_eval_store
from pytest_nm_eval.text import counted

_NOT_GIVEN = "no --repo names its repository"


@click.group("import")
def import_command() -> None:
    """Copy cases from GitHub, no-mistakes or the AACR benchmark."""


import_command.add_command(github_command)


@import_command.command("no-mistakes")
@home_option
@own_corpus_option
@repos_option
@store_option
@json_option
def _no_mistakes_command(home: Home, corpus: Corpus, store: Path, as_json: bool) -> None:
    """Copy the eval store of no-mistakes: cases, commits, pins and evaluations.

    The evaluations become results of grader v1. Importing again adds only what is new there,
    and leaves the labels here as they are. A damaged file is named and makes the exit status 1;
    the rest is copied.
    """
    imported = import_eval_store(home, corpus, store, lambda cases: tracked(cases, "Importing"))
    for text in imported.warnings:
        warn(text)
    warn_of_pools(corpus)
    if as_json:
        say_json({"schema": 1, **asdict(imported)})
    else:
        _say_imported(corpus, imported)
    end_with_faults(imported.faults)


@import_command.command("aacr")
@click.option("--positive", type=FILE, help="The correct comments: they become true issues.")
@click.option("--negative", type=FILE, help="The incorrect comments: they become false positives.")
@click.option(
    "--repo",
    "repos",
    multiple=True,
    required=True,
    metavar="OWNER/NAME=PATH",
    help="A clone, bare or not, that holds the commits. Repeatable.",
)
@own_corpus_option
@json_option
def _aacr_command(
    positive: Path | None,
    negative: Path | None,
    repos: tuple[str, ...],
    corpus: Corpus,
    as_json: bool,
) -> None:
    """Make a case of each pull request of AACR-Bench.

    Nothing is fetched: a pull request whose commits the clone lacks is named and skipped.
    Importing again adds only what is new.
    """
    if not (positive or negative):
        raise NmEvalError("name the benchmark's files with --positive, --negative or both")
    refuse_no_mistakes_store(corpus)
    clones = _clones(repos)
    pulls = aacr.read_pull_requests(positive, negative)
    for repo in sorted(clones.keys() - {pull.repo.lower() for pull in pulls}):
        warn(f"the files hold no pull request of {repo}")
    imported, unchanged = list[str](), list[str]()
    skipped = [(pull, _NOT_GIVEN) for pull in pulls if pull.repo.lower() not in clones]
    for pull in tracked([p for p in pulls if p.repo.lower() in clones], "Importing"):
        try:
            is_new = aacr.import_pull_request(corpus, clones[pull.repo.lower()], pull)
            (imported if is_new else unchanged).append(pull.case_id)
        except aacr.SkippedError as reason:
            skipped.append((pull, str(reason)))
    warn_of_pools(corpus)
    if as_json:
        rows = [{"pull_request": pull.name, "reason": reason} for pull, reason in skipped]
        say_json({"schema": 1, "imported": imported, "unchanged": unchanged, "skipped": rows})
        return
    _say_skipped(skipped)
    already = f", {len(unchanged)} already there" if unchanged else ""
    say(f"Imported {counted(len(imported), 'pull request')}{already}, skipped {len(skipped)}.")
    if imported:
        say("Credit: AACR-Bench (Zhang et al., arXiv:2601.19494), Apache-2.0.")
        say_next(corpus, "nm-eval check")


def _say_imported(corpus: Corpus, imported: Imported) -> None:
    say(
        f"Imported {counted(imported.cases, 'case')}, {counted(imported.pins, 'pin')} "
        f"and {counted(imported.evaluations, 'evaluation')}."
    )
    if imported.labels:
        say(f"Added {counted(imported.labels, 'label')} to cases that were already here.")
    if imported.unchanged:
        say(f"Left {counted(imported.unchanged, 'case')} unchanged.")
    if imported.evaluations:
        say_next(corpus, "nm-eval report")


def _clones(repos: Sequence[str]) -> dict[str, Git]:
    clones = {}
    for given in repos:
        name, _, path = given.partition("=")
        if name.count("/") != 1 or not path:
            raise NmEvalError(f"--repo: {given!r} should be OWNER/NAME=PATH")
        clones[name.strip().lower()] = Git.discover(Path(path).expanduser())
    return clones


def _say_skipped(skipped: Sequence[tuple[aacr.PullRequest, str]]) -> None:
    not_given = Counter(pull.repo for pull, reason in skipped if reason == _NOT_GIVEN)
    for repo, count in sorted(not_given.items()):
        say(f"skipped {repo} ({counted(count, 'pull request')}): no --repo for it")
    for pull, reason in skipped:
        if reason != _NOT_GIVEN:
            say(f"skipped {pull.name}: {reason}")
