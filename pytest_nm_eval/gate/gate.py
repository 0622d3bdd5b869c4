"""The gate: a run passes only on evidence that it is no worse than its baseline and its floors."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pytest_nm_eval.analysis.compare.herding import herding_of
from pytest_nm_eval.analysis.figures import figures_of
from pytest_nm_eval.analysis.grouping import by_candidate, variant_labels
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.gate.alarms import against_baseline
from pytest_nm_eval.gate.baseline import Baseline, Today
from pytest_nm_eval.gate.floors import FloorCheck, check_floors, parse_floors
from pytest_nm_eval.gate.verdict import CandidateVerdict, Failure, GateVerdict
from pytest_nm_eval.grading.protocol import Grader
from pytest_nm_eval.grading.rescore import WITHOUT_CHANGE, scored_alike
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.text import counted

__all__ = ["Gate", "GateVerdict", "parse_floors"]

_NAMED_CASES = 5


class Gate:
    """What a run must meet. `baseline` is a ledger as it was read; the gate scores it again."""

    def __init__(
        self,
        *,
        baseline: Sequence[Result] | None = None,
        max_drop: float | None = None,
        floors: Mapping[str, float] | None = None,
    ) -> None:
        if max_drop is not None and baseline is None:
            raise NmEvalError("max-drop needs a baseline to drop from; name a ledger as baseline")
        if max_drop is not None and not 0 <= max_drop <= 1:
            raise NmEvalError(f"max-drop is from 0 to 1, with 0.05 for 5 points (got {max_drop:g})")
        self.baseline = None if baseline is None else Baseline(baseline)
        self.max_drop = max_drop
        self.floors = dict(floors or {})

    def check_plan(self, plan: Mapping[str, Sequence[Case]], grader: Grader) -> None:
        """Raise, before anything is spent, if a candidate has no baseline that fits."""
        if self.baseline is not None:
            for candidate in plan:
                self.baseline.check(candidate, grader)

    def judge(
        self,
        results: Sequence[Result],
        grader: Grader,
        planned: Mapping[str, int],
        *,
        stopped_early: bool = False,
    ) -> GateVerdict:
        """The verdict on a run's results under `grader`.

        `planned` is the number of replays meant for each candidate name.
        """
        made = Counter(result.review.candidate for result in results)
        pools = by_candidate(results, variant_labels(results))
        verdicts = []
        for label, own in pools.items():
            name = own[0].review.candidate
            short = [] if stopped_early else _cut_short(made[name], planned.get(name, 0))
            verdicts.append(self._judge_candidate(label, own, grader, short))
        failures = []
        if stopped_early:
            done = f"{len(results):,} of {counted(sum(planned.values()), 'replay')}"
            message = f"stopped early, after {done}, as the gate had surely failed"
            failures.append(Failure("stopped_early", message))
        elif not results and not planned:
            failures.append(_NO_REPLAY)
        else:
            verdicts += [
                CandidateVerdict(name, _cut_short(0, count) or [_NO_REPLAY])
                for name, count in planned.items()
                if name not in made
            ]
        return GateVerdict(grader.version, verdicts, failures)

    def _judge_candidate(
        self, label: str, results: Sequence[Result], grader: Grader, short: Sequence[Failure]
    ) -> CandidateVerdict:
        failures = [*short, *_gaps(results)]
        standing = None
        if self.baseline is not None:
            today = {
                r.review.case_id: Today(
                    r.gold, r.review.code_fingerprint, r.review.brief_fingerprint, r.case
                )
                for r in results
            }
            reference = self.baseline.reference(results[0].review.candidate, today, grader)
            both = scored_alike([*results, *reference.results], lambda _: grader)
            alike, reference.results = both[: len(results)], both[len(results) :]
            if blind := {r.review.case_id for r in both if r.score.without_change}:
                reference.notes.append(f"{counted(len(blind), 'case')} {WITHOUT_CHANGE}")
            standing, alarms = against_baseline(reference, alike, self.max_drop)
            failures += alarms
        checks = check_floors(self.floors, figures_of(results)) if self.floors else []
        failures += [_under_floor(check) for check in checks if not check.met]
        return CandidateVerdict(label, failures, checks, standing, herding_of(results))


_NO_REPLAY = Failure("cut_short", "no replay ran, so there is nothing to judge")


def _cut_short(made: int, planned: int) -> list[Failure]:
    if made >= planned:
        return []
    message = f"the run was cut short: {made:,} of {counted(planned, 'planned replay')} came in"
    return [Failure("cut_short", message)]


def _gaps(results: Sequence[Result]) -> Iterator[Failure]:
    if failed := [result for result in results if result.review.failed]:
        yield Failure("failed_replay", f"{counted(len(failed), 'failed replay')}: {_named(failed)}")
    if ungraded := [r for r in results if r.score.ungraded and not r.review.failed]:
        count, reason = counted(len(ungraded), "ungraded review"), ungraded[0].score.ungraded
        yield Failure("ungraded", f"{count} ({reason}): {_named(ungraded)}")


def _named(results: Sequence[Result]) -> str:
    ids = sorted({result.review.case_id for result in results})
    rest = f" and {len(ids) - _NAMED_CASES:,} more" if len(ids) > _NAMED_CASES else ""
    return ", ".join(ids[:_NAMED_CASES]) + rest


def _under_floor(check: FloorCheck) -> Failure:
    floor = f"its floor of {check.floor:g}"
    if check.value is None:
        message = f"{check.figure} is withheld, so it cannot meet {floor}: {check.withheld}"
        return Failure("withheld", message)
    return Failure("floor", f"{check.figure} is {check.value:.4g}, under {floor}")
