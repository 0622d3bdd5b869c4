"""The repositories in which a corpus's linked commits are looked for."""

from contextlib import suppress
from pathlib import Path

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.layout import Corpus

_USUAL_MAIN_LINES = ("main", "master", "trunk", "develop")
_PLACES = ("refs/heads/", "refs/remotes/origin/")


def repository_around(path: Path) -> Git | None:
    try:
        return Git.discover(next(p for p in (path, *path.absolute().parents) if p.is_dir()))
    except GitError:
        return None


def repositories(corpus: Corpus) -> list[Git]:
    """Those that the user named, and the one that holds the corpus."""
    found = [*map(Git.discover, corpus.repos), repository_around(corpus.root)]
    return list({git.git_dir: git for git in found if git}.values())


def main_line(git: Git) -> set[str]:
    """The tips of the branch that is never deleted, here and at `origin`."""
    if git.lenders:
        return {tip for lender in git.lenders for tip in main_line(lender)}
    listing = git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *_PLACES)
    rows = [row.split(" ") for row in listing.split("\n") if row]
    tips = {ref: commit for ref, commit, _ in rows}
    named = [to.removeprefix(_PLACES[1]) for ref, _, to in rows if ref == _PLACES[1] + "HEAD"]
    for name in (*named, *_USUAL_MAIN_LINES):
        if found := {tips[place + name] for place in _PLACES if place + name in tips}:
            return found
    # Whichever branch it is, it holds what all of them share.
    with suppress(GitError):
        return {git.text("merge-base", "--octopus", *(set(tips.values()) or ["HEAD"]))}
    return set()
