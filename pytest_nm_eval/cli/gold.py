"""`nm-eval verify` and `nm-eval plant`, which have a model add gold to a corpus."""

import shlex
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.analysis.grouping import variant_labels
from pytest_nm_eval.cli import asking, options, output
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.writing import accept_proposals, refuse_no_mistakes_store
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.grading.judge import judge_of
from pytest_nm_eval.labeling.planter import Planter
from pytest_nm_eval.labeling.questions import QuestionQueue
from pytest_nm_eval.labeling.verifying import accept_verdicts, calls_needed, verify
from pytest_nm_eval.messages import NmEvalError, with_progress
from pytest_nm_eval.model.call import T
from pytest_nm_eval.report.corpus import PlantResult, VerifyResult, plant_blocks, verify_blocks
from pytest_nm_eval.session.results import open_queue
from pytest_nm_eval.sources.mining.miner import Scope


@click.command("verify")
@asking.with_agent("The agent that checks the findings.")
@click.option("--candidate", "names", metavar="NAME", multiple=True, help="Verify only this one.")
@options.twin("baseline", help="Also verify this ledger. Default: the last run's baseline.")
@options.twins("corpus", "repo", "store")
@options.ledger
@output.formats
def verify_command(agent: str, jobs: int, accept: bool, names: list[str], **given: Any) -> None:
    """Have a model check the unmatched findings of stored reviews against the code.

    It is not told who wrote them. Each defect gets the verdict real, minor, false or unsure, and a
    real one becomes a proposal. Verifying again asks only about new findings.
    """
    space = options.open_workspace(cases="all", **given)
    refuse_no_mistakes_store(space.corpus)
    asker = asking.open_asker(space, agent)
    queue, notes = open_queue(space, names, with_baseline=True)
    if not any(queue.results[case_id] for case_id in queue.cases):
        raise NmEvalError(f"there are no reviews to verify; first run `{asking.run_step()}`")
    calls = [list(calls_needed(queue, case)) for case in queue.cases.values()]
    steps = verify(calls, asker, jobs)
    groups, is_interrupted = _gathered(steps, sum(map(len, calls)), "Verifying", asker)
    accept &= not is_interrupted
    count = accept_verdicts(queue, dry_run=not accept)
    undone = (call for case in queue.cases.values() for call in calls_needed(queue, case))
    left = sum(len(call.findings) for call in undone)
    result = VerifyResult(groups=groups, unverified=left, answers=asker.counts())
    result = result.with_proposals(count, are_accepted=accept)
    output.show(result.with_notes(*notes), verify_blocks(result))
    output.warn(*space.budget.warnings)
    if result.unverified or result.waiting:
        typed = asking.as_typed("agent", "command", "names", "baseline", "repo", "store", "ledgers")
        output.next_steps(space.corpus, f"nm-eval verify{typed} --accept", "nm-eval adjudicate")
    else:
        output.next_steps(space.corpus, *_steps_to_decide(queue))
    asking.end(asker, is_interrupted=is_interrupted)


def _steps_to_decide(queue: QuestionQueue) -> list[str]:
    results = [result for own in queue.results.values() for result in own]
    results.sort(key=lambda result: result.review.started_at)
    newest = list(variant_labels(results).values())[-2:]
    decide = f"nm-eval compare {shlex.join(newest)}" if len(newest) == 2 else "nm-eval report"
    # New labels can form open pairs with other findings, so suggest the judge if one was used.
    graders = (result.score.grader_version for result in results if result.score.open_pairs)
    if judge := judge_of(next(graders, "")):
        decide += f" --judge {shlex.quote(judge.name)}{asking.as_typed('command')}"
    source = asking.as_typed("store", "ledgers")
    return [decide + source, f"nm-eval adjudicate --sample 20{source}"]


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
    scope = Scope(git, revisions, since, paths=paths)
    space = options.open_workspace(repo=(str(repo),), corpus=str(corpus.root), **given)
    asker = asking.open_asker(space, agent)
    planter = Planter(git, scope, corpus, asker)
    wanted = max(limit - planter.known, 0)
    with closing(planter.plant(wanted, jobs)) as steps:
        bugs, is_interrupted = _gathered(steps, wanted, "Planting", asker)
    accept &= not is_interrupted
    count = accept_proposals(corpus, lambda _, p: p.evidence == "planted", dry_run=not accept)
    counts = {"tried": planter.tried, "known": planter.known, "answers": asker.counts()}
    result = PlantResult(proposals=bugs, dropped=planter.dropped, **counts)
    result = result.with_proposals(count, are_accepted=accept)
    output.show(result, plant_blocks(result))
    output.warn(*space.budget.warnings)
    if result.waiting or is_interrupted or asker.stopped:
        typed = asking.as_typed("agent", "command", "repo", "paths", "since", "limit")
        again = f"nm-eval plant {shlex.quote(revisions)}{typed} --accept"
        output.next_steps(corpus, again, "nm-eval adjudicate")
    elif result.proposals or result.known:
        output.next_steps(corpus, asking.run_step())
    else:
        output.next_steps(corpus, "nm-eval mine", "nm-eval add COMMIT")
    if result.proposals:
        output.warn_of_pools(corpus)
    asking.end(asker, is_interrupted=is_interrupted)


def _gathered(
    steps: Iterator[list[T]], total: int, title: str, asker: Asker
) -> tuple[list[T], bool]:
    """What up to `total` steps yield under a progress bar, and whether Ctrl-C ended them."""
    found: list[T] = []
    try:
        for _, own in zip(with_progress(title, range(total)), steps, strict=False):
            found += own
    except KeyboardInterrupt:
        output.warn("interrupted; what was answered is saved. Run it again to go on")
        asking.keep_answers(asker)
        return found, True
    if asker.stopped:
        output.warn(f"stopped early: {asker.stopped}. Run it again to go on")
    return found, False
