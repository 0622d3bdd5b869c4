"""Which mechanisms work on this machine. Each is tried once in a process."""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.replay.sandbox import bubblewrap, landlock
from pytest_nm_eval.replay.sandbox.rules import ROOT, Rules
from pytest_nm_eval.text import one_line

# The better one comes first.
MECHANISMS = ("bubblewrap", "landlock")

_TRIAL = 'read -r word < "$1" && ! read -r word < "$2" && echo confined'
_TRIAL_SECONDS = 60


def launcher(mechanism: str, rules: Rules, *, nesting: bool = False) -> list[str]:
    """The words that confine the command after them."""
    if mechanism == "bubblewrap":
        return bubblewrap.launcher(rules, nesting=nesting)
    return landlock.launcher(rules)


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
