"""`--repo` on a command that takes a corpus and reads its linked commits."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from pytest_nm_eval.corpus.layout import Corpus


def repos_option(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the named repositories to the command's `corpus`."""

    @click.option(
        "--repo",
        "--nm-eval-repo",
        "repos",
        multiple=True,
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Where linked commits are, besides the repository around the corpus. Repeatable.",
    )
    @wraps(command)
    def with_repos(*, corpus: Corpus, repos: tuple[Path, ...], **others: Any) -> None:
        command(corpus=replace(corpus, repos=(*repos, *corpus.repos)), **others)

    return with_repos
