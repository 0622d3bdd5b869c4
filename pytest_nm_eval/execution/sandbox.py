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
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, Self

from pytest_nm_eval.execution import hidden_paths
from pytest_nm_eval.execution.hidden_paths import HiddenPaths, links_to, real_paths
from pytest_nm_eval.messages import NmEvalError, one_line

Access = Literal["none", "read", "write"]
ROOT = Path("/")
# In order of preference.
MECHANISMS = ("bubblewrap", "landlock")

# Unlike the rest of /dev, /dev/shm is not hidden: it may hold a project or temporary files.
_SHARED_MEMORY = Path("/dev/shm")
# GPUs stay usable, for a local model. Other hardware does not, since a disk holds every file.
_GPUS = [path for name in ("nvidia*", "dri", "kfd", "dxg") for path in Path("/dev").glob(name)]
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
_BIND = {"read": "--ro-bind", "write": "--bind"}
_RESTRICT = (sys.executable, "-I", "-S", str(Path(__file__).with_name("landlock_exec.py")))
# Prints `confined` if it can read its first file and not its second.
_TRIAL = 'read -r word < "$1" && ! read -r word < "$2" && echo confined'


@dataclass(frozen=True)
class Rules:
    """The nearest rule at or above a path decides. All paths are real, and `/` has a rule."""

    access: dict[Path, Access]
    # The symbolic links that lead to visible paths. Those in hidden folders are recreated.
    links: frozenset[Path] = frozenset()
    # Hidden folders that must stay listable, so that Python can import visible modules in them.
    listed: frozenset[Path] = frozenset()

    def at(self, path: Path) -> Access:
        return self.access.get(path) or self.at(path.parent)


def launcher(mechanism: str, rules: Rules, *, nesting: bool = False) -> list[str]:
    """The argv prefix that confines a command. With `nesting`, that may start bubblewrap."""
    shared_memory = {_SHARED_MEMORY: rules.at(_SHARED_MEMORY)}
    if mechanism == "landlock":
        # Without these, root could read a raw disk or have the kernel run an unconfined program.
        given = {"/dev": "none", "/proc": "read", "/sys": "read"}
        devices = [*(Path("/dev", name) for name in _DEVICES), *_GPUS]
        given |= {str(device): "write" for device in devices if not device.is_symlink()}
        given |= {str(path): access for path, access in (shared_memory | rules.access).items()}
        given |= {str(path): "list" for path in rules.listed if rules.at(path) == "none"}
        return [*_RESTRICT, json.dumps(given)]
    if (program := shutil.which("bwrap")) is None:
        raise NmEvalError("bwrap is not on PATH; install the package bubblewrap")
    # No --die-with-parent: a reviewer that is told to stop gets some seconds to do so.
    words = [Path(program).absolute(), _BIND[rules.at(ROOT)], "/", "/", "--dev", "/dev"]
    words += ["--unshare-pid", "--proc", "/proc", "--cap-drop", "ALL"]
    if nesting and os.geteuid() == 0:
        # Root needs a capability to nest bubblewrap; mapped to `nobody`, it needs none.
        words += ["--unshare-user", "--uid", "65534", "--gid", "65534"]
    for device in _GPUS:
        words += ["--dev-bind-try", device, device]
    # Hidden folders become read-only after all mounts, or writes to them would silently vanish.
    last: list[object] = []
    # The rules that differ from their surroundings, the outer ones first.
    changes = {p: a for p, a in sorted(rules.access.items()) if a != rules.at(p.parent)}
    for path, access in (shared_memory | changes).items():
        if access != "none":
            words += [f"{_BIND[access]}-try", path, path]
        elif path.is_dir():
            words += ["--tmpfs", path]
            last += ["--remount-ro", path]
        elif path.is_file():
            words += ["--ro-bind", os.devnull, path]
    for link in rules.links:
        if rules.at(link) == "none":
            words += ["--symlink", link.readlink(), link]
    return [*map(str, words + last), "--"]


def problem_with(mechanism: str) -> str | None:
    """Why the mechanism cannot be used here; None if a trial run in it succeeded."""
    return _try(mechanism, os.environ.get("PATH"), nesting=False)


def best_mechanism() -> str | None:
    return next((name for name in MECHANISMS if problem_with(name) is None), None)


