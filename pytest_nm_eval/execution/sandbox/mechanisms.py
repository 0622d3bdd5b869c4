"""Which mechanisms work on this machine. Each is tried once in a process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.text import one_line

Access = Literal["none", "read", "write"]
ROOT = Path("/")
# The one place among the devices where people keep files.
SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class Rules:
    """The nearest rule at or above a path decides. All paths are real, and `/` has a rule."""

    access: Mapping[Path, Access]
    # The symbolic links on the way to what is kept.
    links: frozenset[Path] = field(default_factory=frozenset)
    # Hidden folders in which a program must be able to list the files that are kept.
    listed: frozenset[Path] = field(default_factory=frozenset)

    def at(self, path: Path) -> Access:
        return next(self.access[each] for each in (path, *path.parents) if each in self.access)

    def changes(self) -> list[tuple[Path, Access]]:
        """The rules below `/` that differ from their surroundings, the outer ones first."""
        ordered = sorted(self.access.items())
        return [(path, access) for path, access in ordered if access != self.at(path.parent)]


def accelerators() -> list[Path]:
    """The devices of a local model. Most others are withheld, since a disk holds every file."""
    return [path for name in ("nvidia*", "dri", "kfd", "dxg") for path in Path("/dev").glob(name)]


_BIND = {"read": "--ro-bind", "write": "--bind"}
_NOBODY = "65534"


def _bubblewrap_launcher(rules: Rules, *, nesting: bool = False) -> list[str]:
    """The words to put before a command. With `nesting`, it may start bubblewrap itself."""
    program = shutil.which("bwrap")
    if program is None:
        raise NmEvalError("bwrap is not on PATH; install the package bubblewrap")
    # No --die-with-parent: that would kill the reviewer before the supervisor's grace is over.
    words = [str(Path(program).absolute()), _BIND[rules.at(ROOT)], "/", "/", "--dev", "/dev"]
    words += ["--unshare-pid", "--proc", "/proc", "--cap-drop", "ALL"]
    if nesting and os.geteuid() == 0:
        # Root needs a capability to nest. Under another number it needs none, and owns its files.
        words += ["--unshare-user", "--uid", _NOBODY, "--gid", _NOBODY]
    for device in map(str, accelerators()):
        words += ["--dev-bind-try", device, device]
    for path, access in [(SHARED_MEMORY, rules.at(SHARED_MEMORY)), *rules.changes()]:
        if access != "none":
            words += [f"{_BIND[access]}-try", str(path), str(path)]
        elif path.is_dir():
            words += ["--tmpfs", str(path)]
        elif path.is_file():
            words += ["--ro-bind", os.devnull, str(path)]
    for link in sorted(rules.links):
        if rules.at(link) == "none":
            words += ["--symlink", str(link.readlink()), str(link)]
    return [*words, "--"]


_RESTRICT = (sys.executable, "-I", "-S", str(Path(__file__).with_name("landlock_exec.py")))
# Even without capabilities, root could read a disk or have the kernel start a program.
_SYSTEM: dict[str, str] = {"/dev": "none", "/proc": "read", "/sys": "read"}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


def _landlock_launcher(rules: Rules) -> list[str]:
    """The words to put before a command."""
    devices = [*(Path("/dev", name) for name in _DEVICES), *accelerators()]
    access = _SYSTEM | {str(device): "write" for device in devices if not device.is_symlink()}
    access[str(SHARED_MEMORY)] = rules.at(SHARED_MEMORY)
    access |= {str(path): each for path, each in rules.access.items()}
    access |= {str(path): "list" for path in rules.listed if rules.at(path) == "none"}
    return [*_RESTRICT, json.dumps(access)]


# The better one comes first.
MECHANISMS = ("bubblewrap", "landlock")

_TRIAL = 'read -r word < "$1" && ! read -r word < "$2" && echo confined'
_TRIAL_SECONDS = 60


def launcher(mechanism: str, rules: Rules, *, nesting: bool = False) -> list[str]:
    """The words that confine the command after them."""
    if mechanism == "bubblewrap":
        return _bubblewrap_launcher(rules, nesting=nesting)
    return _landlock_launcher(rules)


def problem_with(mechanism: str) -> str | None:
    """Why the mechanism cannot be used here; None if it hid one file and kept another."""
    return _try(mechanism, os.environ.get("PATH"), nesting=False)


def can_nest(mechanism: str) -> bool:
    """Whether a reviewer's own bubblewrap works inside the mechanism."""
    return mechanism == "bubblewrap" and not _try(mechanism, os.environ.get("PATH"), nesting=True)


@cache
def _try(mechanism: str, _search_path: str | None, *, nesting: bool) -> str | None:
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
            done = subprocess.run(
                [*argv, "/bin/sh", "-c", _TRIAL, "sh", kept, hidden],
                input=b"",
                capture_output=True,
                cwd="/",
                timeout=_TRIAL_SECONDS,
                check=False,
            )
    except subprocess.TimeoutExpired:
        return "a trial did not end"
    except (NmEvalError, OSError) as error:
        return str(error)
    if done.stdout == b"confined\n":
        return None
    return one_line(done.stderr.decode(errors="replace"), 200) or "it hid nothing in a trial"
