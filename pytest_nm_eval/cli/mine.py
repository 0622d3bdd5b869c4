"""`nm-eval mine`."""

import shlex
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.cli import asking, options, output
from pytest_nm_eval.corpus.git import PARTIAL_CLONE, Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.report.corpus import mining_blocks
from pytest_nm_eval.sources.mining.miner import Scope, SkipReason, Unit
from pytest_nm_eval.sources.mining.run import MiningResult, MiningRun

# With fewer, a comparison can seldom tell two reviewers apart.
_ENOUGH_CASES = 30


@click.command("mine")
@click.argument("revisions", metavar="[BRANCH | OLD..NEW]", default="HEAD")
@options.repo
@click.option("--since", metavar="DATE", help="Read only the fixes after this date.")
@options.paths
@options.count("--limit", default=200, help="Stop at this many bugs, counting those found before.")
@options.count("--max-lines", default=1000, help="Pass over a bug that came with a larger change.")
@click.option(
    "--unit",
    type=click.Choice(["commit", "merge"], case_sensitive=False),
    default="commit",
    show_default=True,
    help="The case is the commit, or the merge that brought it to the main line.",
)
@asking.with_agent("Have it check and word each proposal, also those that wait.", required=False)
@click.option("--dry-run", is_flag=True, help="Print the same, and write nothing to the corpus.")
@options.own_corpus
@output.formats
def mine_command(
    revisions: str,
    repo: Path,
    since: str | None,
    paths: tuple[str, ...],
    limit: int,
    max_lines: int,
    unit: Unit,
    agent: str | None,
    jobs: int,
    accept: bool,
    dry_run: bool,
    corpus: Corpus,
    **agent_options: Any,
) -> None:
    """Propose cases from the bugs that a history fixed, newest first.

    For each fix or revert, it finds the change that brought the bug, freezes that change and
    proposes gold. A proposal counts once `adjudicate` or --accept has accepted it. Mining again
    reads only new commits.
    """
    git = Git.discover(repo)
    scope = Scope(git, revisions, since, max_lines, unit, paths)
    asker, budget = None, None
    if agent is not None:
        space = options.open_workspace(repo=(str(repo),), corpus=str(corpus.root), **agent_options)
        asker, budget = asking.open_asker(space, agent), space.budget
    elif accept or any(agent_options.values()):
        raise NmEvalError(
            "--accept, --command, --input, --max-cost, --sandbox and --timeout are for the agent "
            "of --with"
        )
    run = MiningRun(scope, corpus, asker, limit=limit, dry_run=dry_run)
    run.run(jobs)
    if asker:
        asking.keep_answers(asker)
    result = run.result(accept=accept)
    output.show(result, mining_blocks(result))
    output.warn(*run.warnings(), *(budget.warnings if budget else ()))
    if not (run.is_interrupted or (asker and asker.gave_up)):
        output.next_steps(corpus, *_next_steps(result, revisions))
    if any(row.new or row.improved for row in result.proposals):
        output.warn_of_pools(corpus)
    if git.is_partial and any(row.reason is SkipReason.UNREADABLE for row in result.passed_over):
        raise NmEvalError(PARTIAL_CLONE.format(git.name))
    asking.end(asker, is_interrupted=run.is_interrupted)


def _next_steps(result: MiningResult, revisions: str) -> list[str]:
    agent = asking.as_typed("agent", "command") or " --with AGENT+MODEL"
    history = f"{shlex.quote(revisions)}{asking.as_typed('repo', 'paths', 'since')}{agent}"
    if result.waiting or (result.proposals and not result.answers):
        choices = asking.as_typed("limit", "max_lines", "unit")
        return [f"nm-eval mine {history}{choices} --accept", "nm-eval adjudicate"]
    cases = {row.case_id for row in result.proposals}
    plant = [f"nm-eval plant {history} --accept"] if len(cases) < _ENOUGH_CASES else []
    return [*plant, asking.run_step()] if cases else plant
