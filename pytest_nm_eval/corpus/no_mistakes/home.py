"""A no-mistakes home: where its parts are, its settings, and reading its databases."""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import errors_naming, read_text
from pytest_nm_eval.model.record import TypedRecord

_COPY_TRIES = 20
_WAL_HEADER_BYTES = 32


class Settings(TypedRecord):
    """The `eval` section of the global configuration."""

    max_cases: int = 200
    diversified_size: int | None = None


@dataclass(frozen=True)
class Home:
    """The folder that `NM_HOME` names."""

    root: Path

    @property
    def state(self) -> Path:
        return self.root / "state.sqlite"

    @property
    def corpus(self) -> Corpus:
        return Corpus(self.root / "eval")

    def gate(self, repo_id: str) -> Path:
        return self.root / "repos" / f"{repo_id}.git"

    def settings(self) -> Settings:
        path = self.root / "config.yaml"
        config = parse_config(read_text(path), path) if path.exists() else {}
        return Settings.read(config.get("eval") or {}, f"{path}: eval")


def parse_config(text: str, where: object) -> dict[str, Any]:
    """The keys of a YAML configuration."""
    import yaml

    try:
        config = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise NmEvalError(f"{where}: not valid YAML{place}") from error
    if config is not None and not isinstance(config, dict):
        raise NmEvalError(f"{where}: should hold keys and values")
    return config or {}


class Database:
    """The tables of a database whose columns differ from one release to the next."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.row_factory = sqlite3.Row
        connection.text_factory = _text
        self._connection = connection

    def rows(self, table: str, order: str = "1", **equal: str) -> list[dict[str, Any]]:
        """The rows in which the columns have these values; none if there is no such table."""
        if not self._connection.execute(f"PRAGMA table_info({table})").fetchall():
            return []
        for column in equal:
            # Only the copy gains the index.
            self._connection.execute(
                f"CREATE INDEX IF NOT EXISTS nm_eval_{table}_{column} ON {table} ({column})"
            )
        condition = " AND ".join(f"{column} = :{column}" for column in equal) or "1"
        query = f"SELECT * FROM {table} WHERE {condition} ORDER BY {order}"
        return [
            {name: _text(v) if isinstance(v, bytes) else v for name, v in dict(row).items()}
            for row in self._connection.execute(query, equal)
        ]


@contextmanager
def database_copy(path: Path) -> Iterator[Database]:
    """A database as it is now, even while no-mistakes writes to it.

    It is read from a copy: a read-only connection would still make files beside the database,
    and an immutable one would miss what is in the write-ahead log.
    """
    with tempfile.TemporaryDirectory(prefix="nm-eval-") as folder:
        copy = Path(folder, path.name)
        with errors_naming(path):
            _copy_at_rest(path.resolve(), copy)
        try:
            with closing(sqlite3.connect(copy)) as connection:
                connection.execute("PRAGMA synchronous = OFF")
                yield Database(connection)
        except sqlite3.Error as error:
            raise NmEvalError(f"{path}: cannot be read: {error}") from error


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _log(database: Path) -> Path:
    return database.with_name(f"{database.name}-wal")


def _copy_at_rest(path: Path, copy: Path) -> None:
    # A commit only appends to the log, and a torn last frame is ignored. Only a checkpoint can
    # spoil the copy, and that changes the database file or the log's header.
    for _ in range(_COPY_TRIES):
        before = _checkpoint_marks(path)
        shutil.copyfile(path, copy)
        _log(copy).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(_log(path), _log(copy))
        if _checkpoint_marks(path) == before:
            return
        time.sleep(0.05)
    raise NmEvalError(f"{path}: changes too fast to be read; try again")


def _checkpoint_marks(path: Path) -> tuple[int, int, bytes]:
    header = b""
    with suppress(FileNotFoundError), _log(path).open("rb") as log:
        header = log.read(_WAL_HEADER_BYTES)
    status = path.stat()
    return status.st_mtime_ns, status.st_size, header
