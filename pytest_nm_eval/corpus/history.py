"""Which commits a case may keep, and which it must carry.

A corpus is shared, and a commit that was never pushed may hold what its author has since removed.
So of such commits a case keeps only those under review, rewritten to follow each other directly.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from pytest_nm_eval.corpus.git import Git, GitError, lines_of
from pytest_nm_eval.model.case import Manifest

_USUAL_MAIN_LINES = ("main", "master", "trunk", "develop")
_LOCAL = "refs/heads/"
_REMOTE = re.compile(r"refs/remotes/[^/]+/")
_ORIGIN = "refs/remotes/origin/"
# The remote that no-mistakes adds is a folder on this machine.
_GATE = "refs/remotes/no-mistakes/"
# A signature would not hold for other parents.
_PARENTS_AND_SIGNATURES = re.compile(rb"^(?:parent|gpgsig\S*|mergetag) .*\n(?: .*\n)*", re.M)


def pushed_tips(clones: Iterable[Git]) -> set[str]:
    """The tips of the remotes' branches. A bare repository without remotes is one itself."""
    tips = set[str]()
    for clone in clones:
        branches = _branches(clone)
        remote = {commit for ref, commit in branches.items() if _REMOTE.match(ref)}
        if not remote and clone.text("rev-parse", "--is-bare-repository") == "true":
            remote = set(branches.values())
        tips |= remote
    return tips


def main_line_tips(clones: Iterable[Git]) -> set[str]:
    """The tips of the branch that every clone has: the remote's, or without one the local one."""
    return {tip for clone in clones if (tip := _main_line_tip(clone))}


def without_unpushed_history(manifest: Manifest, git: Git, pushed: Collection[str]) -> Manifest:
    """The case with nothing before or between its commits that the tips in `pushed` lack.

    Rewritten commits are made in `git`, which must be a scratch repository.
    """
    ends = {manifest.base_sha, manifest.reviewed_head_sha}
    if git.present(ends) == ends:
        manifest = manifest.model_copy(update={"rewritten": {}})
    pushed = git.present(pushed)
    revisions = lines_of([manifest.base, manifest.head, *(f"^{tip}" for tip in pushed)])
    rows = git.text("rev-list", "--parents", "--stdin", stdin=revisions).splitlines()
    unpushed = {commit: parents for commit, *parents in map(str.split, rows)}
    rewritten, previous = _commits_to_keep(manifest, git), None
    for name, commit in rewritten.items():
        if any(parent in unpushed and parent != previous for parent in unpushed.get(commit, ())):
            rewritten[name] = _with_parent(git, commit, previous or git.merge_base(commit, *pushed))
        previous = rewritten[name]
    changed = {name: commit for name, commit in rewritten.items() if commit != name}
    # No review needs these two, so they are kept only if that adds nothing unpushed.
    spare = {
        field: ""
        for field in ("head_sha", "trusted_config_sha")
        if (commit := getattr(manifest, field)) not in rewritten
        and not _is_reached(git, commit, pushed)
    }
    return manifest.model_copy(update={"rewritten": changed, **spare})


def _commits_to_keep(manifest: Manifest, git: Git) -> dict[str, str]:
    """By their ids in the manifest, oldest first: the base, the start of a fix, and the head."""
    base = git.merge_base(manifest.base, manifest.head) or manifest.base
    commits = {manifest.base_sha: base}
    start = manifest.stored(manifest.starting_head_sha)
    if start and git.merge_base(start, manifest.head) == start != git.merge_base(start, base):
        commits[manifest.starting_head_sha] = start
    return commits | {manifest.reviewed_head_sha: manifest.head}


def _with_parent(git: Git, commit: str, parent: str | None) -> str:
    """A commit with the same files, people, dates and message, and this parent alone."""
    header, _, message = git.run("cat-file", "commit", commit).partition(b"\n\n")
    tree, rest = _PARENTS_AND_SIGNATURES.sub(b"", header + b"\n").split(b"\n", 1)
    parents = lines_of([f"parent {parent}"] if parent else [])
    content = b"%b\n%b%b\n%b" % (tree, parents, rest, message)
    return git.text("hash-object", "-w", "-t", "commit", "--literally", "--stdin", stdin=content)


def _is_reached(git: Git, commit: str, tips: Collection[str]) -> bool:
    return bool(commit) and git.merge_base(commit, *tips) == commit


def _branches(clone: Git) -> dict[str, str]:
    listing = clone.text(
        "for-each-ref", "--format=%(refname) %(objectname)", _LOCAL, "refs/remotes"
    )
    rows = (row.split(" ") for row in listing.split("\n") if row)
    return {ref: commit for ref, commit in rows if not ref.startswith(_GATE)}


def _main_line_tip(clone: Git) -> str | None:
    branches = _branches(clone)
    remotes = sorted({found[0] for ref in branches if (found := _REMOTE.match(ref))})
    place = _ORIGIN if _ORIGIN in remotes else next(iter(remotes), _LOCAL)
    for name in ("HEAD", *_USUAL_MAIN_LINES):
        if place + name in branches:
            return branches[place + name]
    # Whichever branch it is, it holds what all of them share.
    tips = {commit for ref, commit in branches.items() if ref.startswith(place)}
    with suppress(GitError):
        return clone.text("merge-base", "--octopus", *(tips or ["HEAD"]))
    return None
