"""`nm-eval mine`."""

import sys
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.cli.options import json_option, open_workspace, own_corpus_option, repo_option
from pytest_nm_eval.cli.output import say, say_json, say_next, tracked, warn, warn_of_pools
from pytest_nm_eval.corpus.git import PARTIAL_CLONE, Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.report.document import dollars
from pytest_nm_eval.sources.mining.consulting import Consultant
from pytest_nm_eval.sources.mining.keeping import Kept
from pytest_nm_eval.sources.mining.outcome import PassedOver, Scope, Unit
from pytest_nm_eval.sources.mining.survey import Survey
from pytest_nm_eval.text import counted, one_line

_INTERRUPTED = 130
_ROW = {"id", "file", "line", "end_line", "description", "fix_commit"}
_ROW |= {"evidence", "needs_words", "labelled_by"}


@click.command("mine")
@click.argument("revisions", metavar="[BRANCH | OLD..NEW]", default="HEAD")
@repo_option
@click.option("--since", metavar="DATE", help="Read only the fixes after this date.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=200,
    show_default=True,
    help="Stop at this many bugs, counting those found before.",
)
@click.option(
    "--max-lines",
    type=click.IntRange(min=1),
    default=1000,
    show_default=True,
    help="Pass over a bug that came with a larger change.",
)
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
@click.option("--command", multiple=True, metavar="NAME=COMMAND", help="Define the agent NAME.")
@click.option("--max-cost", metavar="DOLLARS", help="Let the agent's answers cost at most this.")
@click.option(
    "--jobs",
    type=click.IntRange(1, 64),
    default=4,
    show_default=True,
    help="Put this many questions to the agent at a time.",
)
@click.option("--dry-run", is_flag=True, help="Print the same, and write nothing to the corpus.")
@own_corpus_option
@json_option
def mine_command(
    revisions: str,
    repo: Path,
    since: str | None,
    limit: int,
    max_lines: int,
    unit: Unit,
    candidate: str | None,
    command: tuple[str, ...],
    max_cost: str | None,
    jobs: int,
    dry_run: bool,
    corpus: Corpus,
    as_json: bool,
) -> None:
    """Propose cases from the bugs that a history fixed, newest first.

    For each fix or revert, it finds the change that brought the bug, freezes that change and
    proposes gold. A proposal counts once you accept it with the command `adjudicate`. Mining again
    reads only new commits.
    """
    refuse_no_mistakes_store(corpus)
    git = Git.discover(repo)
    scope = Scope.of(git, revisions, since, max_lines, unit)
    model = None
    if candidate is not None:
        model = Model(candidate, command, max_cost, jobs)
    elif command or max_cost:
        raise NmEvalError("--command and --max-cost are for the agent of --with; name one")
    consultant = model.consultant if model else None
    survey = Survey(git, scope, corpus, limit=limit, consultant=consultant, dry_run=dry_run)
    is_interrupted = False
    try:
        with closing(survey.steps()) as steps:
            for _ in zip(tracked(survey.fixes, "Following fixes"), steps, strict=False):
                pass
    except KeyboardInterrupt:
        is_interrupted = True
    if model:
        model.finish()
    if as_json:
        say_json(_as_json(survey) | ({"answers": model.as_json()} if model else {}))
    else:
        _say_mined(corpus, survey, model)
    written = sum(kept.change != "none" for kept in survey.found)
    older = counted(survey.unread, "older fix", "older fixes")
    if is_interrupted:
        saved = "nothing was" if dry_run or not written else f"{counted(written, 'proposal')}"
        warn(f"interrupted before {older}; {saved} saved. Run it again to go on")
    elif consultant and consultant.stopped and survey.unread:
        warn(f"stopped before {older}: {consultant.stopped}")
    elif survey.unread:
        warn(f"stopped at --limit {limit}, before {older}")
    if git.text("rev-parse", "--is-shallow-repository") == "true":
        warn("this clone is shallow; `git fetch --unshallow` gives more history to mine")
    if git.is_partial and PassedOver.UNREADABLE in survey.passed_over.values():
        raise NmEvalError(PARTIAL_CLONE.format(git.name))
    if dry_run:
        warn("this was a dry run: nothing was written to the corpus")
    elif written:
        warn_of_pools(corpus)
    if is_interrupted:
        sys.exit(_INTERRUPTED)
    if model:
        model.report_failures()


