"""Running git so that the user's configuration, hooks and remotes play no part."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Self

from pytest_nm_eval.files import scratch_folder
from pytest_nm_eval.messages import NmEvalError

# For `rev-list --no-commit-header`, GIT_CONFIG_GLOBAL and `repack --geometric`.
OLDEST_GIT = (2, 33)
ISOLATION = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
}
PARTIAL_CLONE = (
    "{} is a partial clone, and lacks files of its history. Run `git fetch --refetch --no-filter` "
    "there, or clone it again without --filter"
)

# A partial clone would otherwise fetch the objects that it lacks.
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
_LACKS_AN_OBJECT = re.compile(r"promisor|lazy fetch|unable to read|bad (tree )?object|missing")
_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tbare = {bare}
\tattributesFile = /dev/null
\texcludesFile = /dev/null
\thooksPath = /dev/null
[gc]
\tauto = 0
"""

# Caches each commit's first parent. The outer key is the shallow boundary, which hides parents.
_first_parents = defaultdict[frozenset[str], dict[str, str]](dict)


class GitError(NmEvalError):
    """git refused, and this is what it said."""


@dataclass(frozen=True)
class Git:
    """One repository. `env` adds variables such as `GIT_WORK_TREE`."""

    git_dir: Path
    env: Mapping[str, str] = field(default_factory=dict)
    # The repositories whose objects it borrows.
    alternates: tuple["Git", ...] = ()

    @classmethod
    def discover(cls, path: Path) -> Self:
        """The repository, bare or not, that holds `path`."""
        asking = ["rev-parse", "--show-object-format", "--absolute-git-dir"]
        is_bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
        try:
            # For a clone, the user's `safe.directory` setting says whether to trust it.
            found = cls(path.resolve()).run(*asking) if is_bare else run_git(path, asking, {})
        except GitError as error:
            raise GitError(f"{path} is not a git repository that can be read: {error}") from error
        hashes, _, git_dir = os.fsdecode(found).removesuffix("\n").partition("\n")
        if hashes == "sha256":
            raise GitError(
                f"{path.absolute()} is a SHA-256 repository, and only SHA-1 ones can be read. Copy "
                "it into one (`git fast-export --all | git -C NEW fast-import`), or write the case "
                "by hand as base/ and change.patch"
            )
        return cls(Path(git_dir))

    @classmethod
    def create(cls, git_dir: Path, *, bare: bool = True) -> Self:
        """A new empty repository, made without a process and without anyone's templates."""
        for folder in ("objects/pack", "refs"):
            (git_dir / folder).mkdir(parents=True, exist_ok=True)
        (git_dir / "config").write_text(_CONFIG.format(bare=str(bare).lower()))
        (git_dir / "HEAD").write_text("ref: refs/heads/main\n")
        return cls(git_dir.absolute())

    @classmethod
    def borrowing(
        cls, git_dir: Path, alternates: Sequence["Git"], shallow: Collection[str] = ()
    ) -> Self:
        """A new repository that reads the alternates' objects, but not their settings."""
        git = cls.create(git_dir)
        (git.objects / "info").mkdir()
        paths = (re.sub(rb'["\\]', rb"\\\g<0>", bytes(each.objects)) for each in alternates)
        quoted = (b'"%b"\n' % path.replace(b"\n", rb"\n") for path in paths)
        (git.objects / "info/alternates").write_bytes(b"".join(quoted))
        if shallow:
            (git.git_dir / "shallow").write_bytes(lines_of(sorted(shallow)))
        return replace(git, alternates=tuple(alternates))

    @property
    def common_dir(self) -> Path:
        """The git directory, or for a linked worktree that of the main one."""
        pointer = self.git_dir / "commondir"
        return self.git_dir / (pointer.read_text().rstrip("\n") if pointer.is_file() else "")

    @property
    def objects(self) -> Path:
        return self.common_dir.absolute() / "objects"

    @property
    def name(self) -> str:
        """Its path as the user knows it."""
        return str(self.git_dir.parent if self.git_dir.name == ".git" else self.git_dir)

    @property
    def origins(self) -> list["Git"]:
        """The repositories that a scratch one borrows from, or else itself."""
        return [git for alternate in self.alternates for git in alternate.origins] or [self]

    @property
    def shallow(self) -> frozenset[str]:
        """The commits at which a shallow repository's history is cut off."""
        path = self.common_dir / "shallow"
        return frozenset(path.read_text(errors="replace").split() if path.is_file() else ())

    @property
    def is_partial(self) -> bool:
        config = self.common_dir / "config"
        return config.is_file() and b"partialclone" in config.read_bytes().lower()

    def using(self, **env: object) -> Self:
        """The same repository with further environment variables."""
        return replace(self, env={**self.env, **{k: str(v) for k, v in env.items()}})

    def environment(self) -> dict[str, str]:
        """All variables of a git process in this repository."""
        own = {"LC_ALL": "C", **self.env, "GIT_DIR": str(self.git_dir)}
        return _inherited() | ISOLATION | _OFFLINE | own

    def run(self, *args: str, stdin: bytes = b"") -> bytes:
        """What the command prints. Raises GitError if it fails."""
        env = self.environment()
        try:
            return run_git(env.get("GIT_WORK_TREE", self.git_dir), args, env, stdin)
        except GitError as error:
            partial = [origin for origin in self.origins if origin.is_partial]
            if partial and _LACKS_AN_OBJECT.search(str(error)):
                raise GitError(PARTIAL_CLONE.format(partial[0].name)) from error
            raise

    def text(self, *args: str, stdin: bytes = b"") -> str:
        """What the command prints, as text without its last line end."""
        return self.run(*args, stdin=stdin).decode(errors="replace").removesuffix("\n")

    def lookup(self, *args: str) -> str | None:
        """As `text`, but None if the command fails."""
        try:
            return self.text(*args)
        except GitError:
            return None

    def commit(self, revision: str) -> str | None:
        """The full id of a commit, or None if the repository lacks it."""
        return self.lookup("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def file(self, commit: str, path: str) -> str | None:
        """A file's text at a commit; None if there is no such file."""
        return self.lookup("cat-file", "blob", f"{commit}:{path}")

    def merge_base(self, commit: str, *others: str) -> str | None:
        """The commit where its history leaves that of the others; None if they share none."""
        return self.lookup("merge-base", "--end-of-options", commit, *others)

    def present(self, ids: Iterable[str], kind: str = "commit") -> set[str]:
        """Those of the objects that the repository has."""
        asked = lines_of(set(ids))
        listing = self.text("cat-file", "--batch-check", stdin=asked) if asked else ""
        return {row.split()[0] for row in listing.splitlines() if row.split()[1] == kind}

    def rev_list(self, tips: Iterable[str], excluded: Iterable[str], *options: str) -> list[str]:
        """What `git rev-list` prints for the history of `tips`, less that of `excluded`."""
        revisions = lines_of([*tips, *(f"^{commit}" for commit in excluded)])
        return self.text("rev-list", *options, "--stdin", stdin=revisions).splitlines()

    def parents(self, commit: str) -> set[str]:
        """The parents that a commit names, which `git log` hides at a shallow boundary."""
        header = self.text("cat-file", "commit", commit).partition("\n\n")[0]
        return set(re.findall(r"^parent (\w+)$", header, re.MULTILINE))

    def shallow_behind(self, *commits: str) -> list[str]:
        """Where the history of these commits is cut off."""
        ends = self.rev_list(commits, (), "--max-parents=0") if self.shallow else ()
        return sorted(self.shallow.intersection(ends))

    def first_parents(self, head: str) -> list[str]:
        """The commit id `head` and its first parents, down to the first commit."""
        parent_of, line = _first_parents[self.shallow], [head]
        while line[-1]:
            if line[-1] not in parent_of:
                # Ask in growing batches, since the cache may already hold the older commits.
                limit = f"-n{max(200, 4 * len(line))}"
                rows = self.rev_list(line[-1:], (), "--first-parent", "--parents", limit)
                parent_of.update((row[:40], row[41:81]) for row in rows)
            line.append(parent_of[line[-1]])
        return line[:-1]

    def diff(self, base: str, head: str, *options: str) -> str:
        """The change between two commit ids, whatever the repository's settings and attributes."""
        # An attribute such as `-diff` would turn the changed lines into "Binary files differ".
        with scratch_folder() as scratch:
            plain = self if self.alternates else self.borrowing(Path(scratch), [self])
            return plain.text("-c", "core.quotePath=false", "diff", *options, base, head, "--")

    def changes(self, base: str, head: str) -> dict[str, int]:
        """Each changed path with its added and deleted lines; a rename has its new path."""
        fields = iter(self.diff(base, head, "--numstat", "-z").split("\0")[:-1])
        changed = {}
        for row in fields:
            added, deleted, path = row.split("\t", 2)
            if not path:
                _, path = next(fields), next(fields)
            changed[path] = 0 if added == "-" else int(added) + int(deleted)
        return changed


class PathPrefixes(tuple[str, ...]):
    """The folders or files that `--path` names. With none, it is the whole repository."""

    @classmethod
    def parse(cls, prefixes: Iterable[str]) -> Self:
        paths = {PurePosixPath(prefix.strip().replace("\\", "/")) for prefix in prefixes}
        for path in paths:
            if path.is_absolute() or ".." in path.parts:
                raise NmEvalError(f"--path {path}: write it from the repository's root, as src/api")
        return cls() if PurePosixPath() in paths else cls(sorted(map(str, paths)))

    def holds(self, path: str) -> bool:
        """Whole names count: `src/api` holds `src/api/a.py`, but not `src/api2/a.py`."""
        return not self or any(f"{path}/".startswith(f"{prefix}/") for prefix in self)

    def touched_by(self, paths: Iterable[str]) -> bool:
        return not self or any(map(self.holds, paths))

    def pathspecs(self) -> list[str]:
        """The prefixes as git pathspecs, to pass after `--`."""
        return [f":(top,literal){prefix}" for prefix in self]


def git_version() -> str:
    """The version of the git on PATH. Raises NmEvalError if there is none, or it is too old."""
    return _checked_version(os.environ.get("PATH"))


@cache
def _checked_version(search_path: str | None) -> str:
    needed = "git {}.{} or newer is needed".format(*OLDEST_GIT)
    try:
        said = subprocess.run(["git", "--version"], capture_output=True, check=False).stdout
    except OSError as error:
        raise NmEvalError(f"cannot run git ({error.strerror}); {needed}") from error
    version = re.search(r"(\d+)\.(\d+)(\.\d+)*", said.decode(errors="replace"))
    if version and (int(version[1]), int(version[2])) >= OLDEST_GIT:
        return version[0]
    raise NmEvalError(f"{needed}, and this is git {version[0] if version else '?'}; upgrade it")


def lines_of(rows: Iterable[str]) -> bytes:
    """Rows as git reads them from a file or standard input."""
    return "".join(f"{row}\n" for row in rows).encode()


def _inherited() -> dict[str, str]:
    # Inside a hook, git's own variables would point us at the user's repository and index.
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}


def run_git(cwd: str | Path, args: Sequence[str], env: dict[str, str], stdin: bytes = b"") -> bytes:
    """Run git, with the user's configuration unless `env` turns that off."""
    git_version()
    command, env = ["git", "-C", str(cwd), *args], _inherited() | env
    try:
        done = subprocess.run(command, env=env, input=stdin, capture_output=True, check=False)
    except (OSError, ValueError) as error:  # the latter for a NUL in a file's name
        raise GitError(f"cannot run git: {error}") from error
    if done.returncode:
        said = "; ".join(done.stderr.decode(errors="replace").strip().splitlines()[-3:])
        raise GitError(said or f"git {args[0]} exited with {done.returncode}")
    return done.stdout
