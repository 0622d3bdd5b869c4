"""Which commits a case keeps, and how a linked case finds them in a repository or its bundle.

A corpus is shared, and a commit that was never pushed may hold what its author has since removed.
So of such commits a case keeps only those under review, rewritten to follow each other directly.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import Git, GitError, git_version, lines_of
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.files import read_bytes, scratch_folder, write_bytes
from pytest_nm_eval.messages import NmEvalError, prefixed
from pytest_nm_eval.model.case import Case, Manifest

BUNDLE_FILE = "commits.bundle"
NAME_THE_REPOSITORY = "name a full clone with --nm-eval-repo=PATH, or nm_eval_repo in the ini file"

_SIGNATURE = "# v2 git bundle"
# The limit for a bundle that builds on no commit of the repository: it copies a whole project.
_STANDALONE_BYTES = limits.MIB
_USUAL_MAIN_LINES = ("HEAD", "main", "master", "trunk", "develop")
# The header lines to drop when a commit gets another parent, which voids any signature.
_PARENTS_AND_SIGNATURES = re.compile(rb"^(?:parent|gpgsig\S*|mergetag) .*\n(?: .*\n)*", re.M)


class Bundle(NamedTuple):
    """`pack` holds what the commits in `refs` add to the history of those in `needs`."""

    needs: frozenset[str] = frozenset()
    refs: Mapping[str, str] = {}
    pack: bytes = b""

    def outside(self, manifest: Manifest) -> set[str]:
        """The commits that a case with this bundle takes from a repository."""
        return {manifest.base, manifest.head, *self.needs} - {*self.refs.values()}

    def write(self, folder: Path) -> None:
        """Make it the bundle of the case in `folder`. An empty one takes no file."""
        if not self.pack:
            (folder / BUNDLE_FILE).unlink(missing_ok=True)
            return
        # Written here, since `git bundle` wants refs and the user's repository is only read.
        refs = (f"{commit} refs/heads/{name}" for name, commit in self.refs.items())
        needs = (f"-{commit}" for commit in sorted(self.needs))
        write_bytes(folder / BUNDLE_FILE, lines_of([_SIGNATURE, *needs, *refs, ""]) + self.pack)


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
    listed = git.rev_list(commits.values(), main, "--boundary")
    refs = {name: commit for name, commit in commits.items() if commit in listed}
    if not refs:
        return Bundle()
    needs = {row[1:] for row in listed if row.startswith("-")}
    revisions = [*refs.values(), *(f"^{commit}" for commit in needs)]
    if not needs and main:
        # A first commit is stored as a new commit with an empty parent. Its files need no copy.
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


def repository_around(path: Path) -> Git | None:
    folder = next(p for p in (path, *path.absolute().parents) if p.is_dir())
    around = (folder, *folder.resolve().parents)
    if not any(os.path.lexists(p / name) for p in around for name in (".git", "HEAD")):
        return None  # known without starting git
    try:
        return Git.discover(folder)
    except GitError:
        return None


def repositories(corpus: Corpus) -> list[Git]:
    """Those that the user named, and the one that holds the corpus."""
    found = [*map(Git.discover, corpus.repos), repository_around(corpus.root)]
    return list({git.git_dir: git for git in found if git}.values())


def pushed_tips(clones: Iterable[Git]) -> set[str]:
    """The tips of the remotes' branches. A bare repository without remotes is one itself."""
    tips = set[str]()
    for clone in clones:
        local, remotes = _branches(clone)
        if not remotes and clone.text("rev-parse", "--is-bare-repository") == "true":
            tips.update(local.values())
        tips.update(tip for branches in remotes.values() for tip in branches.values())
    return tips


def main_line_tips(clones: Iterable[Git]) -> set[str]:
    """The tips of the branch that every clone has: the remote's, or without one the local one."""
    tips = set()
    for clone in clones:
        local, remotes = _branches(clone)
        branches = remotes.get("origin") or next(iter(remotes.values()), local)
        usual = next((branches[name] for name in _USUAL_MAIN_LINES if name in branches), None)
        # Whichever branch is the main line, it holds the commit that all of them share.
        tips.add(usual or clone.lookup("merge-base", "--octopus", *(branches.values() or ["HEAD"])))
    return set(filter(None, tips))


