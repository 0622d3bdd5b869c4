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

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import ISOLATION
from pytest_nm_eval.messages import NmEvalError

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
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    stdin: str = "",
    ignored_lines: Sequence[str] = (),
) -> Finished:
    """Run a program to its end or its limit. On return none of its descendants is alive.

    Output lines that start with a prefix in `ignored_lines` are dropped, and not counted.
    """
    options = {"args": list(argv), "cwd": str(cwd), "env": dict(env)}
    given, ignored = stdin.encode(errors="replace"), tuple(map(str.encode, ignored_lines))
    with _supervisor() as connection, connection.makefile("rb") as replies:
        request = ("run", options, given, timeout, limits.OUTPUT_BYTES, ignored)
        connection.sendall(pickle.dumps(request))
        reply = pickle.load(replies)
    if isinstance(reply, str):
        raise NmEvalError(f"the reviewer could not run: {reply}")
    return Finished(*reply)


def remove_at_exit(folder: Path, marker: Path) -> None:
    """Have `folder` removed at exit, even after `kill -9`, if it is empty or holds `marker`."""
    with _supervisor() as connection:
        connection.sendall(pickle.dumps(("remove", str(folder), str(marker))))


class _Supervisor:
    """A `supervisor.py` process, which starts programs and outlives this one."""

    def __init__(self) -> None:
        self.connection, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py"))],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        atexit.register(self.close)

    def close(self) -> None:
        """End the running program and its descendants, and wait until they are gone."""
        with self.connection, suppress(OSError):
            # `close` alone sends no EOF while another thread is reading the socket.
            self.connection.shutdown(socket.SHUT_RDWR)
        self.process.wait()


# Supervisors are reused, since starting Python for each review would cost more than the checkout.
_idle: list[_Supervisor] = []


@contextmanager
def _supervisor() -> Iterator[socket.socket]:
    """The connection to a supervisor that is running no program; a new one if all are busy."""
    try:
        while (supervisor := _idle.pop()).process.poll() is not None:
            pass
    except IndexError:
        supervisor = _Supervisor()
    try:
        yield supervisor.connection
    except BaseException as error:
        supervisor.close()
        if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
            raise NmEvalError("the reviewer could not run: its supervisor was killed") from error
        raise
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
