"""A team's set-up: the instruction files and skills that are laid over a review's worktree."""

import base64
import codecs
import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Self

from pytest_nm_eval import limits
from pytest_nm_eval.execution.worktree import git_in
from pytest_nm_eval.files import errors_naming, read_bytes, read_text
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.record import Record, fingerprint

SUFFIX = ".inert"

# Files that editors and tools leave behind. They must not change the set-up's fingerprint.
_IGNORED_NAME = re.compile(
    r"\.git|\.ds_store|thumbs\.db|desktop\.ini|__pycache__|.*~|\..*\.sw.|\._.*", re.IGNORECASE
)
_INSTRUCTIONS = ("CLAUDE*.md", "AGENTS*.md", "GEMINI.md", ".*/*.md", "skills/*")


def tracked_files(worktree: Path) -> list[str]:
    return [os.fsdecode(path) for path in git_in(worktree).run("ls-files", "-z").split(b"\0")[:-1]]


def make_inert(worktree: Path, paths: Collection[str]) -> None:
    """Add `SUFFIX` to the names of these files and folders."""
    if not paths:
        return
    for path in sorted(paths, key=len, reverse=True):
        # On a disk that ignores letter case, two tracked names can be one file.
        if os.path.lexists(worktree / path):
            target = path + SUFFIX
            while os.path.lexists(worktree / target):
                target += SUFFIX
            (worktree / path).rename(worktree / target)
    # Mark the renamed files skip-worktree, or git would show them to the reviewer as deleted.
    moved = (path for path in tracked_files(worktree) if not os.path.lexists(worktree / path))
    listing = b"".join(os.fsencode(path) + b"\0" for path in moved)
    git_in(worktree).run("update-index", "--skip-worktree", "-z", "--stdin", stdin=listing)
    _hide_untracked(worktree, ())


def _hide_untracked(worktree: Path, paths: Collection[str]) -> None:
    """Keep untracked files out of `git status`, and have git ignore `paths` altogether."""
    with (worktree / ".git/config").open("a") as config:
        config.write("[status]\n\tshowUntrackedFiles = no\n")
    (worktree / ".git/info").mkdir(exist_ok=True)
    with (worktree / ".git/info/exclude").open("ab") as exclude:
        for path in paths:
            exclude.write(b"\n/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", os.fsencode(path)))


class SetupFile(Record):
    # Relative to the set-up folder.
    path: str
    base64: str
    is_executable: bool = False

    def is_among(self, patterns: Sequence[str]) -> bool:
        """Whether its path ends as one of `patterns` does, in which `*` may span folders."""
        return any(fnmatchcase(f"/{self.path}", f"*/{pattern}") for pattern in patterns)


class Setup(Record):
    """A set-up folder's content, read once so that every review and worker gets the same."""

    files: tuple[SetupFile, ...]

    @property
    def fingerprint(self) -> str:
        return fingerprint(*(part for file in self.files for part in (file.path, file.base64)))

    @classmethod
    def from_folder(cls, folder: Path, hidden: Sequence[Path] = ()) -> Self:
        """The files in `folder`, links followed. None may lie in a `hidden` corpus or store."""
        if not folder.is_dir():
            problem = "is a file" if folder.exists() else "was not found"
            raise NmEvalError(f"the set-up {folder} {problem}; give a folder that holds your rules")
        files, size = [], 0
        for count, path in enumerate(_entries(folder, [place.resolve() for place in hidden]), 1):
            if path.is_file():
                size += len(content := _content(path))
                name, text = path.relative_to(folder).as_posix(), base64.b64encode(content).decode()
                is_executable = bool(path.stat().st_mode & stat.S_IXUSR)
                files.append(SetupFile(path=name, base64=text, is_executable=is_executable))
            if count > limits.SETUP_ENTRIES or size > limits.SETUP_BYTES:
                raise NmEvalError(
                    f"the set-up {folder} is past the limit of {limits.SETUP_ENTRIES:,} files and "
                    f"folders or {limits.SETUP_BYTES // limits.MIB} MiB; keep only instruction "
                    "files and skills in it"
                )
        if not files:
            raise NmEvalError(f"the set-up {folder} is empty; put CLAUDE.md or AGENTS.md in it")
        return cls(files=tuple(files))

    def without_changed_code(self, changed: Collection[str]) -> Self:
        """The set-up without files that would replace changed code. Instructions are kept."""
        kept = (f for f in self.files if f.path not in changed or f.is_among(_INSTRUCTIONS))
        return type(self)(files=tuple(kept))

    def lay_over(self, worktree: Path) -> bool:
        """Write the files, hidden from git. True if files in their way had to be renamed."""
        paths = [file.path for file in self.files]
        in_the_way = {found for path in paths if (found := _path_in_the_way(worktree, path))}
        with errors_naming(worktree):
            make_inert(worktree, in_the_way)
            for file in self.files:
                target = worktree / file.path
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(base64.b64decode(file.base64))
                target.chmod(0o755 if file.is_executable else 0o644)
            _hide_untracked(worktree, paths)
        return bool(in_the_way)


def _entries(folder: Path, hidden: list[Path]) -> Iterator[Path]:
    waiting = [(folder, frozenset[Path]())]
    while waiting:
        path, above = waiting.pop()
        real = Path(os.path.realpath(path))
        if any(real.is_relative_to(place) for place in hidden):
            raise NmEvalError(f"{path}: a set-up must not hold the corpus or the store")
        if real in above or not (real.is_file() or real.is_dir()):
            raise NmEvalError(f"{path}: is neither a file nor a link that leads to one; remove it")
        if not path.name.isprintable():
            raise NmEvalError(f"{str(path)!r}: the name is not plain UTF-8 text; rename it")
        yield path
        if real.is_dir():
            with errors_naming(path):
                inside = [p for p in path.iterdir() if not _IGNORED_NAME.fullmatch(p.name)]
            waiting += [(entry, above | {real}) for entry in sorted(inside, reverse=True)]


def _content(path: Path) -> bytes:
    """The file's bytes; of text, without a byte order mark and with plain line ends."""
    if path.suffix.lower() == ".md":
        return read_text(path, limits.SETUP_BYTES).encode()
    content = read_bytes(path, limits.SETUP_BYTES)
    is_text = b"\0" not in content
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n") if is_text else content


def _path_in_the_way(worktree: Path, path: str) -> str | None:
    """A file or link at the path or at one of its parents. Nothing is written through a link."""
    for parent in reversed(PurePosixPath(path).parents[:-1]):
        if (worktree / parent).is_symlink() or (worktree / parent).is_file():
            return str(parent)
    return path if os.path.lexists(worktree / path) else None
