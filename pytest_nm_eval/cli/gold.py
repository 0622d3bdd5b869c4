"""`nm-eval mine`, `plant` and `verify`, which propose gold with the agent of `--with`."""

import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click
from pydantic import field_serializer

from pytest_nm_eval.analysis.grouping import variant_labels
from pytest_nm_eval.cli import options, output
from pytest_nm_eval.cli.main import INTERRUPTED
from pytest_nm_eval.corpus.check import pool_warnings
from pytest_nm_eval.corpus.git import PARTIAL_CLONE, Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.writing import accept_proposals
from pytest_nm_eval.grading.judge import judge_of
from pytest_nm_eval.labeling.planter import DroppedBug, PlantedBug, Planter
from pytest_nm_eval.labeling.questions import QuestionQueue
from pytest_nm_eval.labeling.verifying import VerifiedGroup, accept_verdicts, calls_needed, verify
from pytest_nm_eval.messages import NmEvalError, counted, one_line, with_progress
from pytest_nm_eval.model.call import T
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.record import CommandResult, Record
from pytest_nm_eval.model.verdicts import Verdict
from pytest_nm_eval.report.document import Block, Bullets, Paragraph, dollars
from pytest_nm_eval.session.results import open_queue
from pytest_nm_eval.sources.mining.miner import Scope, SkipReason
from pytest_nm_eval.sources.mining.run import MinedProposal, MiningRun, SkippedFix, is_undoubted

# The options of a run that also apply to the agent of `--with`.
_AGENT_OPTIONS = ("command", "input", "max_cost", "sandbox", "timeout")
# With fewer, a comparison can seldom tell two reviewers apart.
_ENOUGH_CASES = 30
_WIDTH = 76


class AnswerCounts(Record):
    """What the model of `--with` was asked, and what that cost."""

    candidate: str
    asked: int
    cached: int
    failed: int
    cost_usd: float | None
    tokens: int | None


class ProposingResult(CommandResult):
    answers: AnswerCounts | None = None
    # How many of the command's proposals became labels, and how many wait for `--accept`.
    accepted: int = 0
    waiting: int = 0


def _with_agent(purpose: str, *, required: bool = True) -> options.Decorator:
    """Give a command `--with`, and the options that go with it."""
    agent = click.option("--with", "agent", metavar="CANDIDATE", required=required, help=purpose)
    jobs = options.count("--jobs", most=64, default=4, help="Ask this many questions at a time.")
    accept = click.option("--accept", is_flag=True, help="Make the proposals model-labelled gold.")
    return lambda command: agent(options.twins(*_AGENT_OPTIONS)(jobs(accept(command))))


class _Proposer:
    """The agent of `--with`, from its first question to the command's exit status."""

    def __init__(self, agent: str, jobs: int, accept: bool, **given: Any) -> None:
        self.space = options.open_workspace(**given)
        self.space.corpus.require_own()
        if (candidate := Candidate.parse(agent)).prompt:
            raise NmEvalError(f"--with has its own prompt; leave out prompt={candidate.prompt}")
        self.asker, self.budget = self.space.registry.asker(candidate), self.space.budget
        output.warn(*self.space.registry.warnings)
        self.asker.jobs, self.accepts, self.is_interrupted = jobs, accept, False

    def gather(self, title: str, steps: Iterator[list[T]], total: int) -> list[T]:
        """What up to `total` steps yield under a progress bar, until Ctrl-C."""
        found: list[T] = []
        try:
            for _, own in zip(with_progress(title, range(total)), steps, strict=False):
                found += own
            if self.asker.stopped:
                output.warn(f"stopped early: {self.asker.stopped}. Run it again to go on")
        except KeyboardInterrupt:
            output.warn("interrupted; what was answered is saved. Run it again to go on")
            self.is_interrupted, self.accepts = True, False
            self.keep_answers()
        return found

    def keep_answers(self) -> None:
        """Wait for the calls that are still running, since they are paid for."""
        if running := self.asker.unanswered():
            output.warn(f"waiting to keep {counted(running, 'answer')}; Ctrl-C leaves at once")
            with suppress(KeyboardInterrupt):
                self.asker.finish()

    def outcome(self, accept: Callable[..., int]) -> dict[str, Any]:
        """The fields of a `ProposingResult`. `accept` makes labels of proposals, or counts them."""
        answers = AnswerCounts(
            candidate=self.asker.candidate.name,
            asked=self.asker.asked,
            cached=self.asker.cached,
            failed=len(self.asker.failures),
            cost_usd=self.budget.cost,
            tokens=self.budget.tokens,
        )
        count = accept(dry_run=not self.accepts)
        return {"answers": answers, "accepted" if self.accepts else "waiting": count}

    def end(self) -> None:
        """Exit with a status that tells of Ctrl-C, or of an agent that gave no answers."""
        if self.is_interrupted:
            sys.exit(INTERRUPTED)
        if (asker := self.asker).failures:
            times = counted(len(asker.failures), "time")
            message = f"{asker.candidate.name} failed {times}: {one_line(asker.failures[-1], 300)}"
            if asker.gave_up or len(asker.failures) == asker.asked + asker.cached:
                raise NmEvalError(message)
            output.warn(f"{message}. Run it again to ask those once more")


