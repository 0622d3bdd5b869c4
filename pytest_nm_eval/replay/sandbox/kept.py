"""What a reviewer needs in order to run, wherever it lies."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template

_XDG_DEFAULTS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
# Each names a file or folder of a login or its certificates. CI often puts them in the project.
_LOGIN_VARIABLES = (
    "AWS_CA_BUNDLE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CONFIG_DIR",
    "CLAUDE_CONFIG_DIR",
    "CLOUDSDK_CONFIG",
    "CODEX_HOME",
    "COPILOT_HOME",
    "GEMINI_CLI_HOME",
    "GH_CONFIG_DIR",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "HOME",
    "NODE_EXTRA_CA_CERTS",
    "OPENCODE_CONFIG",
    "PI_CODING_AGENT_DIR",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    *_XDG_DEFAULTS,
)
# Not the whole environment: it may be the project's own folder, or hold a checkout in `src`.
_OF_AN_ENVIRONMENT = ("bin", "etc", "lib", "lib64", "share", "ssl", "pyvenv.cfg")


def program_files(argv: Sequence[str], env: Mapping[str, str]) -> Iterator[Path]:
    """The program, its script and interpreter, their packages, and the environments on PATH."""
    search = env.get("PATH", os.defpath)
    files = _found(argv[:1], search)
    for path in map(Path, argv[1:]):
        if path.is_absolute() and (start := _start(path)) is not None:
            files.append(path)
            if b"\0" not in start:
                break  # this is the script, and later words are its own affair
    for first_line in [(_start(file) or b"").partition(b"\n")[0] for file in files]:
        if first_line.startswith(b"#!"):
            files += _found(os.fsdecode(first_line[2:]).split(), search)
    yield from files
    folders = {Path(folder) for folder in search.split(os.pathsep) if folder.startswith("/")}
    folders |= {step.parent for file in files for step in (file.resolve(), *links_to([file]))}
    for folder in folders | {file.parent for file in files}:
        yield from _installation(folder)


def input_files(inputs: Iterable[Path]) -> Iterator[Path]:
    """Declared inputs, and what the links in them lead to."""
    for path in inputs:
        yield path
        yield from filter(os.path.islink, path.rglob("*"))


def login_files(env: Mapping[str, str], trees: frozenset[Path]) -> Iterator[Path]:
    """Where logins are kept. Of a home folder that is itself hidden, only the dot files."""
    for name in _LOGIN_VARIABLES:
        if (path := Path(env.get(name, ""))).is_absolute():
            if path.resolve() not in trees:
                yield path
            elif name == "HOME":
                yield from path.glob(".*")


def state_folders(names: Iterable[str], env: Mapping[str, str]) -> Iterator[Path]:
    """The folders, made if need be. A name with a variable that is not set is passed over."""
    home = env.get("HOME", "")
    variables = {name: str(Path(home, folder)) for name, folder in _XDG_DEFAULTS.items()}
    variables |= {name: value for name, value in env.items() if value}
    for name in names:
        with suppress(KeyError, OSError):
            if (folder := Path(Template(name).substitute(variables))).is_absolute():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                yield folder


def links_to(paths: Iterable[Path]) -> frozenset[Path]:
    """Every symbolic link that is followed on the way to one of the paths."""
    links: set[Path] = set()
    pending = list(paths)
    while pending:
        path = pending.pop()
        for step in filter(os.path.islink, (path, *path.parents)):
            if (link := step.parent.resolve() / step.name) not in links:
                links.add(link)
                pending.append(link.parent / link.readlink())
    return frozenset(links)


def _found(names: Iterable[str], search: str) -> list[Path]:
    found = (shutil.which(name, path=search) for name in names)
    return [Path(path) for path in found if path and path.startswith("/")]


def _start(path: Path) -> bytes | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(1024)
    return None


def _installation(folder: Path) -> Iterator[Path]:
    """The Node packages or the Python environment that a folder of programs belongs to."""
    if "node_modules" in folder.parts:
        yield Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    elif folder.name == "bin" and os.access(folder, os.X_OK):
        marks = ("pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "lib/node_modules")
        if any(any(folder.parent.glob(mark)) for mark in marks):
            yield from (folder.parent / name for name in _OF_AN_ENVIRONMENT)
