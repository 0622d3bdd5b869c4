"""The commands that take cases and gold from elsewhere: import, capture, relabel and miss."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.cli import options, output
from pytest_nm_eval.cli.main import INTERRUPTED
from pytest_nm_eval.corpus.check import pool_warnings
from pytest_nm_eval.corpus.git import Git, PathPrefixes
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import repositories
from pytest_nm_eval.messages import NmEvalError, counted, printable
from pytest_nm_eval.report.document import Block, Bullets, Paragraph
from pytest_nm_eval.sources.aacr import NO_CLONE, import_aacr
from pytest_nm_eval.sources.forges import ForgeImport, PullImport
from pytest_nm_eval.sources.no_mistakes import capture
from pytest_nm_eval.sources.no_mistakes.gold import parse_miss
from pytest_nm_eval.sources.no_mistakes.home import Home
from pytest_nm_eval.sources.no_mistakes.importing import import_eval_store


@click.group("import")
def import_command() -> None:
    """Copy cases from GitHub, GitLab, no-mistakes or the AACR benchmark."""


def _moment(given: str) -> datetime:
    try:
        moment = datetime.fromisoformat(given.strip())
    except ValueError:
        raise click.BadParameter(f"{given!r} should be a date such as 2026-01-31") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@import_command.command("github")
@click.argument("name")
@click.option("--api-url", metavar="URL", help="Your own server. For GitHub: https://HOST/api/v3.")
@options.repo
@options.count("--pr", "numbers", multiple=True, help="Only this number. Repeatable.")
@click.option("--since", type=_moment, metavar="DATE", help="Only those active since then.")
@options.count("--limit", help="Stop when N have given a case. The latest come first.")
@click.option("--fetch", is_flag=True, help="Fetch the commits that the clone lacks.")
@options.paths
@options.own_corpus
@output.formats
def _forge_command(name: str, api_url: str | None, repo: Path, corpus: Corpus, **rest: Any) -> None:
    """Make a case of each commit that reviewers commented on.

    NAME is OWNER/NAME on GitHub, and GROUP/PROJECT on GitLab. People's comments become proposals
    for `adjudicate`, and a bot's review becomes the candidate recorded+LOGIN. The token is that
    of GH_TOKEN, GITHUB_TOKEN or gh's login, or of GITLAB_TOKEN, and the host is only read.
    Importing again adds only what is new, and goes on where an import stopped.
    """
    # Imported late, because the hosts' libraries are slow to load.
    from pytest_nm_eval.sources.forges import api, github, gitlab, importing

    git, tell = Git.discover(repo), partial(click.echo, err=True)
    if click.get_current_context().info_name == "gitlab":
        forge: api.Forge = gitlab.GitLab(name, api_url, git, tell)
    else:
        forge = github.GitHub(name, "https://api.github.com" if api_url is None else api_url, tell)
    with forge:
        importer = importing.Importer(forge, git, corpus, **rest)
        try:
            result = importer.run()
        except (NmEvalError, KeyboardInterrupt) as error:
            if importer.done:
                done = counted(len(importer.done), forge.noun)
                click.echo(f"Stopped after {done}. The same command goes on from there.", err=True)
            if isinstance(error, KeyboardInterrupt):
                sys.exit(INTERRUPTED)
            raise
    output.warn(*pool_warnings(corpus))
    output.show(result, _forge_blocks(result, forge.noun))
    if result.imported:
        commands = ["nm-eval adjudicate"] if result.proposals else []
        commands += [f"nm-eval run --candidate=recorded+{bot}" for bot in result.bots][:1]
        is_elsewhere = corpus.chosen_kind() == "linked" and git not in repositories(corpus)
        where = f" --repo={shlex.quote(str(git.git_dir))}" if is_elsewhere else ""
        output.next_steps(corpus, *(command + where for command in commands))


import_command.add_command(_forge_command, "gitlab")


def _forge_blocks(result: ForgeImport, noun: str) -> Iterator[Block]:
    yield Paragraph(f"Read {counted(result.pull_requests, noun)}.")
    yield Bullets([f"skipped {row['pull_request']}: {row['reason']}" for row in result.skipped])
    cases, proposals = counted(len(result.imported), "case"), counted(result.proposals, "proposal")
    known = f", {len(result.unchanged)} already there" if result.unchanged else ""
    yield Paragraph(f"Imported {cases} with {proposals}{known}, skipped {len(result.skipped)}.")
    bots = result.bots.items()
    yield Bullets([f"recorded+{bot} reviewed {counted(count, 'case')}." for bot, count in bots])


@import_command.command("no-mistakes")
@options.home
@options.paths
@options.own_corpus
@options.repos
@options.store
@output.formats
def _no_mistakes_command(home: Home, paths: Sequence[str], corpus: Corpus, store: Path) -> None:
    """Copy the eval store of no-mistakes: cases, commits, pins and evaluations.

    The evaluations become results of grader v1. Importing again adds only what is new there,
    and leaves the labels here as they are. A damaged file is named and makes the exit status 1;
    the rest is copied.
    """
    result = import_eval_store(home, corpus, store, PathPrefixes.parse(paths))
    output.warn(*result.warnings)
    output.warn(*pool_warnings(corpus))
    cases, pins = counted(result.cases, "case"), counted(result.pins, "pin")
    said = [f"Imported {cases}, {pins} and {counted(result.evaluations, 'evaluation')}."]
    if result.labels or result.unchanged:
        labels, same = counted(result.labels, "label"), counted(result.unchanged, "case")
        said.append(f"Of earlier imports, updated {labels} and left {same} unchanged.")
    output.show(result, map(Paragraph, said), wrap_logs=False)
    if result.evaluations:
        output.next_steps(corpus, "nm-eval report")
    _end_with_faults(result.faults)


@import_command.command("aacr")
@click.option("--positive", type=options.FILE, help="The correct comments: the true issues.")
@click.option("--negative", type=options.FILE, help="The incorrect comments: the false positives.")
@click.option(
    "--repo",
    "repos",
    multiple=True,
    required=True,
    metavar="OWNER/NAME=PATH",
    help="A clone, bare or not, that holds the commits. Repeatable.",
)
@options.paths
@options.own_corpus
@output.formats
def _aacr_command(corpus: Corpus, **given: Any) -> None:
    """Make a case of each pull request of AACR-Bench.

    Nothing is fetched: a pull request whose commits the clone lacks is named and skipped.
    Importing again adds only what is new.
    """
    result = import_aacr(corpus, **given)
    output.warn(*pool_warnings(corpus))
    output.show(result, _aacr_blocks(result), wrap_logs=False)
    if result.imported:
        output.next_steps(corpus, "nm-eval check")


def _aacr_blocks(result: PullImport) -> Iterator[Block]:
    reasons = {row["pull_request"]: row["reason"] for row in result.skipped}
    unnamed = Counter(pull.split("#")[0] for pull, why in reasons.items() if why == NO_CLONE)
    skips = [f"{repo} ({counted(n, 'pull request')}): {NO_CLONE}" for repo, n in unnamed.items()]
    skips += [f"{pull}: {why}" for pull, why in reasons.items() if why != NO_CLONE]
    yield Bullets([f"skipped {text}" for text in skips])
    already = f", {len(result.unchanged)} already there" if result.unchanged else ""
    imported = counted(len(result.imported), "pull request")
    yield Paragraph(f"Imported {imported}{already}, skipped {len(result.skipped)}.")
    if result.imported:
        yield Paragraph("Credit: AACR-Bench (Zhang et al., arXiv:2601.19494), Apache-2.0.")


@click.command("capture")
@click.argument("run_id", required=False)
@click.option("--all", "every_run", is_flag=True, help="Capture every run, then prune.")
@options.count(
    "--max-cases",
    least=None,
    help="With --all: keep N captured cases, or all with 0. Default: the home's eval.max_cases.",
)
@options.home
@options.own_corpus
@options.repos
@options.store
@output.formats
def capture_command(
    run_id: str | None, every_run: bool, home: Home, corpus: Corpus, **pruning: Any
) -> None:
    """Freeze each review round of a no-mistakes run as a case, with its gold.

    A case that is already there only has its gold brought up to date. --all suits a hook or a
    timer: a run with nothing to capture is skipped, and a fault makes the exit status 1 without
    stopping the other runs.
    """
    if every_run == (run_id is not None):
        raise click.UsageError("give a RUN_ID or --all")
    if pruning["max_cases"] is not None and not every_run:
        raise click.UsageError("--max-cases goes with --all")
    if run_id is not None:
        result = capture.capture_run(home, corpus, run_id)
    else:
        result = capture.capture_all(home, corpus, **pruning)
    output.warn(*pool_warnings(corpus))
    output.show(result, _capture_blocks(result), wrap_logs=False)
    _end_with_faults(result.faults)


def _capture_blocks(result: capture.Captured) -> Iterator[Block]:
    cases = {"captured": result.captured, "relabeled": result.relabeled, "pruned": result.pruned}
    skips = [f"skipped {run.run_id}: {run.detail}" for run in result.skipped]
    yield Bullets([f"{verb} {case_id}" for verb, ids in cases.items() for case_id in ids] + skips)
    others = {"relabeled": result.relabeled, "unchanged": result.unchanged, "pruned": result.pruned}
    parts = [f"Captured {counted(len(result.captured), 'case')}"]
    parts += [f"{len(ids):,} {verb}" for verb, ids in others.items() if ids]
    parts += [f"{counted(len(skips), 'run')} skipped"] if skips else []
    yield Paragraph("; ".join(parts) + ".")


@click.command("relabel")
@click.argument("run_id", required=False)
@options.home
@options.corpus
@output.formats
def relabel_command(run_id: str | None, home: Home, corpus: Corpus) -> None:
    """Bring the gold of captured cases up to date, for one run or for all.

    A merge adds the gold that follows from it, and a merge undone takes that away. A label
    that a person made or edited always stays.
    """
    result = capture.relabel(home, corpus, run_id)
    listed = Bullets([f"relabeled {case_id}" for case_id in result.relabeled])
    cases = counted(len(result.relabeled), "case")
    said = f"Relabeled {cases}; {len(result.unchanged):,} unchanged."
    output.show(result, [listed, Paragraph(said)], wrap_logs=False)
    if run_id is not None and not (result.relabeled or result.unchanged or result.faults):
        output.warn(f"run {run_id} is unknown, or has no case in the corpus")
    _end_with_faults(result.faults)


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
@options.home
@options.corpus
@output.formats
def ingest_command(run_id: str, findings: Sequence[str], home: Home, corpus: Corpus) -> None:
    """Add false-negative gold to a run whose review passed green.

    The run is captured first, and the misses go to the case of its last review round. A miss
    whose id the case already has is ignored.
    """
    misses = [parse_miss(text, f"--finding {number}") for number, text in enumerate(findings, 1)]
    result = capture.ingest(home, corpus, run_id, misses)
    added, total = counted(result.added, "miss", "misses"), counted(result.total, "label")
    said = f"Added {added} to {result.case_id}, which has {total}."
    output.show(result, [Paragraph(said)], wrap_logs=False)
    if ignored := len(misses) - result.added:
        output.warn(f"ignored {counted(ignored, 'miss', 'misses')} whose id the case already has")


def _end_with_faults(faults: Sequence[capture.RunFault | str]) -> None:
    """Name what failed while the rest went on, and exit with status 1 if anything did."""
    for fault in faults:
        click.echo(f"Error: {printable(str(fault))}", err=True)
    if faults:
        sys.exit(1)
