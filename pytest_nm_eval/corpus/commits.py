"""A case's change as two git commits: linked, pooled, or made of `base/` and `change.patch`."""

import codecs
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import Git, GitError, run_git
from pytest_nm_eval.corpus.layout import case_file, existing_file
from pytest_nm_eval.corpus.links import corpus_of, open_linked, require_commits
from pytest_nm_eval.corpus.verdicts import read_verdicts
from pytest_nm_eval.files import errors_naming, read_bytes, scratch_folder
from pytest_nm_eval.messages import NmEvalError, prefixed
from pytest_nm_eval.model.case import Case, CaseView
from pytest_nm_eval.model.issue import AnyRemark, Remark, plain_path
from pytest_nm_eval.model.verdicts import Verdicts
from pytest_nm_eval.parsers.diff import FileDiff, read_diff

# Files keep their bytes, and diffs show their lines, whatever the project's .gitattributes say.
VERBATIM_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff\n"

# A fixed author and date give a written case the same commit ids everywhere, and no hints.
_AUTHOR = {"NAME": "author", "EMAIL": "author@example.invalid", "DATE": "1700000000 +0000"}
IDENTITY = {f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in _AUTHOR.items()}

_FIRST_HEADER = re.compile(rb"^(?:diff --git |\+\+\+ ).*$", re.MULTILINE)
_SUBMODULE_MODE = re.compile(r"(?:index \S+|deleted file mode) 160000")
_OLD_COMMIT = re.compile(r"-Subproject commit ([0-9a-f]{40})")
# Tools leave these behind, and they are no part of the project.
_IGNORED_NAMES = frozenset({".git", "__pycache__", ".DS_Store"})


@dataclass(frozen=True)
class Commits:
    """A repository in which `base` is an ancestor of `head`. It may hold later commits too."""

    git: Git
    base: str
    head: str

    def diff(self) -> str:
        return self.git.diff(self.base, self.head)

    def placed(self, remark: AnyRemark) -> AnyRemark:
        """The remark without a line or file that does not exist, as a label may not name one."""
        for key, absent in (("line", None), ("file", "")):
            if self.misplaced(remark):
                remark = remark.model_copy(update={key: absent})
        return remark

    def misplaced(self, remark: Remark) -> str | None:
        """What is wrong with the place that a label names, as `field: problem`; None if nothing."""
        line, end_line = remark.line or 0, getattr(remark, "end_line", None) or 0
        if line < 0:
            return f"line: {line} is not a line number"
        if end_line and end_line < line:
            return f"end_line: {end_line} comes before line {line}"
        if not (file := plain_path(remark.file)):
            return None
        if (text := self.git.file(self.head, file)) is None:
            if file not in self.git.changes(self.base, self.head):
                return f"file: there is no {file!r} after the change"
            # Try the base. The file may be deleted, a submodule, or not named in UTF-8.
            if (text := self.git.file(self.base, file)) is None:
                return None
        length = text.count("\n") + 1
        for name, number in (("line", line), ("end_line", end_line)):
            if number > length:
                return f"{name}: {number} is past the end of {file}, which ends at line {length}"
        return None


def open_commits(case: Case, scratch: Path) -> Commits:
    """The case's commits, in the new folder `scratch`. Pools and repositories are only read."""
    manifest = case.manifest
    if manifest.is_linked:
        git = open_linked(corpus_of(case), case.folder, manifest, scratch)
    elif case.pool:
        git = Git.borrowing(scratch, [Git(case.pool)], shallow_of(case))
    else:
        return written_commits(case.folder, scratch)
    if base := git.merge_base(manifest.base, manifest.head):
        return Commits(git, base, manifest.head)
    require_commits([case])
    lacking = next((id_ for id_ in (manifest.head, manifest.base) if not git.commit(id_)), None)
    cause = f"the pool lacks {lacking}" if lacking else "they share no history"
    raise NmEvalError(f"{case.folder / 'manifest.json'}: base_sha, reviewed_head_sha: {cause}")


class GitCaseView(CaseView):
    """Reads a case's diff and files through git, each at most once."""

    def __init__(self, case: Case) -> None:
        self.case, self.folder = case, case.folder
        self._files: dict[str, str | None] = {}

    @cached_property
    def verdicts(self) -> Verdicts:
        return read_verdicts(self.folder)

    @cached_property
    def diff(self) -> str:
        patch = read_patch(case_file(self.folder, "change.patch")) if self.case.is_written else b""
        # A patch that git wrote is the diff already, unless it has CR line ends or a binary file.
        if patch.startswith(b"diff --git a/") and not re.search(rb"\r|\nGIT binary", patch):
            return patch.decode(errors="replace").removesuffix("\n")
        with scratch_folder() as scratch:
            return open_commits(self.case, Path(scratch)).diff()

    def file(self, path: str) -> str | None:
        if path not in self._files:
            with scratch_folder() as scratch:
                commits = open_commits(self.case, Path(scratch))
                self._files[path] = commits.git.file(commits.head, path)
        return self._files[path]


def shallow_of(case: Case) -> frozenset[str]:
    """The commits at which the case's history may be cut off."""
    return Git(case.pool).shallow if case.pool else frozenset(case.manifest.shallow)


