"""`nm-eval check`."""

import sys
import textwrap
from collections.abc import Sequence

import click

from pytest_nm_eval.cli.hints import warn_of_pools
from pytest_nm_eval.cli.options import corpus_option, json_option, say, say_json
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.cli.repos import repos_option
from pytest_nm_eval.corpus.checking import Checked, Checker
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.pins import read_holdout
from pytest_nm_eval.corpus.reading import is_linked
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.controls import controls_matching
from pytest_nm_eval.grading.keywords import has_only_version_causes
from pytest_nm_eval.text import counted, one_line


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