class MiningResult(ProposingResult):
    proposals: list[MinedProposal]
    passed_over: list[SkippedFix]

    @field_serializer("proposals")
    def _rows(self, proposals: list[MinedProposal]) -> list[dict[str, Any]]:
        keys = {"case_id", "commit", "new", "improved", "id", "file", "line", "end_line"}
        keys |= {"description", "fix_commit", "evidence", "needs_words", "labelled_by"}
        return [proposal.model_dump(include=keys) for proposal in proposals]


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
@_with_agent("Have it check and word each proposal, also those that wait.", required=False)
@click.option("--dry-run", is_flag=True, help="Print the same, and write nothing to the corpus.")
@options.own_corpus
@output.formats
def mine_command(revisions: str, repo: Path, corpus: Corpus, dry_run: bool, **given: Any) -> None:
    """Propose cases from the bugs that a history fixed, newest first.

    For each fix or revert, it finds the change that brought the bug, freezes that change and
    proposes gold. A proposal counts once `adjudicate` or --accept has accepted it. Mining again
    reads only new commits.
    """
    choices = {name: given.pop(name) for name in ("since", "max_lines", "unit", "paths")}
    scope, limit, model = Scope(Git.discover(repo), revisions, **choices), given.pop("limit"), None
    if given["agent"] is not None:
        model = _Proposer(repo=(str(repo),), corpus=str(corpus.root), **given)
    elif any(given[name] for name in ("accept", *_AGENT_OPTIONS)):
        raise NmEvalError(
            "--accept, --command, --input, --max-cost, --sandbox and --timeout are for the agent "
            "of --with"
        )
    run = MiningRun(scope, corpus, model.asker if model else None, limit=limit, dry_run=dry_run)
    run.run()
    outcome = {}
    if model:
        model.keep_answers()
        model.accepts &= not (dry_run or run.is_interrupted)
        outcome = model.outcome(partial(accept_proposals, corpus, is_undoubted))
    result = MiningResult(proposals=run.found(), passed_over=run.skipped, **outcome)
    output.show(result.with_notes(*run.notes()), _mining_blocks(result))
    output.warn(*run.warnings(), *(model.budget.warnings if model else ()))
    if not (run.is_interrupted or (model and model.asker.gave_up)):
        output.next_steps(corpus, *_steps_after_mining(result, revisions))
    if any(row.new or row.improved for row in result.proposals):
        output.warn(*pool_warnings(corpus))
    if scope.git.is_partial and any(row.reason is SkipReason.UNREADABLE for row in run.skipped):
        raise NmEvalError(PARTIAL_CLONE.format(scope.git.name))
    if run.is_interrupted:
        sys.exit(INTERRUPTED)
    if model:
        model.end()


def _mining_blocks(result: MiningResult) -> Iterator[Block]:
    shown = [row for row in result.proposals if row.new or row.improved]
    for row in shown:
        yield Paragraph(f"{row.case_id} {row.file}:{row.line}")
        yield Bullets([one_line("(needs words) " * row.needs_words + row.description, _WIDTH)])
    new, known = sum(row.new for row in shown), len(result.proposals) - len(shown)
    counts = [counted(new, "new proposal")]
    counts += [f"{len(shown) - new} improved"] if len(shown) > new else []
    counts += [f"{known} already known"] if known else []
    fixes = counted(len(result.proposals) + len(result.passed_over), "fix", "fixes")
    yield Paragraph(f"Read {fixes}: {', '.join(counts)}.")
    reasons = Counter(row.reason for row in result.passed_over).most_common()
    yield Bullets([f"{count} passed over: {reason}" for reason, count in reasons])
    if vague := sum(row.needs_words for row in shown):
        way_out = "word them, or use --with"
        yield Paragraph(f"For {vague}, the fix does not say what went wrong: {way_out}.")
    yield from _model_blocks(result)
    if not result.proposals:
        yield Paragraph("To make a case of a change that you choose, use `nm-eval add`.")