def written_commits(folder: Path, scratch: Path) -> Commits:
    """The commits of the written case in `folder`, made in the new folder `scratch`."""
    git = Git.create(scratch).using(**IDENTITY)
    (git.git_dir / "info").mkdir()
    (git.git_dir / "info/attributes").write_text(VERBATIM_ATTRIBUTES)
    patch = read_patch(path := case_file(folder, "change.patch"))
    # git keeps no empty folder, so a case that only adds files may come without base/.
    if (tree := case_file(folder, "base").absolute()).is_dir():
        with errors_naming(tree), prefixed(tree):
            # Named one by one, since `git add` would follow a nested `.git` to wherever it points.
            names = b"".join(os.fsencode(name) + b"\0" for name in _tree_names(tree))
            git.using(GIT_WORK_TREE=tree).run("update-index", "--add", "-z", "--stdin", stdin=names)
    with prefixed(f"{path}: does not apply to base/"):
        # No plain folder can hold a submodule, so add those that the patch moves or removes.
        for file in reversed(patched_files(patch)):
            old = _OLD_COMMIT.match("".join(row for hunk in file.hunks for row in hunk.rows))
            if old and any(map(_SUBMODULE_MODE.fullmatch, file.headers)):
                entry = ("160000", old[1], file.old_path)
                git.run("update-index", "--add", "--replace", "--cacheinfo", *entry)
        base = git.text("commit-tree", "-m", "Start", git.text("write-tree"))
        _apply(git, base, patch)
    head = git.text("commit-tree", "-m", "Change", "-p", base, git.text("write-tree"))
    return Commits(git, base, head)


def written_fingerprint(folder: Path, patch: bytes) -> str:
    # Line ends are left out, so that a checkout which converts them holds the same case.
    digest = hashlib.sha256(patch.replace(b"\r", b"").strip())
    if base := existing_file(folder, "base"):
        with errors_naming(base):
            for name in _tree_names(base):
                if os.path.islink(path := f"{base}/{name}"):  # noqa: PTH114 (a Path is slower)
                    content = os.fsencode(Path(path).readlink())
                else:
                    content = read_bytes(path, sys.maxsize)
                digest.update(b"\0%b\0%b" % (os.fsencode(name), content.replace(b"\r", b"")))
    return digest.hexdigest()[:16]


def require_committable(case: Case) -> None:
    """Raise if a `.gitignore` in `base/` would keep one of its files from other clones."""
    base = case.folder / "base"
    names = set(_tree_names(base, "base/") if base.is_dir() else ())
    if not any(name.endswith(".gitignore") for name in names):
        return
    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-per-directory=.gitignore"]
    with suppress(GitError):  # the case is in no repository
        found = run_git(case.folder, ["-c", "core.fsmonitor=", *listing], {})
        ignored = os.fsdecode(found).split("\0")
        # A case that is ignored as a whole is not meant to be committed.
        if (lost := names.intersection(ignored)) and "manifest.json" not in ignored:
            raise NmEvalError(
                f"{case.folder / min(lost)}: git ignores it, so other clones would lack it. Run "
                "`git add --force` on the case's base/ folder, or delete the file"
            )


def read_patch(path: Path | str) -> bytes:
    """A patch file's content, without the byte order mark or lost last newline of an editor."""
    patch = read_bytes(path, limits.PATCH_BYTES).removeprefix(codecs.BOM_UTF8)
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise NmEvalError(f"{path}: is UTF-16; write it with `git diff --output=change.patch`")
    if b"\n" not in patch and b"\r" in patch:
        raise NmEvalError(f"{path}: its lines end with CR alone; save it with LF line ends")
    if patch.endswith(b"\n"):
        return patch
    return patch + (b"\r\n" if _was_saved_as_crlf(patch) else b"\n")


def patched_files(patch: bytes) -> list[FileDiff]:
    """The files that a patch changes. Raises if git would apply only a part of it."""
    return read_diff(patch.decode(errors="replace"), strict=True)


def _apply(git: Git, base: str, patch: bytes) -> None:
    # Only the index changes, so no path in the patch can reach a file. Unless told to expect
    # hunks without context, git puts their lines at the end of the file.
    command = ["apply", "--cached", "--whitespace=nowarn", "--unidiff-zero"]
    if not all(file.has_prefix for file in patched_files(patch)):
        command.append("-p0")
    patch = patch.replace(b"\r\n", b"\n") if _was_saved_as_crlf(patch) else patch
    try:
        git.run(*command, stdin=patch)
    except GitError as error:
        if "binary patch" in str(error):
            raise GitError(f"{error}; write it with `git diff --binary`") from error
        git.run(*command, stdin=_with_line_ends_of(git, base, patch))


def _with_line_ends_of(git: Git, base: str, patch: bytes) -> bytes:
    """The patch with the line ends of the files that it changes, which an editor may have lost."""
    rows = patch.split(b"\n")
    for file in patched_files(patch):
        end = b"\r" if file.old_path and "\r\n" in (git.file(base, file.old_path) or "") else b""
        for hunk in file.hunks:
            for index in range(hunk.offset, hunk.offset + len(hunk.rows)):
                if rows[index].startswith(b"\\"):  # the line before has no end at all
                    rows[index - 1] = rows[index - 1].removesuffix(b"\r")
                else:
                    rows[index] = (rows[index].removesuffix(b"\r") or b" ") + end
    return b"\n".join(rows)


def _was_saved_as_crlf(patch: bytes) -> bool:
    # git ends its own lines with LF, so CRLF on a header means that the whole file was converted.
    header = _FIRST_HEADER.search(patch)
    return header is not None and header[0].endswith(b"\r")


def _tree_names(folder: Path | str, prefix: str = "") -> Iterator[str]:
    """The path of each file and link, in a fixed order. No link is followed."""
    with os.scandir(folder) as scan:
        entries = sorted((e for e in scan if e.name not in _IGNORED_NAMES), key=lambda e: e.name)
    for entry in entries:
        if entry.is_symlink() or entry.is_file():
            yield prefix + entry.name
        elif entry.is_dir():
            yield from _tree_names(entry.path, f"{prefix}{entry.name}/")
