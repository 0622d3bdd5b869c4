"""Commit messages as text that a corpus may hold."""

import re
from pathlib import Path

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.scrub import scrub

_MOST_MESSAGES = 20
# `Signed-off-by: ...` and the like say who and where, never what.
_TRAILER = re.compile(r"^(?:[A-Za-z]+(?:-[A-Za-z]+)+|Cc|Link|Fixes|Closes|Refs): .*\n?", re.M)
_REST = r"""[^\s'"`<>()\[\]]*(?<![.,;:!?])"""
_URL = re.compile(rf"\b[a-z][a-z0-9+.-]{{1,20}}://{_REST}|\b[\w.-]{{1,64}}@[\w.-]+:[\w~/]{_REST}")
# A route such as /api/users is no place on a disk, and an intent needs it.
_DISK_ROOTS = ("home", "Users", "root", "tmp", "var", "opt", "mnt", "srv", "usr", "etc", "private")


def commit_messages(git: Git, head: str, base: str | None) -> list[str]:
    """The messages of a change, oldest first, without their trailers. There is at least one."""
    commits = ("--no-merges", head, f"^{base}") if base else (head,)
    return _messages(git, *commits) or _messages(git, "--no-walk", head)


def without_trailers(message: str) -> str:
    subject, _, body = message.strip().partition("\n")
    return f"{subject}\n{_TRAILER.sub('', body)}".strip()


def storable(text: str, git: Git) -> str:
    """The text without credentials, URLs or paths of anyone's machine."""
    roots = {*_DISK_ROOTS, *git.git_dir.parts[1:2], *Path.home().parts[1:2]}
    on_disk = rf"(?<![\w./-])(?:/(?:{'|'.join(map(re.escape, roots))})/|[A-Z]:\\){_REST}"
    text = _URL.sub("[url]", scrub(text))
    # The file's own name often carries the meaning.
    return re.sub(on_disk, lambda path: ".../" + re.split(r"[/\\]", path[0])[-1], text)


def _messages(git: Git, *commits: str) -> list[str]:
    layout = ("--no-commit-header", "--encoding=UTF-8", "--format=%B%x00", "--reverse")
    listing = git.text("rev-list", *layout, *commits, "--")
    return [without_trailers(text) for text in listing.split("\0")[:-1][:_MOST_MESSAGES]]
