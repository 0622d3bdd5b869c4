"""The gate inside a run: checked before it, consulted during it, and judged after it."""

from collections.abc import Sequence

from pytest_nm_eval.gate.early_stop import EarlyStop
from pytest_nm_eval.gate.gate import Gate, GateVerdict, parse_floors
from pytest_nm_eval.grading.judge import JudgeCache
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.results.ledger import read_ledgers
from pytest_nm_eval.run.plan import Plan
from pytest_nm_eval.run.state import RunState


class Gating:
    """It does nothing in a run that sets no baseline and no floor."""

    def __init__(self, plan: Plan) -> None:
        self._settings = settings = plan.settings
        self._grader, self._registry = plan.graders[0], plan.registry
        self._gate: Gate | None = None
        self._early_stop: EarlyStop | None = None
        self._stopped_early = False
        self._notes: list[str] = []
        if settings.gated:
            ledger = read_ledgers([settings.baseline]) if settings.baseline else None
            self._notes = ledger.notes if ledger else []
            self._gate = Gate(
                baseline=ledger.results if ledger else None,
                max_drop=settings.max_drop,
                floors=parse_floors(settings.fail_under),
            )

    def check(self, state: RunState) -> None:
        """Raises NmEvalError if the baseline cannot judge the selected replays."""
        if self._gate is None:
            return
        state.notes += self._notes
        self._gate.check_plan(state.cases, self._grader)

    def watch(self, state: RunState) -> None:
        """Get ready to stop early. This scores the baseline, for which a judge is paid."""
        if self._gate and self._settings.stop_early:
            repeats = self._settings.repeats
            self._early_stop = EarlyStop(self._gate, self._grader, state.cases, repeats)

    def observe(self, result: Result) -> str | None:
        """Why the run should end now, if it should."""
        reason = self._early_stop.observe(result) if self._early_stop else None
        self._stopped_early |= reason is not None
        return reason

    def judge(
        self, results: Sequence[Result], state: RunState, verdicts: JudgeCache
    ) -> GateVerdict | None:
        if self._gate is None:
            return None
        grader, cut_short = self._grader, len(results) < len(state.replays)
        if cut_short:
            # The gate fails whatever a judge would say of the baseline, so none is paid.
            grader = self._registry.free_grader(grader.version, verdicts) or grader
        stopped_early = self._stopped_early and cut_short
        # A candidate that had nothing to answer with must not pass by being absent.
        planned = dict.fromkeys(state.unrecorded, 0) | state.run.planned
        return self._gate.judge(results, grader, planned, stopped_early=stopped_early)
