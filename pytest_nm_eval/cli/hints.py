"""The next command to run, spelled so that it can be pasted."""

import os
import shlex

from pytest_nm_eval.cli.options import configuration, say, warn
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.pools import pool_warnings


def shown_path(corpus: Corpus) -> str:
    """The corpus's folder, relative to here if it lies below."""
    relative = os.path.relpath(corpus.root)
    return str(corpus.root) if relative.startswith("..") else relative


def warn_of_pools(corpus: Corpus) -> None:
    """For a command that brings cases in: say if the corpus would be better linked."""
    for warning in pool_warnings(corpus):
        warn(warning)


def say_next(corpus: Corpus, *commands: str) -> None:
    """Print `nm-eval` or `pytest` commands, naming the corpus unless they would find it."""
    found = configuration().options.corpus()
    say("Next:")
    for command in commands:
        if found.root.resolve() != corpus.root.resolve():
            option = "--nm-eval-corpus" if command.startswith("pytest") else "--corpus"
            command += f" {option}={shlex.quote(shown_path(corpus))}"
        say(f"  {command}")
