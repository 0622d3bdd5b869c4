"""`nm-eval import`: cases that were labelled elsewhere."""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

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
from pytest_nm_eval.corpus.links import repositories
from pytest_nm_eval.corpus.no_mistakes.home import Home
from pytest_nm_eval.corpus.reading import is_linked
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.sources import aacr
from pytest_nm_eval.sources.github.api import DEFAULT_API_URL, checked_api_url, find_token
from pytest_nm_eval.sources.no_mistakes.importing import Imported, import_eval_store
from pytest_nm_eval.text import counted

if TYPE_CHECKING:
    from pytest_nm_eval.sources.github.importing import Outcome

_INTERRUPTED = 130


def _moment(_: click.Context, __: click.Parameter, given: str | None) -> datetime | None:
    if given is None:
        return None
    try:
        moment = datetime.fromisoformat(given.strip())
    except ValueError:
        raise NmEvalError(f"--since: {given!r} should be a date such as 2026-01-31") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@click.command("github")
@click.argument("name", metavar="OWNER/NAME")
@click.option(
    "--repo",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="A clone of it, bare or not. Default: the one around here.",
)
@click.option(
    "--pr",
    "numbers",
    type=click.IntRange(min=1),
    multiple=True,
    metavar="N",
    help="Only this pull request. Repeatable.",
)
@click.option(
    "--since", metavar="DATE", callback=_moment, help="Only those that were active since then."
)
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Stop when N pull requests have given a case. The latest come first.",
)
@click.option("--fetch", is_flag=True, help="Fetch the commits that the clone lacks, by hash.")
@click.option(
    "--api-url",
    default=DEFAULT_API_URL,
    metavar="URL",
    help="For GitHub Enterprise: https://HOST/api/v3.",
)
@own_corpus_option
@json_option
def github_command(
    name: str,
    repo: Path,
    numbers: tuple[int, ...],
    since: datetime | None,
    limit: int | None,
    fetch: bool,
    api_url: str,
    corpus: Corpus,
    as_json: bool,
) -> None:
    """Make a case of each commit that a pull request's reviewers commented on.

    People's comments become proposals for `adjudicate`, and a bot's review becomes the candidate
    recorded+LOGIN. The token is that of GH_TOKEN, GITHUB_TOKEN or gh's login, and GitHub is only
    read. Importing again adds only what is new, and goes on where an import stopped.
    """
    # Late: PyGithub is slow to import.
    from pytest_nm_eval.sources.github.api import Api
    from pytest_nm_eval.sources.github.clone import Clone
    from pytest_nm_eval.sources.github.importing import Importer
    from pytest_nm_eval.sources.github.pulls import Repository

    refuse_no_mistakes_store(corpus)
    api_url = checked_api_url(api_url)
    outcomes: list[Outcome] = []
    with closing(Api(api_url, find_token(api_url), lambda line: click.echo(line, err=True))) as api:
        repository = Repository(api, name.strip().removesuffix(".git"))
        clone = Clone(Git.discover(repo), repository.name, fetch=fetch)
        pulls = repository.pulls(numbers, since)
        try:
            # With a limit, the later pages may never be wanted.
            shown = tracked(pulls if limit else list(pulls), "Importing")
            for outcome in Importer(repository, clone, corpus).outcomes(shown, limit):
                outcomes.append(outcome)
        except (NmEvalError, KeyboardInterrupt) as error:
            if outcomes:
                done = counted(len(outcomes), "pull request")
                click.echo(f"Stopped after {done}. The same command goes on from there.", err=True)
            if isinstance(error, KeyboardInterrupt):
                sys.exit(_INTERRUPTED)
            raise
    warn_of_pools(corpus)
    _report(repository.name, outcomes, corpus, as_json, clone.git)


def _report(
    name: str, outcomes: Sequence["Outcome"], corpus: Corpus, as_json: bool, git: Git
) -> None:
    imported = [case for outcome in outcomes for case in outcome.imported]
    unchanged = [case for outcome in outcomes for case in outcome.unchanged]
    skipped = [(f"{name}#{o.number}", reason) for o in outcomes for reason in o.skipped]
    if as_json:
        rows = [{"pull_request": pull, "reason": reason} for pull, reason in skipped]
        say_json({"schema": 1, "imported": imported, "unchanged": unchanged, "skipped": rows})
        return
    for pull, reason in skipped:
        say(f"skipped {pull.removeprefix(name)}: {reason}")
    proposals = sum(outcome.proposals for outcome in outcomes)
    already = f", {len(unchanged)} already there" if unchanged else ""
    say(f"Read {counted(len(outcomes), 'pull request')} of {name}.")
    say(
        f"Imported {counted(len(imported), 'case')} with {counted(proposals, 'proposal')}"
        f"{already}, skipped {len(skipped)}."
    )
    bots = Counter(bot for outcome in outcomes for bot in outcome.bots).most_common()
    for bot, cases in bots:
        say(f"recorded+{bot} reviewed {counted(cases, 'case')}.")
    if imported:
        runs = [f"pytest --nm-eval-candidate=recorded+{bot}" for bot, _ in bots[:1]]
        commands = ["nm-eval adjudicate"] * bool(proposals) + runs
        is_apart = is_linked(corpus) and git not in repositories(corpus)
        where = f" --nm-eval-repo={shlex.quote(str(git.git_dir))}" if is_apart else ""
        say_next(corpus, *(command + where for command in commands))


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
