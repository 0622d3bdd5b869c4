"""A case's change as two git commits, whichever way the case holds its code."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.patch import read_patch, readings
from pytest_nm_eval.corpus.reading import case_file
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.case import Case

# Files keep their bytes, whatever the reviewed project's own .gitattributes ask for.
VERBATIM_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding\n"

# Fixed, so that a written case has the same commits everywhere, and says nothing about itself.
IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (
        ("NAME", "author"),
        ("EMAIL", "author@example.invalid"),
        ("DATE", "1700000000 +0000"),
    )
}


@dataclass(frozen=True)
class Commits:
    """A repository in which `base` is an ancestor of `head`. It may hold later commits too."""

    git: Git
    base: str
    head: str

    def diff(self) -> str:
        return self.git.diff(self.base, self.head)

    def file(self, path: str, commit: str | None = None) -> str | None:
        """A file's text after the change (or at `commit`); None if there is no such file."""
        try:
            return self.git.text("cat-file", "blob", f"{commit or self.head}:{path}")
        except (GitError, ValueError):
            return None


def open_commits(case: Case, scratch: Path) -> Commits:
    """The case's commits, readable for as long as the new folder `scratch` lasts.

    Nothing is written to the corpus, and of a pool only the objects are read.
    """
    if case.pool is None:
        return written_commits(case.folder, scratch)
    return _captured(case, case.pool, Git.create(scratch))


def _captured(case: Case, pool: Path, git: Git) -> Commits:
    git = git.using(GIT_OBJECT_DIRECTORY=pool.absolute() / "objects")
    if (pool / "shallow").is_file():
        shutil.copyfile(pool / "shallow", git.git_dir / "shallow")
    manifest = case.manifest
    base = git.merge_base(manifest.base_sha, manifest.reviewed_head_sha)
    if base is not None:
        return Commits(git, base, manifest.reviewed_head_sha)
    where = case.folder / "manifest.json"
    for name in ("reviewed_head_sha", "base_sha"):
        if git.commit(getattr(manifest, name)) is None:
            raise NmEvalError(f"{where}: {name}: the pool lacks {getattr(manifest, name)}")
    raise NmEvalError(f"{where}: base_sha: shares no history with reviewed_head_sha")


def written_commits(folder: Path, scratch: Path) -> Commits:
    """The commits of the written case in `folder`, made in the new folder `scratch`."""
    git = Git.create(scratch).using(**IDENTITY)
    (git.git_dir / "info").mkdir()
    (git.git_dir / "info/attributes").write_text(VERBATIM_ATTRIBUTES)
    tree = case_file(folder, "base").absolute()
    # git keeps no empty folder, so a case that only adds files may come without base/.
    if tree.is_dir():
        try:
            git.using(GIT_WORK_TREE=tree).run("add", "--force", ".", ":!*__pycache__/*")
        except GitError as error:
            raise NmEvalError(f"{tree}: {error}") from error
    base = git.text("commit-tree", "-m", "Start", git.text("write-tree"))
    _apply(git, case_file(folder, "change.patch"))
    return Commits(
        git, base, git.text("commit-tree", "-m", "Change", "-p", base, git.text("write-tree"))
    )


def _apply(git: Git, path: Path) -> None:
    refusals = []
    for patch in readings(read_patch(path)):
        try:
            # Only the index changes, so no path in the patch can reach a file.
            git.run("apply", "--cached", "--whitespace=nowarn", stdin=patch)
        except GitError as error:
            refusals.append(error)
        else:
            return
    raise NmEvalError(f"{path}: does not apply to base/: {refusals[0]}")
