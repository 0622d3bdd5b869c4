"""How a run ended: its figures, what it lacks, and its exit status."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_nm_eval.analysis.summary import Report
from pytest_nm_eval.gate.gate import GateVerdict
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.run.judges import JudgeBill, bills_json
from pytest_nm_eval.run.state import RunState
from pytest_nm_eval.text import counted

# pytest's exit statuses, of which we settle these.
OK, FAILED, CUT_SHORT, NOTHING_GRADED = 0, 1, 2, 5


@dataclass(kw_only=True)
class RunEnding:
    state: RunState
    # By replay name, under the grader that decides outcomes.
    deciding: Mapping[str, Result]
    report: Report
    verdict: GateVerdict | None
    # The error that stopped a candidate, by its name.
    stopped: Mapping[str, str]
    # Why no further review was allowed to start, if none was.
    refusal: str | None
    # What could not be written.
    troubles: Collection[str]
    # The names of the reviews that have an item. A retry is judged on more than these.
    due: Collection[str]
    judges: Sequence[JudgeBill] = ()
    refused_a_judge: bool = False
    html: Path | None = None

    @cached_property
    def not_run(self) -> Counter[str]:
        """For each candidate, the planned replays that have no review."""
        replays = self.state.replays.items()
        return Counter(replay.ready.name for name, replay in replays if name not in self.deciding)

    @cached_property
    def outcomes(self) -> set[str]:
        return {result.outcome for result in self.deciding.values()}

    @property
    def is_whole(self) -> bool:
        """Whether resuming would have nothing to do."""
        return not (self.not_run or "failed" in self.outcomes or self.troubles or self.ungraded)

    @cached_property
    def ungraded(self) -> int:
        return sum(result.score.ungraded is not None for result in self.deciding.values())

    def exit_status(self, status: int, failed_items: int) -> int:
        """The run's exit status, given the one that pytest arrived at."""
        if status not in (OK, FAILED, CUT_SHORT, NOTHING_GRADED):
            return status
        if self.verdict and not self.verdict.passed:
            return FAILED
        # With nothing reviewed, what failed is the collection of other tests.
        if failed_items and (self.deciding or status == FAILED):
            return FAILED
        if (
            any(name in self.state.replays and name not in self.deciding for name in self.due)
            or (self.refused_a_judge and self.ungraded)
            or self.troubles
            or "failed" in self.outcomes
            or status == CUT_SHORT
        ):
            return CUT_SHORT
        return OK if self.outcomes & {"passed", "missed"} else NOTHING_GRADED

    def shortfalls(self) -> list[str]:
        """What the run lacks and why, a sentence each."""
        lines = [f"{name} was stopped: {error}" for name, error in self.stopped.items()]
        if self.not_run:
            each = ", ".join(f"{count:,} of {name}" for name, count in self.not_run.items())
            total = counted(self.not_run.total(), "review")
            lines.append(
                f"{total} not run"
                + (f" ({each})" if len(self.state.cases) > 1 else "")
                + (f": {self.refusal}" if self.refusal else "")
            )
        if self.ungraded:
            lines.append(
                f"{counted(self.ungraded, 'review')} not graded, and left out of the figures"
                + (f": {self.refusal}" if self.refused_a_judge and self.refusal else "")
            )
        return [*lines, *self.troubles]

    def to_json(self) -> dict[str, Any]:
        """The JSON report's `nm_eval`: the shape of `nm-eval report --json`, and any verdict."""
        gate = {"gate": self.verdict.to_json()} if self.verdict else {}
        return self.report.to_json() | bills_json(self.judges) | gate
