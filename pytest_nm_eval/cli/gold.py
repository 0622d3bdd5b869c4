"""`nm-eval verify` and `nm-eval plant`, which have a model add gold to a corpus."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.analysis.grouping import variant_labels
from pytest_nm_eval.cli import asking, options, output
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.grading.judge import JudgeName
from pytest_nm_eval.labeling.planter import PlantRun
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.labeling.verifying import VerifyRun
from pytest_nm_eval.report.gold import plant_blocks, verify_blocks
from pytest_nm_eval.session.results import open_queue
from pytest_nm_eval.sources.mining.miner import Scope


@click.command("verify")
@asking.with_agent("The agent that checks the findings.")
@click.option(
    "--candidate", "names", metavar="NAME", multiple=True, help="Verify only its reviews."
)
@options.twin("baseline", help="Also verify this ledger. Default: the last run's baseline.")
@options.twins("corpus", "repo", "store")
@options.ledger
@output.formats
def verify_command(
    agent: str, jobs: int, accept: bool, names: tuple[str, ...], **given: Any
) -> None:
    """Have a model check the pending findings of stored reviews against the code.

    It is not told who wrote them. Each defect gets the verdict real, minor, false or unsure, and a
    real one becomes a proposal. Verifying again asks only about new findings.
    """
    space = options.open_workspace(cases="all", **given)
    refuse_no_mistakes_store(space.corpus)
    asker = asking.open_asker(space, agent)
    queue, notes = open_queue(space, names, with_baseline=True)
    if not any(queue.results[case_id] for case_id in queue.cases):
        raise NmEvalError(f"there are no reviews to verify; first run `{asking.run_step()}`")
    run = VerifyRun(queue, asker)
    is_interrupted = _carry_out(run, "Verifying", asker, jobs, accept=accept)
    result = run.result(asker.counts())
    output.show(result.with_notes(*notes), verify_blocks(result))
    output.warn(*space.budget.warnings)
    again = "nm-eval verify" + asking.as_typed("agent", "command", "names", "store", "ledgers")
    if result.unverified:
        output.next_steps(space.corpus, again + " --accept" * accept)
    elif result.waiting:
        output.next_steps(space.corpus, f"{again} --accept", "nm-eval adjudicate")
    else:
        source = asking.as_typed("store", "ledgers")
        output.next_steps(space.corpus, *(step + source for step in _steps_to_decide(queue)))
    asking.end(asker, is_interrupted=is_interrupted)


def _steps_to_decide(queue: QuestionQueue) -> Iterator[str]:
    results = [result for own in queue.results.values() for result in own]
    if version := next((r.score.grader_version for r in results if r.score.open_pairs), None):
        # New labels make new pairs with the findings that were not pending.
        judge = JudgeName.parse(version)
        yield f"nm-eval regrade --grader {judge.short}" if judge else "nm-eval adjudicate"
    results.sort(key=lambda result: result.review.started_at)
    newest = list(variant_labels(results).values())[-2:]
    yield f"nm-eval compare {shlex.join(newest)}" if len(newest) == 2 else "nm-eval report"
    yield "nm-eval adjudicate --sample 20"


@click.command("plant")
@click.argument("revisions", metavar="[BRANCH | OLD..NEW]", default="HEAD")
@asking.with_agent("The agent that writes the bugs, and then checks them.")
@options.repo
@options.paths
@click.option("--since", metavar="DATE", help="Take only the commits after this date.")
@options.count("--limit", default=30, help="Stop at this many cases, counting those made before.")
@options.own_corpus
@output.formats
def plant_command(
    revisions: str,
    agent: str,
    jobs: int,
    accept: bool,
    repo: Path,
    paths: tuple[str, ...],
    since: str | None,
    limit: int,
    corpus: Corpus,
    **given: Any,
) -> None:
    """Make cases by having a model put bugs into real commits, newest first.

    Each commit of ordinary size gets up to three bugs in the lines that it changed, and a second
    call checks them. A reviewer sees one commit, and nothing of the code as it really was.
    """
    git = Git.discover(repo)
    scope = Scope.of(git, revisions, since, paths=paths)
    space = options.open_workspace(repo=(str(repo),), corpus=str(corpus.root), **given)
    asker = asking.open_asker(space, agent)
    run = PlantRun(git, scope, scope.paths, corpus, asker, limit)
    is_interrupted = _carry_out(run, "Planting", asker, jobs, accept=accept)
    result = run.result(asker.counts())
    output.show(result, plant_blocks(result))
    output.warn(*space.budget.warnings)
    if result.waiting:
        typed = asking.as_typed("agent", "command", "repo", "paths", "since", "limit")
        again = f"nm-eval plant {shlex.quote(revisions)}{typed} --accept"
        output.next_steps(corpus, again, "nm-eval adjudicate")
    elif result.proposals or result.known:
        output.next_steps(corpus, asking.run_step())
    if result.proposals:
        output.warn_of_pools(corpus)
    asking.end(asker, is_interrupted=is_interrupted)


def _carry_out(
    run: VerifyRun | PlantRun, title: str, asker: Asker, jobs: int, *, accept: bool
) -> bool:
    """Ask the model, and accept its proposals if wanted. True if Ctrl-C ended that."""
    try:
        run.run(output.progress(title), jobs)
        if accept:
            run.accept()
    except KeyboardInterrupt:
        output.warn("interrupted; what was answered is saved. Run it again to go on")
        asking.keep_answers(asker)
        return True
    if asker.stopped:
        output.warn(f"stopped early: {asker.stopped}. Run it again to go on")
    return False
