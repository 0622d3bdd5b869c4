"""`nm-eval import github`: cases from the reviews of a team's own pull requests."""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_nm_eval.cli.hints import say_next, warn_of_pools
from pytest_nm_eval.cli.options import json_option, own_corpus_option, say, say_json
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import is_linked
from pytest_nm_eval.corpus.repositories import repositories
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.sources.github.access import DEFAULT_API_URL, checked_api_url, find_token
from pytest_nm_eval.text import counted

if TYPE_CHECKING:
    from pytest_nm_eval.sources.github.journal import Outcome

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
