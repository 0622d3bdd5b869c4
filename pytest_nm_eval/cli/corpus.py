"""`nm-eval init`."""

import os
import shlex
import sys
import textwrap
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from pytest_nm_eval.analysis.sets import set_warnings, split_advice, summarize_set
from pytest_nm_eval.cli.no_mistakes import home_option
from pytest_nm_eval.cli.options import (
    FILE,
    corpus_option,
    json_option,
    open_workspace,
    own_corpus_option,
    repo_option,
    repos_option,
    store_option,
)
from pytest_nm_eval.cli.output import (
    Output,
    output_options,
    say,
    say_json,
    say_next,
    shown_path,
    tracked,
    warn,
    warn_of_pools,
)
from pytest_nm_eval.corpus.check import Checked, Checker
from pytest_nm_eval.corpus.convert import to_linked, to_pooled
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import repositories
from pytest_nm_eval.corpus.no_mistakes.home import Home
from pytest_nm_eval.corpus.prune import PrunePlan, plan_prune, prune
from pytest_nm_eval.corpus.reading import is_linked, read_cases, read_labels
from pytest_nm_eval.corpus.sets import Holdout, fill_seats, read_holdout, sets_of, write_holdout
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.controls import controls_matching
from pytest_nm_eval.grading.tiers import has_only_version_causes
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.report.listings import set_blocks
from pytest_nm_eval.sources.adding import TYPED_FORM, add_change, read_gold_file, read_typed_gold
from pytest_nm_eval.sources.examples import copy_examples
from pytest_nm_eval.store.cases import cases_in_use, completed_replays, last_grader, self_graded
from pytest_nm_eval.store.current import under_current_labels, under_grader
from pytest_nm_eval.text import counted, one_line


@click.command("init")
@click.option("--examples", is_flag=True, help="Copy the example cases into it.")
@click.option(
    "--linked/--pooled",
    default=None,
    help="Point at commits, or copy their history. Default: link to the repository around the "
    "corpus, and copy from any other.",
)
@own_corpus_option
def init_command(examples: bool, linked: bool | None, corpus: Corpus) -> None:
    """Make a corpus, empty or with the example cases.

    A case that is already there is never changed, so it is safe to run this again.
    """
    where, existed = shown_path(corpus), corpus.cases.is_dir()
    with writing(corpus) as writer:
        if linked and not is_linked(corpus) and any(corpus.root.glob("pools/*")):
            raise NmEvalError(f"{where} has pooled cases; run `nm-eval convert --linked`")
        if linked is not None:
            writer.set_kind(linked=linked)
        cases, kind = len(corpus.case_folders()), "linked corpus" if is_linked(corpus) else "corpus"
    if examples:
        copied, kept = copy_examples(corpus)
        rest = f"; left {kept} already there unchanged" if kept else ""
        say(f"Copied {counted(copied, 'example case')} to {where}{rest}.")
        say("A model wrote and labelled them: use them to try the tool, not to rank models.")
        say_next(
            corpus, "pytest --nm-eval-candidate=recorded+original --nm-eval-candidate=ruff+default"
        )
        return
    if existed:
        say(f"{where} is already a {kind}, with {counted(cases, 'case')}.")
    else:
        say(f"Made an empty {kind} in {where}.")
    say_next(corpus, "pytest --nm-eval-candidate=ruff+default" if cases else "nm-eval mine")


