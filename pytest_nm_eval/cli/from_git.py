"""`nm-eval add` and `nm-eval mine`: cases from any git repository."""

import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.cli.hints import say_next
from pytest_nm_eval.cli.options import FILE, json_option, own_corpus_option, say, say_json, warn
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.corpus.checking import misplaced
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_labels, read_manifest
from pytest_nm_eval.corpus.sources import given_gold
from pytest_nm_eval.corpus.sources.commit_range import Change, find_change, freeze, manifest_of
from pytest_nm_eval.corpus.sources.messages import storable
from pytest_nm_eval.corpus.sources.mining.keeping import propose
from pytest_nm_eval.corpus.sources.mining.miner import Bug, Miner
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.model.case import Manifest
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.text import counted, one_line

_PLACED_GOLD = re.compile(
    r"(?P<file>[^:]+):(?P<line>\d+)(?:-(?P<end_line>\d+))?:\s*(?P<text>.+)", re.S
)
_GOLD_METAVAR = "'FILE:LINE: TEXT'"

_repo_option = click.option(
    "--repo",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The git repository, which is only read. Default: the one around here.",
)


@click.command("add")
@click.argument("revisions", metavar="[COMMIT | BASE..HEAD]", default="HEAD")
@_repo_option
@click.option("--id", "case_id", help="The case's id. Default: made of the subject and the commit.")
@click.option("--intent", help="What the change is meant to do. Default: its commit messages.")
@click.option(
    "--gold",
    "true_issues",
    multiple=True,
    metavar=_GOLD_METAVAR,
    help="A true issue, in this form or as a JSON label. Repeatable.",
)
@click.option(
    "--false-positive",
    "false_positives",
    multiple=True,
    metavar=_GOLD_METAVAR,
    help="A complaint that would be wrong. Repeatable.",
)
@click.option("--gold-file", type=FILE, help="Labels, as in labels.json or as a JSON list.")
@own_corpus_option
@json_option
def add_command(
    revisions: str,
    repo: Path,
    case_id: str | None,
    intent: str | None,
    true_issues: tuple[str, ...],
    false_positives: tuple[str, ...],
    gold_file: Path | None,
    corpus: Corpus,
    as_json: bool,
) -> None:
    """Freeze a commit (HEAD by default) or a range as a case.

    A range is taken from the merge base, as a pull request shows it. Lines in gold are those
    after the change. Adding the same change again only adds the gold that is new.
    """
    refuse_no_mistakes_store(corpus)
    gold = given_gold.read_gold_file(gold_file) if gold_file else []
    gold += [label for text in true_issues for label in _typed_gold(text, "true-positive")]
    gold += [label for text in false_positives for label in _typed_gold(text, "false-positive")]
    git = Git.discover(repo)
    with tempfile.TemporaryDirectory() as scratch:
        change = find_change(git, revisions, Path(scratch))
        if intent is not None:
            change = replace(change, intent=storable(intent, git))
        manifest = manifest_of(change, change.name if case_id is None else case_id)
        for label in gold:
            if fault := misplaced(label, change.commits):
                raise NmEvalError(f"the gold {one_line(label.description, 40)!r}: {fault}")
        is_new, total = _keep(corpus, change, manifest, gold, keep_intent=intent is None)
    if as_json:
        say_json({"schema": 1, "case_id": manifest.id, "new": is_new, "gold": total})
        return
    size = f"{counted(manifest.changed_files, 'file')}, {counted(manifest.changed_lines, 'line')}"
    say(
        f"{'Added' if is_new else 'Already have'} {manifest.id}: {size}, {counted(total, 'label')}."
    )
    if not total:
        say("It is pending until it has gold: replay it, then adjudicate the findings.")
    say_next(corpus, "pytest --nm-eval-candidate=ruff+default")


def _typed_gold(text: str, kind: str) -> list[Gold]:
    where = "--gold" if kind == "true-positive" else "--false-positive"
    data: Any
    if text.lstrip().startswith(("{", "[{")):
        data = parse_json(text, where)
    elif found := _PLACED_GOLD.fullmatch(text.strip()):
        data = {key: found[key] for key in ("file", "line", "end_line")}
        data["description"] = found["text"]
    elif text.lower().endswith(".json"):
        return given_gold.read_gold_file(Path(text))
    else:
        raise NmEvalError(f"{where}: {one_line(text, 40)!r} should be {_GOLD_METAVAR} or JSON")
    return [
        label if "kind" in label.model_fields_set else label.model_copy(update={"kind": kind})
        for label in given_gold.read_gold(data, where)
    ]


def _keep(
    corpus: Corpus, change: Change, manifest: Manifest, given: Sequence[Gold], *, keep_intent: bool
) -> tuple[bool, int]:
    """Whether the case is new, and how many labels it now has."""
    gold = given_gold.merged([], given)
    with writing(corpus) as writer:
        if not writer.has_case(manifest.id):
            freeze(writer, change, manifest, gold)
            return True, len(gold)
        folder = corpus.cases / manifest.id
        old = read_manifest(folder)
        if (old.base_sha, old.reviewed_head_sha) != (manifest.base_sha, manifest.reviewed_head_sha):
            raise NmEvalError(f"{folder} holds another change; choose another --id")
        if not keep_intent and old.intent != manifest.intent:
            raise NmEvalError(f"{folder} has another intent; edit it in manifest.json")
        known = read_labels(folder)
        gold = given_gold.merged(known, gold)
        if len(gold) > len(known):
            writer.write_labels(manifest.id, gold)
        return False, len(gold)


@click.command("mine")
@click.argument("revisions", metavar="[BRANCH | OLD..NEW]", default="HEAD")
@_repo_option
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
    fixes = counted(len(found) + reasons.total(), "fix", "fixes")
    known = f", {len(found) - len(new)} already known" if len(found) > len(new) else ""
    say(f"{chr(10) if new else ''}Read {fixes}: {counted(len(new), 'new proposal')}{known}.")
    for reason, count in reasons.most_common():
        say(f"  {count} passed over: {reason}")
    if new:
        say_next(corpus, "nm-eval adjudicate")
    elif not found:
        say("To make a case of a change that you choose, use `nm-eval add`.")
