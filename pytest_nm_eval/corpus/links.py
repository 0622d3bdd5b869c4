"""Linked cases, which point at the commits of a repository instead of copying them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.bundles import BUNDLE_FILE, Bundle, make_bundle, read_bundle, unpack
from pytest_nm_eval.corpus.git import PARTIAL_CLONE, Git, GitError, lines_of
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.repositories import main_line, repositories
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import write_bytes
from pytest_nm_eval.model.case import LINKED_MANIFEST_VERSION, Case, Manifest
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.text import counted

# Each such bundle is a copy of a whole history.
_UNANCHORED_BYTES = limits.MIB
NAME_THE_REPOSITORY = "name a full clone with --nm-eval-repo=PATH, or nm_eval_repo in the ini file"


def link(
    manifest: Manifest, source: Git, homes: Sequence[Git], scratch: Path
) -> tuple[Manifest, Bundle]:
    """A case of `source` as a linked one: its manifest, and what no main line of `homes` has."""
    git = Git.borrowing(scratch, [source, *homes], source.cuts)
    commits = manifest.pinned_commits
    bundle = make_bundle(git, commits, {tip for home in homes for tip in main_line(home)})
    if len(bundle.to_bytes()) > (limits.FILE_BYTES if bundle.needs else _UNANCHORED_BYTES):
        way_out = "name the main line with `git remote set-head origin BRANCH`"
        raise NmEvalError(
            f"{manifest.id}: no main line at hand reaches {len(bundle.pack) / limits.MIB:.0f} MiB "
            f"of its history, which is too much for a linked case; "
            f"{way_out if bundle.needs else NAME_THE_REPOSITORY}"
        )
    cuts = tuple(git.cuts_behind(*commits.values()))
    linked = manifest.model_copy(update={"version": LINKED_MANIFEST_VERSION, "shallow": cuts})
    return linked, bundle


def keep_bundle(folder: Path, bundle: Bundle) -> None:
    if bundle.pack:
        write_bytes(folder / BUNDLE_FILE, bundle.to_bytes())


def open_linked(corpus: Corpus, folder: Path, manifest: Manifest, scratch: Path) -> Git:
    """A repository in the new folder `scratch` that has the case's commits."""
    homes, bundle = repositories(corpus), read_bundle(folder)
    git = Git.borrowing(scratch, homes, manifest.shallow)
    needs = needs_of(manifest, bundle)
    if lacking := needs - git.present(needs):
        raise NmEvalError(_why_lacking(homes, [manifest], lacking))
    if bundle.pack:
        unpack(bundle, git, folder)
    return git


def require_commits(cases: Sequence[Case], *, every_object: bool = False) -> None:
    """Raise, with the cause and the way out, unless each linked case's history is at hand.

    Files are looked for only in a partial clone, unless `every_object` is asked for.
    """
    groups = defaultdict[tuple[Corpus, tuple[str, ...]], list[Case]](list)
    for case in cases:
        if case.manifest.is_linked:
            groups[corpus_of(case), case.manifest.shallow].append(case)
    for (corpus, cuts), group in groups.items():
        homes = repositories(corpus)
        needs = {case.id: needed_commits(case) for case in group}
        wanted = set[str]().union(*needs.values())
        with TemporaryDirectory(prefix="nm-eval-") as scratch:
            git = Git.borrowing(Path(scratch), homes, cuts)
            if lacking := wanted - git.present(wanted):
                lost = [case.manifest for case in group if needs[case.id] & lacking]
                raise NmEvalError(_why_lacking(homes, lost, lacking & needs[lost[0].id]))
            if every_object or any(home.is_partial for home in homes):
                require_history(git, wanted, homes, "--objects")
            elif any(home.cuts for home in homes):
                require_history(git, wanted, homes)


def require_history(git: Git, tips: Iterable[str], homes: Sequence[Git], *options: str) -> None:
    """Raise unless `git`, which borrows from `homes`, has all that the tips reach."""
    try:
        git.run("rev-list", "--quiet", "--stdin", *options, stdin=lines_of(tips))
    except GitError as error:
        raise NmEvalError(
            _why_incomplete(homes) or f"{_names(homes)} lacks objects of linked cases: {error}"
        ) from error


def needed_commits(case: Case) -> set[str]:
    """The commits that a linked case takes from a repository."""
    return needs_of(case.manifest, read_bundle(case.folder))


def stranded(cases: Sequence[Case]) -> list[Case]:
    """The linked cases of one corpus that lean on commits which the main line has left."""
    needs = {case.id: needed_commits(case) for case in cases if case.manifest.is_linked}
    if not needs:
        return []
    homes = repositories(corpus_of(cases[0]))
    with TemporaryDirectory(prefix="nm-eval-") as scratch:
        git = Git.borrowing(Path(scratch), homes, {cut for home in homes for cut in home.cuts})
        wanted = git.present(set[str]().union(*needs.values()))
        revisions = lines_of([*wanted, *(f"^{tip}" for tip in main_line(git))])
        off = set(git.text("rev-list", "--stdin", stdin=revisions).split()) if wanted else set()
    return [case for case in cases if off.intersection(needs.get(case.id, ()))]


def corpus_of(case: Case) -> Corpus:
    return Corpus(case.folder.absolute().parents[1], case.repos)


def needs_of(manifest: Manifest, bundle: Bundle) -> set[str]:
    return {manifest.base_sha, manifest.reviewed_head_sha, *bundle.needs} - {*bundle.refs.values()}


def _why_lacking(homes: Sequence[Git], lost: Sequence[Manifest], commits: Collection[str]) -> str:
    others = f" and {counted(len(lost) - 1, 'other case')}" if len(lost) > 1 else ""
    what = f"cannot find commit {min(commits)[:10]} of the linked case {lost[0].id}{others}"
    if not homes:
        return f"{what}: the corpus is in no git repository; {NAME_THE_REPOSITORY}"
    for home in homes:
        roots = home.text("rev-list", "--max-parents=0", "--all").split()
        if not home.cuts and lost[0].repo_fingerprint in map(fingerprint, roots):
            return (
                f"{what}: the history of {home.name} was rewritten, or is not up to date. Run "
                "`git fetch`; or `nm-eval convert --linked` in a clone that still has the commit, "
                "which bundles it; or remove the case"
            )
    if any(home.cuts for home in homes):
        return f"{what}: {_why_incomplete(homes)}"
    return (
        f"{what}: {_names(homes)} is another repository, or its history was rewritten; "
        f"{NAME_THE_REPOSITORY}"
    )


def _why_incomplete(homes: Sequence[Git]) -> str | None:
    for home in homes:
        if home.cuts:
            return (
                f"{home.name} is a shallow clone, and linked cases need their whole history. Run "
                "`git fetch --unshallow` there; in GitHub Actions, check out with fetch-depth: 0"
            )
    return next((PARTIAL_CLONE.format(home.name) for home in homes if home.is_partial), None)


def _names(homes: Sequence[Git]) -> str:
    return " or ".join(home.name for home in homes)
