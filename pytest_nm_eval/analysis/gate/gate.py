"""The gate: a run passes only on evidence that it is no worse than its baseline and its floors."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_nm_eval.analysis.figures import figures_of
from pytest_nm_eval.analysis.gate.baseline import (
    Baseline,
    Plan,
    Reference,
    Today,
    UnfitBaselineError,
)
from pytest_nm_eval.analysis.gate.verdict import (
    ROUNDING,
    AgainstBaseline,
    CandidateVerdict,
    Failure,
    FloorCheck,
    GateVerdict,
    check_floors,
    parse_floors,
)
from pytest_nm_eval.analysis.grouping import by_candidate, by_case, variant_labels
from pytest_nm_eval.analysis.noise import (
    UNJUDGED,
    USUAL_NOISE,
    check_max_noise,
    flood,
    herding_of,
    noise_of,
)
from pytest_nm_eval.analysis.pairing import (
    CasePair,
    Pairing,
    blind_notes,
    changes_of,
    false_positive_samples,
    pair_cases,
    recall_samples,
)
from pytest_nm_eval.analysis.stats.difference import (
    Difference,
    detectable_fall,
    estimate,
    fewest_cases,
)
from pytest_nm_eval.analysis.stats.permutation import Sample, could_show_fall, p_of_fall, p_of_rise
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import Grader, costs_money
from pytest_nm_eval.grading.rescore import UnaskedGrader, scored_alike
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.text import counted

# When a candidate counts as worse than its baseline.
#
# The three levels add up to 5%: the most that an unchanged reviewer risks in one run.

RECALL_LEVEL = 0.04
FALSE_POSITIVE_LEVEL = 0.008
EARLY_STOP_LEVEL = 0.002

_TOO_FEW = "and there are too few cases to put that down to chance"


def against_baseline(
    reference: Reference, pairing: Pairing, max_drop: float | None, *, is_whole: bool
) -> tuple[AgainstBaseline, list[Failure]]:
    """How one candidate's results stand beside the baseline's, and the alarms that this raises."""
    pairs = [pair for pair in pairing.pairs if pair.has_gold]
    found, false = recall_samples(pairs), false_positive_samples(pairs)
    can_ring = could_show_fall(found, RECALL_LEVEL)
    left_out = {pair.case_id: "no gold" for pair in pairing.pairs if not pair.has_gold}
    left_out |= dict.fromkeys(pairing.only_before, "not graded in this run")
    standing = AgainstBaseline(
        candidate=reference.candidate,
        cases=len(pairs),
        recall=replace(estimate(found), p_value=p_of_fall(found)) if found else None,
        false_positives=replace(estimate(false), p_value=p_of_rise(false)) if false else None,
        detectable_drop=detectable_fall(found, RECALL_LEVEL) if can_ring else None,
        any_drop_fails=is_whole and not can_ring,
        changes=changes_of(pairs),
        left_out=reference.left_out | left_out | pairing.unlike,
        new_cases=[case_id for case_id in pairing.only_after if case_id not in reference.left_out],
        notes=reference.notes,
        results=[result for pair in pairing.pairs for result in pair.before],
    )
    if not pairs:
        message = "no case in common with the baseline could be compared"
        return standing, [Failure("no_common_case", message)]
    level = _false_positive_level(found)
    # Only the starkest rise goes untested, or a few false positives would make the gate a toss-up.
    stark = any(change.shift == 1 for change in standing.changes.raised)
    untested = stark and standing.any_drop_fails and not _could_show_rise(pairs, level)
    return standing, [
        *_recall_alarms(standing.recall, max_drop, untested=standing.any_drop_fails),
        *_false_positive_alarms(standing.false_positives, level, untested=untested),
    ]


def _false_positive_level(found: Sequence[Sample]) -> float:
    """Where too few cases differ for recall's alarm to ring, the other takes its share."""
    differing = sum(sample.difference != 0 for sample in found)
    return FALSE_POSITIVE_LEVEL if differing >= fewest_cases(RECALL_LEVEL) else RECALL_LEVEL


