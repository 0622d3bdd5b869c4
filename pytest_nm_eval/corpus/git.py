"""Running git so that the user's configuration, hooks and remotes play no part."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Self

from pytest_nm_eval.errors import NmEvalError

ISOLATION = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
}
# A partial clone would otherwise fetch the objects that it lacks.
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
_FIRST_LOOK = 200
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


class GitError(NmEvalError):
    """git refused, and this is what it said."""


@dataclass(frozen=True)
class Git:
    """One repository. `env` adds variables such as `GIT_WORK_TREE`."""

    git_dir: Path
    env: Mapping[str, str] = field(default_factory=dict)
    _firsts: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def discover(cls, path: Path) -> Self:
        """The repository, bare or not, that holds `path`."""
        if (path / "HEAD").is_file() and (path / "objects").is_dir():
            return cls(path.resolve())
        try:
            # Not isolated: the user's `safe.directory` decides whether to trust the repository.
            found = _run(["-C", str(path), "rev-parse", "--absolute-git-dir"], _ambient())
        except GitError as error:
            raise GitError(f"{path} is not a git repository that can be read: {error}") from error
        return cls(Path(os.fsdecode(found.rstrip(b"\n"))))

    @classmethod
    def create(cls, git_dir: Path, *, bare: bool = True) -> Self:
        """A new empty repository, made without a process and without anyone's templates."""
        for folder in ("objects/pack", "refs"):
            (git_dir / folder).mkdir(parents=True, exist_ok=True)
        (git_dir / "config").write_text(_CONFIG.format(bare=str(bare).lower()))
        (git_dir / "HEAD").write_text("ref: refs/heads/main\n")
        return cls(git_dir.absolute())

    @property
    def objects(self) -> Path:
        return Path(self.env.get("GIT_OBJECT_DIRECTORY", self.git_dir / "objects"))

    def using(self, **env: object) -> Self:
        """The same repository with further environment variables."""
        return type(self)(self.git_dir, {**self.env, **{k: str(v) for k, v in env.items()}})

    def environment(self) -> dict[str, str]:
        """All variables of a git process in this repository."""
        own = {"LC_ALL": "C", **self.env, "GIT_DIR": str(self.git_dir)}
        return {**_ambient(), **ISOLATION, **_OFFLINE, **own}

    def run(
        self, *args: str, stdin: bytes | IO[bytes] = b"", stdout: IO[bytes] | None = None
    ) -> bytes:
        """What the command prints, unless `stdout` takes it. Raises GitError if it fails."""
        env = self.environment()
        return _run(list(args), env, env.get("GIT_WORK_TREE", self.git_dir), stdin, stdout)

    def text(self, *args: str, stdin: bytes = b"") -> str:
        """What the command prints, as text without its last line end."""
        return self.run(*args, stdin=stdin).decode(errors="replace").removesuffix("\n")

    def commit(self, revision: str) -> str | None:
        """The full id of a commit, or None if the repository lacks it."""
        try:
            return self.text("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError:
            return None

    def merge_base(self, first: str, second: str) -> str | None:
        """The commit where two histories part, or None if they share none."""
        try:
            return self.text("merge-base", "--end-of-options", first, second)
        except GitError:
            return None

    def first_commit(self, head: str) -> str:
        """Where the first parents of `head` end. Later calls walk only what is new to them."""
        for limit in (_FIRST_LOOK, -1):
            line = self.text("rev-list", "--first-parent", f"-n{limit}", head, "--").split()
            first = next((self._firsts[c] for c in line if c in self._firsts), None)
            if first or len(line) != limit:
                break
        self._firsts.update(dict.fromkeys(line, first or line[-1]))
        return self._firsts[head]

    def diff(self, base: str, head: str, *options: str) -> str:
        """A change as `git diff` prints it, with no diff driver of the repository's."""
        plain = ("--no-ext-diff", "--no-textconv", "--no-color")
        return self.text("-c", "core.quotePath=false", "diff", *plain, *options, base, head, "--")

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


def _ambient() -> dict[str, str]:
    # Inside a hook, git's own variables would point us at the user's repository and index.
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}


def _run(
    args: list[str],
    env: Mapping[str, str],
    cwd: str | Path | None = None,
    stdin: bytes | IO[bytes] = b"",
    stdout: IO[bytes] | None = None,
) -> bytes:
    try:
        done = subprocess.run(
            ["git", *args],
            env=env,
            cwd=cwd,
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            check=False,
        )
    except OSError as error:
        raise GitError(f"cannot run git: {error}") from error
    if done.returncode:
        said = "; ".join(done.stderr.decode(errors="replace").strip().splitlines()[-3:])
        raise GitError(said or f"git {args[0]} exited with {done.returncode}")
    return done.stdout or b""
