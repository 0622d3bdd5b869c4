"""How a result travels in a pytest report, as plain JSON, and what pytest then calls it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pytest

from pytest_nm_eval.execution.replay import Replay
from pytest_nm_eval.model.result import Outcome, Result
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.report.review import failure_text, reason_line

_ATTRIBUTE = "nm_eval"


@dataclass(frozen=True)
class ItemEnding:
    """How an item ended. `outcome` is None if it has no review."""

    outcome: Outcome | None
    counts_as: Literal["passed", "failed", "skipped"]
    message: str
    properties: Mapping[str, Any]
    scores: Sequence[Score] = ()

    def write_into(self, report: pytest.TestReport) -> None:
        report.outcome = self.counts_as
        if self.counts_as == "skipped":
            report.longrepr = (report.location[0], 1, self.message)
        elif self.counts_as == "failed":
            report.longrepr = report.longrepr or self.message
        if self.outcome:
            scores = [score.model_dump(mode="json", exclude_defaults=True) for score in self.scores]
            setattr(report, _ATTRIBUTE, {"outcome": self.outcome, "scores": scores})


def ending_of(results: Sequence[Result], *, strict: bool, kept: Path | None = None) -> ItemEnding:
    """The ending of an item that has a review, given its result under each grader."""
    first = results[0]
    outcome = first.outcome
    counts_as: Literal["passed", "failed", "skipped"] = "skipped"
    if outcome == "passed":
        counts_as = "passed"
    elif outcome == "failed" or (outcome == "missed" and strict):
        counts_as = "failed"
    message = failure_text(first.review, kept) if outcome == "failed" else reason_line(first)
    return ItemEnding(outcome, counts_as, message, first.properties(), [r.score for r in results])


def not_run(replay: Replay, reason: str) -> ItemEnding:
    """The ending of an item for which no review was made."""
    names = {"case_id": replay.case.id, "candidate": replay.ready.name, "repeat": replay.repeat}
    return ItemEnding(None, "skipped", reason, names)


def outcome_in(report: pytest.TestReport | pytest.CollectReport) -> Outcome | None:
    """The outcome in an item's report; None for any other report."""
    carried = getattr(report, _ATTRIBUTE, None)
    return carried["outcome"] if carried else None


def scores_in(report: pytest.TestReport) -> list[Score]:
    """The scores in an item's report, the deciding grader's first; none in any other report."""
    carried = getattr(report, _ATTRIBUTE, None)
    return [Score.model_validate(score) for score in carried["scores"]] if carried else []


class OutcomeWords:
    """The plugin that gives pytest the words `missed` and `pending`."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport | pytest.CollectReport
    ) -> tuple[str, str, str] | None:
        match outcome_in(report):
            case "missed":
                return "missed", "m", "MISSED"
            case "pending":
                return "pending", "?", "PENDING"
        return None
