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
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader, BufferedWriter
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
            request, argument = pickle.load(sys.stdin.buffer)
            if request == "remove":
                to_remove.append(argument)
            else:
                pickle.dump(_run(argument), sys.stdout.buffer)
                sys.stdout.flush()
    finally:
        for folder, marker in to_remove:
            if os.path.lexists(marker):
                shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # an interrupt may have left the folder empty
                os.rmdir(folder)  # noqa: PTH106 (importing pathlib would slow the start)


def _run(job: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Finished`, or the `error` that kept the program from starting."""
    try:
        program = subprocess.Popen(
            job["argv"],
            cwd=job["cwd"],
            env=job["env"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return {"error": str(error)}
    deadline, stdout, stderr = time.monotonic() + job["timeout"], bytearray(), bytearray()
    try:
        # A thread for each pipe, so that the program never blocks on one.
        _in_thread(_feed, program.stdin, job["stdin"])
        readers = (
            _in_thread(_read_output, program.stdout, stdout, job["limit"], job["ignored"]),
            _in_thread(_read_errors, program.stderr, stderr),
        )
        waiter = _in_thread(program.wait)
        while waiter.is_alive() and time.monotonic() < deadline and len(stdout) <= job["limit"]:
            if select.select([sys.stdin], [], [], 0)[0]:
                raise EOFError  # pytest sends nothing during a run, so its socket has closed
            waiter.join(0.05)
        is_running = program.returncode is None
    finally:
        _end_descendants(program)
    for reader in readers:
        reader.join(_GRACE_SECONDS)  # a descendant that escaped may hold the pipe open
    overflowed = len(stdout) > job["limit"]
    return {
        "returncode": program.returncode,
        "stdout": stdout.decode(errors="replace"),
        "stderr": stderr.decode(errors="replace"),
        "timed_out": is_running and not overflowed,
        "overflowed": overflowed,
    }


def _in_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _feed(pipe: BufferedWriter, text: bytes) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(text)


def _read_output(
    pipe: BufferedReader, kept: bytearray, limit: int, ignored: tuple[bytes, ...]
) -> None:
    with pipe:
        while len(kept) <= limit and (part := (pipe.readline if ignored else pipe.read1)(_MIB)):
            if not part.startswith(ignored):
                kept += part


def _read_errors(pipe: BufferedReader, end: bytearray) -> None:
    with pipe:
        while part := pipe.read1():
            end += part
            del end[:-_MIB]


def _end_descendants(program: "subprocess.Popen[bytes]") -> None:
    if _ADOPTS_ORPHANS and program.poll() is not None and not _has_children():
        return
    import psutil

    # List descendants first: unless we adopt orphans, killing a parent hides its children.
    known = set(psutil.Process().children(recursive=True))
    deadline = time.monotonic() + _GRACE_SECONDS
    ending = signal.SIGTERM
    signalled: set[psutil.Process] = set()
    while True:
        if ending == signal.SIGKILL or not signalled:
            with suppress(OSError):
                os.killpg(program.pid, ending)
        for process in known - signalled:
            with suppress(psutil.Error):
                process.send_signal(ending)
        signalled |= known
        time.sleep(0.01)
        if program.poll() is not None:
            _has_children()
        known = {process for process in known if process.is_running()}
        known.update(psutil.Process().children(recursive=True))
        # Give up on a process that survives SIGKILL, such as another user's.
        if not known or time.monotonic() > deadline + _GRACE_SECONDS:
            program.wait()
            return
        if time.monotonic() > deadline:
            ending, signalled = signal.SIGKILL, set()


def _has_children() -> bool:
    """Reap the children that have ended, and tell whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    main()
