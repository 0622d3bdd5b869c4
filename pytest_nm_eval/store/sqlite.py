"""The SQLite store: each review once, and its scores as a cache."""

import functools
import json
import os
import sqlite3
import tempfile
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import ValidationError

from pytest_nm_eval.corpus.layout import Corpus, in_no_mistakes_home
from pytest_nm_eval.errors import NewerFormatError, NmEvalError
from pytest_nm_eval.files import errors_naming
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.gold import Gold, labels_fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review, Run, Transcript
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.store.ledger import append_to_ledger, read_ledgers
from pytest_nm_eval.text import one_line

STORE_VERSION = 3
FILE_NAME = "results.sqlite"

_LOCK_WAIT_SECONDS = 30
_RESCUE_PREFIX = "unsaved-"
# Version 2 added tables, and version 3 added open pairs and verdicts to scores. An upgrade is one
# transaction, so a kill leaves either version whole.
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


class Store:
    """A folder of results that several runs, and several threads of one, may share."""

    def __init__(self, folder: Path) -> None:
        """Open the store, making it if it is not there. The first write upgrades an older one."""
        if in_no_mistakes_home(folder):
            raise NmEvalError(
                f"{folder} is in a no-mistakes home; name another folder as the store"
            )
        self.folder, self._file = folder, folder / FILE_NAME
        self._lock = threading.RLock()
        # The runs that this process marks as live, and their lock files.
        self._own_runs, self._held = set[str](), ExitStack()
        self._connect()

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / FILE_NAME).is_file()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._held.close()
            self._db.close()

    def restore(self) -> bool:
        """Whether the file was deleted. If so, it is written again from the open connection."""
        with self._lock, self._translating_errors():
            if self._file.exists() and self._file.stat().st_ino == self._inode:
                return False
            with closing(sqlite3.connect("")) as copy:
                self._db.backup(copy)
                self._db.close()
                self._connect()
                tables = copy.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
                with self._writing(durable=True) as db:
                    for (table,) in tables.fetchall():
                        rows = copy.execute(f"SELECT * FROM {table} ORDER BY rowid")
                        marks = ", ".join("?" * len(rows.description))
                        db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)
            runs, self._own_runs = self._own_runs, set()
            self._held.close()
            for run_id in runs:
                self.hold(run_id)
            return True

    def relative(self, corpus: Corpus) -> str:
        """How a run records where its corpus is."""
        return os.path.relpath(corpus.root.resolve(), self.folder.resolve())

    def corpus_of(self, run: Run) -> Path:
        return (self.folder / run.corpus).resolve()

    def add_run(self, run: Run, *, finished: bool = False) -> None:
        row = run.id, run.plan_id, finished, run.model_dump_json()
        self._write("REPLACE INTO runs VALUES (?, ?, ?, ?)", *row)

    def runs(self) -> list[Run]:
        """Every run, oldest first. A resumed run counts from when it was resumed."""
        return self._rows("SELECT run FROM runs ORDER BY rowid", read=Run.model_validate_json)

    def close_run(self, run_id: str) -> None:
        """Note that a run has nothing left to resume."""
        self._write("UPDATE runs SET finished = 1 WHERE id = ?", run_id)

    def unfinished_runs(self) -> list[Run]:
        return self._rows("SELECT run FROM runs WHERE NOT finished", read=Run.model_validate_json)

    def hold(self, run_id: str) -> None:
        """Mark a run as live until the store is closed or the process dies."""
        if run_id in self._own_runs:
            return
        lock = self._run_lock(run_id)
        try:
            self._held.enter_context(lock.acquire(blocking=False))
        except Timeout:
            raise NmEvalError(f"run {run_id} is still going on in another process") from None
        self._own_runs.add(run_id)
        self._held.callback(Path(lock.lock_file).unlink, missing_ok=True)

    def is_live(self, run_id: str) -> bool:
        lock = self._run_lock(run_id)
        try:
            if Path(lock.lock_file).exists():
                lock.acquire(blocking=False)
                lock.release()
        except Timeout:
            return True
        return False

    def cases_in_use(self) -> set[str]:
        """The cases that have a stored review, or that a live run is replaying."""
        reviewed = {case_id for (case_id,) in self._rows("SELECT DISTINCT case_id FROM reviews")}
        live = (run for run in self.unfinished_runs() if self.is_live(run.id))
        return reviewed.union(*(run.case_ids for run in live))

    def add_reviews(self, reviews: Iterable[Review]) -> None:
        """Keep reviews, on disk by the time this returns. One that is already here stays as is."""
        with self._writing(durable=True) as db:
            for review in reviews:
                text = review.model_dump_json(exclude_defaults=True)
                db.execute(
                    "INSERT OR IGNORE INTO reviews VALUES (?, ?, ?, ?, 0, ?)",
                    (review.review_id, review.run_id, review.case_id, review.candidate, text),
                )
                for old in review.replaces:
                    db.execute("UPDATE reviews SET replaced = 1 WHERE id = ?", (old,))
                if review.moved_from:
                    db.execute(
                        "UPDATE OR IGNORE transcripts SET review_id = ? WHERE review_id = ?",
                        (review.review_id, review.moved_from),
                    )

    def reviews(self, run_id: str | None = None) -> list[Review]:
        """The reviews of one run or of all, oldest first, without those that were replaced."""
        where, values = ("AND run_id = ?", [run_id]) if run_id else ("", [])
        query = f"SELECT review FROM reviews WHERE NOT replaced {where} ORDER BY rowid"
        return self._rows(query, *values, read=Review.model_validate_json)

    def recent_reviews(self, candidate: str, count: int) -> list[Review]:
        query = "SELECT review FROM reviews WHERE candidate = ? ORDER BY rowid DESC LIMIT ?"
        return self._rows(query, candidate, count, read=Review.model_validate_json)

    def add_scores(self, results: Iterable[Result]) -> None:
        """Keep each result's score with the labels it was made under, replacing the older one."""
        with self._writing() as db:
            for result in results:
                labels = None
                if result.gold is not None:
                    labels = labels_fingerprint(result.gold)
                    gold = json.dumps([label.to_json() for label in result.gold])
                    db.execute("INSERT OR IGNORE INTO labels VALUES (?, ?)", (labels, gold))
                score = result.score.model_dump_json(exclude_defaults=True)
                db.execute(
                    "REPLACE INTO scores VALUES (?, ?, ?, ?)",
                    (result.review.review_id, str(result.score.grader_version), labels, score),
                )

    def results(self, run_id: str | None = None) -> list[Result]:
        """Each review with each score as stored, which may be under labels since changed.

        A review that a crash left without a score comes ungraded, under its run's graders.
        """
        graders = {run.id: run.graders for run in self.runs()}
        where, values = ("WHERE run_id = ?", [run_id]) if run_id else ("", [])
        query = f"SELECT id, labels, score FROM reviews JOIN scores ON review_id = id {where}"
        # Many reviews have equal scores, so the cache lets them share one object.
        score_in = functools.cache(Score.model_validate_json)
        scores = defaultdict(list)
        rows = self._rows(query, *values, read=lambda id_, key, text: (id_, key, score_in(text)))
        for review_id, labels, score in rows:
            scores[review_id].append((labels, score))
        # Labels are read after scores, so a concurrent run cannot leave us a score without labels.
        gold = dict(self._rows("SELECT fingerprint, gold FROM labels", read=_read_labels))
        results = []
        for review in self.reviews(run_id):
            scored = scores.pop(review.review_id, ())
            for labels, score in scored:
                results.append(Result(review, gold.get(labels), score))
            for version in graders.get(review.run_id, ()):
                if all(score.grader_version != version for _, score in scored):
                    ungraded = Score(grader_version=version, ungraded="not graded yet")
                    results.append(Result(review, None, ungraded))
        return results

    def verdict(self, key: str) -> bool | None:
        """What a judge said about a pair of texts; None if it was never asked."""
        rows = self._rows("SELECT same FROM verdicts WHERE key = ?", key)
        return bool(rows[0][0]) if rows else None

    def add_verdict(self, key: str, same: bool) -> None:
        self._write("REPLACE INTO verdicts VALUES (?, ?)", key, same, durable=True)

    def transcript(self, review: Review) -> Transcript | None:
        """The review's transcript, if one was kept."""
        if self._version < 2:
            return None
        query = "SELECT transcript FROM transcripts WHERE review_id = ?"
        with self._translating_errors():
            found = self._rows(query, review.review_id, read=zlib.decompress)
            return Transcript.model_validate_json(found[0]) if found else None

    def add_transcript(self, review: Review, transcript: Transcript) -> None:
        packed = zlib.compress(transcript.model_dump_json(exclude_defaults=True).encode())
        self._write("REPLACE INTO transcripts VALUES (?, ?)", review.review_id, packed)

    def charges(self, run_ids: Container[str] | None = None) -> list[ModelCall]:
        """The calls to models other than for reviews, in these runs or ever."""
        if self._version < 2:
            return []
        calls = self._rows("SELECT answer FROM charges", read=ModelCall.model_validate_json)
        return [call for call in calls if run_ids is None or call.run_id in run_ids]

    def add_charge(self, call: ModelCall) -> None:
        text = call.model_dump_json(exclude_defaults=True)
        self._write("REPLACE INTO charges VALUES (?, ?)", call.id, text, durable=True)

    def _run_lock(self, run_id: str) -> FileLock:
        return FileLock(self.folder / f"run-{run_id}.lock", thread_local=False)

    @property
    def _version(self) -> int:
        return int(self._rows("PRAGMA user_version")[0][0])

    def _rows(
        self, query: str, *values: object, read: Callable[..., Any] | None = None
    ) -> list[Any]:
        """Each row or, to spare memory, only what `read` makes of its columns."""
        with self._lock, self._translating_errors():
            rows = self._db.execute(query, values)
            return list(starmap(read, rows) if read else rows)

    @contextmanager
    def _writing(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        # Only data that was paid for is synced to disk. The rest can be computed again.
        with self._lock, self._translating_errors():
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            if self._version < STORE_VERSION:
                self._db.executescript(_SCHEMA)
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db

    def _write(self, query: str, *values: object, durable: bool = False) -> None:
        with self._writing(durable=durable) as db:
            db.execute(query, values)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValidationError, json.JSONDecodeError, zlib.error) as error:
            # Corruption raises DatabaseError itself; a full disk or a lock raises a subclass.
            if type(error) is sqlite3.DatabaseError or not isinstance(error, sqlite3.Error):
                raise StoreError(
                    f"{self._file} is damaged ({one_line(str(error), 80)}); "
                    "restore it from a copy, or name another store"
                ) from error
            raise StoreError(
                f"the store {self.folder} cannot be used: {error}. The reviews in it are safe; "
                "free some disk space, end the process that locks it, or name another store"
            ) from error

    def _connect(self) -> None:
        folder = self.folder
        with errors_naming(folder), self._translating_errors():
            folder.mkdir(parents=True, exist_ok=True)
            # Switching to WAL does not wait for a lock, so two first runs would race.
            with FileLock(folder / "setup.lock"):
                if not (folder / ".gitignore").exists():
                    (folder / ".gitignore").write_text("*\n")
                self._db = sqlite3.connect(
                    self._file, timeout=_LOCK_WAIT_SECONDS, check_same_thread=False
                )
                if (version := self._version) > STORE_VERSION:
                    self.close()
                    raise NewerFormatError(self._file, version, STORE_VERSION)
                if version == 0:
                    self._db.execute("PRAGMA journal_mode = WAL")
                    self._db.executescript(_SCHEMA)
                self._inode = self._file.stat().st_ino


