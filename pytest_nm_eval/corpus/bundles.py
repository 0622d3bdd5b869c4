"""The git bundle in which a linked case carries the commits that the main line does not reach."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import Git, GitError, lines_of
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_bytes

BUNDLE_FILE = "commits.bundle"

_SIGNATURE = "# v2 git bundle"


class Bundle(NamedTuple):
    """`pack` holds what the commits in `refs` add to the history of those in `needs`."""

    needs: frozenset[str] = frozenset()
    refs: Mapping[str, str] = {}
    pack: bytes = b""

    def to_bytes(self) -> bytes:
        # Written here, since `git bundle` wants refs and the user's repository is only read.
        refs = (f"{commit} refs/heads/{name}" for name, commit in self.refs.items())
        needs = (f"-{commit}" for commit in sorted(self.needs))
        return lines_of([_SIGNATURE, *needs, *refs, ""]) + self.pack


def read_bundle(folder: Path) -> Bundle:
    """The bundle of the case in `folder`; an empty one if it has none."""
    path = folder / BUNDLE_FILE
    if not path.exists():
        return Bundle()
    header, _, pack = read_bytes(path, limits.FILE_BYTES).partition(b"\n\n")
    text = header.decode(errors="replace")
    if not text.startswith(_SIGNATURE) or not pack.startswith(b"PACK"):
        raise NmEvalError(f"{path}: is no git bundle; restore it from version control")
    refs = re.findall(r"^([0-9a-f]{40}) (?:refs/heads/)?(.*)", text, re.M)
    needs = frozenset(re.findall(r"^-([0-9a-f]{40})", text, re.M))
    return Bundle(needs, {name: commit for commit, name in refs}, pack)


def make_bundle(git: Git, commits: Mapping[str, str], main: Collection[str]) -> Bundle:
    """What the named commits add to the history of the tips in `main`; empty if nothing."""
    revisions = [*commits.values(), *(f"^{tip}" for tip in main)]
    listed = git.text("rev-list", "--boundary", "--stdin", stdin=lines_of(revisions)).split()
    refs = {name: commit for name, commit in commits.items() if commit in listed}
    if not refs:
        return Bundle()
    needs = {row[1:] for row in listed if row.startswith("-")}
    revisions = [*refs.values(), *(f"^{commit}" for commit in needs)]
    if not needs and main:
        # The case of a first commit has commits of its own, around a tree of the main line.
        tree = git.text("rev-parse", f"{commits['head']}^{{tree}}")
        roots = git.text("rev-list", "--max-parents=0", "--format=%T %H", *main).split("\n")
        needs = {root.split()[1] for root in roots if root.startswith(tree)}
        revisions += [f"^{tree}"] if needs else []
    objects = git.text("rev-list", "--objects", "--stdin", stdin=lines_of(revisions))
    # A branch on which the corpus is committed holds earlier bundles. Compressed, they would hide
    # what they share from git's deltas, and each would be twice the size of the last.
    plain = ("--no-reuse-object", "--compression=0") if BUNDLE_FILE in objects else ()
    packing = ("pack-objects", "--revs", "--thin", "--stdout", "--delta-base-offset", "-q", *plain)
    return Bundle(frozenset(needs), refs, git.run(*packing, stdin=lines_of(revisions)))


def unpack(bundle: Bundle, git: Git, folder: Path) -> None:
    try:
        git.run("index-pack", "--stdin", "--fix-thin", stdin=bundle.pack)
    except GitError as error:
        raise NmEvalError(
            f"{folder / BUNDLE_FILE}: cannot be read ({error}); restore it from version control"
        ) from error