def _steps_after_mining(result: MiningResult, revisions: str) -> list[str]:
    agent = _as_typed("agent", "command") or " --with AGENT+MODEL"
    history = f"{shlex.quote(revisions)}{_as_typed('repo', 'paths', 'since')}{agent}"
    if result.waiting or (result.proposals and not result.answers):
        choices = _as_typed("limit", "max_lines", "unit")
        return [f"nm-eval mine {history}{choices} --accept", "nm-eval adjudicate"]
    cases = {row.case_id for row in result.proposals}
    plant = [f"nm-eval plant {history} --accept"] if len(cases) < _ENOUGH_CASES else []
    return [*plant, _run_step()] if cases else plant


class PlantResult(ProposingResult):
    """`proposals` are those of this run. `known` counts the cases that earlier runs made."""

    proposals: list[PlantedBug]
    dropped: list[DroppedBug]
    tried: int
    known: int


@click.command("plant")
@click.argument("revisions", metavar="[BRANCH | OLD..NEW]", default="HEAD")
@_with_agent("The agent that writes the bugs, and then checks them.")
@options.repo
@options.paths
@click.option("--since", metavar="DATE", help="Take only the commits after this date.")
@options.count("--limit", default=30, help="Stop at this many cases, counting those made before.")
@options.own_corpus
@output.formats
def plant_command(revisions: str, repo: Path, limit: int, corpus: Corpus, **given: Any) -> None:
    """Make cases by having a model put bugs into real commits, newest first.

    Each commit of ordinary size gets up to three bugs in the lines that it changed, and a second
    call checks them. A reviewer sees one commit, and nothing of the code as it really was.
    """
    scope = Scope(Git.discover(repo), revisions, given.pop("since"), paths=given.pop("paths"))
    model = _Proposer(repo=(str(repo),), corpus=str(corpus.root), **given)
    planter = Planter(scope, corpus, model.asker)
    wanted = max(limit - planter.known, 0)
    with closing(planter.plant(wanted)) as steps:
        bugs = model.gather("Planting", steps, wanted)
    outcome = model.outcome(partial(accept_proposals, corpus, lambda _, p: p.evidence == "planted"))
    counts = {"tried": planter.tried, "known": planter.known}
    result = PlantResult(proposals=bugs, dropped=planter.dropped, **counts, **outcome)
    output.show(result, _plant_blocks(result))
    output.warn(*model.budget.warnings)
    if result.waiting or model.is_interrupted or model.asker.stopped:
        typed = _as_typed("agent", "command", "repo", "paths", "since", "limit")
        again = f"nm-eval plant {shlex.quote(revisions)}{typed} --accept"
        output.next_steps(corpus, again, "nm-eval adjudicate")
    elif result.proposals or result.known:
        output.next_steps(corpus, _run_step())
    else:
        output.next_steps(corpus, "nm-eval mine", "nm-eval add COMMIT")
    if result.proposals:
        output.warn(*pool_warnings(corpus))
    model.end()


def _plant_blocks(result: PlantResult) -> Iterator[Block]:
    for bug in result.proposals:
        yield Paragraph(f"{bug.case_id} {bug.file}:{bug.line}")
        yield Bullets([one_line(bug.description, _WIDTH)])
    bugs = counted(len(result.proposals), "bug")
    cases = len({bug.case_id for bug in result.proposals})
    known = f"; {counted(result.known, 'case')} made before" if result.known else ""
    yield Paragraph(f"Planted {bugs} in {cases:,} of {counted(result.tried, 'commit')}{known}.")
    if not (result.tried or result.known or (result.answers and result.answers.asked)):
        yield Paragraph("No commit of ordinary size was tried: see the range, --since and --path.")
    reasons = Counter(bug.reason for bug in result.dropped).most_common()
    yield Bullets([f"{counted(count, 'bug')} dropped: {reason}" for reason, count in reasons])
    yield from _model_blocks(result)


class VerifyResult(ProposingResult):
    """`groups` are those of this run. `unverified` counts the findings that lack a verdict."""

    groups: list[VerifiedGroup]
    unverified: int