def _as_json(survey: Survey) -> dict[str, Any]:
    passed_over = [{"fix_commit": fix, "reason": why} for fix, why in survey.passed_over.items()]
    return {"schema": 1, "proposals": list(map(_row, survey.found)), "passed_over": passed_over}


def _row(kept: Kept) -> dict[str, Any]:
    return {
        "case_id": kept.case_id,
        "commit": kept.commit,
        **kept.proposal.model_dump(include=_ROW),
        "new": kept.change == "new",
        "improved": kept.change == "improved",
    }


def _say_mined(corpus: Corpus, survey: Survey, model: "Model | None") -> None:
    shown = [kept for kept in survey.found if kept.change != "none"]
    for kept in shown:
        proposal = kept.proposal
        say(f"{kept.case_id}  {one_line(proposal.file)}:{proposal.line}")
        say(f"    {one_line('(needs words) ' * proposal.needs_words + proposal.description, 75)}")
    if shown:
        say()
    changes = Counter(kept.change for kept in survey.found)
    counts = [counted(changes["new"], "new proposal")]
    counts += [f"{changes['improved']} improved"] if changes["improved"] else []
    counts += [f"{changes['none']} already known"] if changes["none"] else []
    fixes = counted(len(survey.fixes) - survey.unread, "fix", "fixes")
    say(f"Read {fixes}: {', '.join(counts)}.")
    for reason, count in Counter(survey.passed_over.values()).most_common():
        say(f"  {count} passed over: {reason}")
    if doubted := survey.keeper.doubted:
        say(f"The model doubts {counted(doubted, 'waiting proposal')}, now last in the queue.")
    if wordless := sum(kept.proposal.needs_words for kept in shown):
        say(f"For {wordless}, the fix does not say what went wrong: word them, or use --with.")
    if model:
        say(model.summary())
    if shown:
        say_next(corpus, "nm-eval adjudicate")
    elif not survey.found:
        say("To make a case of a change that you choose, use `nm-eval add`.")


class Model:
    def __init__(self, name: str, commands: tuple[str, ...], max_cost: str | None, jobs: int):
        candidate = Candidate.parse(name)
        if candidate.prompt:
            raise NmEvalError(f"--with has its own prompt; leave out prompt={candidate.prompt}")
        space = open_workspace(command=commands, max_cost=max_cost)
        self._budget = space.budget
        asker = space.asker(candidate)
        command = [asker.agent.fingerprint] if isinstance(asker.agent, CommandAgent) else []
        identity, folder = " ".join([candidate.name, *command]), space.options.store / "mining"
        self.consultant = Consultant(asker, identity, self._budget, folder, jobs)

    def finish(self) -> None:
        if unanswered := self.consultant.unanswered():
            warn(f"waiting to keep {counted(unanswered, 'answer')}; Ctrl-C leaves at once")
            with suppress(KeyboardInterrupt):
                self.consultant.finish()

    def as_json(self) -> dict[str, Any]:
        consultant = self.consultant
        return {
            "candidate": consultant.name,
            "asked": consultant.asked,
            "cached": consultant.cached,
            "failed": len(consultant.failures),
            "cost_usd": self._budget.cost,
            "tokens": self._budget.tokens,
        }

    def summary(self) -> str:
        consultant, cost, tokens = self.consultant, self._budget.cost, self._budget.tokens
        facts = [counted(consultant.asked, "question")]
        facts += [f"{tokens:,} tokens"] if tokens is not None else []
        facts += [dollars(cost)] if cost is not None else []
        facts += [f"{consultant.cached} more from the cache"] if consultant.cached else []
        return f"Model-labelled by {consultant.name}: {', '.join(facts)}."

    def report_failures(self) -> None:
        """Warn of what went wrong. It is an error if the agent is of no use at all."""
        consultant = self.consultant
        for warning in self._budget.warnings:
            warn(warning)
        if failures := consultant.failures:
            times = counted(len(failures), "time")
            message = f"{consultant.name} failed {times}: {one_line(failures[-1], 300)}"
            if consultant.gave_up or len(failures) == consultant.asked + consultant.cached:
                raise NmEvalError(message)
            warn(f"{message}. Run it again to ask those once more")
