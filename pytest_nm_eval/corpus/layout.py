"""Where a corpus is, and where things are in it."""

import hashlib
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pytest_nm_eval.files import errors_naming, read_json
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.record import AnyCase, TypedRecord, check_version
from pytest_nm_eval.parsers.json_text import value_of

DEFAULT_FOLDER = "corpus_fixtures"
KIND_FILE = "corpus.json"
KIND_VERSION = 1

CorpusKind = Literal["linked", "pooled"]


class _Kind(TypedRecord):
    kind: Annotated[CorpusKind, AnyCase]


@dataclass(frozen=True)
class Corpus:
    """A folder with `cases/` and, for captured cases, `pools/`. It need not exist yet."""

    root: Path
    # Where linked commits are, besides the repository that holds the corpus.
    repos: tuple[Path, ...] = ()

    @property
    def cases(self) -> Path:
        return self.root / "cases"

    def pool(self, repo_fingerprint: str) -> Path:
        return self.root / "pools" / f"{repo_fingerprint}.git"

    def case_folders(self) -> list[Path]:
        """The folder of each case, by name."""
        if not (cases := self.cases).is_dir():
            raise NmEvalError(
                f"{self.root} is not a corpus: it has no cases/ folder. "
                "Name another, or make one with `nm-eval init --examples`"
            )
        with errors_naming(cases), os.scandir(cases) as entries:
            names = [entry.name for entry in entries if entry.is_dir()]
        return [cases / name for name in sorted(names) if not name.startswith((".", "__"))]

    def chosen_kind(self) -> CorpusKind | None:
        """How new cases hold their commits, if the user has chosen."""
        path = self.root / KIND_FILE
        return _Kind.read(read_versioned(path, KIND_VERSION), path).kind if path.exists() else None

    @property
    def belongs_to_no_mistakes(self) -> bool:
        """Whether this is the Go tool's own store, under which we never write."""
        return (self.root / "registry.sqlite").exists() or in_no_mistakes_home(self.root)

    def require_own(self, home: Path | None = None) -> None:
        """Raise if the corpus belongs to no-mistakes. `home` is a known no-mistakes home."""
        in_home = home is not None and self.root.resolve().is_relative_to(home.resolve())
        if in_home or self.belongs_to_no_mistakes:
            raise NmEvalError(
                f"{self.root} belongs to no-mistakes, and nothing is ever written there. Copy it "
                "with `nm-eval import no-mistakes`, or name a corpus of your own with --corpus"
            )


def default_no_mistakes_home() -> Path:
    """`$NM_HOME`, else `~/.no-mistakes`."""
    return Path(os.environ.get("NM_HOME") or Path.home() / ".no-mistakes")


def in_no_mistakes_home(path: Path) -> bool:
    """Whether `path` lies in a no-mistakes home, wherever that was unpacked."""
    path = path.resolve()
    return path.is_relative_to(default_no_mistakes_home().resolve()) or any(
        (folder / "state.sqlite").is_file() and (folder / "repos").is_dir()
        for folder in (path, *path.parents)
    )


def default_corpus(project: Path) -> Corpus:
    """The project's `corpus_fixtures/` if there, else the cases of no-mistakes if there are any."""
    own = Corpus(project / DEFAULT_FOLDER)
    theirs = Corpus(default_no_mistakes_home() / "eval")
    return theirs if not own.root.is_dir() and theirs.cases.is_dir() else own


def repo_fingerprint(url: str) -> str:
    """What stands for a repository, so that its URL and credentials are never stored."""
    redacted = re.sub(r"^([A-Za-z][A-Za-z0-9+.-]*://)[^/?#]*@", r"\1redacted@", url)
    return hashlib.sha256(redacted.encode()).hexdigest()


def case_file(folder: Path, name: str) -> Path:
    """The path of a case's file, refused if a link could lead it out of the case."""
    existing_file(folder, name)
    return folder / name


def existing_file(folder: Path, name: str) -> str | None:
    """As `case_file`, but None if it is not there."""
    # For speed, plain strings and one system call per path part: a report reads every case.
    path = str(folder)
    for part in name.split("/"):
        try:
            mode = os.lstat(path := f"{path}/{part}").st_mode
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:  # the caller's read will report this, with the file's name
            break
        if stat.S_ISLNK(mode):
            raise NmEvalError(f"{path}: may not be a symbolic link; copy its content into the case")
    return f"{folder}/{name}"


def read_versioned(path: Path | str, oldest: int, newest: int = 0) -> Any:
    """The value in a JSON file, refused unless its version is from `oldest` to `newest`."""
    data = read_json(path)
    if (version := value_of(data, "version")) is not None:
        check_version(version, newest or oldest, path, oldest=oldest)
    return data
