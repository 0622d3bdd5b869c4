"""Confinement by Landlock, which needs no privilege, namespace or package."""

import json
import sys
from pathlib import Path

from pytest_nm_eval.replay.sandbox.rules import SHARED_MEMORY, Access, Rules, accelerators

_RESTRICT = (sys.executable, "-I", "-S", str(Path(__file__).with_name("landlock_exec.py")))
# Even without capabilities, root could read a disk or have the kernel start a program.
_SYSTEM: dict[str, Access] = {"/dev": "none", "/proc": "read", "/sys": "read"}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


def launcher(rules: Rules) -> list[str]:
    """The words to put before a command."""
    devices = [*(Path("/dev", name) for name in _DEVICES), *accelerators()]
    access = _SYSTEM | {str(device): "write" for device in devices if not device.is_symlink()}
    access[str(SHARED_MEMORY)] = rules.at(SHARED_MEMORY)
    access |= {str(path): each for path, each in rules.access.items()}
    return [*_RESTRICT, json.dumps(access)]
