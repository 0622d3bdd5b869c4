"""`nm-eval mine`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.cli import options, output
from pytest_nm_eval.cli.main import INTERRUPTED
from pytest_nm_eval.corpus.git import PARTIAL_CLONE, Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.report.corpus import mining_blocks
from pytest_nm_eval.sources.mining.miner import Scope, SkipReason, Unit
from pytest_nm_eval.sources.mining.run import MiningRun
from pytest_nm_eval.text import counted, one_line


@click.command("mine")
@click.argument("revisions", metavar="[BRANCH | OLD..NEW]", default="HEAD")
@options.repo
@click.option("--since", metavar="DATE", help="Read only the fixes after this date.")
@options.count("--limit", default=200, help="Stop at this many bugs, counting those found before.")
@options.count("--max-lines", default=1000, help="Pass over a bug that came with a larger change.")
@click.option(
    "--unit",
    type=click.Choice(["commit", "merge"], case_sensitive=False),
    default="commit",
    show_default=True,
    help="The case is the commit, or the merge that brought it to the main line.",
)
@click.option(
    "--with",
    "candidate",
    metavar="CANDIDATE",
    help="Have this agent check and word each proposal, also those that wait already.",
)
@options.twins("command", "input", "max_cost", "sandbox")
@options.count("--jobs", most=64, default=4, help="Put this many questions to the agent at a time.")
@click.option("--dry-run", is_flag=True, help="Print the same, and write nothing to the corpus.")
@options.own_corpus
@output.formats
def mine_command(
    revisions: str,
    repo: Path,
    since: str | None,
    limit: int,
    max_lines: int,
    unit: Unit,
    candidate: str | None,
    jobs: int,
    dry_run: bool,
    corpus: Corpus,
    **agent_options: Any,
) -> None:
    """Propose cases from the bugs that a history fixed, newest first.

    For each fix or revert, it finds the change that brought the bug, freezes that change and
    proposes gold. A proposal counts once you accept it with the command `adjudicate`. Mining again
    reads only new commits.
    """
    git = Git.discover(repo)
    scope = Scope.of(git, revisions, since, max_lines, unit)
    asker, budget = None, None
    if candidate is not None:
        if (model := Candidate.parse(candidate)).prompt:
            raise NmEvalError(f"--with has its own prompt; leave out prompt={model.prompt}")
        space = options.open_workspace(repo=(str(repo),), corpus=str(corpus.root), **agent_options)
        asker, budget = space.asker(model), space.budget
        output.warn(*space.registry.warnings)
    elif any(agent_options.values()):
        raise NmEvalError(
            "--command, --input, --max-cost and --sandbox are for the agent of --with"
        )
    run = MiningRun(git, scope, corpus, asker, limit=limit, dry_run=dry_run)
    run.run(output.progress("Following fixes"), jobs)
    if asker and (running := asker.unanswered()):
        output.warn(f"waiting to keep {counted(running, 'answer')}; Ctrl-C leaves at once")
        with suppress(KeyboardInterrupt):
            asker.finish()
    result = run.result(budget.cost, budget.tokens) if budget else run.result()
    output.show(result, mining_blocks(result))
    output.warn(*run.warnings(), *(budget.warnings if budget else ()))
    if any(row.new or row.improved for row in result.proposals):
        output.next_steps(corpus, "nm-eval adjudicate")
        output.warn_of_pools(corpus)
    if git.is_partial and any(row.reason is SkipReason.UNREADABLE for row in result.passed_over):
        raise NmEvalError(PARTIAL_CLONE.format(git.name))
    if run.is_interrupted:
        sys.exit(INTERRUPTED)
    if asker and asker.failures:
        times = counted(len(asker.failures), "time")
        message = f"{asker.candidate.name} failed {times}: {one_line(asker.failures[-1], 300)}"
        if asker.gave_up or len(asker.failures) == asker.asked + asker.cached:
            raise NmEvalError(message)
        output.warn(f"{message}. Run it again to ask those once more")
