"""Running an untrusted program under limits of time and output, leaving nothing alive."""

import atexit
import json
import os
import re
import selectors
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import ISOLATION
from pytest_nm_eval.errors import NmEvalError

_STDERR_BYTES_KEPT = limits.MIB
_CHUNK_BYTES = 1 << 16

# Variables that name the case, or would point the reviewer's git at the user's project.
_WITHHELD = re.compile(r"_?PYTEST_.*|NM_EVAL_.*|NM_HOME|GIT_.*|COV_CORE_.*|MAKEFLAGS|OLDPWD|_")
_NEEDED = ("PATH", "HOME")


@dataclass(frozen=True)
class Finished:
    """How a program ended. A negative `returncode` is death by that signal."""

    returncode: int
    stdout: str
    # Only its end, if it was long.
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
    job = {"argv": list(argv), "cwd": str(cwd), "env": dict(env)}
    with _idle_supervisor() as supervisor:
        try:
            return supervisor.run(job, stdin.encode(errors="replace"), timeout, ignored_lines)
        except NmEvalError:
            raise
        except BaseException:
            supervisor.close()
            raise


@contextmanager
def removed_if_killed(folder: Path) -> Iterator[None]:
    """Have a folder removed when this process ends, even by `kill -9`, unless the block finishes.

    That also holds after an exception, since Ctrl-C may have interrupted the block's own clean-up.
    """
    with _idle_supervisor() as supervisor:
        supervisor.send({"remove": str(folder)})
    yield
    # Another thread may be using that supervisor. Only a folder that stays is worth the wait.
    if supervisor.busy.acquire(blocking=folder.exists()):
        try:
            with suppress(OSError):  # after an interrupt, the socket is already closed
                supervisor.send({"keep": str(folder)})
        finally:
            supervisor.busy.release()


class _Supervisor:
    """The connection to a `supervisor.py` process, which starts programs and outlives this one."""

    def __init__(self) -> None:
        self.busy = threading.Lock()
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py"))],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        self._replies = self._socket.makefile("rb")
        atexit.register(self.close)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: Mapping[str, Any], fds: Sequence[int] = ()) -> None:
        body = json.dumps(message).encode()
        socket.send_fds(self._socket, [len(body).to_bytes(4)], fds)
        self._socket.sendall(body)

    def close(self) -> None:
        """End the running program and its descendants, and wait until they are gone."""
        self._replies.close()
        self._socket.close()
        self._process.wait()

    def run(
        self, job: Mapping[str, Any], stdin: bytes, timeout: float, ignored_lines: Sequence[str]
    ) -> Finished:
        with ExitStack() as stack:
            (in_read, in_write), (out_read, out_write), (err_read, err_write) = (
                _pipe(stack) for _ in range(3)
            )
            self.send(job, [in_read.fileno(), out_write.fileno(), err_write.fileno()])
            for theirs in (in_read, out_write, err_write):
                theirs.close()
            return self._exchange(
                _Streams(stdin, in_write, out_read, err_read, ignored_lines), timeout
            )

    def _exchange(self, streams: "_Streams", timeout: float) -> Finished:
        deadline: float | None = time.monotonic() + timeout
        timed_out = False
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            streams.register(selector)
            while True:
                wait = None if deadline is None else min(3600, deadline - time.monotonic())
                ready = [key.fileobj for key, _ in selector.select(wait)]
                if self._socket in ready:
                    break
                streams.move(selector, ready)
                if deadline is not None and (streams.overflowed or time.monotonic() >= deadline):
                    timed_out, deadline = not streams.overflowed, None
                    self.send({"stop": True})
            selector.unregister(self._socket)
            streams.drain(selector)
        reply = json.loads(self._replies.readline() or '{"error": "its supervisor was killed"}')
        if "error" in reply:
            raise NmEvalError(f"the reviewer could not run: {reply['error']}")
        return Finished(
            reply["returncode"],
            streams.stdout.decode(errors="replace"),
            streams.stderr.decode(errors="replace"),
            timed_out,
            streams.overflowed,
        )


