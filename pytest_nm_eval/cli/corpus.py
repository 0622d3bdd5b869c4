"""The commands that make and maintain a corpus: init, add, check, convert, prune and sets."""

import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.analysis.sets import Sets
from pytest_nm_eval.cli import options, output
from pytest_nm_eval.corpus.check import CheckResult, pool_warnings
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import repositories
from pytest_nm_eval.corpus.reading import read_manifest
from pytest_nm_eval.corpus.writing import convert, writing
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.case import Strata, short_value
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph, Table, number
from pytest_nm_eval.report.summary import precision_text, recall_text
from pytest_nm_eval.session.corpus import check_corpus, pin_sets
from pytest_nm_eval.sources import adding
from pytest_nm_eval.sources.no_mistakes.home import Home
from pytest_nm_eval.sources.pruning import PrunePlan, plan_prune, prune

_label = partial(click.option, multiple=True, metavar=adding.TYPED_FORM)


@click.command("init")
@click.option("--examples", is_flag=True, help="Copy the example cases into it.")
@click.option(
    "--linked/--pooled",
    default=None,
    help="Point at commits, or copy their history. Default: link to the repository around the "
    "corpus, and copy from any other.",
)
@click.option(
    "--ci",
    "service",
    type=click.Choice(["github", "gitlab"], case_sensitive=False),
    help="Also write a job that gates each pull or merge request.",
)
@options.twins("candidate", "command", "judge", "repeats", "baseline", "max_cost")
@options.own_corpus
def init_command(
    examples: bool, linked: bool | None, service: str | None, corpus: Corpus, **for_job: Any
) -> None:
    """Make a corpus, empty or with the example cases, and with --ci the gate's job.

    The options from --candidate to --max-cost are for that job; without them it follows the ini
    file. A case or a job that is already there is never changed, so it is safe to run this again.
    """
    if any(for_job.values()) and not service:
        raise click.UsageError("the options of a run are for the job of --ci")
    where, existed = output.shown_path(corpus), corpus.cases.is_dir()
    with writing(corpus) as writer:
        if linked and corpus.chosen_kind() != "linked" and any(corpus.root.glob("pools/*")):
            raise NmEvalError(f"{where} has pooled cases; run `nm-eval convert --linked`")
        if linked is not None:
            writer.set_kind(linked=linked)
        cases = len(corpus.case_folders())
        kind = "linked corpus" if corpus.chosen_kind() == "linked" else "corpus"
    if examples:
        copied, kept = adding.copy_examples(corpus)
        rest = f"; left {kept} already there unchanged" if kept else ""
        output.say(f"Copied {counted(copied, 'example case')} to {where}{rest}.")
        output.say("A model wrote and labelled them: use them to try the tool, not to rank models.")
        step = "nm-eval run --candidate=recorded+original --candidate=ruff+default"
    else:
        known = f"{where} is already a {kind}, with {counted(cases, 'case')}."
        output.say(known if existed else f"Made an empty {kind} in {where}.")
        step = output.free_run(corpus) if cases else "nm-eval mine"
    if service:
        from pytest_nm_eval.session.ci_job import write_job  # late: it loads every agent

        chosen = options.configuration().options(corpus=str(corpus.root), **for_job)
        for line in write_job(service, chosen):
            output.say(line)
    if not (service and cases):
        output.next_steps(corpus, step)


