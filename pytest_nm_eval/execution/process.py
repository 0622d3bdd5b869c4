"""Running an untrusted program under limits of time and output, leaving nothing alive."""

import atexit
import os
import pickle
import re
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import ISOLATION
from pytest_nm_eval.errors import NmEvalError

# Variables that name the case, or would point the reviewer's git at the user's project.
_WITHHELD = re.compile(r"_?PYTEST_.*|NM_EVAL_.*|NM_HOME|GIT_.*|COV_CORE_.*|MAKEFLAGS|OLDPWD|_")
_NEEDED = ("PATH", "HOME")


@dataclass(frozen=True)
class Finished:
    """How a program ended. A negative `returncode` is death by that signal."""

    returncode: int
    stdout: str
    # Only the last MiB of standard error.
    stderr: str
    timed_out: bool = False
    overflowed: bool = False

    @property
    def output(self) -> str:
        return "\n".join(filter(None, (self.stdout.strip(), self.stderr.strip())))

    @property
    def stopped(self) -> str | None:
        """Why we ended the program, if we did."""
        if self.overflowed:
            return f"its output passed the limit of {limits.OUTPUT_BYTES // limits.MIB} MiB"
        return "it timed out" if self.timed_out else None


def run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: str = "",
    timeout: float,
    ignored_lines: Sequence[str] = (),
) -> Finished:
    """Run a program to its end or its limit. On return none of its descendants is alive.

    Output lines that start with a prefix in `ignored_lines` are dropped, and not counted.
    """
    job = {
        "argv": list(argv),
        "cwd": str(cwd),
        "env": dict(env),
        "stdin": stdin.encode(errors="replace"),
        "timeout": timeout,
        "limit": limits.OUTPUT_BYTES,
        "ignored": tuple(start.encode() for start in ignored_lines),
    }
    with _idle_supervisor() as supervisor:
        reply = supervisor.run(job)
    if "error" in reply:
        raise NmEvalError(f"the reviewer could not run: {reply['error']}")
    return Finished(**reply)


def remove_at_exit(folder: Path, marker: Path) -> None:
    """Have `folder` removed at exit, even after `kill -9`, if it is empty or holds `marker`."""
    with _idle_supervisor() as supervisor:
        supervisor.send("remove", (str(folder), str(marker)))


class _Supervisor:
    """The connection to a `supervisor.py` process, which starts programs and outlives this one."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py"))],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        atexit.register(self.close)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: str, argument: object) -> None:
        self._socket.sendall(pickle.dumps((request, argument)))

    def run(self, job: Mapping[str, Any]) -> dict[str, Any]:
        try:
            self.send("run", job)
            with self._socket.makefile("rb") as replies:
                return dict(pickle.load(replies))
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            return {"error": "its supervisor was killed"}
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the running program and its descendants, and wait until they are gone."""
        with self._socket, suppress(OSError):
            # `close` alone sends no EOF while another thread is reading the socket.
            self._socket.shutdown(socket.SHUT_RDWR)
        self._process.wait()


# Supervisors are reused, since starting Python for each review would cost more than the checkout.
_idle: list[_Supervisor] = []


@contextmanager
def _idle_supervisor() -> Iterator[_Supervisor]:
    """A supervisor that is running no program; a new one if all are busy."""
    try:
        while not (supervisor := _idle.pop()).alive:
            pass
    except IndexError:
        supervisor = _Supervisor()
    try:
        yield supervisor
    finally:
        _idle.append(supervisor)


def reviewer_environment(hidden: Iterable[Path] = ()) -> dict[str, str]:
    """The variables to hand on. One that names a `hidden` corpus or store is left out."""
    spellings = {str(path) for folder in hidden for path in (folder, folder.resolve())}
    pointers = [re.compile(rf"{re.escape(path)}(/pools|/?(?![\w./-]))") for path in spellings]
    # Also match a relative path to a case, and a pytest item's id.
    pointers += [re.compile(rf"{re.escape(Path(path).name)}(/cases|::)") for path in spellings]
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _NEEDED
        or not (_WITHHELD.fullmatch(name) or any(pointer.search(value) for pointer in pointers))
    }
    return kept | ISOLATION
