"""The gate: a run passes only on evidence that it is no worse than its baseline and its floors."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pytest_nm_eval.analysis import grouping, noise, scenarios, stats
from pytest_nm_eval.analysis.figures import figures_of
from pytest_nm_eval.analysis.gate import verdict
from pytest_nm_eval.analysis.gate.baseline import Baseline, Cases, CurrentCase, UnfitBaselineError
from pytest_nm_eval.analysis.gate.verdict import RECALL_LEVEL, AgainstBaseline, Failure
from pytest_nm_eval.analysis.pairing import Pairing, pair_cases
from pytest_nm_eval.analysis.power import Design
from pytest_nm_eval.analysis.scenarios import Scenario, nearest_zero, ways_out
from pytest_nm_eval.analysis.stats import Difference, PairedSample
from pytest_nm_eval.grading import rescore
from pytest_nm_eval.grading.grader import FindGrader, Grader, RememberingGrader, costs_money
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.label_origin import favoring
from pytest_nm_eval.model.record import group
from pytest_nm_eval.model.review import Result, Review, Run

_NAMED_CASES = 5
_NO_REVIEW = Failure("cut_short", "no review was made, so there is nothing to judge")
# If the labels came from the baseline's findings, a run needs this share of its recall.
_LEAST_FOUND_AGAIN = 1 / 3


class PlannedRun(NamedTuple):
    # For each candidate, its cases by id.
    cases: Mapping[str, Cases]
    repeats: int = 1
    # The reviews that it takes from earlier runs.
    reused: Collection[Review] = ()
    subset: str = ""


@dataclass(kw_only=True)
class Gate:
    """What a run must meet. `baseline` is a ledger as it was read; the gate scores it again."""

    baseline: Sequence[Result] | None = None
    max_drop: float | None = None
    floors: Mapping[str, float] = field(default_factory=dict)
    max_noise: float | None = None

    def __post_init__(self) -> None:
        if self.baseline is not None and not self.baseline:
            raise NmEvalError("the baseline holds no results; write one with --nm-eval-ledger=FILE")
        if self.max_drop is not None and self.baseline is None:
            raise NmEvalError("max-drop needs a baseline to drop from; name a ledger as baseline")
        self._has_limit = self.max_drop is not None or bool(self.floors)

    def ledger_for(self, judged: Iterable[Review]) -> list[Result]:
        """The baseline's lines for a run that has these reviews, which are never part of it."""
        return grouping.without_run(self.baseline, list(judged)) if self.baseline else []

    def check_plan(self, plan: PlannedRun, grader: Grader) -> list[str]:
        """Raise, before anything is spent, if a candidate's baseline is unfit. Returns warnings.

        No judge is asked, so what only a judge could tell is left for the verdict.
        """
        ledger, paid, warnings = self.ledger_for(plan.reused), costs_money(grader), list[str]()
        free = rescore.UnaskedGrader(grader.version) if paid else grader
        for name, current in plan.cases.items() if self.baseline else ():
            baseline = Baseline(ledger, name, current, free)
            usable = {c: own if paid else grouping.graded(own) for c, own in baseline.cases.items()}
            if common := {c: own for c, own in usable.items() if current[c].gold != ()}:
                compared = {case_id: (own, plan.repeats) for case_id, own in common.items() if own}
                baseline.check_fit(compared, plan.subset, has_limit=self._has_limit)
                warnings += _baseline_warnings([own for own in common.values() if own])
            else:
                lack = f"{name} has no labeled case in common with the baseline"
                warnings.append(f"{lack}, so the gate will fail")
        return list(dict.fromkeys(warnings))

    def judge(
        self,
        results: Sequence[Result],
        grader: Grader,
        planned: Mapping[str, int],
        *,
        stopped_early: bool = False,
        subset: str = "",
    ) -> verdict.GateVerdict:
        """The verdict on a run's results, given the number of reviews planned for each name."""
        ledger = self.ledger_for(result.review for result in results)
        made = Counter(result.review.candidate for result in results)
        verdicts, subset = [], subset or grouping.subset_of(results)
        for label, own in grouping.by_candidate(results, grouping.variant_labels(results)).items():
            name = own[0].review.candidate
            short = _cut_short(made[name], planned.get(name, 0))
            against, failures = None, [*([] if stopped_early else short), *_gaps(own)]
            scope = None if short or any(result.score.ungraded for result in own) else subset
            try:
                against = self._against(ledger, own, grader, scope) if self.baseline else None
            except UnfitBaselineError as error:
                failures.append(Failure("unfit_baseline", str(error)))
            verdicts.append(self._verdict(label, own, against, failures))
        failures = [] if results or planned else [_NO_REVIEW]
        if stopped_early:
            done = f"{len(results):,} of {counted(sum(planned.values()), 'review')}"
            message = f"stopped early, after {done}, as the gate had surely failed"
            failures = [Failure("stopped_early", message)]
        else:
            for name in (name for name in planned if name not in made):
                short = _cut_short(0, planned[name]) or [_NO_REVIEW]
                verdicts.append(verdict.CandidateVerdict(candidate=name, failures=short))
        return verdict.GateVerdict(
            grader_version=grader.version,
            candidates=verdicts,
            failures=failures,
            subset=subset or None,
        )

    def _verdict(
        self, name: str, results: list[Result], against: AgainstBaseline | None, gaps: list[Failure]
    ) -> verdict.CandidateVerdict:
        """Add the limits that need no baseline. Unsettled failures count only if none is sure."""
        failures, notes = [*gaps, *(against.failures if against else ())], []
        if self.max_noise is not None:
            cases = grouping.by_case(grouping.graded(results)).values()
            counts = [own for case in cases for own in scenarios.counts_of(case)]
            ends = map(scenarios.mean_noise, (counts, map(scenarios.all_matched, counts)))
            failures += verdict.in_every_scenario(self._too_noisy({"the run": end}) for end in ends)
        elif not self.baseline and (unmatched := noise.noise_of(results)) > noise.USUAL_NOISE:
            note = f"{unmatched:.1f} findings a review match no label"
            notes.append(f"{note}; without a baseline, only max-noise limits them")
        figures = figures_of(results) if self.floors else None
        checks = [verdict.check_floor(*floor, figures) for floor in self.floors.items() if figures]
        failures += [failure for _, failure in checks if failure]
        sure = [failure for failure in failures if failure.kind != "unsettled"]
        if failures and not sure:
            questions = ", and ".join(dict.fromkeys(failure.message for failure in failures))
            way_out = ways_out([*results, *(against.results if against else ())])
            sure = [Failure("unsettled", f"it is unsettled {questions}: {way_out}")]
        return verdict.CandidateVerdict(
            candidate=name,
            failures=sure,
            floors=[check for check, _ in checks],
            baseline=against,
            herding=noise.herding_of(results),
            notes=notes,
        )

    def _against(
        self, ledger: list[Result], results: list[Result], grader: Grader, subset: str | None
    ) -> AgainstBaseline:
        """One candidate's results beside the baseline's. Raises UnfitBaselineError.

        `subset` is None for a run with gaps, which fails for those whatever its baseline is like.
        """
        current = {id_: CurrentCase.of(own) for id_, own in grouping.by_case(results).items()}
        baseline = Baseline(ledger, results[0].review.candidate, current, grader)
        both = rescore.scored_alike([*results, *baseline.results], lambda _: grader)
        names, split = ("the baseline", "this run"), len(results)
        skipped = any(not r.has_gold and c not in current for c, r in baseline.recorded.items())
        paired = pair_cases(both[split:], both[:split], names, skipped_unlabeled=skipped)
        labeled = {p.case_id: (p.before, len(p.after)) for p in paired.pairs if p.has_labels}
        if labeled and subset is not None:
            baseline.check_fit(labeled, subset, has_limit=self._has_limit)
        can_test = stats.has_power(paired.as_scored.all_matched().found(), RECALL_LEVEL)
        failures = verdict.in_every_scenario(self._test(own, paired) for own in paired.scenarios)
        if not labeled:
            message = "no case in common with the baseline could be compared"
            failures = [Failure("no_common_case", message)]
        elif paired.labels_left_out and not can_test and subset is not None:
            whole = Pairing([replace(pair, excluded=frozenset()) for pair in paired.pairs])
            failures += verdict.in_every_scenario(map(_test_on_own_labels, whole.scenarios))
        left_out = {pair.case_id: "no labels" for pair in paired.pairs if not pair.has_labels}
        left_out |= dict.fromkeys(paired.only_before, "not graded in this run")
        reasons = Counter((baseline.left_out | left_out | paired.changed).values())
        notes = [*paired.label_notes(), *rescore.without_change_notes(both)]
        if own_lines := len(self.baseline or ()) - len(ledger):
            notes.append(f"{counted(own_lines, 'line')} of the baseline left out: this run's own")
        if baseline.failed:
            notes.append(f"{counted(baseline.failed, 'failed review')} of the baseline left out")
        is_known = can_test and not paired.recall_range
        design = Design.of_pairs(paired.scenarios[0].found()) if is_known else None
        is_open = paired.recall_range and any(failure.kind == "unsettled" for failure in failures)
        return AgainstBaseline(
            candidate=baseline.candidate,
            cases=len(labeled),
            recall=None if is_open else nearest_zero(_fall(s.found()) for s in paired.scenarios),
            false_positives=nearest_zero(_rise(own.false_positives()) for own in paired.scenarios),
            verified_false_alarms=_rise(paired.verified_false_alarms),
            detectable_drop=design and design.detectable_drop(RECALL_LEVEL),
            too_few_cases=subset is not None and not can_test,
            any_drop_fails=self.max_drop == 0,
            left_out=reasons.total(),
            left_out_reasons=reasons,
            labels_gone=[] if subset is None else baseline.labels_gone(subset),
            new_cases=sum(case_id not in baseline.left_out for case_id in paired.only_after),
            notes=notes,
            results=[result for pair in paired.pairs for result in pair.before],
            failures=failures,
            **paired.figures(),
        )

    def _test(self, scenario: Scenario, paired: Pairing) -> Iterator[Failure]:
        """The ways in which the run is worse than its baseline in one scenario."""
        if found := scenario.found():
            drop = -stats.estimate(found).difference
            fell = f"recall dropped by {100 * drop:.1f} points"
            if stats.p_of_fall(found) <= RECALL_LEVEL:
                yield Failure("recall_drop", f"{fell}, which is significant")
            if (most := self.max_drop) is not None and drop > most + verdict.ROUNDING:
                yield Failure("max_drop", f"{fell}, more than the max-drop of {100 * most:g}")
        elif self.max_drop is not None:
            message = "recall is withheld: no case in common has a true issue that counts"
            yield Failure("withheld", message)
        # Where too few cases differ for recall to be significant, false alarms get recall's level.
        differing = sum(sample.difference != 0 for sample in found)
        can_fall = paired.labels_left_out or differing >= stats.fewest_cases(RECALL_LEVEL)
        # Test false alarms by verdicts or else by labels. Two tests would fail more runs by chance.
        false = (verified := paired.verified_false_alarms) or scenario.false_positives()
        if stats.p_of_rise(false) <= (verdict.FALSE_POSITIVE_LEVEL if can_fall else RECALL_LEVEL):
            what = "false alarms, by the model's verdicts," if verified else "false alarms"
            rose = f"{what} rose by {stats.estimate(false).difference:.2f} a review"
            yield Failure("false_positive_rise", f"{rose}, which is significant")
        if self.max_noise is None:
            yield from self._too_noisy(scenario.noises(("the baseline", "the run")))

    def _too_noisy(self, noises: Mapping[str, float]) -> Iterator[Failure]:
        if reason := noise.too_noisy(noises, self.max_noise).get("the run"):
            yield Failure("flood", f"too noisy: {reason}. {noise.UNJUDGED}")


