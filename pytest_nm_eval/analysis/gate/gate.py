"""The gate: a run passes only on evidence that it is no worse than its baseline and its floors."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_nm_eval.analysis.figures import figures_of
from pytest_nm_eval.analysis.gate.baseline import Baseline, CurrentCase, UnfitBaselineError
from pytest_nm_eval.analysis.gate.regression import (
    Limits,
    against_baseline,
    check_power,
    over_max_noise,
)
from pytest_nm_eval.analysis.gate.verdict import (
    CandidateVerdict,
    Failure,
    GateReport,
    GateVerdict,
    JudgedRun,
    check_floor,
)
from pytest_nm_eval.analysis.grouping import (
    by_candidate,
    by_case,
    by_grader,
    graded,
    group,
    last_runs,
    missing_by_candidate,
    run_starts,
    subset_of,
    variant_labels,
)
from pytest_nm_eval.analysis.noise import USUAL_NOISE, check_max_noise, herding_of, noise_of
from pytest_nm_eval.analysis.scenarios import ways_out
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import FindGrader, Grader, costs_money
from pytest_nm_eval.grading.rescore import RememberingGrader, UnaskedGrader, rescored, with_matches
from pytest_nm_eval.model.label_origin import favoring
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review, Run
from pytest_nm_eval.text import counted

# For each candidate of a run, its cases by id.
PlannedCases = Mapping[str, Mapping[str, CurrentCase]]

_NAMED_CASES = 5
_NO_REVIEW = Failure("cut_short", "no review was made, so there is nothing to judge")


@dataclass(kw_only=True)
class Gate(Limits):
    """What a run must meet. `baseline` is a ledger as it was read; the gate scores it again."""

    baseline: Sequence[Result] | None = None

    def __post_init__(self) -> None:
        if self.baseline is not None and not self.baseline:
            raise NmEvalError("the baseline holds no results; write one with --nm-eval-ledger=FILE")
        if self.max_drop is not None and self.baseline is None:
            raise NmEvalError("max-drop needs a baseline to drop from; name a ledger as baseline")
        if (drop := self.max_drop) is not None and not 0 <= drop <= 1:
            raise NmEvalError(f"max-drop is from 0 to 1, with 0.05 for 5 points (got {drop:g})")
        check_max_noise(self.max_noise)

    def baseline_for(self, judged: Iterable[Review]) -> Baseline | None:
        """The baseline of a run that has these reviews, which are never part of it."""
        return None if self.baseline is None else Baseline(self.baseline, judged)

    def check_plan(
        self,
        plan: PlannedCases,
        grader: Grader,
        reused: Iterable[Review] = (),
        *,
        repeats: int = 1,
        subset: str = "",
    ) -> list[str]:
        """Raise, before anything is spent, if a candidate's baseline is unfit. Returns warnings.

        `reused` are the reviews that the run takes from earlier ones. No judge is asked, so what
        only a judge could tell is left for the verdict.
        """
        if (baseline := self.baseline_for(reused)) is None:
            return []
        paid, warnings = costs_money(grader), list[str]()
        for candidate, current in plan.items():
            free = UnaskedGrader(grader.version) if paid else grader
            reference = baseline.reference(candidate, current, free)
            usable = {c: own if paid else graded(own) for c, own in reference.cases.items()}
            common = {c: own for c, own in usable.items() if current[c].gold != ()}
            if common:
                compared = {case_id: own for case_id, own in common.items() if own}
                reference.check(compared, subset)
                check_power(reference.candidate, [(r, repeats) for r in compared.values()], self)
                warnings += _baseline_warnings(compared.values())
            else:
                warnings.append(
                    f"{candidate} has no labeled case in common with the baseline, so the gate "
                    "will fail"
                )
        return list(dict.fromkeys(warnings))

    def judge(
        self,
        results: Sequence[Result],
        grader: Grader,
        planned: Mapping[str, int],
        *,
        stopped_early: bool = False,
        subset: str = "",
    ) -> GateVerdict:
        """The verdict on a run's results, given the number of reviews planned for each name."""
        baseline = self.baseline_for(result.review for result in results)
        made = Counter(result.review.candidate for result in results)
        verdicts, subset = [], subset or subset_of(results)
        for label, own in by_candidate(results, variant_labels(results)).items():
            name = own[0].review.candidate
            short = _cut_short(made[name], planned.get(name, 0))
            gaps = [*([] if stopped_early else short), *_gaps(own)]
            scope = None if short or any(result.score.ungraded for result in own) else subset
            verdicts.append(self._judge_candidate(label, own, baseline, grader, gaps, scope))
        failures = []
        if stopped_early:
            done = f"{len(results):,} of {counted(sum(planned.values()), 'review')}"
            message = f"stopped early, after {done}, as the gate had surely failed"
            failures.append(Failure("stopped_early", message))
        elif not results and not planned:
            failures.append(_NO_REVIEW)
        else:
            verdicts += [
                CandidateVerdict(candidate=name, failures=_cut_short(0, count) or [_NO_REVIEW])
                for name, count in planned.items()
                if name not in made
            ]
        return GateVerdict(
            grader_version=grader.version,
            candidates=verdicts,
            failures=failures,
            subset=subset or None,
        )

    def _judge_candidate(
        self,
        label: str,
        results: Sequence[Result],
        baseline: Baseline | None,
        grader: Grader,
        failures: list[Failure],
        subset: str | None,
    ) -> CandidateVerdict:
        standing, notes = None, []
        if baseline is not None:
            current = {case_id: CurrentCase.of(own) for case_id, own in by_case(results).items()}
            try:
                reference = baseline.reference(results[0].review.candidate, current, grader)
                standing, found = against_baseline(reference, results, grader, self, subset)
                failures += found
            except UnfitBaselineError as error:
                failures.append(Failure("unfit_baseline", str(error)))
        if self.max_noise is not None:
            failures += over_max_noise(results, self.max_noise)
        elif baseline is None and (noise := noise_of(results)) > USUAL_NOISE:
            notes.append(
                f"{noise:.1f} findings a review match no label; without a baseline, only "
                "max-noise limits them"
            )
        figures = figures_of(results) if self.floors else None
        checks = [check_floor(*floor, figures) for floor in self.floors.items() if figures]
        failures += [check.failure for check in checks if check.failure]
        sure = [failure for failure in failures if failure.kind != "unsettled"]
        if failures and not sure:
            questions = ", and ".join(dict.fromkeys(failure.message for failure in failures))
            way_out = ways_out([*results, *(standing.results if standing else ())])
            sure = [Failure("unsettled", f"it is unsettled {questions}: {way_out}")]
        return CandidateVerdict(
            candidate=label,
            failures=sure,
            floors=checks,
            baseline=standing,
            herding=herding_of(results),
            notes=notes,
        )


