"""`nm-eval mine`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.cli.hints import say_next
from pytest_nm_eval.cli.options import (
    json_option,
    own_corpus_option,
    repo_option,
    say,
    say_json,
    warn,
)
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.sources.mining.keeping import propose
from pytest_nm_eval.sources.mining.miner import Bug, Miner
from pytest_nm_eval.text import counted, one_line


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
@own_corpus_option
@json_option
def mine_command(
    revisions: str,
    repo: Path,
    since: str | None,
    limit: int,
    max_lines: int,
    corpus: Corpus,
    as_json: bool,
) -> None:
    """Propose cases from the bugs that a history fixed, newest first.

    For each fix or revert, it finds the change that brought the bug, freezes that change and
    proposes gold. A proposal counts once you accept it in `nm-eval adjudicate`. Mining again adds
    only what is new.
    """
    refuse_no_mistakes_store(corpus)
    git = Git.discover(repo)
    miner = Miner(git, max_lines)
    fixes = miner.fixes(revisions, since)
    found: list[dict[str, Any]] = []
    passed_over: list[dict[str, str]] = []
    for fix in tracked(fixes, "Following fixes"):
        if len(found) == limit:
            break
        bug = miner.bug_fixed_by(fix)
        if isinstance(bug, Bug):
            case_id, is_new = propose(corpus, git, bug)
            fields = bug.proposal.model_dump(
                include={"id", "file", "line", "end_line", "description"}
            )
            commits = {"commit": bug.culprit, "fix_commit": fix.id}
            found.append({"case_id": case_id, **commits, **fields, "new": is_new})
        else:
            passed_over.append({"fix_commit": fix.id, "reason": bug})
    if unread := len(fixes) - len(found) - len(passed_over):
        warn(f"stopped at --limit {limit}, before {counted(unread, 'older fix', 'older fixes')}")
    if git.text("rev-parse", "--is-shallow-repository") == "true":
        warn("this clone is shallow; `git fetch --unshallow` gives more history to mine")
    if as_json:
        say_json({"schema": 1, "proposals": found, "passed_over": passed_over})
    else:
        _say_mined(corpus, found, Counter(row["reason"] for row in passed_over))


def _say_mined(corpus: Corpus, found: Sequence[dict[str, Any]], reasons: Counter[str]) -> None:
    new = [row for row in found if row["new"]]
    for row in new:
        say(f"{row['case_id']}  {one_line(row['file'])}:{row['line']}")
        say(f"    {one_line(row['description'], 75)}")
    if new:
        say()
    fixes = counted(len(found) + reasons.total(), "fix", "fixes")
    known = f", {len(found) - len(new)} already known" if len(found) > len(new) else ""
    say(f"Read {fixes}: {counted(len(new), 'new proposal')}{known}.")
    for reason, count in reasons.most_common():
        say(f"  {count} passed over: {reason}")
    if new:
        say_next(corpus, "nm-eval adjudicate")
    elif not found:
        say("To make a case of a change that you choose, use `nm-eval add`.")