@click.command("add")
@click.argument("revisions", metavar="[COMMIT | BASE..HEAD]", default="HEAD")
@repo_option
@click.option("--id", "case_id", help="The case's id. Default: made of the subject and the commit.")
@click.option("--intent", help="What the change is meant to do. Default: its commit messages.")
@click.option(
    "--gold",
    "true_issues",
    multiple=True,
    metavar=TYPED_FORM,
    help="A true issue, in this form or as a JSON label. Repeatable.",
)
@click.option(
    "--false-positive",
    "false_positives",
    multiple=True,
    metavar=TYPED_FORM,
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
    gold = read_gold_file(gold_file) if gold_file else []
    for text in true_issues:
        gold += read_typed_gold(text, "true-positive", "--gold")
    for text in false_positives:
        gold += read_typed_gold(text, "false-positive", "--false-positive")
    git = Git.discover(repo)
    manifest, is_new, _, _ = add_change(
        corpus, git, revisions, gold, case_id=case_id, intent=intent
    )
    warn_of_pools(corpus)
    total = len(read_labels(corpus.cases / manifest.id))
    if as_json:
        say_json({"schema": 1, "case_id": manifest.id, "new": is_new, "gold": total})
        return
    size = f"{counted(manifest.changed_files, 'file')}, {counted(manifest.changed_lines, 'line')}"
    say(
        f"{'Added' if is_new else 'Already have'} {manifest.id}: {size}, {counted(total, 'label')}."
    )
    if not total:
        say("It is pending until it has gold: review it, then adjudicate the findings.")
    command = "pytest --nm-eval-candidate=ruff+default"
    if manifest.is_linked and git not in repositories(corpus):
        command += f" --nm-eval-repo={shlex.quote(str(repo))}"
    say_next(corpus, command)


@click.command("check")
@click.argument("case_ids", metavar="[CASE]...", nargs=-1)
@corpus_option
@repos_option
@json_option
def check_command(case_ids: tuple[str, ...], corpus: Corpus, as_json: bool) -> None:
    """Verify every case, or those named, and list every fault.

    It checks that the files can be read, the commits are at hand, the patch applies, the
    gold's files and lines exist, no two labels share an id, and no keyword gold has only version
    words. It warns of each label that control+echo or control+intent matches. It exits 1 on a
    fault; a warning does not change the exit status.
    """
    folders = corpus.case_folders()
    if unknown := set(case_ids) - {folder.name for folder in folders}:
        raise NmEvalError(f"{corpus.root} has no case {min(unknown)!r}")
    folders = [folder for folder in folders if not case_ids or folder.name in case_ids]
    checker = Checker(corpus, controls_matching)
    cases = [_with_keyword_faults(checker.check(f)) for f in tracked(folders, "Checking cases")]
    whole = Checked(corpus.root)
    with whole.noting():
        read_holdout(corpus)
    with whole.noting():
        is_linked(corpus)
    warn_of_pools(corpus)
    if as_json:
        rows = [(None, whole), *((case.folder.name, case) for case in cases)]
        faults = [{"case_id": id_, "message": text} for id_, c in rows for text in c.faults]
        warnings = [{"case_id": id_, "message": text} for id_, c in rows for text in c.warnings]
        say_json({"schema": 1, "cases": len(cases), "faults": faults, "warnings": warnings})
    else:
        _say_checked(whole, cases)
    if whole.faults or any(case.faults for case in cases):
        sys.exit(1)


def _with_keyword_faults(case: Checked) -> Checked:
    # Here, since the corpus knows nothing of graders.
    case.faults += [
        f"{where}.cause_words: has only version words, which never match; add one that names "
        "the cause"
        for where, label in case.gold.items()
        if has_only_version_causes(label)
    ]
    return case


def _say_checked(whole: Checked, cases: Sequence[Checked]) -> None:
    everything = [whole, *cases]
    for case in everything:
        if case.faults or case.warnings:
            say(one_line(case.folder.name))
            for word, texts in (("fault", case.faults), ("warning", case.warnings)):
                for text in texts:
                    say(_wrapped(f"{word}: {one_line(text)}"))
    faults = sum(len(case.faults) for case in everything)
    warnings = sum(len(case.warnings) for case in everything)
    found = counted(faults, "fault") if faults else "no faults"
    found += f", {counted(warnings, 'warning')}" if warnings else ""
    say(f"Checked {counted(len(cases), 'case')}: {found}.")


def _wrapped(text: str) -> str:
    # In a log, each fault stays on one line, to be found by grep.
    if not sys.stdout.isatty():
        return f"  {text}"
    return textwrap.fill(
        text, 80, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )


@click.command("convert")
@click.option("--linked", is_flag=True, help="Point at the repository's commits; drop the pools.")
@click.option("--pooled", is_flag=True, help="Copy the history in, so that it needs no repository.")
@own_corpus_option
@repos_option
@json_option
def convert_command(linked: bool, pooled: bool, corpus: Corpus, as_json: bool) -> None:
    """Make a pooled corpus linked, or a linked one pooled.

    Every stored result stays valid. If it is interrupted, run it again. On a linked corpus,
    --linked bundles the commits that the main line no longer reaches.
    """
    if linked == pooled:
        raise click.UsageError("give --linked or --pooled")
    corpus.case_folders()  # a misspelt corpus must not be made
    kind, convert = ("linked", to_linked) if linked else ("pooled", to_pooled)
    with writing(corpus) as writer:
        converted = convert(writer, partial(tracked, description="Converting"))
    if as_json:
        say_json({"schema": 1, "kind": kind, "converted": converted})
    else:
        say(f"Converted {counted(converted, 'case')}; {shown_path(corpus)} is {kind}.")
    warn_of_pools(corpus)


_PROTECTIONS = {
    "evaluated": "evaluated or being replayed",
    "written": "written",
    "labeled": "labeled by a person",
    "proposed": "with mined proposals",
    "pinned": "pinned",
}


@click.command("prune")
@click.option(
    "--max-cases",
    type=int,
    metavar="N",
    help="Keep N cases, or all with 0. Default: the no-mistakes home's eval.max_cases, else 200.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@home_option
@corpus_option
@store_option
@json_option
def prune_command(
    max_cases: int | None, dry_run: bool, home: Home, corpus: Corpus, store: Path, as_json: bool
) -> None:
    """Remove the oldest cases until the corpus is within a cap.

    A case stays, even above the cap, if it has a review in the store, is being replayed, is
    pinned, was written or labeled by a person, or has mined proposals.
    """
    cap = home.settings().max_cases if max_cases is None else max_cases
    if dry_run:
        plan = plan_prune(corpus, cap, cases_in_use(store))
    else:
        refuse_no_mistakes_store(corpus, home.root)
        corpus.case_folders()  # a misspelt corpus must not be made
        with writing(corpus) as writer:
            plan = plan_prune(corpus, cap, cases_in_use(store))
            prune(writer, plan)
    if as_json:
        removed = [case.id for case in plan.remove]
        counts = {"pruned": len(removed), "left": plan.left, "protected": plan.protected}
        say_json({"schema": 1, "dry_run": dry_run, "max_cases": cap, "removed": removed, **counts})
    else:
        _say_pruned(plan, cap, dry_run=dry_run)


def _say_pruned(plan: PrunePlan, cap: int, *, dry_run: bool) -> None:
    verb = "would remove" if dry_run else "removed"
    for case in plan.remove:
        say(f"{verb} {case.id}")
    limit = f"the cap is {cap:,}" if cap > 0 else "there is no cap"
    say(f"{verb.capitalize()} {counted(len(plan.remove), 'case')}, leaving {plan.left:,}; {limit}.")
    for reason, count in plan.protected.most_common():
        say(f"Kept {counted(count, 'case')}: {_PROTECTIONS[reason]}.")


@click.command("sets")
@click.option(
    "--size",
    "--cap",
    type=click.IntRange(min=0),
    metavar="N",
    help="Hold out at most N cases from now on; 0 takes one of each stratum. At first 32.",
)
@click.option("--refresh", is_flag=True, help="Forget the pins, and choose the holdout anew.")
@click.option(
    "--grader",
    "grader_name",
    metavar="N",
    help="Score with this grader. Default: that of the last stored review, else the newest.",
)
@corpus_option
@store_option
@output_options
def sets_command(
    size: int | None,
    refresh: bool,
    grader_name: str | None,
    corpus: Corpus,
    store: Path,
    output: Output,
) -> None:
    """Show the sets all, labeled, diversified and tune, and pin the holdout.

    diversified is a stratified holdout whose cases keep their seats as the corpus grows, and
    tune is the rest of the labeled cases. In a no-mistakes home nothing is saved. No path, URL,
    diff or finding is printed.
    """
    cases = read_cases(corpus)
    stored = completed_replays(cases, store)
    space = open_workspace(store=store)
    # Not the ini file's grader, which may be a judge that costs money.
    grader = space.registry.grader(grader_name or last_grader(stored), space, space.options, space)
    recorded = [self_graded(case, grader) for case in cases if case.recording]
    by_id = {case.id: case for case in cases}
    current = under_current_labels(stored, lambda r: by_id[r.case_id], lambda _: None)
    reviewed = under_grader(current.results, grader)
    holdout = _pinned(corpus, cases, size, refresh=refresh)
    sets = {
        name: summarize_set(members, recorded, reviewed.results)
        for name, members in sets_of(cases, holdout.case_ids).items()
    }
    warnings = list(set_warnings(sets))
    held, labeled = len(holdout.pins), len(sets["labeled"].cases)
    if size and held < size < labeled:
        advice = split_advice(size, labeled)
        warnings.append(f"the standing pins fill only {held:,} of the {size:,} seats; {advice}")
    as_json = {
        "schema": 1,
        "grader_version": grader.version,
        "size": holdout.size,
        "sets": {name: summary.to_json() for name, summary in sets.items()},
        "warnings": warnings,
    }
    output.show(set_blocks(sets, holdout.size, grader.version), as_json, reviewed.notes)
    for warning in warnings:
        warn(warning)


def _pinned(corpus: Corpus, cases: Sequence[Case], size: int | None, *, refresh: bool) -> Holdout:
    """The holdout with its free seats taken, and saved where the corpus is ours."""

    def chosen(stored: Holdout) -> Holdout:
        pins = () if refresh else stored.pins
        wanted = Holdout(size=stored.size if size is None else size, pins=pins)
        return fill_seats(wanted, cases, int(time.time()))

    stored = read_holdout(corpus)
    holdout = chosen(stored)
    if corpus.belongs_to_no_mistakes:
        if refresh or size is not None:
            warn("not saved: the pins belong to no-mistakes; see `nm-eval import no-mistakes`")
    elif holdout != stored:
        if not (refresh or size is not None or os.access(corpus.root, os.W_OK)):
            warn("the corpus is read-only, so its new pins were not saved")
            return holdout
        with writing(corpus) as writer:
            # Another command may have changed the pins since they were read.
            holdout = chosen(read_holdout(corpus))
            write_holdout(writer, holdout)
    return holdout