def judge_stored(
    gate: Gate,
    results: Sequence[Result],
    runs: Sequence[Run],
    find_grader: FindGrader,
    run: str | None = None,
) -> GateReport:
    """The gate on the run with this id, the `latest`, or `all`. A ledger has no `runs`.

    By default it judges a store's latest run, and in ledgers the last run of each case. If the
    baseline is unfit under every grader, that is an error.
    """
    by_run, starts = group(results, lambda result: result.review.run_id), run_starts(results, runs)
    if run not in (None, "all", "latest", *starts):
        raise NmEvalError(f"there is no run {run}; `nm-eval trials` lists the runs")
    pools_runs = run == "all" or not (run or runs)
    ids = list(starts) if pools_runs else [run] if run and run in starts else list(starts)[-1:]
    judged = of_runs = [result for run_id in ids for result in by_run.get(run_id, ())]
    notes = []
    if run is None and len(runs) > 1:
        notes.append(f"this judges the latest run, {ids[0]}; --run names another")
    if run is None and not runs and len(judged := last_runs(of_runs)) < len(of_runs):
        ids = list(dict.fromkeys(result.review.run_id for result in judged))
        of_runs = [result for run_id in ids for result in by_run[run_id]]
        notes.append("cases that ran again are judged by their last run; --run all pools them")
    records = [record for record in runs if record.id in ids]
    sections = by_grader(judged) or {v: [] for record in records for v in record.graders}
    if not sections:
        raise NmEvalError("there are no results to judge")
    # A ledger's counts may have been edited, so score it again, just as the baseline will be.
    afresh = not runs and gate.baseline is not None
    verdicts = []
    for version, own in sections.items():
        grader = RememberingGrader(find_grader(version) or UnaskedGrader(version))
        planned = Counter(result.review.candidate for result in own)
        planned += missing_by_candidate(of_runs, records, version)
        scored = [with_matches(rescored(r, grader, check=afresh), grader) for r in own]
        verdicts.append(gate.judge(scored, grader, planned, subset=subset_of(own, records)))
    unfit = [
        next((f.message for f in candidate.failures if f.kind == "unfit_baseline"), "")
        for verdict in verdicts
        for candidate in verdict.candidates
    ]
    if unfit and all(unfit):
        raise NmEvalError(unfit[0])
    named = [JudgedRun(run_id=run_id, started=starts[run_id]) for run_id in ids if run_id]
    run_id = named[0].run_id if named and not pools_runs else None
    return GateReport(run_id=run_id, runs=named, graders=verdicts, notes=tuple(notes))


def _baseline_warnings(cases: Collection[Sequence[Result]]) -> Iterator[str]:
    results = [result for own in cases for result in own]
    own_labels = sum(len(favoring(c[-1].gold or (), [r.review for r in c], ())) for c in cases)
    # Pairs that are open for want of a judge's answer are put to the judge later.
    if any(result.score.open_pairs and not result.score.judge_error for result in results):
        yield (
            "the baseline has unsettled findings, so the gate may end unsettled unless the "
            f"reviewer repeats its wording: {ways_out(results)}"
        )
    if own_labels:
        yield (
            f"{counted(own_labels, 'label')} came from the baseline's own findings, and may not "
            "count until this run's are judged too; a newly recorded baseline would avoid that"
        )


def _cut_short(made: int, planned: int) -> list[Failure]:
    message = f"the run was cut short: {made:,} of {counted(planned, 'planned review')} came in"
    return [Failure("cut_short", message)] if made < planned else []


def _gaps(results: Sequence[Result]) -> Iterator[Failure]:
    if failed := [result for result in results if result.review.failed]:
        yield Failure("failed_replay", f"{counted(len(failed), 'failed review')}: {_named(failed)}")
    if ungraded := [r for r in results if r.score.ungraded and not r.review.failed]:
        count, reason = counted(len(ungraded), "ungraded review"), ungraded[0].score.ungraded
        yield Failure("ungraded", f"{count} ({reason}): {_named(ungraded)}")


def _named(results: Sequence[Result]) -> str:
    ids = sorted({result.review.case_id for result in results})
    rest = f" and {len(ids) - _NAMED_CASES:,} more" if len(ids) > _NAMED_CASES else ""
    return ", ".join(ids[:_NAMED_CASES]) + rest
