"""Restrict this process with Landlock, then become a program: `landlock_exec.py RULES ARGV...`.

RULES is a JSON object of paths and `none`, `list`, `read` or `write`; the nearest rule decides.
Landlock can only allow, so a folder is hidden by allowing its present siblings at each level. What
appears beside them later is hidden too. Run as a script, it imports nothing of the package.
"""

import ctypes
import json
import os
import signal
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_RIGHTS = {"none": 0, "list": _READ_FOLDER, "read": _READ, "write": (1 << 15) - 1}
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def main() -> None:
    rules, *argv = sys.argv[1:]
    try:
        # Read the original environment, since Python may add a locale variable to `os.environ`.
        given = Path("/proc/self/environ").read_bytes().split(b"\0")[:-1]
        _restrict({Path(path): _RIGHTS[access] for path, access in json.loads(rules).items()})
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        os.execvpe(argv[0], argv, dict(pair.split(b"=", 1) for pair in given))
    except OSError as error:
        sys.exit(f"landlock: {argv[0]}: {error.strerror}")


def _restrict(rules: dict[Path, int]) -> None:
    try:
        version = _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError as error:
        sys.exit(f"the kernel does not offer it ({error.strerror})")
    if version < 2:  # version 1 forbids every move of a file to another folder
        sys.exit("it takes Linux 5.19 or later")
    handled = _RIGHTS["write"] & ~(_TRUNCATE if version < 3 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("Q", handled), 8, 0)
    for path, rights in _grants(rules):
        with suppress(OSError):  # the path is gone, or we may not open it
            _allow(ruleset, path, rights & handled)
    # NO_NEW_PRIVS keeps root from regaining, by exec, the capabilities dropped next.
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _grants(rules: dict[Path, int]) -> Iterator[tuple[Path, int]]:
    for path, rights in rules.items():
        if rights:
            inner = [each for each in rules if path in each.parents and rights & ~rules[each]]
            yield from _around(path, rights, inner)
            if inner and rights in (_READ, _READ_FOLDER) and path.name:
                yield path, _READ_FOLDER  # Python lists a folder in order to import from it


def _around(path: Path, rights: int, avoided: list[Path]) -> Iterator[tuple[Path, int]]:
    """The largest parts of `path` that hold none of `avoided`."""
    if not avoided:
        yield path, rights
    elif path not in avoided:
        steps = {(each, path / each.parts[len(path.parts)]) for each in avoided}
        children = {step for _, step in steps}
        with suppress(OSError):
            children.update(path.iterdir())
        for child in children:
            yield from _around(child, rights, [each for each, step in steps if step == child])


def _allow(ruleset: int, path: Path, rights: int) -> None:
    # Do not follow a symbolic link, or its target would get the link's rights.
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _OF_FILES
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
    finally:
        os.close(fd)


def _call(function: str, *arguments: int | bytes) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    main()