def _read_labels(fingerprint: str, text: str) -> tuple[str, tuple[Gold, ...]]:
    return fingerprint, tuple(map(Gold.model_validate, json.loads(text)))


def rescue(review: Review, store_folder: Path) -> Path:
    """Save a review that the database could not take in a ledger, and return its path."""
    name = f"{_RESCUE_PREFIX}{review.run_id}.jsonl"
    line = [Result(review, None, Score(ungraded="not graded yet"))]
    try:
        append_to_ledger(path := store_folder / name, line)
    except NmEvalError:
        append_to_ledger(path := Path(tempfile.gettempdir()) / name, line)
    return path


def import_rescued(store: Store) -> None:
    """Move the reviews that the store's ended runs left outside it into the store."""
    ours = {run.id for run in store.runs()}
    for folder in (store.folder, Path(tempfile.gettempdir())):
        for path in sorted(folder.glob(f"{_RESCUE_PREFIX}*.jsonl")):
            run_id = path.stem.removeprefix(_RESCUE_PREFIX)
            # Anyone can write to the temporary folder, so check the file's run id and owner.
            is_ours = folder == store.folder or (
                run_id in ours and path.lstat().st_uid == os.getuid()
            )
            if is_ours and not store.is_live(run_id):
                store.add_reviews(result.review for result in read_ledgers([path]).results)
                path.unlink(missing_ok=True)
