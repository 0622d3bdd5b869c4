"""A case's change as two git commits, whichever way the case holds its code."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.links import corpus_of, open_linked, require_commits
from pytest_nm_eval.corpus.reading import case_file
from pytest_nm_eval.corpus.written import (
    line_end_variants,
    patched_files,
    read_patch,
    submodules_before,
    tree_names,
)
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import errors_naming, scratch_folder
from pytest_nm_eval.model.case import Case, CaseView

# Files keep their bytes, and diffs show their lines, whatever the project's .gitattributes say.
VERBATIM_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff\n"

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

    Nothing is written to the corpus, and of a pool or a repository only the objects are read.
    """
    manifest = case.manifest
    if manifest.is_linked:
        git = open_linked(corpus_of(case), case.folder, manifest, scratch)
    elif case.pool:
        git = Git.borrowing(scratch, [Git(case.pool)], shallow_of(case))
    else:
        return written_commits(case.folder, scratch)
    base = git.merge_base(manifest.base, manifest.head)
    if base is not None:
        return Commits(git, base, manifest.head)
    require_commits([case])
    where = case.folder / "manifest.json"
    for name in ("reviewed_head_sha", "base_sha"):
        if git.commit(manifest.stored(getattr(manifest, name))) is None:
            raise NmEvalError(f"{where}: {name}: the pool lacks {getattr(manifest, name)}")
    raise NmEvalError(f"{where}: base_sha: shares no history with reviewed_head_sha")


def shallow_of(case: Case) -> frozenset[str]:
    """The commits at which the case's history may be cut off."""
    return Git(case.pool).shallow if case.pool else frozenset(case.manifest.shallow)


def written_commits(folder: Path, scratch: Path) -> Commits:
    """The commits of the written case in `folder`, made in the new folder `scratch`."""
    git = Git.create(scratch).using(**IDENTITY)
    (git.git_dir / "info").mkdir()
    (git.git_dir / "info/attributes").write_text(VERBATIM_ATTRIBUTES)
    path = case_file(folder, "change.patch")
    patch = read_patch(path)
    _add_tree(git, case_file(folder, "base").absolute())
    try:
        for name, commit in submodules_before(patch).items():
            git.run("update-index", "--add", "--replace", "--cacheinfo", "160000", commit, name)
        base = git.text("commit-tree", "-m", "Start", git.text("write-tree"))
        _apply(Commits(git, base, base), patch)
    except ValueError as error:
        raise NmEvalError(f"{path}: does not apply to base/: {error}") from error
    return Commits(
        git, base, git.text("commit-tree", "-m", "Change", "-p", base, git.text("write-tree"))
    )


def _add_tree(git: Git, tree: Path) -> None:
    # git keeps no empty folder, so a case that only adds files may come without base/.
    if not tree.is_dir():
        return
    # Named one by one, since `git add` would follow a nested `.git` to wherever it points.
    with errors_naming(tree):
        names = b"".join(os.fsencode(name) + b"\0" for name in tree_names(tree))
    try:
        git.using(GIT_WORK_TREE=tree).run("update-index", "--add", "-z", "--stdin", stdin=names)
    except GitError as error:
        raise NmEvalError(f"{tree}: {error}") from error


def _apply(start: Commits, patch: bytes) -> None:
    # Only the index changes, so no path in the patch can reach a file. Unless told to expect
    # hunks without context, git puts their lines at the end of the file.
    command = ["apply", "--cached", "--whitespace=nowarn", "--unidiff-zero"]
    if not all(file.has_prefix for file in patched_files(patch)):
        command.append("-p0")
    refusals = []
    for variant in line_end_variants(patch, lambda name: "\r\n" in (start.file(name) or "")):
        try:
            start.git.run(*command, stdin=variant)
        except GitError as error:
            refusals.append(str(error))
        else:
            return
    hint = "; write it with `git diff --binary`" if "binary patch" in refusals[0] else ""
    raise GitError(refusals[0] + hint)


class GitCaseView(CaseView):
    def __init__(self, case: Case) -> None:
        self.case = case
        self._files: dict[str, str | None] = {}

    @cached_property
    def diff(self) -> str:
        if self.case.is_written:
            # Where git wrote the patch, making two commits would only give it back.
            patch = read_patch(case_file(self.case.folder, "change.patch"))
            # A file that it calls binary may be text under the attribute `-diff`.
            if patch.startswith(b"diff --git a/") and not re.search(rb"\r|\nGIT binary", patch):
                return patch.decode(errors="replace").removesuffix("\n")
        with self._commits() as commits:
            return commits.diff()

    def file(self, path: str) -> str | None:
        if path not in self._files:
            with self._commits() as commits:
                self._files[path] = commits.file(path)
        return self._files[path]

    @contextmanager
    def _commits(self) -> Iterator[Commits]:
        with scratch_folder() as scratch:
            yield open_commits(self.case, Path(scratch) / "git")