def why_no_sandbox() -> str:
    reasons = "; ".join(f"{name}: {problem_with(name)}" for name in MECHANISMS)
    return f"no sandbox works here ({reasons})"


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
            kept, hidden = Path(name, "kept").resolve(), Path(name, "hidden").resolve()
            for file in (kept, hidden):
                file.write_text("word\n")
            rules = Rules({ROOT: "write", kept.parent: "none", kept: "read"})
            argv = launcher(mechanism, rules, nesting=nesting)
            if nesting:
                argv += [argv[0], "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "--"]
            argv += ["/bin/sh", "-c", _TRIAL, "sh", str(kept), str(hidden)]
            done = subprocess.run(argv, input=b"", capture_output=True, cwd="/", timeout=60)
    except subprocess.TimeoutExpired:
        return "a trial did not end"
    except (NmEvalError, OSError) as error:
        return str(error)
    said = one_line(done.stderr.decode(errors="replace"), 200)
    return None if done.stdout == b"confined\n" else said or "it hid nothing in a trial"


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


@dataclass
class Sandbox:
    """Confines the programs of one candidate. `inputs` are its declared files and folders."""

    mechanism: str
    hidden: HiddenPaths
    needs: SandboxNeeds = field(default_factory=SandboxNeeds)
    inputs: Sequence[Path] = ()
    # The last result of `program_rules`, which all of the candidate's reviews share.
    _cache: dict[object, Rules] = field(default_factory=dict)
    # The rules of the last program that was started here; None until one is.
    applied: Rules | None = field(default=None, init=False)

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
        self, argv: Sequence[str], env: Mapping[str, str], worktree: Path, scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        """The command and the environment that run `argv` confined."""
        outputs = [path for path in self.needs.outputs if path.resolve() not in self.hidden.trees]
        for path in filter(self._can_expose, map(Path.resolve, outputs)):
            with suppress(OSError):  # only an existing file can be made writable
                path.touch(exist_ok=False)
        written = [*hidden_paths.state_folders(self.needs.state, env), *outputs]
        rules = self._exposing(self.program_rules(argv, env), written, "write")
        access: dict[Path, Access] = dict.fromkeys(hidden_paths.unsaved_ledgers(), "none")
        access |= {worktree.resolve(): rules.at(ROOT), scratch.resolve(): "write"}
        links = rules.links | links_to([worktree, scratch])
        self.applied = Rules(rules.access | access, links, rules.listed)
        nesting = self.needs.own_sandbox and not self.replaces_own_sandbox
        words = launcher(self.mechanism, self.applied, nesting=nesting)
        (scratch / "tmp").mkdir(exist_ok=True)
        return [*words, *argv], {**env, "TMPDIR": str(scratch / "tmp")}

    def program_rules(self, argv: Sequence[str], env: Mapping[str, str]) -> Rules:
        """Hide the hidden paths, except for the program, its inputs and the user's logins."""
        key = (self.hidden, *argv, *map(env.get, ("PATH", *hidden_paths.LOGIN_VARIABLES)))
        if rules := self._cache.get(key):
            return rules
        links = [each for path in self.inputs for each in path.rglob("*") if each.is_symlink()]
        read = [*hidden_paths.program_files(argv, env), *self.inputs, *links]
        rules = self._exposing(self._all_hidden, read, "read")
        logins = hidden_paths.login_files(env, self.hidden.trees)
        rules = self._exposing(rules, logins, rules.at(ROOT))
        inputs = map(Path.resolve, self.inputs)
        modules = [path for path in inputs if path.suffix == ".py" or any(path.glob("*.py"))]
        listed = self.hidden.trees & {folder for module in modules for folder in module.parents}
        self._cache.clear()
        return self._cache.setdefault(key, replace(rules, listed=listed))

    def can_reveal(self, path: Path) -> bool:
        """Whether a real path was hidden from the last program, and would not be if declared."""
        was_hidden = self.applied is not None and self.applied.at(path) == "none"
        return was_hidden and self._can_expose(path) and not self.hidden.holds_answer(path)

    @cached_property
    def _all_hidden(self) -> Rules:
        usual: Access = "read" if self.replaces_own_sandbox else "write"
        access: dict[Path, Access] = dict.fromkeys([ROOT, *self.hidden.exempt], usual)
        return Rules(access | dict.fromkeys(self.hidden.trees | self.hidden.answers, "none"))

    def _can_expose(self, path: Path) -> bool:
        return self._all_hidden.at(path) == "none" and not self.hidden.is_answer(path)

    def _exposing(self, rules: Rules, paths: Iterable[Path], level: Access) -> Rules:
        """The rules with that access to those of the paths that exist and are no answers."""
        access, kept = dict(rules.access), []
        for path in filter(os.path.exists, paths):
            if not self.hidden.is_answer(real := path.resolve()):
                kept.append(path)
                # Landlock lets a folder around a hidden path be listed only if it is read-only.
                needs_rule = level == "read" and self.hidden.holds_answer(real)
                if needs_rule or self._all_hidden.at(real) not in (level, "write"):
                    access[real] = level
        return Rules(access, rules.links | links_to(kept), rules.listed)
