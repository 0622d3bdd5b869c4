"""The verdicts on a run: its gate, what it lacks, and its exit status."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_nm_eval.analysis.gate.baseline import CurrentCase
from pytest_nm_eval.analysis.gate.early_stop import EarlyStop
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedCases
from pytest_nm_eval.analysis.gate.verdict import GateVerdict, parse_floors
from pytest_nm_eval.analysis.summary import Report
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.grading.judge import verdicts_of
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.session.coordinator import Coordinator
from pytest_nm_eval.session.options import Options
from pytest_nm_eval.session.plan import Plan
from pytest_nm_eval.session.resuming import RunState
from pytest_nm_eval.store.ledger import read_ledgers
from pytest_nm_eval.text import counted

# The exit statuses of pytest that a run may change.
OK, FAILED, CUT_SHORT, NOTHING_GRADED = 0, 1, 2, 5


@dataclass
class RunEnding:
    state: RunState
    coordinator: Coordinator
    # Each review's result under the first grader, which decides outcomes, by the review's name.
    deciding: Mapping[str, Result]
    report: Report
    verdict: GateVerdict | None
    html: Path | None = None

    def __post_init__(self) -> None:
        # For each candidate, the planned replays that have no review.
        replays, results = self.state.replays.values(), self.deciding.values()
        self.not_run = Counter(r.ready.name for r in replays if r.name not in self.deciding)
        self.outcomes = {result.outcome for result in results}
        # The reviews that a grader or a judge failed on. A resume asks again.
        self.ungraded = sum(bool(r.score.ungraded or r.score.judge_error) for r in results)

    @property
    def is_whole(self) -> bool:
        """Whether resuming would have nothing to do."""
        errors = self.coordinator.writer.errors
        return not (self.not_run or "failed" in self.outcomes or errors or self.ungraded)

    def exit_status(self, status: int, failed_items: int) -> int:
        """The run's exit status, given the one that pytest arrived at."""
        if status not in (OK, FAILED, CUT_SHORT, NOTHING_GRADED):
            return status
        if self.verdict and not self.verdict.passed:
            return FAILED
        # If nothing was reviewed, the failures are collection errors of ordinary tests.
        if failed_items and (self.deciding or status == FAILED):
            return FAILED
        if (
            any(name in self.state.due and name not in self.deciding for name in self.state.replays)
            or (self.coordinator.refused_a_judge and self.ungraded)
            or self.coordinator.writer.errors
            or "failed" in self.outcomes
            or status == CUT_SHORT
        ):
            return CUT_SHORT
        # A passed gate is enough, even if every item is pending, as the baseline's may be too.
        if self.verdict:
            return OK
        scores = [result.score for result in self.deciding.values()]
        if any(score.judge_error for score in scores):
            return FAILED
        is_graded = self.outcomes & {"passed", "missed"} or any(s.open_pairs for s in scores)
        return OK if is_graded else NOTHING_GRADED

    def shortfalls(self) -> list[str]:
        """What the run lacks and why, a sentence each."""
        stopped, refusal = self.coordinator.stopped, self.coordinator.refusal
        lines = [f"{name} was stopped: {error}" for name, error in stopped.items()]
        why = f": {refusal}" if refusal else ""
        if self.not_run:
            each = ", ".join(f"{count:,} of {name}" for name, count in self.not_run.items())
            whose = f" ({each})" if len(self.state.cases) > 1 else ""
            lines.append(f"{counted(self.not_run.total(), 'review')} not run{whose}{why}")
        if self.ungraded:
            why = why if self.coordinator.refused_a_judge else ""
            lines.append(f"{counted(self.ungraded, 'review')} not fully graded{why}")
        return [*lines, *self.coordinator.writer.errors]


def read_gate(options: Options) -> tuple[Gate, list[str]]:
    """The gate that the options set, with notes on its baseline's file."""
    ledger = read_ledgers([options.baseline]) if options.baseline else None
    gate = Gate(
        baseline=ledger.results if ledger else None,
        max_drop=options.max_drop,
        floors=parse_floors(options.fail_under),
        max_noise=options.max_noise,
    )
    return gate, ledger.notes if ledger else []


class Gating:
    """The gate's part in a run: before it, during it and after it."""

    def __init__(self, plan: Plan, state: RunState, coordinator: Coordinator) -> None:
        """Raises NmEvalError if the baseline cannot judge the selected reviews."""
        self._plan, self._state, self._coordinator = plan, state, coordinator
        self._grader, self._repeats = plan.graders[0], plan.settings.repeats
        self._early_stop: EarlyStop | None = None
        self._stopped_early = False
        self._gate, notes = read_gate(plan.settings)
        if plan.grader_choice.judges:
            # Reuse the baseline's judge verdicts, so a finding is judged alike on both sides.
            for result in self._gate.baseline or ():
                coordinator.baseline_verdicts.update(verdicts_of(result))
        cases, free = _planned_cases(state), plan.free(self._grader)
        state.notes += notes + self._gate.check_plan(
            cases, free, state.earlier, repeats=self._repeats, subset=state.run.subset
        )

    def watch(self) -> None:
        """Get ready to stop early. This scores the baseline, for which a judge is paid."""
        if self._plan.settings.stop_early and self._state.replays and not self._coordinator.refusal:
            cases, earlier = _planned_cases(self._state), self._state.earlier
            self._early_stop = EarlyStop(self._gate, self._grader, cases, self._repeats, earlier)

    def observe(self, result: Result) -> None:
        if self._early_stop and (reason := self._early_stop.observe(result)):
            self._stopped_early = True
            self._coordinator.halt(f"the gate has surely failed: {reason}")

    def judge(self, results: Sequence[Result]) -> GateVerdict:
        run, cut_short = self._state.run, len(results) < len(self._state.replays)
        # A run cut short fails whatever a judge would say of the baseline, so none is paid.
        grader = self._plan.free(self._grader) if cut_short else self._grader
        # Add candidates that have no recorded review at all, so that they fail and do not vanish.
        planned = dict.fromkeys(self._state.unrecorded, 0) | run.planned
        early = self._stopped_early and cut_short
        return self._gate.judge(results, grader, planned, stopped_early=early, subset=run.subset)


def _planned_cases(state: RunState) -> PlannedCases:
    """Each candidate's cases, as they are now."""
    briefs = {replay.case.id: replay.brief.fingerprint for replay in state.replays.values()}
    current = {
        id_: CurrentCase(case.gold, case.code_fingerprint, briefs[id_], GitCaseView(case))
        for own in state.cases.values()
        for id_, case in own.items()
    }
    return {name: {id_: current[id_] for id_ in own} for name, own in state.cases.items()}