def _could_show_rise(pairs: Sequence[CasePair], level: float) -> bool:
    avoided = [
        Sample(
            [pair.false_gold - r.score.false_positive for r in pair.before], [0] * len(pair.after)
        )
        for pair in pairs
    ]
    return could_show_fall(avoided, level)


def _recall_alarms(
    recall: Difference | None, max_drop: float | None, *, untested: bool
) -> Iterator[Failure]:
    if recall is None:
        if max_drop is not None:
            yield Failure("withheld", "recall is withheld: no case in common has a true issue")
        return
    fell = f"recall dropped by {-100 * recall.difference:.1f} points"
    if recall.p_value is not None and recall.p_value <= RECALL_LEVEL:
        yield Failure("recall_drop", f"{fell}, which is significant")
    if max_drop is not None and -recall.difference > max_drop + ROUNDING:
        yield Failure("max_drop", f"{fell}, more than the max-drop of {100 * max_drop:g}")
    elif untested and recall.difference < 0:
        yield Failure("recall_drop", f"{fell}, {_TOO_FEW}")


def _false_positive_alarms(
    false: Difference | None, level: float, *, untested: bool
) -> Iterator[Failure]:
    if false is None or false.p_value is None:
        return
    rose = f"known false positives rose by {false.difference:.2f} a review"
    if false.p_value <= level:
        yield Failure("false_positive_rise", f"{rose}, which is significant")
    elif untested and false.difference > 0:
        yield Failure("false_positive_rise", f"{rose}, {_TOO_FEW}")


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
        max_noise: float | None = None,
    ) -> None:
        if baseline is not None and not baseline:
            raise NmEvalError("the baseline holds no results; write one with --nm-eval-ledger=FILE")
        if max_drop is not None and baseline is None:
            raise NmEvalError("max-drop needs a baseline to drop from; name a ledger as baseline")
        if max_drop is not None and not 0 <= max_drop <= 1:
            raise NmEvalError(f"max-drop is from 0 to 1, with 0.05 for 5 points (got {max_drop:g})")
        check_max_noise(max_noise)
        self._ledger, self.has_baseline = baseline, baseline is not None
        self.max_drop, self.max_noise = max_drop, max_noise
        self.floors = dict(floors or {})

    def baseline_for(self, judged: Iterable[Review]) -> Baseline | None:
        """The baseline of a run that has these reviews, which are never part of it."""
        return None if self._ledger is None else Baseline(self._ledger, judged)

    def check_plan(self, plan: Plan, grader: Grader, reused: Iterable[Review] = ()) -> list[str]:
        """Raise, before anything is spent, if a candidate's baseline is unfit. Returns warnings.

        `reused` are the reviews that the run takes from earlier ones. What only a paid grader
        could tell is left for the verdict.
        """
        baseline, warnings = self.baseline_for(reused), []
        if baseline is None:
            return []
        paid = costs_money(grader)
        for candidate, today in plan.items():
            free = UnaskedGrader(grader.version) if paid else grader
            reference = baseline.reference(candidate, today, free)
            if paid and reference.ungraded:
                continue
            compared = [result for result in reference.results if result.has_gold]
            reference.check(compared)
            if not compared:
                warnings.append(
                    f"{candidate} has no labeled case in common with the baseline, so the gate "
                    "will fail"
                )
        return warnings

    def judge(
        self,
        results: Sequence[Result],
        grader: Grader,
        planned: Mapping[str, int],
        *,
        stopped_early: bool = False,
    ) -> GateVerdict:
        """The verdict on a run's results under `grader`.

        `planned` is the number of reviews meant for each candidate name.
        """
        baseline = self.baseline_for(result.review for result in results)
        made = Counter(result.review.candidate for result in results)
        verdicts = []
        for label, own in by_candidate(results, variant_labels(results)).items():
            name = own[0].review.candidate
            short = _cut_short(made[name], planned.get(name, 0))
            gaps = [*([] if stopped_early else short), *_gaps(own)]
            is_whole = not (short or any(result.score.ungraded for result in own))
            verdict = self._judge_candidate(label, own, baseline, grader, is_whole=is_whole)
            verdicts.append(replace(verdict, failures=gaps + verdict.failures))
        failures = []
        if stopped_early:
            done = f"{len(results):,} of {counted(sum(planned.values()), 'review')}"
            message = f"stopped early, after {done}, as the gate had surely failed"
            failures.append(Failure("stopped_early", message))
        elif not results and not planned:
            failures.append(_NO_REVIEW)
        else:
            verdicts += [
                CandidateVerdict(name, _cut_short(0, count) or [_NO_REVIEW])
                for name, count in planned.items()
                if name not in made
            ]
        subsets = dict.fromkeys(result.review.subset for result in results)
        return GateVerdict(grader.version, verdicts, failures, "; ".join(filter(None, subsets)))

    def _judge_candidate(
        self,
        label: str,
        results: Sequence[Result],
        baseline: Baseline | None,
        grader: Grader,
        *,
        is_whole: bool,
    ) -> CandidateVerdict:
        standing, failures, notes = None, list[Failure](), []
        if baseline is not None:
            try:
                standing, failures = self._compare(baseline, results, grader, is_whole=is_whole)
            except UnfitBaselineError as error:
                failures.append(Failure("unfit_baseline", str(error)))
        noise = noise_of(results)
        if self.max_noise is not None:
            failures += _flooded(flood(noise, 0, "", self.max_noise))
        elif baseline is None and noise > USUAL_NOISE:
            notes.append(
                f"{noise:.1f} findings a review match no label, so some may match one by chance; "
                "without a baseline, only max-noise limits them"
            )
        checks = check_floors(self.floors, figures_of(results)) if self.floors else []
        failures += [_under_floor(check) for check in checks if not check.met]
        return CandidateVerdict(label, failures, checks, standing, herding_of(results), notes)

    def _compare(
        self, baseline: Baseline, results: Sequence[Result], grader: Grader, *, is_whole: bool
    ) -> tuple[AgainstBaseline, list[Failure]]:
        today = {case_id: Today.of(own) for case_id, own in by_case(results).items()}
        reference = baseline.reference(results[0].review.candidate, today, grader)
        both = scored_alike([*results, *reference.results], lambda _: grader)
        reference.notes += blind_notes(both)
        pairing = pair_cases(both[len(results) :], both[: len(results)])
        # A run with gaps fails for those, and what is left of it says nothing of the baseline.
        if is_whole:
            reference.check([r for pair in pairing.pairs if pair.has_gold for r in pair.before])
        standing, alarms = against_baseline(reference, pairing, self.max_drop, is_whole=is_whole)
        if self.max_noise is None:
            after = noise_of(r for pair in pairing.pairs for r in pair.after)
            alarms += _flooded(flood(after, noise_of(standing.results), "the baseline", None))
        return standing, alarms


_NO_REVIEW = Failure("cut_short", "no review was made, so there is nothing to judge")


def _cut_short(made: int, planned: int) -> list[Failure]:
    if made >= planned:
        return []
    message = f"the run was cut short: {made:,} of {counted(planned, 'planned review')} came in"
    return [Failure("cut_short", message)]


def _flooded(reason: str | None) -> list[Failure]:
    return [Failure("flood", f"a flood: {reason}. {UNJUDGED}")] if reason else []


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


def _under_floor(check: FloorCheck) -> Failure:
    floor = f"its floor of {check.floor:g}"
    if check.value is None:
        message = f"{check.figure} is withheld, so it cannot meet {floor}: {check.withheld}"
        return Failure("withheld", message)
    return Failure("floor", f"{check.figure} is {check.value:.4g}, under {floor}")