@click.command("add")
@click.argument("revisions", metavar="[COMMIT | BASE..HEAD]", default="HEAD")
@options.repo
@click.option("--id", help="The case's id. Default: made of the subject and the commit.")
@click.option("--intent", help="What the change is meant to do. Default: its commit messages.")
@_label("--gold", help="A true issue, in this form or as a JSON label. Repeatable.")
@_label("--false-positive", help="A complaint that would be wrong. Repeatable.")
@click.option("--gold-file", type=options.FILE, help="Labels, as in labels.json or as a JSON list.")
@options.own_corpus
@output.formats
def add_command(revisions: str, repo: Path, corpus: Corpus, **given: Any) -> None:
    """Freeze a commit (HEAD by default) or a range as a case.

    A range is taken from the merge base, as a pull request shows it. Lines in gold are those
    after the change. Adding the same change again only adds the gold that is new.
    """
    gold = adding.read_gold_file(given["gold_file"]) if given["gold_file"] else []
    for text in given["gold"]:
        gold += adding.read_typed_gold(text, "true-positive", "--gold")
    for text in given["false_positive"]:
        gold += adding.read_typed_gold(text, "false-positive", "--false-positive")
    git, case_id, intent = Git.discover(repo), given["id"], given["intent"]
    result = adding.add_change(corpus, git, revisions, gold, case_id=case_id, intent=intent)
    output.warn(*pool_warnings(corpus))
    manifest = read_manifest(corpus.cases / result.case_id)
    size = f"{counted(manifest.changed_files, 'file')}, {counted(manifest.changed_lines, 'line')}"
    verb = "Added" if result.new else "Already have"
    said = [f"{verb} {manifest.id}: {size}, {counted(result.gold, 'label')}."]
    if not result.gold:
        said.append("It has no gold yet: review it, then adjudicate the findings.")
    output.show(result, map(Paragraph, said), wrap_logs=False)
    command = output.free_run(corpus)
    if manifest.is_linked and git not in repositories(corpus):
        command += f" --repo={shlex.quote(str(repo))}"
    output.next_steps(corpus, command)


@click.command("check")
@click.argument("case_ids", metavar="[CASE]...", nargs=-1)
@options.corpus
@options.repos
@output.formats
def check_command(case_ids: tuple[str, ...], corpus: Corpus) -> None:
    """Verify every case, or those named, and list every fault.

    It checks that the files can be read, the commits are at hand, the patch applies, the
    gold's files and lines exist, no two labels share an id, and no keyword gold has only version
    words. It warns of each label that control+echo or control+intent matches. It exits 1 on a
    fault; a warning does not change the exit status.
    """
    result = check_corpus(corpus, case_ids)
    output.warn(*pool_warnings(corpus))
    output.show(result, _check_blocks(result), wrap_logs=False)
    if result.faults:
        sys.exit(1)


def _check_blocks(result: CheckResult) -> Iterator[Block]:
    by_case = defaultdict[str, list[str]](list)
    for word, problems in (("fault", result.faults), ("warning", result.warnings)):
        for problem in problems:
            by_case[problem.case_id or ""].append(f"{word}: {problem.message}")
    for case_id in sorted(by_case):
        yield Paragraph(case_id or "The corpus")
        yield Bullets(by_case[case_id])
    found = counted(len(result.faults), "fault") if result.faults else "no faults"
    found += f", {counted(len(result.warnings), 'warning')}" if result.warnings else ""
    yield Paragraph(f"Checked {counted(result.cases, 'case')}: {found}.")


@click.command("convert")
@click.option("--linked", is_flag=True, help="Point at the repository's commits; drop the pools.")
@click.option("--pooled", is_flag=True, help="Copy the history in, so that it needs no repository.")
@options.own_corpus
@options.repos
@output.formats
def convert_command(linked: bool, pooled: bool, corpus: Corpus) -> None:
    """Make a pooled corpus linked, or a linked one pooled.

    Every stored result stays valid. If it is interrupted, run it again. On a linked corpus,
    --linked makes each case carry the commits that the main line lacks.
    """
    if linked == pooled:
        raise click.UsageError("give --linked or --pooled")
    result = convert(corpus, "linked" if linked else "pooled")
    where = output.shown_path(corpus)
    said = f"Converted {counted(result.converted, 'case')}; {where} is {result.kind}."
    output.show(result, [Paragraph(said)], wrap_logs=False)
    output.warn(*pool_warnings(corpus))