class _Streams:
    """A program's three pipes, served so that it never blocks on one."""

    def __init__(
        self,
        text: bytes,
        stdin: IO[bytes],
        stdout: IO[bytes],
        stderr: IO[bytes],
        ignored_lines: Sequence[str],
    ) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.overflowed = False
        self._unsent = memoryview(text)
        self._ignored_lines = tuple(start.encode() for start in ignored_lines)
        self._filtered_up_to = 0
        self._stdin, self._stdout, self._stderr = stdin, stdout, stderr
        os.set_blocking(stdin.fileno(), False)

    def register(self, selector: selectors.BaseSelector) -> None:
        selector.register(self._stdin, selectors.EVENT_WRITE)
        selector.register(self._stdout, selectors.EVENT_READ)
        selector.register(self._stderr, selectors.EVENT_READ)

    def move(self, selector: selectors.BaseSelector, ready: Sequence[Any]) -> None:
        for pipe in ready:
            if not (self._feed() if pipe is self._stdin else self._collect(pipe)):
                selector.unregister(pipe)
                pipe.close()

    def drain(self, selector: selectors.BaseSelector) -> None:
        """Take what is still in the pipes, without waiting for a descendant that escaped."""
        self._unsent = memoryview(b"")
        while not self.overflowed and (events := selector.select(0)):
            self.move(selector, [key.fileobj for key, _ in events])

    def _feed(self) -> bool:
        try:
            self._unsent = self._unsent[os.write(self._stdin.fileno(), self._unsent) :]
        except BrokenPipeError:
            return False
        return len(self._unsent) > 0

    def _collect(self, pipe: IO[bytes]) -> bool:
        chunk = os.read(pipe.fileno(), _CHUNK_BYTES)
        if pipe is self._stderr:
            self.stderr += chunk
            del self.stderr[:-_STDERR_BYTES_KEPT]
        elif len(self.stdout) + len(chunk) > limits.OUTPUT_BYTES:
            self.overflowed = True
        elif not self.overflowed:
            self.stdout += chunk
            if self._ignored_lines and b"\n" in chunk:
                self._drop_ignored_lines()
        return bool(chunk)

    def _drop_ignored_lines(self) -> None:
        *lines, unfinished = self.stdout[self._filtered_up_to :].split(b"\n")
        kept = [line for line in lines if not line.startswith(self._ignored_lines)]
        self.stdout[self._filtered_up_to :] = b"\n".join([*kept, unfinished])
        self._filtered_up_to = len(self.stdout) - len(unfinished)


def _pipe(stack: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    read, write = os.pipe()
    return (
        stack.enter_context(os.fdopen(read, "rb", 0)),
        stack.enter_context(os.fdopen(write, "wb", 0)),
    )


# Supervisors are reused, since starting Python for each review would cost more than the checkout.
_supervisors: list[_Supervisor] = []
_choosing = threading.Lock()


@contextmanager
def _idle_supervisor() -> Iterator[_Supervisor]:
    """A supervisor that is running no program; a new one if all are busy."""
    with _choosing:
        _supervisors[:] = [each for each in _supervisors if each.alive]
        supervisor = next((each for each in _supervisors if not each.busy.locked()), None)
        if supervisor is None:
            _supervisors.append(supervisor := _Supervisor())
        supervisor.busy.acquire()
    try:
        yield supervisor
    finally:
        supervisor.busy.release()


def reviewer_environment(hidden: Iterable[Path] = ()) -> dict[str, str]:
    """The variables to hand on. One that names a `hidden` corpus or store is left out."""
    spellings = {str(path) for folder in hidden for path in (folder, folder.resolve())}
    pointers = [re.compile(rf"{re.escape(path)}(/pools|/?(?![\w./-]))") for path in spellings]
    # A relative path to a case, or an item's id.
    pointers += [re.compile(rf"{re.escape(Path(path).name)}(/cases|::)") for path in spellings]
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _NEEDED
        or not (_WITHHELD.fullmatch(name) or any(pointer.search(value) for pointer in pointers))
    }
    return kept | ISOLATION
