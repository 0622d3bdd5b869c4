"""The gate inside a run: checked before it, consulted during it, and judged after it."""

from collections.abc import Sequence
from pathlib import Path

from pytest_nm_eval.corpus.view import GitCaseView
from pytest_nm_eval.gate.baseline import Today
from pytest_nm_eval.gate.early_stop import EarlyStop
from pytest_nm_eval.gate.gate import Gate, GateVerdict, parse_floors
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.results.ledger import read_ledgers
from pytest_nm_eval.run.plan import Plan
from pytest_nm_eval.run.settings import Choices
from pytest_nm_eval.run.state import RunState


def read_gate(baseline: Path | None, choices: Choices) -> tuple[Gate, list[str]]:
    """The gate that the options set, with notes on its baseline's file."""
    ledger = read_ledgers([baseline]) if baseline else None
    gate = Gate(
        baseline=ledger.results if ledger else None,
        max_drop=choices.max_drop,
        floors=parse_floors(choices.fail_under),
        max_noise=choices.max_noise,
    )
    return gate, ledger.notes if ledger else []


class Gating:
    """It does nothing in a run that sets no gate."""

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
            state.notes += self._gate.check_plan(_today(state), self._grader, state.earlier)

    def watch(self, state: RunState) -> None:
        """Get ready to stop early. This scores the baseline, for which a judge is paid."""
        settings = self._plan.settings
        if self._gate and settings.stop_early:
            self._early_stop = EarlyStop(
                self._gate, self._grader, _today(state), settings.repeats, state.earlier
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
        return self._gate.judge(results, grader, planned, stopped_early=stopped_early)


def _today(state: RunState) -> dict[str, dict[str, Today]]:
    """Each candidate's cases, as they are now."""
    briefs = {replay.case.id: replay.brief.fingerprint for replay in state.replays.values()}
    today = {
        case.id: Today(case.gold, case.code_fingerprint, briefs[case.id], GitCaseView(case))
        for cases in state.cases.values()
        for case in cases
    }
    return {name: {case.id: today[case.id] for case in own} for name, own in state.cases.items()}
