"""How a run ended: its figures, what it lacks, and its exit status."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_nm_eval.analysis.gate.baseline import CurrentCase
from pytest_nm_eval.analysis.gate.early_stop import EarlyStop
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedCases
from pytest_nm_eval.analysis.gate.verdict import GateVerdict, parse_floors
from pytest_nm_eval.analysis.summary import Report
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.session.options import Options
from pytest_nm_eval.session.plan import Plan
from pytest_nm_eval.session.resuming import RunState
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.text import counted

# The exit statuses of pytest that a run may change.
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
    write_errors: Collection[str]
    # The names of the reviews that have an item. A retry is judged on more than these.
    due: Collection[str]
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
        return not (self.not_run or "failed" in self.outcomes or self.write_errors or self.ungraded)

    @cached_property
    def ungraded(self) -> int:
        """The reviews that a grader or a judge failed on. A resume asks again."""
        scores = (result.score for result in self.deciding.values())
        return sum(bool(score.ungraded or score.judge_error) for score in scores)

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
            or self.write_errors
            or "failed" in self.outcomes
            or status == CUT_SHORT
        ):
            return CUT_SHORT
        # A gate can pass on items that are all pending, if they are unsettled alike on both sides.
        return OK if self.verdict or self.outcomes & {"passed", "missed"} else NOTHING_GRADED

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
                f"{counted(self.ungraded, 'review')} not fully graded"
                + (f": {self.refusal}" if self.refused_a_judge and self.refusal else "")
            )
        return [*lines, *self.write_errors]

    def to_json(self) -> dict[str, Any]:
        """The JSON report's `nm_eval`: the shape of `nm-eval report --json`, and any verdict."""
        gate = {"gate": self.verdict.model_dump(mode="json")} if self.verdict else {}
        return self.report.to_json() | gate


def read_gate(baseline: Path | None, options: Options) -> tuple[Gate, list[str]]:
    """The gate that the options set, with notes on its baseline's file."""
    ledger = read_ledgers([baseline]) if baseline else None
    gate = Gate(
        baseline=ledger.results if ledger else None,
        max_drop=options.max_drop,
        floors=parse_floors(options.fail_under),
        max_noise=options.max_noise,
    )
    return gate, ledger.notes if ledger else []


class Gating:
    """The gate's part in a run: before it, during it and after it. Without a gate, it is idle."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._grader = plan, plan.graders[0]
        settings = plan.settings
        self._gate: Gate | None = None
        self._notes: list[str] = []
        if settings.gated:
            self._gate, self._notes = read_gate(settings.baseline, settings)
        self._early_stop: EarlyStop | None = None
        self._stopped_early = False

    def check(self, state: RunState) -> None:
        """Raises NmEvalError if the baseline cannot judge the selected reviews."""
        if self._gate:
            state.notes += self._notes
            state.notes += self._gate.check_plan(
                _planned_cases(state),
                self._plan.find_free_grader(self._grader.version) or self._grader,
                state.earlier,
                repeats=self._plan.settings.repeats,
                subset=state.run.subset,
            )

    def watch(self, state: RunState) -> None:
        """Get ready to stop early. This scores the baseline, for which a judge is paid."""
        settings = self._plan.settings
        if self._gate and settings.stop_early:
            self._early_stop = EarlyStop(
                self._gate, self._grader, _planned_cases(state), settings.repeats, state.earlier
            )

    def observe(self, result: Result) -> str | None:
        """Why the run should end now, if it should."""
        reason = self._early_stop.observe(result) if self._early_stop else None
        self._stopped_early |= reason is not None
        return reason

    def judge(self, results: Sequence[Result], state: RunState) -> GateVerdict | None:
        if self._gate is None:
            return None
        grader, cut_short = self._grader, len(results) < len(state.replays)
        if cut_short:
            # The gate fails whatever a judge would say of the baseline, so none is paid.
            grader = self._plan.find_free_grader(grader.version) or grader
        stopped_early = self._stopped_early and cut_short
        # A candidate that had nothing to answer with must not pass by being absent.
        planned = dict.fromkeys(state.unrecorded, 0) | state.run.planned
        return self._gate.judge(
            results, grader, planned, stopped_early=stopped_early, subset=state.run.subset
        )


def _planned_cases(state: RunState) -> PlannedCases:
    """Each candidate's cases, as they are now."""
    briefs = {replay.case.id: replay.brief.fingerprint for replay in state.replays.values()}
    current = {
        case.id: CurrentCase(case.gold, case.code_fingerprint, briefs[case.id], GitCaseView(case))
        for cases in state.cases.values()
        for case in cases
    }
    return {name: {case.id: current[case.id] for case in own} for name, own in state.cases.items()}
