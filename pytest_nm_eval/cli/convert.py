"""`nm-eval convert`."""

from functools import partial

import click

from pytest_nm_eval.cli.hints import shown_path, warn_of_pools
from pytest_nm_eval.cli.options import json_option, own_corpus_option, say, say_json
from pytest_nm_eval.cli.progress import tracked
from pytest_nm_eval.cli.repos import repos_option
from pytest_nm_eval.corpus.converting import to_linked, to_pooled
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.text import counted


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
