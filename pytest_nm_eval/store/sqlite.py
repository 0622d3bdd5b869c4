"""The SQLite store: each review once, and its scores as a cache."""

import json
import os
import sqlite3
import tempfile
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from pytest_nm_eval.corpus.layout import Corpus, in_no_mistakes_home
from pytest_nm_eval.files import errors_naming
from pytest_nm_eval.messages import NewerFormatError, NmEvalError, one_line
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.issue import Gold, labels_fingerprint
from pytest_nm_eval.model.review import Result, Review, Run, Transcript
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.store.ledger import append_to_ledger, read_ledgers

STORE_VERSION = 3
FILE_NAME = "results.sqlite"

_LOCK_WAIT_SECONDS = 30
_RESCUE_PREFIX = "unsaved-"
_NOT_GRADED = "not graded yet"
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


class Store(AbstractContextManager["Store"]):
    """A folder of results that several runs, and several threads of one, may share.

    Reading changes nothing: the first write makes a missing store, or upgrades an older one.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, folder / FILE_NAME
        self._db: sqlite3.Connection | None = None
        self._lock = threading.RLock()
        # The runs that this process marks as live, and their lock files.
        self._own_runs, self._held = set[str](), ExitStack()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._held.close()
            if self._db:
                self._db.close()

    def restore(self) -> bool:
        """Whether the file was deleted. If so, it is written again from the open connection."""
        if self._db is None or (self._file.exists() and self._file.stat().st_ino == self._inode):
            return False
        with self._connected() as deleted, closing(sqlite3.connect("")) as copy:
            deleted.backup(copy)
            self.close()
            self._db = None
            tables = copy.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            with self._writing(durable=True) as db:
                for (table,) in tables.fetchall():
                    rows = copy.execute(f"SELECT * FROM {table} ORDER BY rowid")
                    marks = ", ".join("?" * len(rows.description))
                    db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)
            runs, self._own_runs = self._own_runs, set()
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
        return self._read(Run.model_validate_json, "SELECT run FROM runs ORDER BY rowid")

    def close_run(self, run_id: str) -> None:
        """Note that a run has nothing left to resume."""
        self._write("UPDATE runs SET finished = 1 WHERE id = ?", run_id)

    def unfinished_runs(self) -> list[Run]:
        return self._read(Run.model_validate_json, "SELECT run FROM runs WHERE NOT finished")

    def hold(self, run_id: str) -> None:
        """Mark a run as live until the store is closed or the process dies."""
        if run_id in self._own_runs:
            return
        lock = self._run_lock(run_id)
        try:
            with self._connected():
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
        live = (run.case_ids for run in self.unfinished_runs() if self.is_live(run.id))
        return set(self._read(str, "SELECT DISTINCT case_id FROM reviews")).union(*live)

    def add_reviews(self, reviews: Iterable[Review]) -> None:
        """Keep reviews, on disk by the time this returns. One that is already here stays as is."""
        with self._writing(durable=True) as db:
            for review in reviews:
                text = review.model_dump_json(exclude_defaults=True)
                row = review.review_id, review.run_id, review.case_id, review.candidate, text
                db.execute("INSERT OR IGNORE INTO reviews VALUES (?, ?, ?, ?, 0, ?)", row)
                for old in review.replaces:
                    db.execute("UPDATE reviews SET replaced = 1 WHERE id = ?", (old,))
                if review.moved_from:
                    move = "UPDATE OR IGNORE transcripts SET review_id = ? WHERE review_id = ?"
                    db.execute(move, (review.review_id, review.moved_from))

    def reviews(self, run_id: str | None = None) -> list[Review]:
        """The reviews of one run or of all, oldest first, without those that were replaced."""
        where, values = ("AND run_id = ?", [run_id]) if run_id else ("", [])
        query = f"SELECT review FROM reviews WHERE NOT replaced {where} ORDER BY rowid"
        return self._read(Review.model_validate_json, query, *values)

    def recent_reviews(self, candidate: str, count: int) -> list[Review]:
        query = "SELECT review FROM reviews WHERE candidate = ? ORDER BY rowid DESC LIMIT ?"
        return self._read(Review.model_validate_json, query, candidate, count)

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
                row = result.review.review_id, str(result.score.grader_version), labels, score
                db.execute("REPLACE INTO scores VALUES (?, ?, ?, ?)", row)

    def results(self) -> list[Result]:
        """Each review with each score as stored, which may be under labels since changed.

        A review that a crash left without a score comes ungraded, under its run's graders.
        """
        # Many reviews have equal scores, so the cache lets them share one object.
        score_in, scores = cache(Score.model_validate_json), defaultdict[str, Any](dict)
        with self._query("SELECT review_id, labels, score FROM scores ORDER BY rowid") as rows:
            for review_id, labels, text in rows:
                score = score_in(text)
                scores[review_id][score.grader_version] = labels, score
        # Labels are read after scores, so a concurrent run cannot leave us a score without labels.
        with self._query("SELECT fingerprint, gold FROM labels") as rows:
            read = TypeAdapter(tuple[Gold, ...]).validate_json
            gold = {labels: read(text) for labels, text in rows}
        graders, results = {run.id: run.graders for run in self.runs()}, []
        for review in self.reviews():
            scored = scores.pop(review.review_id, {})
            for labels, score in scored.values():
                results.append(Result(review, gold.get(labels), score))
            for version in graders.get(review.run_id, ()):
                if version not in scored:
                    ungraded = Score(grader_version=version, ungraded=_NOT_GRADED)
                    results.append(Result(review, None, ungraded))
        return results

    def verdict(self, key: str) -> bool | None:
        """What a judge said about a pair of texts; None if it was never asked."""
        return next(iter(self._read(bool, "SELECT same FROM verdicts WHERE key = ?", key)), None)

    def add_verdict(self, key: str, same: bool) -> None:
        self._write("REPLACE INTO verdicts VALUES (?, ?)", key, same, durable=True)

    def transcript(self, review: Review) -> Transcript | None:
        """The review's transcript, if one was kept."""
        query = "SELECT transcript FROM transcripts WHERE review_id = ?"
        with self._query(query, review.review_id, since_version=2) as rows:
            return next((Transcript.model_validate_json(zlib.decompress(t)) for (t,) in rows), None)

    def add_transcript(self, review: Review, transcript: Transcript) -> None:
        packed = zlib.compress(transcript.model_dump_json(exclude_defaults=True).encode())
        self._write("REPLACE INTO transcripts VALUES (?, ?)", review.review_id, packed)

    def charges(self, run_ids: Container[str] | None = None) -> list[ModelCall]:
        """The calls to models other than for reviews, in these runs or ever."""
        with self._query("SELECT answer FROM charges", since_version=2) as rows:
            calls = (ModelCall.model_validate_json(text) for (text,) in rows)
            return [call for call in calls if run_ids is None or call.run_id in run_ids]

    def add_charge(self, call: ModelCall) -> None:
        text = call.model_dump_json(exclude_defaults=True)
        self._write("REPLACE INTO charges VALUES (?, ?)", call.id, text, durable=True)

    def _run_lock(self, run_id: str) -> FileLock:
        return FileLock(self.folder / f"run-{run_id}.lock", thread_local=False)

    def _read(self, parse: Callable[[Any], Any], query: str, *values: object) -> list[Any]:
        with self._query(query, *values) as rows:
            return [parse(value) for (value,) in rows]

    @contextmanager
    def _query(self, query: str, *values: object, since_version: int = 1) -> Iterator[Any]:
        """The rows; none if the store is missing, or is older than the query's table."""
        if not (self._db or self._file.is_file()):
            yield ()
            return
        with self._connected() as db:
            yield db.execute(query, values) if _version_of(db) >= since_version else ()

    def _write(self, query: str, *values: object, durable: bool = False) -> None:
        with self._writing(durable=durable) as db:
            db.execute(query, values)

    @contextmanager
    def _writing(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        with self._connected() as db:
            # Only data that was paid for is synced to disk. The rest can be computed again.
            db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            if _version_of(db) < STORE_VERSION:
                db.executescript(_SCHEMA)
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """The connection, for one thread at a time. A failure gets a message with the way out."""
        try:
            with self._lock:
                self._db = self._db or self._connect()
                yield self._db
        except (sqlite3.Error, ValidationError, zlib.error) as error:
            # Corruption raises DatabaseError itself; a full disk or a lock raises a subclass.
            if type(error) is sqlite3.DatabaseError or not isinstance(error, sqlite3.Error):
                raise NmEvalError(
                    f"{self._file} is damaged ({one_line(str(error), 80)}); "
                    "restore it from a copy, or name another store"
                ) from error
            raise NmEvalError(
                f"the store {self.folder} cannot be used: {error}. The reviews in it are safe; "
                "free some disk space, end the process that locks it, or name another store"
            ) from error

    def _connect(self) -> sqlite3.Connection:
        if in_no_mistakes_home(folder := self.folder):
            raise NmEvalError(f"{folder} is in a no-mistakes home; name another store")
        with errors_naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
            # Switching to WAL does not wait for a lock, so two first runs would race.
            with FileLock(folder / "setup.lock"):
                if not (folder / ".gitignore").exists():
                    (folder / ".gitignore").write_text("*\n")
                db = sqlite3.connect(
                    self._file, timeout=_LOCK_WAIT_SECONDS, check_same_thread=False
                )
                if (version := _version_of(db)) > STORE_VERSION:
                    db.close()
                    raise NewerFormatError(self._file, version, STORE_VERSION)
                if version == 0:
                    db.execute("PRAGMA journal_mode = WAL")
                    db.executescript(_SCHEMA)
                self._inode: int = self._file.stat().st_ino
        return db


def _version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def rescue(review: Review, store_folder: Path) -> Path:
    """Save a review that the database could not take in a ledger, and return its path."""
    name = f"{_RESCUE_PREFIX}{review.run_id}.jsonl"
    line = [Result(review, None, Score(ungraded=_NOT_GRADED))]
    try:
        append_to_ledger(path := store_folder / name, line)
    except NmEvalError:
        append_to_ledger(path := Path(tempfile.gettempdir()) / name, line)
    return path


def import_rescued(store: Store) -> None:
    """Move the reviews that the store's ended runs left outside it into the store."""
    paths = sorted(store.folder.glob(f"{_RESCUE_PREFIX}*.jsonl"))
    # Anyone can write to the temporary folder, so check the file's run id and owner.
    names = (Path(tempfile.gettempdir(), f"{_RESCUE_PREFIX}{run.id}.jsonl") for run in store.runs())
    paths += [path for path in names if path.exists() and path.lstat().st_uid == os.getuid()]
    for path in paths:
        if not store.is_live(path.stem.removeprefix(_RESCUE_PREFIX)):
            store.add_reviews(result.review for result in read_ledgers([path]).results)
            path.unlink(missing_ok=True)