@click.command("prune")
@options.count(
    "--max-cases",
    least=None,
    help="Keep N cases, or all with 0. Default: the no-mistakes home's eval.max_cases, else 200.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@options.home
@options.corpus
@options.store
@output.formats
def prune_command(
    max_cases: int | None, dry_run: bool, home: Home, corpus: Corpus, store: Path
) -> None:
    """Remove the oldest cases until the corpus is within a cap.

    A case stays, even above the cap, if it has a review in the store, is being replayed, is
    pinned, was written or labeled by a person, or has mined proposals.
    """
    if dry_run:
        plan = plan_prune(corpus, store, home, max_cases)
    else:
        corpus.require_own(home.root)
        corpus.case_folders()  # a misspelt corpus must not be made
        with writing(corpus) as writer:
            plan = prune(writer, plan_prune(corpus, store, home, max_cases))
    output.show(plan, _prune_blocks(plan), wrap_logs=False)


def _prune_blocks(plan: PrunePlan) -> Iterator[Block]:
    verb = "would remove" if plan.dry_run else "removed"
    cap = f"the cap is {plan.max_cases:,}" if plan.max_cases > 0 else "there is no cap"
    yield Bullets([f"{verb} {case_id}" for case_id in plan.removed])
    cases = counted(plan.pruned, "case")
    yield Paragraph(f"{verb.capitalize()} {cases}, leaving {plan.left:,}; {cap}.")
    yield Bullets([f"Kept {counted(n, f'{why} case')}." for why, n in plan.protected.items()])


@click.command("sets")
@options.count(
    "--size",
    "--cap",
    least=0,
    help="Hold out at most N cases from now on; 0 takes one of each stratum. At first, half "
    "of the labeled cases, up to 32.",
)
@click.option("--refresh", is_flag=True, help="Forget the pins, and choose the holdout anew.")
@click.option("--grader", metavar="N", help="Default: that of the last review, else the newest.")
@options.twins("corpus", "store")
@output.formats
def sets_command(size: int | None, refresh: bool, grader: str | None, **given: Any) -> None:
    """Show the sets all, labeled, diversified and tune, and pin the holdout.

    diversified is a stratified holdout whose cases stay in it as the corpus grows, and
    tune is the rest of the labeled cases. In a no-mistakes home nothing is saved. No path, URL,
    diff or finding is printed.
    """
    result = pin_sets(options.open_workspace(**given), grader, size, refresh=refresh)
    output.show(result, _set_blocks(result))
    output.warn(*result.warnings)


def _set_blocks(result: Sets) -> Iterator[Block]:
    """The tables, which show no path, code or finding."""
    sizes, scores, grader = [], [], grader_title(result.grader_version)
    for name, own in result.sets.items():
        counts = (own.cases, own.gold_cases, own.true_positive + own.false_negative)
        rest = (own.false_positive, len(own.strata), own.queued_findings)
        sizes.append([name, *map(number, counts + rest)])
        if score := own.self_score:
            figures = (recall_text(score), precision_text(score), number(score.pending))
            scores.append([name, number(score.cases), *figures])
    yield Heading("Sets")
    columns = ["set", "cases", "labeled", "true issues", "known false", "kinds", "unmatched"]
    yield Table(columns, sizes)
    holdout = f"at most {result.size} cases" if result.size else "one case of each kind"
    yield Paragraph(
        f"The set diversified is the holdout, with {holdout}. Unmatched counts the findings of "
        f"stored reviews that match no label under {grader}.",
        "muted",
    )
    if scores:
        yield Heading(f"Recorded reviews against their own labels ({grader})")
        yield Table(["set", "reviews", "recall", "precision", "unmatched"], scores)
    parts = list(Strata.model_fields)
    kinds = defaultdict[tuple[str, ...], list[int]](lambda: [0, 0])
    for column, name in enumerate(("diversified", "tune")):
        for kind in result.sets[name].strata:
            kinds[tuple(short_value(p, getattr(kind, p)) for p in parts)][column] += kind.cases
    if rows := [[*kind, *map(number, halves)] for kind, halves in sorted(kinds.items())]:
        yield Heading("Kinds of labeled cases")
        yield Table([*parts, "holdout", "tune"], rows, len(parts))
