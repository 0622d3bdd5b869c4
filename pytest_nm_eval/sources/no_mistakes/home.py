"""Reading a no-mistakes home: its settings, its holdout, and the runs in its database."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from pytest_nm_eval.corpus.brief import REVIEW, JsonText, PipelineRecord, Round, parse_findings
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.sets import Holdout, Pin, read_holdout
from pytest_nm_eval.files import errors_naming, parse_yaml, read_text, scratch_folder
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import Strata
from pytest_nm_eval.model.record import TypedRecord, Word

_COPY_TRIES = 20
_WAL_HEADER_BYTES = 32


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

    def settings(self) -> EvalSettings:
        path = self.root / "config.yaml"
        config = parse_yaml(read_text(path), path) if path.exists() else {}
        return EvalSettings.read(config.get("eval") or {}, f"{path}: eval")


class DatabaseCopy(sqlite3.Connection):
    """A database whose tables and columns differ from one release of no-mistakes to the next."""

    def rows(self, table: str, order: str = "1", **equal: str) -> list[dict[str, Any]]:
        """The rows in which the columns have these values; none if there is no such table."""
        if not self.execute(f"PRAGMA table_info({table})").fetchall():
            return []
        for column in equal:
            self.execute(f"CREATE INDEX IF NOT EXISTS our_{table}_{column} ON {table} ({column})")
        condition = " AND ".join(f"{column} = :{column}" for column in equal) or "1"
        found = self.execute(f"SELECT * FROM {table} WHERE {condition} ORDER BY {order}", equal)
        return list(map(dict, found))


@contextmanager
def database_copy(path: Path) -> Iterator[DatabaseCopy]:
    """A database as it is now, even while no-mistakes writes to it; empty if there is none.

    It is read from a copy: a read-only connection would still make files beside the database,
    and an immutable one would miss what is in the write-ahead log.
    """
    with scratch_folder() as folder:
        copy = Path(folder, path.name)
        with errors_naming(path):
            if path.exists():
                _copy_between_checkpoints(path.resolve(), copy)
        try:
            with closing(DatabaseCopy(copy)) as database:
                database.execute("PRAGMA synchronous = OFF")
                database.row_factory = sqlite3.Row
                database.text_factory = lambda data: data.decode(errors="replace")
                yield database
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
    return path.stat().st_mtime_ns, path.stat().st_size, header


class PipelineStep(PipelineRecord):
    """One step of a run, with the keys of `original/steps.json`."""

    id: str = ""
    name: str = Field("", validation_alias="step_name")
    status: str = ""
    findings_json: JsonText = ""
    duration_ms: int | None = None
    error: str = Field("", exclude=True)
    override_reason: Word = Field("", exclude=True)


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
    # What this call alone used, without the earlier calls of its session.
    delta_input_tokens: int | None = None
    delta_output_tokens: int | None = None
    delta_cache_read_tokens: int | None = None
    exit_status: str = ""
    failure_category: str | None = None


class PipelineRun(PipelineRecord):
    """One push through the pipeline. The fields not excluded are those of `original/run.json`."""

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
    # None if no-mistakes no longer knows the repository.
    upstream_url: str | None = Field(None, exclude=True)
    default_branch: str = Field("", exclude=True)
    pr_state: Word = Field("", exclude=True)
    ci_ready_at: int = Field(0, exclude=True)
    ci_ready_no_ci: bool = Field(default=False, exclude=True)
    steps: list[PipelineStep] = Field(exclude=True)
    rounds: list[Round] = Field(exclude=True)
    invocations: list[AgentCall] = Field(exclude=True)

    @classmethod
    def load(cls, state: DatabaseCopy, run_id: str) -> Self:
        """The run with this id. Its text is not yet masked."""
        if not (found := state.rows("runs", id=run_id)):
            raise NmEvalError("the no-mistakes home has no such run")
        repo = next(iter(state.rows("repos", id=found[0]["repo_id"])), {})
        steps = state.rows("step_results", "step_order", run_id=run_id)
        rounds = [
            # Without the column, every repair counts as pushed. With it, NULL means not pushed.
            {"repair_published": True, **row, "step_name": step["step_name"]}
            for step in steps
            for row in state.rows("step_rounds", "round", step_result_id=step["id"])
        ]
        calls = state.rows("agent_invocations", "started_at, id", run_id=run_id)
        fields = {**repo, **found[0], "steps": steps, "rounds": rounds, "invocations": calls}
        return cls.read(fields, "state.sqlite")

    def step(self, name: str) -> PipelineStep:
        """The step of this name, or an empty one if the run has none."""
        return next((step for step in self.steps if step.name == name), PipelineStep())

    def rounds_of(self, step: str) -> list[Round]:
        return [round_ for round_ in self.rounds if round_.step_name == step]

    @property
    def answered_rounds(self) -> list[Round]:
        """The review rounds in which the reviewer gave an answer."""
        return [round_ for round_ in self.rounds_of(REVIEW) if round_.findings_json.strip()]

    def case_id(self, round_: Round) -> str:
        return f"{self.id}-{round_.id}"

    def action_taken(self, round_: Round) -> str:
        """What was decided about the round: fix, skip, abort, approve or unknown."""
        step = self.step(REVIEW)
        if round_.selected_ids():
            return "fix"
        if step.status == "skipped":
            return "skip"
        if step.status == "failed" and "aborted by user" in step.error:
            return "abort"
        if step.status == "completed" and any(finding.asks_user for finding in round_.raised()):
            return "approve"
        return "unknown"

    def why_not_green(self, round_: Round) -> str | None:
        """Why the round cannot be said to have let a bug through, if it cannot."""
        if (status := self.step(REVIEW).status) != "completed":
            return f"the step is {status}, not completed"
        if (findings := parse_findings(round_.findings_json)) is None:
            return "the answer of its last round cannot be read"
        return "its last round has a blocking finding" if any(f.blocks for f in findings) else None


def holdout_of(corpus: Corpus) -> Holdout:
    """The holdout of any corpus. In a no-mistakes home, its registry and settings decide."""
    if not corpus.belongs_to_no_mistakes:
        return read_holdout(corpus)
    size = Home(corpus.root.resolve().parent).settings().diversified_size
    with database_copy(registry := corpus.root / "registry.sqlite") as database:
        rows = database.rows("diversified_pins")
    pins = [{key: row[key] for key in Pin.model_fields} for row in rows]
    for pin in pins:
        pin["stratum"] = dict(zip(Strata.model_fields, pin["stratum"].split("\0"), strict=False))
    return Holdout.read({"size": None if size and size < 0 else size, "pins": pins}, registry)