@click.command("verify")
@_with_agent("The agent that checks the findings.")
@click.option("--candidate", "names", metavar="NAME", multiple=True, help="Verify only this one.")
@options.twin("baseline", help="Also verify this ledger. Default: the last run's baseline.")
@options.twins("corpus", "repo", "store")
@options.ledger
@output.formats
def verify_command(names: list[str], **given: Any) -> None:
    """Have a model check the unmatched findings of stored reviews against the code.

    It is not told who wrote them. Each defect gets the verdict real, minor, false or unsure, and a
    real one becomes a proposal. Verifying again asks only about new findings.
    """
    model = _Proposer(cases="all", **given)
    queue, notes = open_queue(model.space, names, with_baseline=True)
    if not any(queue.results[case_id] for case_id in queue.cases):
        raise NmEvalError(f"there are no reviews to verify; first run `{_run_step()}`")
    calls = [list(calls_needed(queue, case)) for case in queue.cases.values()]
    groups = model.gather("Verifying", verify(calls, model.asker), sum(map(len, calls)))
    outcome = model.outcome(partial(accept_verdicts, queue))
    undone = (call for case in queue.cases.values() for call in calls_needed(queue, case))
    left = sum(len(call.findings) for call in undone)
    result = VerifyResult(groups=groups, unverified=left, **outcome)
    output.show(result.with_notes(*notes), _verify_blocks(result))
    output.warn(*model.budget.warnings)
    if result.unverified or result.waiting:
        typed = _as_typed("agent", "command", "names", "baseline", "repo", "store", "ledgers")
        output.next_steps(queue.corpus, f"nm-eval verify{typed} --accept", "nm-eval adjudicate")
    else:
        output.next_steps(queue.corpus, *_steps_to_decide(queue))
    model.end()


def _verify_blocks(result: VerifyResult) -> Iterator[Block]:
    new = [group for group in result.groups if group.verdict == "real" and not group.repeats]
    for group in new:
        yield Paragraph(f"{group.case_id} {group.findings[0].place}")
        yield Bullets([one_line(group.description or group.evidence, _WIDTH)])
    if result.groups:
        # A finding that reports several defects counts once, with its best verdict.
        groups = sorted(result.groups, key=lambda g: -get_args(Verdict).index(g.verdict))
        verdicts = Counter({(g.case_id, f): g.verdict for g in groups for f in g.findings}.values())
        shares = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in get_args(Verdict))
        yield Paragraph(f"Verified {counted(verdicts.total(), 'finding')}: {shares}.")
        yield Paragraph(f"They report {counted(len(new), 'bug')} that no label has.")
    if result.unverified:
        yield Paragraph(f"No verdict yet for {counted(result.unverified, 'finding')}.", "warning")
    elif not result.groups:
        yield Paragraph("No unmatched finding is left to verify.")
    yield from _model_blocks(result)


def _steps_to_decide(queue: QuestionQueue) -> list[str]:
    results = [result for own in queue.results.values() for result in own]
    results.sort(key=lambda result: result.review.started_at)
    newest = list(variant_labels(results).values())[-2:]
    decide = f"nm-eval compare {shlex.join(newest)}" if len(newest) == 2 else "nm-eval report"
    # New labels can form open pairs with other findings, so suggest the judge if one was used.
    graders = (result.score.grader_version for result in results if result.score.open_pairs)
    if judge := judge_of(next(graders, "")):
        decide += f" --judge {shlex.quote(judge.name)}{_as_typed('command')}"
    source = _as_typed("store", "ledgers")
    return [decide + source, f"nm-eval adjudicate --sample 20{source}"]


def _model_blocks(result: ProposingResult) -> Iterator[Block]:
    """What the model was paid for, and what became of its proposals."""
    if not (answers := result.answers):
        return
    facts = [counted(answers.asked, "question")]
    facts += [f"{answers.tokens:,} tokens"] if answers.tokens is not None else []
    facts += [dollars(answers.cost_usd)] if answers.cost_usd is not None else []
    facts += [f"{answers.cached} more from the cache"] if answers.cached else []
    yield Paragraph(f"Model-labelled by {answers.candidate}: {', '.join(facts)}.")
    if result.accepted:
        yield Paragraph(f"Accepted {counted(result.accepted, 'proposal')} as model-labelled gold.")
    if result.waiting:
        yield Paragraph(f"Waiting to be accepted: {counted(result.waiting, 'proposal')}.")


def _as_typed(*names: str) -> str:
    """These options of the running command, for a suggested one. Each has a space before it."""
    context, words = click.get_current_context(), []
    for option in (option for option in context.command.params if option.name in names):
        value = context.params[option.name or ""]
        if str(value) != str(option.default):
            values = value if isinstance(value, tuple) else [value]
            words += [f" {option.opts[0]} {shlex.quote(str(own))}" for own in values if own]
    return "".join(words)


def _run_step() -> str:
    """The command that has a reviewer review the labeled cases."""
    given = click.get_current_context().params
    reviewer = "AGENT+MODEL" if given["command"] else shlex.quote(given["agent"])
    return f"nm-eval run --candidate {reviewer} --cases labeled"
