"""A helper process that starts reviewers, and ends them with all their descendants.

It has a session of its own, so it survives whatever kills pytest, and cleans up when its socket
to pytest closes. On Linux it adopts orphans, so a descendant cannot leave by `setsid` or a double
fork. Run as a script, it imports nothing of the package.
"""

import ctypes
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 2.0
_ADOPTS_ORPHANS = sys.platform == "linux"


class _SocketClosedError(Exception):
    """pytest has ended."""


def main() -> None:
    if _ADOPTS_ORPHANS:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    channel = socket.socket(fileno=sys.stdin.fileno())
    child_ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    folders = set()
    try:
        with suppress(_SocketClosedError, ConnectionError):
            while True:
                message, fds = _receive(channel)
                if "remove" in message:
                    folders.add(message["remove"])
                elif "keep" in message:
                    folders.discard(message["keep"])
                elif "argv" in message:
                    reply = _run(message, fds, channel, child_ended)
                    channel.sendall(json.dumps(reply).encode() + b"\n")
    finally:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def _receive(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    size, fds, _, _ = socket.recv_fds(channel, 4, 3)
    body = b""
    while len(body) < int.from_bytes(size):
        if not (chunk := channel.recv(int.from_bytes(size) - len(body))):
            raise _SocketClosedError
        body += chunk
    if not body:
        raise _SocketClosedError
    return json.loads(body), fds


def _run(
    job: dict[str, Any], fds: list[int], channel: socket.socket, child_ended: int
) -> dict[str, Any]:
    try:
        program = subprocess.Popen(
            job["argv"],
            cwd=job["cwd"],
            env=job["env"],
            stdin=fds[0],
            stdout=fds[1],
            stderr=fds[2],
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return {"error": str(error)}
    finally:
        for fd in fds:
            os.close(fd)
    try:
        while program.poll() is None:
            if channel.fileno() in select.select([channel.fileno(), child_ended], [], [])[0]:
                _receive(channel)  # during a run, the only message is "stop"
                break
            os.read(child_ended, 4096)
    finally:
        _end_descendants(program)
    return {"returncode": program.returncode}


def _end_descendants(program: "subprocess.Popen[bytes]") -> None:
    if _ADOPTS_ORPHANS and program.poll() is not None and not _has_children():
        return
    import psutil

    # Listed before any signal: without adoption, a parent's death hides its children.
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
        known = {p for p in known if p.is_running()} | set(
            psutil.Process().children(recursive=True)
        )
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