def _branches(clone: Git) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """The tips of the local branches by name, and those of each remote."""
    listing = ["for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/remotes"]
    rows = clone.text(*listing)
    remotes = defaultdict[str, dict[str, str]](dict)
    for remote, name, tip in re.findall(r"^refs/remotes/([^/\n]+)/(.+) (.+)", rows, re.M):
        remotes[remote][name] = tip
    # The remote that no-mistakes adds is a local folder, so its branches do not count as pushed.
    remotes.pop("no-mistakes", None)
    return dict(re.findall(r"^refs/heads/(.+) (.+)", rows, re.M)), remotes


def without_unpushed_history(manifest: Manifest, git: Git, pushed: Collection[str]) -> Manifest:
    """The case with nothing before or between its commits that the tips in `pushed` lack.

    Rewritten commits are made in `git`, which must be a scratch repository.
    """
    ends = {manifest.base_sha, manifest.reviewed_head_sha}
    if git.present(ends) == ends:
        manifest = manifest.model_copy(update={"rewritten": {}})
    pushed = git.present(pushed)
    rows = git.rev_list([manifest.base, manifest.head], pushed, "--parents")
    unpushed = {commit: parents for commit, *parents in map(str.split, rows)}
    # The commits to keep, oldest first: the base, the start of a fix, and the head.
    base = git.merge_base(manifest.base, manifest.head) or manifest.base
    rewritten, start = {manifest.base_sha: base}, manifest.stored(manifest.starting_head_sha)
    if start and git.merge_base(start, manifest.head) == start != git.merge_base(start, base):
        rewritten[manifest.starting_head_sha] = start
    rewritten[manifest.reviewed_head_sha], previous = manifest.head, None
    for name, commit in rewritten.items():
        if any(parent in unpushed and parent != previous for parent in unpushed.get(commit, ())):
            rewritten[name] = with_parent(git, commit, previous or git.merge_base(commit, *pushed))
        previous = rewritten[name]
    changed = {name: commit for name, commit in rewritten.items() if commit != name}
    # A review needs neither of these two commits, so they are dropped if they are unpushed.
    spare = {
        field: ""
        for field in ("head_sha", "trusted_config_sha")
        if (commit := getattr(manifest, field)) not in rewritten
        and not (commit and git.merge_base(commit, *pushed) == commit)
    }
    return manifest.model_copy(update={"rewritten": changed, **spare})


def with_parent(git: Git, commit: str, parent: str | None, tree: str = "") -> str:
    """A commit with the same people, dates and message, this parent alone, and any other `tree`."""
    header, _, message = git.run("cat-file", "commit", commit).partition(b"\n\n")
    own_tree, rest = _PARENTS_AND_SIGNATURES.sub(b"", header + b"\n").split(b"\n", 1)
    parents = [f"parent {parent}"] if parent else []
    content = lines_of([f"tree {tree}" if tree else own_tree.decode(), *parents]) + rest
    content += b"\n" + message
    return git.text("hash-object", "-w", "-t", "commit", "--literally", "--stdin", stdin=content)


def link(
    manifest: Manifest, git: Git, clones: Sequence[Git], pushed: Collection[str]
) -> tuple[Manifest, Bundle]:
    """A case as a linked one: its manifest, and what the main lines of `clones` lack of it.

    `git` is a scratch repository that borrows from them, and `pushed` holds the remotes' tips.
    """
    main = main_line_tips(clones)
    # An unpushed tip of the main line may yet be amended, so the case bundles it.
    if manifest.reviewed_head_sha in main.difference(pushed):
        main = (main - {manifest.reviewed_head_sha}) | git.present([manifest.base_sha])
    manifest = without_unpushed_history(manifest, git, {*pushed, *main})
    commits = manifest.pinned_commits
    bundle = make_bundle(git, commits, main)
    if len(bundle.pack) > (limits.FILE_BYTES - limits.MIB if bundle.needs else _STANDALONE_BYTES):
        way_out = "name the main line with `git remote set-head origin BRANCH`"
        raise NmEvalError(
            f"{manifest.id}: no main line at hand reaches {len(bundle.pack) / limits.MIB:.0f} MiB "
            f"of its history, which is too much for a linked case; "
            f"{way_out if bundle.needs else NAME_THE_REPOSITORY}"
        )
    shallow = tuple(git.shallow_behind(*commits.values()))
    return manifest.model_copy(update={"linked": True, "shallow": shallow}), bundle


