"""The commands that make gold, with a model's help: `mine`, `plant` and `verify`."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pytest_nm_eval.analysis.grouping import variant_labels
from pytest_nm_eval.cli import options, output
from pytest_nm_eval.cli.main import INTERRUPTED
from pytest_nm_eval.corpus.accepting import accept_proposals
from pytest_nm_eval.corpus.git import PARTIAL_CLONE, Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.grading.judge import judge_of
from pytest_nm_eval.labeling.planter import Planter
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.labeling.settling import accept_verdicts
from pytest_nm_eval.labeling.verifying import calls_needed, verify
from pytest_nm_eval.model.call import T
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.report.corpus import (
    PlantResult,
    VerifyResult,
    mining_blocks,
    plant_blocks,
    verify_blocks,
)
from pytest_nm_eval.session.results import open_queue
from pytest_nm_eval.sources.mining.miner import Scope, SkipReason, Unit
from pytest_nm_eval.sources.mining.run import MiningResult, MiningRun
from pytest_nm_eval.text import counted, one_line

if TYPE_CHECKING:
    from pytest_nm_eval.execution.asking import Asker
    from pytest_nm_eval.session.workspace import Workspace


def with_agent(description: str, *, required: bool = True) -> options.Decorator:
    """Give a command `--with`, and the options that go with it."""
    decorators = (
        click.option("--with", "agent", metavar="CANDIDATE", required=required, help=description),
        options.twins("command", "input", "max_cost", "sandbox", "timeout"),
        options.count("--jobs", most=64, default=4, help="Ask this many questions at a time."),
        click.option("--accept", is_flag=True, help="Make the proposals model-labelled gold."),
    )

    def decorate(command: options.Command) -> options.Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def open_asker(space: "Workspace", agent: str) -> "Asker":
    if (model := Candidate.parse(agent)).prompt:
        raise NmEvalError(f"--with has its own prompt; leave out prompt={model.prompt}")
    asker = space.asker(model)
    output.warn(*space.registry.warnings)
    return asker


def keep_answers(asker: "Asker") -> None:
    """Wait for the calls that are still running, since they are paid for."""
    if running := asker.unanswered():
        output.warn(f"waiting to keep {counted(running, 'answer')}; Ctrl-C leaves at once")
        with suppress(KeyboardInterrupt):
            asker.finish()


def end(asker: "Asker | None", *, is_interrupted: bool) -> None:
    """Exit with a status that tells of Ctrl-C, or of an agent that gave no answers."""
    if is_interrupted:
        sys.exit(INTERRUPTED)
    if asker and asker.failures:
        times = counted(len(asker.failures), "time")
        message = f"{asker.candidate.name} failed {times}: {one_line(asker.failures[-1], 300)}"
        if asker.gave_up or len(asker.failures) == asker.asked + asker.cached:
            raise NmEvalError(message)
        output.warn(f"{message}. Run it again to ask those once more")


def as_typed(*names: str) -> str:
    """These options of the running command, for a suggested one. Each has a space before it."""
    context, words = click.get_current_context(), []
    for option in (option for option in context.command.params if option.name in names):
        value = context.params[option.name or ""]
        if value != option.default and str(value) != str(option.default):
            values = value if isinstance(value, tuple) else [value]
            words += [f" {option.opts[0]} {shlex.quote(str(own))}" for own in values if own]
    return "".join(words)


def run_step() -> str:
    """The command that has a reviewer review the labeled cases."""
    given = click.get_current_context().params
    reviewer = "AGENT+MODEL" if given["command"] else shlex.quote(given["agent"])
    return f"nm-eval run --candidate {reviewer} --cases labeled"


@click.command("verify")
@with_agent("The agent that checks the findings.")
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
    """Have a model check the unmatched findings of stored reviews against the code.

    It is not told who wrote them. Each defect gets the verdict real, minor, false or unsure, and a
    real one becomes a proposal. Verifying again asks only about new findings.
    """
    space = options.open_workspace(cases="all", **given)
    refuse_no_mistakes_store(space.corpus)
    asker = open_asker(space, agent)
    queue, notes = open_queue(space, names, with_baseline=True)
    if not any(queue.results[case_id] for case_id in queue.cases):
        raise NmEvalError(f"there are no reviews to verify; first run `{run_step()}`")
    calls = calls_needed(queue)
    steps = verify(calls, asker, jobs)
    groups, is_interrupted = _gathered(steps, sum(map(len, calls)), "Verifying", asker)
    accept &= not is_interrupted
    count = accept_verdicts(queue, dry_run=not accept)
    left = sum(len(call.findings) for own in calls_needed(queue) for call in own)
    result = VerifyResult(groups=groups, unverified=left, answers=asker.counts())
    result = result.with_proposals(count, are_accepted=accept)
    output.show(result.with_notes(*notes), verify_blocks(result))
    output.warn(*space.budget.warnings)
    again = "nm-eval verify" + as_typed("agent", "command", "names", "store", "ledgers")
    if result.unverified or result.waiting:
        output.next_steps(space.corpus, f"{again} --accept", "nm-eval adjudicate")
    else:
        output.next_steps(space.corpus, *_steps_to_decide(queue))
    end(asker, is_interrupted=is_interrupted)


def _steps_to_decide(queue: QuestionQueue) -> list[str]:
    results = [result for own in queue.results.values() for result in own]
    results.sort(key=lambda result: result.review.started_at)
    newest = list(variant_labels(results).values())[-2:]
    decide = f"nm-eval compare {shlex.join(newest)}" if len(newest) == 2 else "nm-eval report"
    # New labels can form open pairs with other findings, so suggest the judge if one was used.
    graders = (result.score.grader_version for result in results if result.score.open_pairs)
    if judge := judge_of(next(graders, "")):
        decide += f" --judge {shlex.quote(judge.name)}{as_typed('command')}"
    source = as_typed("store", "ledgers")
    return [decide + source, f"nm-eval adjudicate --sample 20{source}"]


@click.command("plant")
@click.argument("revisions", metavar="[BRANCH | OLD..NEW]", default="HEAD")
@with_agent("The agent that writes the bugs, and then checks them.")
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
    asker = open_asker(space, agent)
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
        typed = as_typed("agent", "command", "repo", "paths", "since", "limit")
        again = f"nm-eval plant {shlex.quote(revisions)}{typed} --accept"
        output.next_steps(corpus, again, "nm-eval adjudicate")
    elif result.proposals or result.known:
        output.next_steps(corpus, run_step())
    if result.proposals:
        output.warn_of_pools(corpus)
    end(asker, is_interrupted=is_interrupted)


def _gathered(
    steps: Iterator[list[T]], total: int, title: str, asker: Asker
) -> tuple[list[T], bool]:
    """What up to `total` steps yield under a progress bar, and whether Ctrl-C ended them."""
    found: list[T] = []
    try:
        for _, own in zip(output.progress(title)(range(total)), steps, strict=False):
            found += own
    except KeyboardInterrupt:
        output.warn("interrupted; what was answered is saved. Run it again to go on")
        keep_answers(asker)
        return found, True
    if asker.stopped:
        output.warn(f"stopped early: {asker.stopped}. Run it again to go on")
    return found, False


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
@with_agent("Have it check and word each proposal, also those that wait.", required=False)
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
    scope = Scope.of(git, revisions, since, max_lines, unit, paths)
    asker, budget = None, None
    if agent is not None:
        space = options.open_workspace(repo=(str(repo),), corpus=str(corpus.root), **agent_options)
        asker, budget = open_asker(space, agent), space.budget
    elif accept or any(agent_options.values()):
        raise NmEvalError(
            "--accept, --command, --input, --max-cost, --sandbox and --timeout are for the agent "
            "of --with"
        )
    run = MiningRun(git, scope, corpus, asker, limit=limit, dry_run=dry_run)
    run.run(output.progress("Following fixes"), jobs)
    if asker:
        keep_answers(asker)
    result = run.result(accept=accept)
    output.show(result, mining_blocks(result))
    output.warn(*run.warnings(), *(budget.warnings if budget else ()))
    if not (run.is_interrupted or (asker and asker.gave_up)):
        output.next_steps(corpus, *_next_steps(result, revisions))
    if any(row.new or row.improved for row in result.proposals):
        output.warn_of_pools(corpus)
    if git.is_partial and any(row.reason is SkipReason.UNREADABLE for row in result.passed_over):
        raise NmEvalError(PARTIAL_CLONE.format(git.name))
    end(asker, is_interrupted=run.is_interrupted)


def _next_steps(result: MiningResult, revisions: str) -> list[str]:
    agent = as_typed("agent", "command") or " --with AGENT+MODEL"
    history = f"{shlex.quote(revisions)}{as_typed('repo', 'paths', 'since')}{agent}"
    if result.waiting or (result.proposals and not result.answers):
        choices = as_typed("limit", "max_lines", "unit")
        return [f"nm-eval mine {history}{choices} --accept", "nm-eval adjudicate"]
    cases = {row.case_id for row in result.proposals}
    plant = [f"nm-eval plant {history} --accept"] if len(cases) < _ENOUGH_CASES else []
    return [*plant, run_step()] if cases else plant
