"""Keeping the answer out of an agent's reach, with bubblewrap or Landlock."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal, Self

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.hidden_paths import (
    HiddenPaths,
    links_to,
    login_files,
    program_files,
    real_paths,
    state_folders,
)
from pytest_nm_eval.text import one_line

Access = Literal["none", "read", "write"]
ROOT = Path("/")
# Unlike the rest of /dev, /dev/shm is not hidden: it may hold a project or temporary files.
SHARED_MEMORY = Path("/dev/shm")

_BIND = {"read": "--ro-bind", "write": "--bind"}
_NOBODY = "65534"

_RESTRICT = (sys.executable, "-I", "-S", str(Path(__file__).with_name("landlock_exec.py")))
# Without these rules, root could read a raw disk or have the kernel run an unconfined program.
_SYSTEM: dict[str, str] = {"/dev": "none", "/proc": "read", "/sys": "read"}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")

# In order of preference.
MECHANISMS = ("bubblewrap", "landlock")

# Prints `confined` if it can read its first file and not its second.
_TRIAL = 'read -r word < "$1" && ! read -r word < "$2" && echo confined'


@dataclass(frozen=True)
class Rules:
    """The nearest rule at or above a path decides. All paths are real, and `/` has a rule."""

    access: Mapping[Path, Access]
    # The symbolic links that lead to visible paths. Those in hidden folders are recreated.
    links: frozenset[Path] = frozenset()
    # Hidden folders that must stay listable, so that Python can import visible modules in them.
    listed: frozenset[Path] = frozenset()

    def at(self, path: Path) -> Access:
        return next(self.access[each] for each in (path, *path.parents) if each in self.access)


def launcher(mechanism: str, rules: Rules, *, nesting: bool = False) -> list[str]:
    """The argv prefix that confines a command. With `nesting`, that may start bubblewrap."""
    # GPUs stay usable, for a local model. Other devices do not, since a disk holds every file.
    gpus = [path for name in ("nvidia*", "dri", "kfd", "dxg") for path in Path("/dev").glob(name)]
    if mechanism == "landlock":
        devices = [*(Path("/dev", name) for name in _DEVICES), *gpus]
        given = _SYSTEM | {str(device): "write" for device in devices if not device.is_symlink()}
        given[str(SHARED_MEMORY)] = rules.at(SHARED_MEMORY)
        given |= {str(path): access for path, access in rules.access.items()}
        given |= {str(path): "list" for path in rules.listed if rules.at(path) == "none"}
        return [*_RESTRICT, json.dumps(given)]
    program = shutil.which("bwrap")
    if program is None:
        raise NmEvalError("bwrap is not on PATH; install the package bubblewrap")
    # No --die-with-parent: a reviewer that is told to stop gets some seconds to do so.
    words = [str(Path(program).absolute()), _BIND[rules.at(ROOT)], "/", "/", "--dev", "/dev"]
    words += ["--unshare-pid", "--proc", "/proc", "--cap-drop", "ALL"]
    if nesting and os.geteuid() == 0:
        # Root needs a capability to nest bubblewrap; mapped to `nobody`, it needs none.
        words += ["--unshare-user", "--uid", _NOBODY, "--gid", _NOBODY]
    for device in map(str, gpus):
        words += ["--dev-bind-try", device, device]
    # The rules that differ from their surroundings, the outer ones first.
    changes = [(p, a) for p, a in sorted(rules.access.items()) if a != rules.at(p.parent)]
    for path, access in [(SHARED_MEMORY, rules.at(SHARED_MEMORY)), *changes]:
        if access != "none":
            words += [f"{_BIND[access]}-try", str(path), str(path)]
        elif path.is_dir():
            words += ["--tmpfs", str(path)]
        elif path.is_file():
            words += ["--ro-bind", os.devnull, str(path)]
    for link in sorted(rules.links):
        if rules.at(link) == "none":
            words += ["--symlink", str(link.readlink()), str(link)]
    # After all mounts, make hidden folders read-only, or writes to them would silently vanish.
    for path, access in changes:
        if access == "none" and path.is_dir():
            words += ["--remount-ro", str(path)]
    return [*words, "--"]


def problem_with(mechanism: str) -> str | None:
    """Why the mechanism cannot be used here; None if a trial run in it succeeded."""
    return _try(mechanism, os.environ.get("PATH"), nesting=False)


def _can_nest(mechanism: str) -> bool:
    """Whether a reviewer's own bubblewrap works inside the mechanism."""
    return mechanism == "bubblewrap" and not _try(mechanism, os.environ.get("PATH"), nesting=True)