def _test_on_own_labels(scenario: Scenario) -> Iterator[Failure]:
    """The check that is left where nearly all labels were made from the baseline's findings.

    An unchanged reviewer misses some of them, and reports as many issues that have no label yet.
    """
    recall = _fall(scenario.found())
    if stats.p_of_fall(scenario.found_at_most(side=1)) <= RECALL_LEVEL:
        message = "recall dropped significantly, even if every unmatched finding is a true issue"
        yield Failure("recall_drop", message)
    elif recall and recall.after < _LEAST_FOUND_AGAIN * recall.before:
        message = (
            "recall is withheld: the labels were made from the baseline's own findings, and this "
            "run matches under a third as many; judge its findings with `nm-eval adjudicate`, or "
            "record the baseline again"
        )
        yield Failure("withheld", message)


def _fall(samples: Sequence[PairedSample]) -> Difference | None:
    return stats.estimate(samples, p_value=stats.p_of_fall(samples)) if samples else None


def _rise(samples: Sequence[PairedSample]) -> Difference | None:
    return stats.estimate(samples, p_value=stats.p_of_rise(samples)) if samples else None


def _baseline_warnings(cases: Collection[Sequence[Result]]) -> Iterator[str]:
    results = [result for own in cases for result in own]
    # Pairs that are open for want of a judge's answer are put to the judge later.
    if any(result.score.open_pairs and not result.score.judge_error for result in results):
        yield (
            "the baseline has unsettled findings, so the gate may end unsettled unless the "
            f"reviewer repeats its wording: {ways_out(results)}"
        )
    if labels := sum(len(favoring(c[-1].gold or (), [r.review for r in c], ())) for c in cases):
        yield (
            f"{counted(labels, 'label')} came from the baseline's own findings, and may not "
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


def judge_stored(
    gate: Gate, results: list[Result], runs: Sequence[Run], find_grader: FindGrader, run: str | None
) -> verdict.GateReport:
    """The gate on the run with this id, the `latest`, or `all`. A ledger has no `runs`.

    By default it judges a store's latest run, and in ledgers the last run of each case. If the
    baseline is unfit under every grader, that is an error.
    """
    starts, notes = grouping.run_starts(results, runs), []
    if run not in (None, "all", "latest", *starts):
        raise NmEvalError(f"there is no run {run}; `nm-eval trials` lists the runs")
    by_run = group(results, lambda result: result.review.run_id)
    pools_runs = run == "all" or not (run or runs)
    ids = list(starts) if pools_runs else [run] if run and run in starts else list(starts)[-1:]
    judged = of_runs = [result for run_id in ids for result in by_run.get(run_id, ())]
    if run is None and len(runs) > 1:
        notes.append(f"this judges the latest run, {ids[0]}; --run names another")
    if run is None and not runs and len(judged := grouping.last_runs(of_runs)) < len(of_runs):
        ids = list(dict.fromkeys(result.review.run_id for result in judged))
        of_runs = [result for run_id in ids for result in by_run[run_id]]
        notes.append("cases that ran again are judged by their last run; --run all pools them")
    records = [record for record in runs if record.id in ids]
    sections = grouping.by_grader(judged) or {v: [] for record in records for v in record.graders}
    if not sections:
        raise NmEvalError("there are no results to judge")
    # A ledger's counts may have been edited, so score it again, just as the baseline will be.
    afresh, verdicts = not runs and gate.baseline is not None, []
    for version, own in sections.items():
        grader = RememberingGrader(find_grader(version))
        planned = Counter(result.review.candidate for result in own)
        planned += grouping.missing_by_candidate(of_runs, records, version)
        own = [rescore.with_matches(rescore.rescored(r, grader, check=afresh), grader) for r in own]
        verdicts.append(gate.judge(own, grader, planned, subset=grouping.subset_of(own, records)))
    candidates = [candidate for own in verdicts for candidate in own.candidates]
    unfit = [f.message for own in candidates for f in own.failures if f.kind == "unfit_baseline"]
    if unfit and len(unfit) == len(candidates):
        raise NmEvalError(unfit[0])
    named = [verdict.JudgedRun(run_id=run_id, started=starts[run_id]) for run_id in ids if run_id]
    run_id = named[0].run_id if named and not pools_runs else None
    return verdict.GateReport(run_id=run_id, runs=named, graders=verdicts, notes=tuple(notes))
