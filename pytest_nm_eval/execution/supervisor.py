"""A helper process that starts reviewers, and ends them with all their descendants.

It has a session of its own, so it survives whatever kills pytest, and cleans up when its socket
to pytest closes. On Linux it adopts orphans, so a descendant cannot leave by `setsid` or a double
fork. Requests and replies are pickles on standard input and output, which are both that socket.
Run as a script, it imports nothing of the package.
"""

import ctypes
import os
import pickle
import select
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader, BufferedWriter
from subprocess import PIPE, Popen
from threading import Thread
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 2.0
_ADOPTS_ORPHANS = sys.platform == "linux"
_MIB = 1 << 20


def main() -> None:
    if _ADOPTS_ORPHANS:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    to_remove = []
    try:
        while True:  # until the socket closes, which raises EOFError
            request, *arguments = pickle.load(sys.stdin.buffer)
            if request == "remove":
                to_remove.append(arguments)
            else:
                pickle.dump(_run(*arguments), sys.stdout.buffer)
                sys.stdout.flush()
    finally:
        for folder, marker in to_remove:
            if os.path.lexists(marker):
                shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # an interrupt may have left the folder empty
                os.rmdir(folder)  # noqa: PTH106 (importing pathlib would slow the start)


def _run(
    options: dict[str, Any], stdin: bytes, timeout: float, limit: int, ignored: tuple[bytes, ...]
) -> tuple[int, str, str, bool, bool] | str:
    """The fields of a `Finished`, or the error that kept the program from starting."""
    try:
        program = Popen(**options, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True)
    except (OSError, ValueError) as error:
        return str(error)
    deadline, stdout, stderr = time.monotonic() + timeout, bytearray(), bytearray()

    def feed(pipe: BufferedWriter) -> None:
        with suppress(BrokenPipeError), pipe:
            pipe.write(stdin)

    def read_output(pipe: BufferedReader) -> None:
        read = pipe.readline if ignored else pipe.read1
        with pipe:
            while len(stdout) <= limit and (part := read(_MIB)):
                stdout.extend(b"" if part.startswith(ignored) else part)

    def read_errors(pipe: BufferedReader) -> None:
        with pipe:
            while part := pipe.read1():
                stderr.extend(part)
                del stderr[:-_MIB]

    try:
        # A thread for each pipe, so that the program never blocks on one.
        _in_thread(feed, program.stdin)
        readers = _in_thread(read_output, program.stdout), _in_thread(read_errors, program.stderr)
        waiter = _in_thread(program.wait)
        while waiter.is_alive() and time.monotonic() < deadline and len(stdout) <= limit:
            if select.select([sys.stdin], [], [], 0)[0]:
                raise EOFError  # pytest sends nothing during a run, so its socket has closed
            waiter.join(0.05)
        was_running = program.returncode is None
    finally:
        if not (_ADOPTS_ORPHANS and program.poll() is not None and _children_end_soon()):
            _end_descendants(program)
    for reader in readers:
        reader.join(_GRACE_SECONDS)  # a descendant that escaped may hold the pipe open
    overflowed = len(stdout) > limit
    output, errors = stdout.decode(errors="replace"), stderr.decode(errors="replace")
    return program.wait(), output, errors, was_running and not overflowed, overflowed


def _in_thread(function: Callable[..., object], *arguments: object) -> Thread:
    thread = Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _children_end_soon() -> bool:
    """Reap the children that end within about 10 ms, and tell whether that was all of them.

    bubblewrap exits just before its own child does. Waiting costs less than listing all processes.
    """
    with suppress(ChildProcessError):
        for _ in range(40):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(0.0002)
        return False
    return True


def _end_descendants(program: Popen[bytes]) -> None:
    """Ask them to end, then kill them. Give up on one that survives, such as another user's."""
    import psutil

    # List descendants first: unless we adopt orphans, killing a parent hides its children.
    alive = set(psutil.Process().children(recursive=True))
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(OSError):
            os.killpg(program.pid, ending)
        deadline, signalled = time.monotonic() + _GRACE_SECONDS, set[psutil.Process]()
        while alive and time.monotonic() < deadline:
            for process in alive - signalled:
                with suppress(psutil.Error):
                    process.send_signal(ending)
            signalled |= alive
            time.sleep(0.01)
            if program.poll() is not None:
                _children_end_soon()
            alive = {process for process in alive if process.is_running()}
            alive.update(psutil.Process().children(recursive=True))
        if not alive:
            return


if __name__ == "__main__":
    main()
