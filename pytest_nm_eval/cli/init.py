"""`nm-eval init`."""

import click

from pytest_nm_eval.cli.hints import say_next, shown_path
from pytest_nm_eval.cli.options import own_corpus_option, say
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import is_linked
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.sources.examples import copy_examples
from pytest_nm_eval.text import counted


@click.command("init")
@click.option("--examples", is_flag=True, help="Copy the example cases into it.")
@click.option(
    "--linked", is_flag=True, help="Its cases point at commits instead of copying their history."
)
@own_corpus_option
def init_command(examples: bool, linked: bool, corpus: Corpus) -> None:
    """Make a corpus, empty or with the example cases.

    A case that is already there is never changed, so it is safe to run this again.
    """
    where, existed = shown_path(corpus), corpus.cases.is_dir()
    with writing(corpus) as writer:
        if linked and not is_linked(corpus) and any(corpus.root.glob("pools/*")):
            raise NmEvalError(f"{where} has pooled cases; run `nm-eval convert --linked`")
        if linked:
            writer.set_kind(linked=True)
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
