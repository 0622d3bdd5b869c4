"""Reading a no-mistakes home: its settings, its holdout, and the runs in its database."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasChoices, Field

from pytest_nm_eval.corpus.brief import REVIEW, JsonText, PipelineRecord, Round, parse_config
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.sets import Holdout, Pin, read_holdout
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import errors_naming, read_text, scratch_folder
from pytest_nm_eval.model.case import Strata
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import TypedRecord, Word
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.sources.no_mistakes.ci_failures import fixed_failures
from pytest_nm_eval.sources.no_mistakes.masking import Mask

_COPY_TRIES = 20
_WAL_HEADER_BYTES = 32

_Record = TypeVar("_Record", bound=PipelineRecord)


class EvalSettings(TypedRecord):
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

    def mask(self, state: "DatabaseCopy | None") -> Mask:
        """The mask that also knows the home's own repositories."""
        repos = state.rows("repos") if state else []
        return Mask(
            remotes=[repo.get(key) or "" for repo in repos for key in ("upstream_url", "fork_url")],
            folders=[str(self.root.resolve()), *(repo.get("working_path") or "" for repo in repos)],
        )

    def settings(self) -> EvalSettings:
        path = self.root / "config.yaml"
        config = parse_config(read_text(path), path) if path.exists() else {}
        return EvalSettings.read(config.get("eval") or {}, f"{path}: eval")