def open_linked(corpus: Corpus, folder: Path, manifest: Manifest, scratch: Path) -> Git:
    """A repository in the new folder `scratch` that has the case's commits."""
    bundle = read_bundle(folder)
    git = Git.borrowing(scratch, repositories(corpus), manifest.shallow)
    _require_present(git, dict.fromkeys(bundle.outside(manifest), manifest.id))
    if bundle.pack:
        with prefixed(f"{folder / BUNDLE_FILE}: is damaged; restore it from version control"):
            git.run("index-pack", "--stdin", "--fix-thin", stdin=bundle.pack)
    return git


def corpus_of(case: Case) -> Corpus:
    return Corpus(case.folder.absolute().parents[1], case.repos)


def is_stranded(case: Case, git: Git, main: Collection[str]) -> bool:
    """Whether a linked case takes commits from a repository that the tips in `main` lack."""
    return bool(git.rev_list(read_bundle(case.folder).outside(case.manifest), main, "-n1"))


def require_commits(cases: Sequence[Case], *, every_object: bool = False) -> None:
    """Raise, with the way out, unless git and the history of one corpus's linked cases are here."""
    git_version()
    if linked := [(c.manifest, read_bundle(c.folder)) for c in cases if c.manifest.is_linked]:
        require_history(repositories(corpus_of(cases[0])), linked, every_object=every_object)


def require_history(
    clones: Sequence[Git], cases: Iterable[tuple[Manifest, Bundle]], *, every_object: bool
) -> None:
    """Raise if the clones lack history. Files are checked in partial clones, or if asked for."""
    by_boundary = defaultdict[tuple[str, ...], dict[str, str]](dict)
    for manifest, bundle in cases:
        by_boundary[manifest.shallow] |= dict.fromkeys(bundle.outside(manifest), manifest.id)
    objects = ["--objects"] if every_object or any(clone.is_partial for clone in clones) else []
    for shallow, needed_by in by_boundary.items():
        with scratch_folder() as scratch:
            git = Git.borrowing(Path(scratch), clones, shallow)
            _require_present(git, needed_by)
            try:
                if objects or any(clone.shallow for clone in clones):
                    git.rev_list(needed_by, (), "--quiet", *objects)
            except GitError as error:
                cause = _shallow_clone(clones) or error
                raise NmEvalError(f"cannot read the history of linked cases: {cause}") from error


def _require_present(git: Git, needed_by: Mapping[str, str]) -> None:
    """Raise if a commit is missing. `needed_by` maps each commit to the id of a case."""
    if not (lacking := needed_by.keys() - git.present(needed_by)):
        return
    what = f"cannot find commit {min(lacking)[:10]} of the linked case {needed_by[min(lacking)]}"
    if not (names := " or ".join(clone.name for clone in git.alternates)):
        raise NmEvalError(f"{what}: the corpus is in no git repository; {NAME_THE_REPOSITORY}")
    cause = _shallow_clone(git.alternates) or (
        f"the history of {names} was rewritten, or is not up to date. Run `git fetch`, or "
        "`nm-eval convert --linked` in a clone that still has the commit. If the case is from "
        f"another repository, {NAME_THE_REPOSITORY}"
    )
    raise NmEvalError(f"{what}: {cause}")


def _shallow_clone(clones: Sequence[Git]) -> str | None:
    """What to tell the user if one of the clones is shallow."""
    name = next((clone.name for clone in clones if clone.shallow), None)
    return name and (
        f"{name} is a shallow clone, and linked cases need their whole history. Run "
        "`git fetch --unshallow` there; in GitHub Actions, check out with fetch-depth: 0"
    )
