"""`nm-eval import`: cases that were labelled elsewhere."""

import shlex
import sys
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click

from pytest_nm_eval.cli.no_mistakes import end_with_faults, home_option
from pytest_nm_eval.cli.options import (
    FILE,
    own_corpus_option,
    repo_option,
    repos_option,
    store_option,
)
from pytest_nm_eval.cli.output import Output, output_options, tracked, warn, warn_of_pools
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import repositories
from pytest_nm_eval.corpus.reading import is_linked
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.report.corpus import aacr_blocks, github_blocks, import_blocks
from pytest_nm_eval.sources.aacr import import_aacr
from pytest_nm_eval.sources.no_mistakes.home import Home
from pytest_nm_eval.sources.no_mistakes.importing import import_eval_store
from pytest_nm_eval.text import counted

_INTERRUPTED = 130


@click.group("import")
def import_command() -> None:
    """Copy cases from GitHub, no-mistakes or the AACR benchmark."""


def _date(_: click.Context, __: click.Parameter, given: str | None) -> datetime | None:
    if given is None:
        return None
    try:
        moment = datetime.fromisoformat(given.strip())
    except ValueError:
        raise NmEvalError(f"--since: {given!r} should be a date such as 2026-01-31") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@import_command.command("github")
@click.argument("name", metavar="OWNER/NAME")
@repo_option
@click.option(
    "--pr",
    "numbers",
    type=click.IntRange(min=1),
    multiple=True,
    metavar="N",
    help="Only this pull request. Repeatable.",
)
@click.option(
    "--since", metavar="DATE", callback=_date, help="Only those that were active since then."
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
    default="https://api.github.com",
    metavar="URL",
    help="For GitHub Enterprise: https://HOST/api/v3.",
)
@own_corpus_option
@output_options
def github_command(
    name: str,
    repo: Path,
    numbers: tuple[int, ...],
    since: datetime | None,
    limit: int | None,
    fetch: bool,
    api_url: str,
    corpus: Corpus,
    output: Output,
) -> None:
    """Make a case of each commit that a pull request's reviewers commented on.

    People's comments become proposals for `adjudicate`, and a bot's review becomes the candidate
    recorded+LOGIN. The token is that of GH_TOKEN, GITHUB_TOKEN or gh's login, and GitHub is only
    read. Importing again adds only what is new, and goes on where an import stopped.
    """
    # Imported late, because PyGithub is slow to load.
    from pytest_nm_eval.sources.github.api import Api
    from pytest_nm_eval.sources.github.importing import Importer

    refuse_no_mistakes_store(corpus)
    git = Git.discover(repo)
    with closing(Api(api_url, lambda line: click.echo(line, err=True))) as api:
        importer = Importer(api, name, git, corpus, fetch=fetch)
        try:
            pulls = importer.repository.pulls(numbers, since)
            # With a limit, the later pages may never be needed.
            result = importer.run(tracked(pulls if limit else list(pulls), "Importing"), limit)
        except (NmEvalError, KeyboardInterrupt) as error:
            if importer.done:
                done = counted(len(importer.done), "pull request")
                click.echo(f"Stopped after {done}. The same command goes on from there.", err=True)
            if isinstance(error, KeyboardInterrupt):
                sys.exit(_INTERRUPTED)
            raise
    warn_of_pools(corpus)
    output.print(result, github_blocks(result))
    if result.imported:
        commands = ["nm-eval adjudicate"] if result.proposals else []
        commands += [f"pytest --nm-eval-candidate=recorded+{bot}" for bot in result.bots][:1]
        is_elsewhere = is_linked(corpus) and git not in repositories(corpus)
        where = f" --nm-eval-repo={shlex.quote(str(git.git_dir))}" if is_elsewhere else ""
        output.next_steps(corpus, *(command + where for command in commands))


@import_command.command("no-mistakes")
@home_option
@own_corpus_option
@repos_option
@store_option
@output_options
def _no_mistakes_command(home: Home, corpus: Corpus, store: Path, output: Output) -> None:
    """Copy the eval store of no-mistakes: cases, commits, pins and evaluations.

    The evaluations become results of grader v1. Importing again adds only what is new there,
    and leaves the labels here as they are. A damaged file is named and makes the exit status 1;
    the rest is copied.
    """
    result = import_eval_store(home, corpus, store, partial(tracked, description="Importing"))
    for text in result.warnings:
        warn(text)
    warn_of_pools(corpus)
    output.print(result, import_blocks(result), wrap_logs=False)
    if result.evaluations:
        output.next_steps(corpus, "nm-eval report")
    end_with_faults(result.faults)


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
@output_options
def _aacr_command(
    positive: Path | None,
    negative: Path | None,
    repos: tuple[str, ...],
    corpus: Corpus,
    output: Output,
) -> None:
    """Make a case of each pull request of AACR-Bench.

    Nothing is fetched: a pull request whose commits the clone lacks is named and skipped.
    Importing again adds only what is new.
    """
    watched = partial(tracked, description="Importing")
    result = import_aacr(corpus, positive, negative, repos, watched)
    warn_of_pools(corpus)
    output.print(result, aacr_blocks(result), wrap_logs=False)
    if result.imported:
        output.next_steps(corpus, "nm-eval check")
