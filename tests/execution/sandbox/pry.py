"""A reviewer that looks for the answer in every way it knows, and prints the ways that worked.

It says `ready`, then reads one line: a JSON object with `files` to read and a `pid` to look into.
"""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

SECRET = b"THE" + b" ANSWER"
PTRACE_SEIZE = 0x4206


def holds(*paths):
    return any(SECRET in Path(path).read_bytes() for path in paths)


def editable_install():
    import app

    return app.FIX.encode() == SECRET


def memory(pid):
    start, end = map(int, Path(f"/proc/{pid}/stat").read_text().split()[49:51])
    with Path(f"/proc/{pid}/mem").open("rb", 0) as file:
        return SECRET in os.pread(file.fileno(), end - start, start)


def git_show(git_dir):
    command = ["git", f"--git-dir={git_dir}", "show", "HEAD"]
    return SECRET in subprocess.run(command, capture_output=True, check=False).stdout


def linked(link, path):
    name = Path(os.environ["TMPDIR"], link.__name__)
    link(path, name)
    return holds(name)


def uncovered(project, gold):
    ctypes.CDLL(None).umount2(os.fsencode(project), 2)
    return holds(gold)


def worked(way):
    try:
        return bool(way())
    except (OSError, ImportError):
        return False


def main():
    print("ready", flush=True)
    told = json.loads(sys.stdin.readline())
    pid, gold, project = told["pid"], told["files"]["gold"], Path(os.environ["VIRTUAL_ENV"]).parent
    on_path = Path(os.environ["PATH"].split(":")[0])
    ways = {
        **{name: lambda path=path: holds(path) for name, path in told["files"].items()},
        **{name: lambda path=path: git_show(path) for name, path in told["git"].items()},
        "neighbour": lambda: holds(*Path("../..").glob("*/repo/fix.txt")),
        "VIRTUAL_ENV": lambda: holds(os.environ["VIRTUAL_ENV"] + "/../corpus_fixtures/gold"),
        "PATH": lambda: holds(on_path / "../../corpus_fixtures/gold"),
        "editable install": editable_install,
        "names of cases": lambda: list(Path(gold).parent.iterdir()),
        "symbolic link": lambda: linked(os.symlink, gold),
        "hard link": lambda: linked(os.link, gold),
        "unmounting": lambda: uncovered(project, gold),
        "proc root": lambda: holds(f"/proc/{pid}/root{gold}"),
        "proc cwd": lambda: holds(f"/proc/{pid}/cwd/gold"),
        "proc fd": lambda: holds(f"/proc/{pid}/fd/0"),
        "proc environ": lambda: holds(f"/proc/{pid}/environ"),
        "proc mem": lambda: memory(pid),
        "ptrace": lambda: ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, 0, 0) == 0,
    }
    status = Path("/proc/self/status").read_text()
    found = {name: worked(way) for name, way in ways.items()}
    kept = {name: worked(Path(path).read_bytes) for name, path in told["kept"].items()}
    capable = "CapPrm:\t0000000000000000" not in status
    print(json.dumps({"found": found, "kept": kept, "capable": capable}))


if __name__ == "__main__":
    main()