class DatabaseCopy:
    """The tables of a database whose columns differ from one release to the next."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA synchronous = OFF")
        connection.row_factory, connection.text_factory = sqlite3.Row, bytes
        self._connection = connection

    def rows(self, table: str, order: str = "1", **equal: str) -> list[dict[str, Any]]:
        """The rows in which the columns have these values; none if there is no such table."""
        if not self._connection.execute(f"PRAGMA table_info({table})").fetchall():
            return []
        for column in equal:
            # The index is made in our temporary copy, not in the database of no-mistakes.
            self._connection.execute(
                f"CREATE INDEX IF NOT EXISTS nm_eval_{table}_{column} ON {table} ({column})"
            )
        condition = " AND ".join(f"{column} = :{column}" for column in equal) or "1"
        query = f"SELECT * FROM {table} WHERE {condition} ORDER BY {order}"
        return [
            {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in row.items()}
            for row in map(dict, self._connection.execute(query, equal))
        ]


@contextmanager
def database_copy(path: Path) -> Iterator[DatabaseCopy]:
    """A database as it is now, even while no-mistakes writes to it.

    It is read from a copy: a read-only connection would still make files beside the database,
    and an immutable one would miss what is in the write-ahead log.
    """
    with scratch_folder() as folder:
        copy = Path(folder, path.name)
        with errors_naming(path):
            _copy_between_checkpoints(path.resolve(), copy)
        try:
            with closing(sqlite3.connect(copy)) as connection:
                yield DatabaseCopy(connection)
        except sqlite3.Error as error:
            raise NmEvalError(f"{path}: cannot be read: {error}") from error


def _copy_between_checkpoints(path: Path, copy: Path) -> None:
    # A commit only appends to the log, and a torn last frame is ignored. Only a checkpoint can
    # spoil the copy, and that changes the database file or the log's header.
    log, log_copy = Path(f"{path}-wal"), Path(f"{copy}-wal")
    for _ in range(_COPY_TRIES):
        before = _checkpoint_marks(path, log)
        shutil.copyfile(path, copy)
        log_copy.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(log, log_copy)
        if _checkpoint_marks(path, log) == before:
            return
        time.sleep(0.05)
    raise NmEvalError(f"{path}: changes too fast to be read; try again")


def _checkpoint_marks(path: Path, log: Path) -> tuple[int, int, bytes]:
    header = b""
    with suppress(FileNotFoundError), log.open("rb") as file:
        header = file.read(_WAL_HEADER_BYTES)
    status = path.stat()
    return status.st_mtime_ns, status.st_size, header


class RunRow(PipelineRecord):
    """One push through the pipeline, with the keys of `original/run.json`."""

    id: str
    branch: str = ""
    head_sha: str = ""
    base_sha: str = ""
    status: str = ""
    intent: str = ""
    intent_source: str = ""
    no_mistakes_version: str = ""
    no_mistakes_build_sha: str = ""
    created_at: int = 0
    updated_at: int = 0

    repo_id: str = Field("", exclude=True)
    pr_state: Word = Field("", exclude=True)


class PipelineStep(PipelineRecord):
    """One step of the pipeline."""

    id: str = ""
    name: str = Field("", validation_alias=AliasChoices("name", "step_name"))
    status: str = ""
    findings_json: JsonText = ""
    error: str = Field("", exclude=True)
    duration_ms: int | None = None


class Repo(PipelineRecord):
    """A repository behind the gate. Its URL is only ever stored as a fingerprint."""

    id: str
    upstream_url: str = ""
    default_branch: str = ""


class AgentCall(PipelineRecord):
    """One call of an agent, with the keys of `original/invocations.json`."""

    step_name: str = ""
    round: int = 0
    purpose: str = ""
    agent: str = ""
    model: str | None = None
    duration_ms: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    fresh_input_tokens: int | None = None
    delta_input_tokens: int | None = None
    delta_output_tokens: int | None = None
    delta_cache_read_tokens: int | None = None
    exit_status: str = ""
    failure_category: str | None = None

    @property
    def usage(self) -> Usage | None:
        """What this call alone used; None unless the agent reported all of it."""
        names = ("input_tokens", "output_tokens", "cache_read_tokens")
        counts = {name: getattr(self, f"delta_{name}") for name in names}
        return None if None in counts.values() else Usage.read(counts, "an agent's call")


@dataclass(frozen=True)
class PipelineRun:
    """A run with all that belongs to it, its free text masked."""

    row: RunRow
    repo: Repo | None
    steps: list[PipelineStep]
    rounds: list[Round]
    invocations: list[AgentCall]
    # The CI failures that were fixed, as pairs of the time reported and the label.
    ci_misses: list[tuple[int, Gold]]

    @property
    def review(self) -> PipelineStep:
        """The review step, or one without a name if the run has none."""
        return next((step for step in self.steps if step.name == REVIEW), PipelineStep())

    @property
    def review_rounds(self) -> list[Round]:
        return [round_ for round_ in self.rounds if round_.step_name == REVIEW]

    @property
    def answered_rounds(self) -> list[Round]:
        """The review rounds in which the reviewer gave an answer."""
        return [round_ for round_ in self.review_rounds if round_.findings_json.strip()]

    def case_id(self, round_: Round) -> str:
        return f"{self.row.id}-{round_.id}"


class PipelineHistory:
    """The pipeline's database as it was at one moment."""

    def __init__(self, home: Home, state: DatabaseCopy) -> None:
        self.home = home
        self.mask = home.mask(state)
        self._state = state

    def run_ids(self) -> list[str]:
        """Every run, oldest first."""
        return [row["id"] for row in self._state.rows("runs", "created_at, id")]

    def run(self, run_id: str) -> PipelineRun | None:
        """The run with this id; None if there is none."""
        rows = self._state.rows
        if not (found := rows("runs", id=run_id)):
            return None
        (row,) = self._read(RunRow, found)
        steps, rounds, misses = rows("step_results", "step_order", run_id=run_id), [], []
        for step in steps:
            own = rows("step_rounds", "round", step_result_id=step["id"])
            rounds += [round_ | {"step_name": step["step_name"]} for round_ in own]
            if step["step_name"] == "ci":
                fixed = fixed_failures(found[0], step, own)
                misses += [(time_, self.mask.label(miss)) for time_, miss in fixed]
        calls = self._read(AgentCall, rows("agent_invocations", "started_at, id", run_id=run_id))
        repo = next(iter(self._read(Repo, rows("repos", id=row.repo_id))), None)
        return PipelineRun(
            row, repo, self._read(PipelineStep, steps), self._read(Round, rounds), calls, misses
        )

    def _read(self, kind: type[_Record], rows: list[dict[str, Any]]) -> list[_Record]:
        name = self.home.state.name
        return [kind.read(self.mask.record(row), f"{name}: row {row.get('id')}") for row in rows]


def holdout_of(corpus: Corpus) -> Holdout:
    """The holdout of any corpus. In a no-mistakes home, its registry and settings decide."""
    if not corpus.belongs_to_no_mistakes:
        return read_holdout(corpus)
    size = Home(corpus.root.resolve().parent).settings().diversified_size
    size = None if size and size < 0 else size
    registry = corpus.root / "registry.sqlite"
    if not registry.exists():
        return Holdout(size=size)
    with database_copy(registry) as database:
        rows = database.rows("diversified_pins")
    pins = [{key: row[key] for key in Pin.model_fields} for row in rows]
    for pin in pins:
        pin["stratum"] = dict(zip(Strata.model_fields, pin["stratum"].split("\0"), strict=False))
    return Holdout.read({"size": size, "pins": pins}, registry)
