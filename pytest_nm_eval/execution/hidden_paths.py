"""The paths that a sandbox hides, and those that an agent needs in order to run."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.layout import default_no_mistakes_home
from pytest_nm_eval.files import cache_folder, pytest_folder

# Never hidden, though each can be pytest's rootdir, as `/dev` is with `-c /dev/null`.
_SYSTEM = (Path("/"), Path("/usr"), Path("/dev"))
_XDG_DEFAULTS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
# Variables that locate logins and certificates. These stay visible even inside the project.
LOGIN_VARIABLES = (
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
# Any of these marks a folder as the root of a Python or Node installation.
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "lib/node_modules")
# Only these parts of an installation stay visible, since its root may be the project.
_INSTALLATION_PARTS = ("bin", "etc", "lib", "lib64", "share", "ssl", "pyvenv.cfg")


@dataclass(frozen=True)
class HiddenPaths:
    """Real paths to hide. Files an agent needs stay readable in `trees`, never in `answers`."""

    answers: frozenset[Path] = frozenset()
    trees: frozenset[Path] = frozenset()
    # Folders that stay visible, though they lie inside one of `trees`.
    exempt: frozenset[Path] = frozenset()

    def is_answer(self, path: Path) -> bool:
        return not self.answers.isdisjoint((path, *path.parents))

    def holds_answer(self, folder: Path) -> bool:
        return any(answer.is_relative_to(folder) for answer in self.answers)


def hidden_paths(
    project: Path, answers: Iterable[Path], repositories: Iterable[Path] = ()
) -> HiddenPaths:
    """All that could give the answer away.

    That is `answers`, the project, our caches, and all that git keeps of it and of `repositories`.
    """
    # Create the cache now: only an existing folder can be hidden, and another run may fill it.
    with suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True)
    # An output path may be /dev/null or a pipe, which must not be hidden.
    secret = {path for path in answers if not (path.is_char_device() or path.is_fifo())}
    secret |= {cache_folder(), project / ".pytest_cache"}
    runs, project = pytest_folder(), project.resolve()
    trees = {project, runs, *filter(Path.exists, [default_no_mistakes_home()])}
    for top, git_dir in filter(None, map(_repository, real_paths({project, *repositories}))):
        git = Git(git_dir).using(GIT_WORK_TREE=top)
        secret |= {git_dir, *_paths_printed(git, "", "rev-parse", "--git-common-dir")}
        secret |= _paths_printed(git, "alternate: ", "count-objects", "-v")
        trees |= {top, *_paths_printed(git, "worktree ", "worktree", "list", "--porcelain")}
    # For a project that a test made in pytest's folder, the test's other files stay visible.
    exempt = frozenset(folder for folder in project.parents if folder.parent == runs)
    # A corpus that contains the project is hidden as a tree, so the agent's scripts stay readable.
    around = {path for path in real_paths(secret) if project.is_relative_to(path)}
    return HiddenPaths(real_paths(secret) - around, real_paths(trees) | around, exempt)


def unsaved_ledgers() -> frozenset[Path]:
    """The files in which a run whose store has failed saves its reviews."""
    return real_paths(Path(tempfile.gettempdir()).glob("unsaved-*.jsonl"))


def real_paths(paths: Iterable[Path]) -> frozenset[Path]:
    """The paths with their links followed, less the system's folders, which are never hidden."""
    return frozenset(Path(os.path.realpath(path)) for path in paths).difference(_SYSTEM)


def _repository(path: Path) -> tuple[Path, Path] | None:
    """The top folder and the git directory of the repository that holds `path`."""
    # Search by hand, since git's discovery skips a repository that another user owns.
    for top in (path, *path.parents):
        if os.path.lexists(top / ".git"):
            return top, top / ".git"
        if top == path and (top / "objects").is_dir() and (top / "HEAD").is_file():
            return top, top
    return None


def _paths_printed(git: Git, prefix: str, *command: str) -> set[Path]:
    with suppress(GitError):
        output = os.fsdecode(git.run("-c", "core.quotePath=false", *command))
        names = re.findall(f"^{prefix}(.+)", output, re.MULTILINE)
        return {Path(git.env["GIT_WORK_TREE"], name) for name in names}
    return set()


def program_files(argv: Sequence[str], env: Mapping[str, str]) -> Iterator[Path]:
    """The program, its script and interpreter, their packages, and the environments on PATH."""
    search = env.get("PATH", os.defpath)
    files = _found(argv[:1], search)
    for path in map(Path, argv[1:]):
        if path.is_absolute() and os.path.isfile(path):
            files.append(path)
            if b"\0" not in _start(path):
                break  # this is the script, and the rest are its arguments
    for first_line in [_start(file).partition(b"\n")[0] for file in files]:
        if first_line.startswith(b"#!"):
            files += _found(os.fsdecode(first_line[2:]).split(), search)
    yield from files
    folders = {Path(folder) for folder in search.split(os.pathsep) if folder.startswith("/")}
    folders |= {step.parent for file in files for step in (file, file.resolve(), *links_to([file]))}
    for folder in folders:
        marks = (found for mark in _INSTALLATION_MARKS for found in folder.parent.glob(mark))
        if "node_modules" in folder.parts:
            yield Path(*folder.parts[: folder.parts.index("node_modules") + 1])
        elif folder.name == "bin" and os.access(folder, os.X_OK) and any(marks):
            yield from (folder.parent / name for name in _INSTALLATION_PARTS)


def login_files(env: Mapping[str, str], trees: frozenset[Path]) -> Iterator[Path]:
    """The paths of the user's logins. If HOME itself is hidden, only its dot files."""
    for name in LOGIN_VARIABLES:
        if (path := Path(env.get(name, ""))).is_absolute():
            if path.resolve() not in trees:
                yield path
            elif name == "HOME":
                yield from path.glob(".*")


def state_folders(names: Iterable[str], env: Mapping[str, str]) -> Iterator[Path]:
    """The folders, made if need be. A name with a variable that is not set is passed over."""
    variables = {name: f"{env.get('HOME', '~')}/{folder}" for name, folder in _XDG_DEFAULTS.items()}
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


def _start(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(1024)
    return b""