@cache
def _try(mechanism: str, _search_path: str | None, *, nesting: bool) -> str | None:
    """Run a trial in the sandbox, once for each PATH. Returns why it failed, if it did."""
    if sys.platform != "linux":
        return "it takes Linux"
    try:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name).resolve()
            kept, hidden = folder / "kept", folder / "hidden"
            for file in (kept, hidden):
                file.write_text("word\n")
            rules = Rules({ROOT: "write", folder: "none", kept: "read"})
            argv = launcher(mechanism, rules, nesting=nesting)
            if nesting:
                argv += [argv[0], "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "--"]
            argv += ["/bin/sh", "-c", _TRIAL, "sh", str(kept), str(hidden)]
            done = subprocess.run(argv, input=b"", capture_output=True, cwd="/", timeout=60)
    except subprocess.TimeoutExpired:
        return "a trial did not end"
    except (NmEvalError, OSError) as error:
        return str(error)
    if done.stdout == b"confined\n":
        return None
    return one_line(done.stderr.decode(errors="replace"), 200) or "it hid nothing in a trial"


@dataclass(frozen=True, kw_only=True)
class SandboxNeeds:
    """What an agent asks of a sandbox."""

    # The folders that the agent writes to, such as `$HOME/.codex`. They are made beforehand.
    state: Sequence[str] = ()
    # The files and folders that the agent's command line names for output.
    outputs: Sequence[Path] = ()
    # Whether the agent confines the commands that it runs with its own bubblewrap.
    own_sandbox: bool = False
    # Whether sandbox mode `auto` skips the agent, since it reads only what it is given.
    only_if_required: bool = False


def best_mechanism() -> str | None:
    return next((name for name in MECHANISMS if problem_with(name) is None), None)


def why_no_sandbox() -> str:
    reasons = "; ".join(f"{name}: {problem_with(name)}" for name in MECHANISMS)
    return f"no sandbox works here ({reasons})"


@dataclass
class Sandbox:
    """Confines the programs of one candidate. `inputs` are its declared files and folders."""

    mechanism: str
    hidden: HiddenPaths
    needs: SandboxNeeds = field(default_factory=SandboxNeeds)
    inputs: Sequence[Path] = ()
    # What confined the review: `none` until a program has been started here.
    used: str = field(default="none", init=False)
    _last_rules: Rules | None = field(default=None, init=False)

    @property
    def replaces_own_sandbox(self) -> bool:
        """Whether the agent must turn its own sandbox off. Ours then makes the disk read-only."""
        return self.needs.own_sandbox and not _can_nest(self.mechanism)

    def for_review(self, root: Path) -> Self:
        """A sandbox for one review, in a run that makes its worktrees in `root`."""
        # Under xdist, hide the parent folder, which also holds the other workers' worktrees.
        shared = root.parent if root.name.startswith("popen-gw") else root
        trees = self.hidden.trees | real_paths([shared])
        return replace(self, hidden=replace(self.hidden, trees=trees))

    def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], *, worktree: Path, scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        """The command and the environment that run `argv` confined."""
        temporary = scratch / "tmp"
        temporary.mkdir(exist_ok=True)
        rules = self._last_rules = self.rules(argv, env, worktree, scratch)
        nesting = self.needs.own_sandbox and not self.replaces_own_sandbox
        words = launcher(self.mechanism, rules, nesting=nesting)
        self.used = self.mechanism
        return [*words, *argv], {**env, "TMPDIR": str(temporary)}

    def can_reveal(self, path: Path) -> bool:
        """Whether the path was hidden from the last program, and would not be if declared."""
        real = path.resolve()
        if self._last_rules is None or self._last_rules.at(real) != "none":
            return False
        answers = self.hidden.answers
        return not any(real.is_relative_to(a) or a.is_relative_to(real) for a in answers)

    def rules(
        self, argv: Sequence[str], env: Mapping[str, str], worktree: Path, scratch: Path
    ) -> Rules:
        """Hide the hidden paths, then expose the worktree and the files that the agent needs."""
        hidden = self.hidden
        # A run whose store fails saves its reviews in the temporary folder, so hide those too.
        answers = hidden.answers | real_paths(Path(tempfile.gettempdir()).glob("unsaved-*.jsonl"))
        usual: Access = "read" if self.replaces_own_sandbox else "write"
        access: dict[Path, Access] = {ROOT: usual, **dict.fromkeys(hidden.exempt, usual)}
        access |= dict.fromkeys(hidden.trees | answers, "none")
        before = Rules(dict(access))
        kept: list[Path] = []

        def keep(paths: Iterable[Path], level: Access) -> None:
            for path in filter(os.path.exists, paths):
                real = path.resolve()
                if answers.isdisjoint((real, *real.parents)):
                    kept.append(path)
                    holds_answers = level == "read" and any(real in a.parents for a in answers)
                    if before.at(real) not in (level, "write") or holds_answers:
                        access[real] = level

        keep(program_files(argv, env), "read")
        for path in self.inputs:
            keep([path, *filter(os.path.islink, path.rglob("*"))], "read")
        keep(login_files(env, hidden.trees), usual)
        keep(state_folders(self.needs.state, env), "write")
        for output in self.needs.outputs:
            real = output.resolve()
            if before.at(real) == "none" and answers.isdisjoint((real, *real.parents)):
                with suppress(OSError):  # only an existing file can be made writable
                    real.touch(exist_ok=False)
        keep((path for path in self.needs.outputs if path.resolve() not in hidden.trees), "write")
        access |= {worktree.resolve(): usual, scratch.resolve(): "write"}
        # Python finds a module by listing the folders on its path.
        inputs = map(Path.resolve, self.inputs)
        modules = [path for path in inputs if path.suffix == ".py" or any(path.glob("*.py"))]
        listed = hidden.trees & {folder for module in modules for folder in module.parents}
        return Rules(access, links_to([*kept, worktree, scratch]), listed)
