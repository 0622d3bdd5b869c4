"""The store's SQLite file: its tables, its upgrade, and what its failures mean."""

import json
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ValidationError

from pytest_nm_eval.errors import NewerFormatError, NmEvalError
from pytest_nm_eval.files import errors_naming
from pytest_nm_eval.text import one_line

STORE_VERSION = 2
FILE_NAME = "results.sqlite"

_LOCK_WAIT_SECONDS = 30
# Version 2 only adds tables, in one transaction, so a kill leaves either version whole.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, plan_id TEXT, finished INTEGER, run TEXT);
CREATE TABLE IF NOT EXISTS reviews (
    id TEXT PRIMARY KEY, run_id TEXT, case_id TEXT, candidate TEXT, replaced INTEGER, review TEXT
);
CREATE INDEX IF NOT EXISTS reviews_by_run ON reviews (run_id);
CREATE INDEX IF NOT EXISTS reviews_by_candidate ON reviews (candidate);
CREATE TABLE IF NOT EXISTS labels (fingerprint TEXT PRIMARY KEY, gold TEXT);
CREATE TABLE IF NOT EXISTS scores (
    review_id TEXT, grader_version TEXT, labels TEXT, score TEXT,
    PRIMARY KEY (review_id, grader_version)
);
CREATE TABLE IF NOT EXISTS verdicts (key TEXT PRIMARY KEY, same INTEGER);
CREATE TABLE IF NOT EXISTS transcripts (review_id TEXT PRIMARY KEY, transcript BLOB);
CREATE TABLE IF NOT EXISTS charges (id TEXT PRIMARY KEY, answer TEXT);
PRAGMA user_version = {STORE_VERSION};
COMMIT;
"""


class StoreError(NmEvalError):
    """The store cannot be read or written. What it already holds is safe."""


class Database:
    """Several threads may share it. An older one is upgraded by the first write."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, folder / FILE_NAME
        self._lock = threading.RLock()
        self._connect()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @property
    def version(self) -> int:
        return int(self.rows("PRAGMA user_version")[0][0])

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._lock, self.explained():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        # Only what was paid for waits for the disk; the rest can be made again.
        with self._lock, self.explained():
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            if self.version < STORE_VERSION:
                self._db.executescript(_SCHEMA)
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db

    def restore(self) -> bool:
        """Write the file again if it has been removed, which the open connection outlives."""
        with self._lock, self.explained():
            if self._file.exists() and self._file.stat().st_ino == self._inode:
                return False
            with closing(sqlite3.connect("")) as copy:
                self._db.backup(copy)
                self._db.close()
                self._connect()
                tables = copy.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
                with self.writing(durable=True) as db:
                    for (table,) in tables.fetchall():
                        rows = copy.execute(f"SELECT * FROM {table} ORDER BY rowid")
                        marks = ", ".join("?" * len(rows.description))
                        db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)
            return True

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValidationError, json.JSONDecodeError, zlib.error) as error:
            # A full disk or a lock raises a subclass; a file that is no database, the class itself.
            if type(error) is sqlite3.DatabaseError or not isinstance(error, sqlite3.Error):
                raise StoreError(
                    f"{self._file} is damaged ({one_line(str(error), 80)}); "
                    "restore it from a copy, or name another store"
                ) from error
            raise StoreError(
                f"the store {self._folder} cannot be used: {error}. The reviews in it are safe; "
                "free some disk space, end the process that locks it, or name another store"
            ) from error

    def _connect(self) -> None:
        folder = self._folder
        with errors_naming(folder), self.explained():
            folder.mkdir(parents=True, exist_ok=True)
            # Two first runs would otherwise race to switch the journal, which does not wait.
            with FileLock(folder / "setup.lock"):
                if not (folder / ".gitignore").exists():
                    (folder / ".gitignore").write_text("*\n")
                self._db = sqlite3.connect(
                    self._file, timeout=_LOCK_WAIT_SECONDS, check_same_thread=False
                )
                if (version := self.version) > STORE_VERSION:
                    self.close()
                    raise NewerFormatError(self._file, version, STORE_VERSION)
                if version == 0:
                    self._db.execute("PRAGMA journal_mode = WAL")
                    self._db.executescript(_SCHEMA)
                self._inode = self._file.stat().st_ino
