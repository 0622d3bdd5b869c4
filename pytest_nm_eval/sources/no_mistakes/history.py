"""The runs that the pipeline's database remembers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import Field

from pytest_nm_eval.corpus.no_mistakes.home import Database, Home, database_copy
from pytest_nm_eval.corpus.no_mistakes.masking import Mask
from pytest_nm_eval.corpus.no_mistakes.rounds import REVIEW, Round, Row, Step
from pytest_nm_eval.model.record import Word
from pytest_nm_eval.model.usage import Usage

_Row = TypeVar("_Row", bound=Row)


class RunRow(Row):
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


class Repo(Row):
    """A repository behind the gate. Its URL is only ever stored as a fingerprint."""

    id: str
    upstream_url: str = ""
    default_branch: str = ""


class Invocation(Row):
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
    steps: list[Step]
    rounds: list[Round]
    invocations: list[Invocation]

    @property
    def review(self) -> Step | None:
        return next((step for step in self.steps if step.name == REVIEW), None)

    @property
    def review_rounds(self) -> list[Round]:
        return [round_ for round_ in self.rounds if round_.step_name == REVIEW]

    @property
    def answered_rounds(self) -> list[Round]:
        """The review rounds in which the reviewer gave an answer."""
        return [round_ for round_ in self.review_rounds if round_.findings_json.strip()]

    def case_id(self, round_: Round) -> str:
        return f"{self.row.id}-{round_.id}"


class History:
    """The pipeline's database as it was at one moment."""

    def __init__(self, home: Home, state: Database) -> None:
        self.home = home
        self.mask = Mask.of(home, state)
        self._state = state

    def run_ids(self) -> list[str]:
        """Every run, oldest first."""
        return [row["id"] for row in self._state.rows("runs", "created_at, id")]

    def run(self, run_id: str) -> PipelineRun | None:
        """The run with this id; None if there is none."""
        found = self._state.rows("runs", id=run_id)
        if not found:
            return None
        row = self._read(RunRow, found[0])
        repos = self._state.rows("repos", id=row.repo_id)
        step_rows = self._state.rows("step_results", "step_order", run_id=run_id)
        steps = [self._read(Step, step) for step in step_rows]
        rounds = [
            self._read(Round, {**round_, "step_name": step.name})
            for step in steps
            for round_ in self._state.rows("step_rounds", "round", step_result_id=step.id)
        ]
        calls = self._state.rows("agent_invocations", "started_at, id", run_id=run_id)
        invocations = [self._read(Invocation, call) for call in calls]
        repo = self._read(Repo, repos[0]) if repos else None
        return PipelineRun(row, repo, steps, rounds, invocations)

    def _read(self, kind: type[_Row], row: Mapping[str, Any]) -> _Row:
        return kind.read(self.mask.record(row), f"{self.home.state.name}: row {row.get('id')}")


@contextmanager
def open_history(home: Home) -> Iterator[History]:
    with database_copy(home.state) as state:
        yield History(home, state)
