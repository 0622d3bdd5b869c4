"""Confinement by mounts and a process namespace, which bubblewrap sets up."""

import os
import shutil
from pathlib import Path

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.replay.sandbox.rules import ROOT, SHARED_MEMORY, Rules, accelerators

_BIND = {"read": "--ro-bind", "write": "--bind"}
_NOBODY = "65534"


def launcher(rules: Rules, *, nesting: bool = False) -> list[str]:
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
