"""Whether a run is worse than its baseline, however the open pairs fall."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_nm_eval.analysis import stats
from pytest_nm_eval.analysis.gate.baseline import NOT_RUN, Reference, UnfitBaselineError
from pytest_nm_eval.analysis.gate.verdict import (
    FALSE_POSITIVE_LEVEL,
    RECALL_LEVEL,
    ROUNDING,
    AgainstBaseline,
    Failure,
)
from pytest_nm_eval.analysis.grouping import by_case, graded
from pytest_nm_eval.analysis.noise import UNJUDGED, too_noisy
from pytest_nm_eval.analysis.pairing import Pairing, pair_cases, without_change_notes
from pytest_nm_eval.analysis.power import Design
from pytest_nm_eval.analysis.scenarios import (
    Scenario,
    all_matched,
    counts_of,
    mean_noise,
    nearest_zero,
)
from pytest_nm_eval.analysis.stats import Difference, PairedSample
from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.grading.rescore import scored_alike
from pytest_nm_eval.model.result import Result

# If the labels came from the baseline's findings, a run needs this share of its recall.
_LEAST_FOUND_AGAIN = 1 / 3

_OPEN_QUESTIONS = {
    "recall_drop": "whether recall dropped",
    "max_drop": "whether recall dropped by more than max-drop",
    "false_positive_rise": "whether false alarms rose",
    "flood": "whether it is too noisy",
    "withheld": "whether it finds the baseline's issues",
}


@dataclass(kw_only=True)
class Limits:
    """The user's hard limits, which apply besides the tests."""

    max_drop: float | None = None
    floors: Mapping[str, float] = field(default_factory=dict)
    max_noise: float | None = None


def check_power(
    candidate: str, cases: Sequence[tuple[Sequence[Result], int]], limits: Limits
) -> None:
    """Raise unless something could fail a reviewer that finds nothing.

    Each case comes with the baseline's results, and the number of the run's repeats.
    """
    # Without true issues, a run can only be worse by raising false positives.
    has_issues = any(_labels(results[-1], of_issues=True) for results, _ in cases)
    to_lose = _found_at_most if has_issues else _avoided
    samples = [PairedSample(to_lose(results), [0] * repeats) for results, repeats in cases]
    if has_issues and not any(sample.difference for sample in samples):
        fault = "it found no true issue in these cases, so no reviewer could do worse"
        raise UnfitBaselineError(candidate, fault, "record a better one, or gate on a floor alone")
    if limits.max_drop is None and not limits.floors and not stats.has_power(samples, RECALL_LEVEL):
        raise UnfitBaselineError(
            candidate,
            "these cases are too few to test, so even a reviewer that finds nothing would pass",
            f"add cases (it must find an issue in at least {stats.fewest_cases(RECALL_LEVEL)}) or "
            "repeats, or let max-drop or a floor decide",
        )


def against_baseline(
    reference: Reference,
    results: Sequence[Result],
    grader: Grader,
    limits: Limits,
    subset: str | None,
) -> tuple[AgainstBaseline, list[Failure]]:
    """One candidate's results beside the baseline's. Raises UnfitBaselineError.

    `subset` is None for a run with gaps, which fails for those and says nothing of the baseline.
    """
    both = scored_alike([*results, *reference.results], lambda _: grader)
    skipped = (c for c, reason in reference.left_out.items() if reason == NOT_RUN)
    pairing = pair_cases(
        both[len(results) :],
        both[: len(results)],
        skipped_unlabeled=not all(reference.recorded[case_id].has_gold for case_id in skipped),
    )
    labeled = [pair for pair in pairing.pairs if pair.has_labels]
    if labeled and subset is not None:
        reference.check({pair.case_id: pair.before for pair in labeled}, subset)
        check_power(reference.candidate, [(p.before, len(p.after)) for p in labeled], limits)
    scenarios, has_excluded = pairing.scenarios, pairing.excluded_labels > 0
    verified = pairing.verified_false_alarms
    tests = [_test(own, verified, limits, has_excluded=has_excluded) for own in scenarios]
    recalls, falses, failures = zip(*tests, strict=True)
    can_test = stats.has_power(pairing.all_matched().recall(), RECALL_LEVEL)
    found = _in_all(failures)
    if not labeled:
        found = [Failure("no_common_case", "no case in common with the baseline could be compared")]
    elif has_excluded and not can_test and subset is not None:
        whole = Pairing([replace(pair, excluded=frozenset()) for pair in pairing.pairs])
        found += _in_all([list(_test_on_own_labels(own)) for own in whole.scenarios])
    left_out = {pair.case_id: "no labels" for pair in pairing.pairs if not pair.has_labels}
    left_out |= dict.fromkeys(pairing.only_before, "not graded in this run")
    reasons = Counter((reference.left_out | left_out | pairing.changed).values())
    samples = scenarios[0].recall() if can_test and not pairing.recall_range else None
    is_unsettled = any(failure.kind == "unsettled" for failure in found)
    standing = AgainstBaseline(
        candidate=reference.candidate,
        cases=len(labeled),
        recall=None if pairing.recall_range and is_unsettled else nearest_zero(recalls),
        false_positives=nearest_zero(falses),
        verified_false_alarms=_rise(verified),
        detectable_drop=Design.of_pairs(samples).detectable_drop(RECALL_LEVEL) if samples else None,
        too_few_cases=subset is not None and not can_test,
        any_drop_fails=limits.max_drop == 0,
        left_out=reasons.total(),
        left_out_reasons=reasons,
        labels_gone=[] if subset is None else reference.labels_gone(subset),
        new_cases=sum(case_id not in reference.left_out for case_id in pairing.only_after),
        notes=[
            *pairing.label_notes(("the baseline", "this run")),
            *without_change_notes(both),
            *reference.notes,
        ],
        results=[result for pair in pairing.pairs for result in pair.before],
        **pairing.figures(),
    )
    return standing, found


def over_max_noise(results: Sequence[Result], max_noise: float) -> list[Failure]:
    counts = [own for case in by_case(graded(results)).values() for own in counts_of(case)]
    ends = mean_noise(counts), mean_noise(map(all_matched, counts))
    return _in_all([_too_noisy({"the run": noise}, max_noise) for noise in ends])


def _too_noisy(noises: Mapping[str, float], max_noise: float | None) -> list[Failure]:
    reason = too_noisy(noises, max_noise).get("the run")
    return [Failure("flood", f"too noisy: {reason}. {UNJUDGED}")] if reason else []


def _in_all(scenarios: Sequence[Sequence[Failure]]) -> list[Failure]:
    """The failures that every scenario has, and an `unsettled` one for each that only some have."""
    kinds = Counter(failure.kind for failures in scenarios for failure in failures)
    return [failure for failure in scenarios[-1] if kinds[failure.kind] == len(scenarios)] + [
        Failure("unsettled", _OPEN_QUESTIONS[kind])
        for kind, count in kinds.items()
        if count < len(scenarios)
    ]


def _found_at_most(results: Sequence[Result]) -> list[int]:
    """Each review's true issues found, if all that is unsettled or unscored is found."""
    return [
        _labels(result, of_issues=True) if result.score.ungraded else all_matched(counts).found
        for result, counts in zip(results, counts_of(results), strict=True)
    ]


def _avoided(results: Sequence[Result]) -> list[int]:
    return [_labels(result, of_issues=False) - result.score.false_positive for result in results]


def _labels(result: Result, *, of_issues: bool) -> int:
    if result.gold is None:
        return result.score.true_issues if of_issues else result.score.false_positive_gold
    return sum(label.is_true_issue == of_issues for label in result.gold)


def _test(
    scenario: Scenario, verified: Sequence[PairedSample], limits: Limits, *, has_excluded: bool
) -> tuple[Difference | None, Difference | None, list[Failure]]:
    """Recall, false positives and the failures in one scenario."""
    found, false = scenario.recall(), _rise(scenario.false_positives())
    recall, failures = None, []
    if found:
        recall = stats.estimate(found, p_value=(p_value := stats.p_of_fall(found)))
        fell = f"recall dropped by {-100 * recall.difference:.1f} points"
        if p_value <= RECALL_LEVEL:
            failures.append(Failure("recall_drop", f"{fell}, which is significant"))
        if limits.max_drop is not None and -recall.difference > limits.max_drop + ROUNDING:
            message = f"{fell}, more than the max-drop of {100 * limits.max_drop:g}"
            failures.append(Failure("max_drop", message))
    elif limits.max_drop is not None:
        message = "recall is withheld: no case in common has a true issue that counts"
        failures.append(Failure("withheld", message))
    # Test false alarms by verdicts or else by labels. Two tests would fail more runs by chance.
    if (tested := _rise(verified) or false) and tested.p_value is not None:
        # Where too few cases differ for recall to be significant, this test gets recall's level.
        differing = sum(sample.difference != 0 for sample in found)
        can_fall = has_excluded or differing >= stats.fewest_cases(RECALL_LEVEL)
        if tested.p_value <= (FALSE_POSITIVE_LEVEL if can_fall else RECALL_LEVEL):
            what = "false alarms, by the model's verdicts," if verified else "false alarms"
            message = f"{what} rose by {tested.difference:.2f} a review, which is significant"
            failures.append(Failure("false_positive_rise", message))
    if limits.max_noise is None:
        before, after = scenario.noises()
        failures += _too_noisy({"the baseline": before, "the run": after}, None)
    return recall, false, failures


def _rise(samples: Sequence[PairedSample]) -> Difference | None:
    return stats.estimate(samples, p_value=stats.p_of_rise(samples)) if samples else None


def _test_on_own_labels(scenario: Scenario) -> Iterator[Failure]:
    """The check that is left where nearly all labels were made from the baseline's findings.

    An unchanged reviewer misses some of them, and reports as many issues that have no label yet.
    """
    recall = stats.estimate(scenario.recall() or [PairedSample([0], [0])])
    if stats.p_of_fall(scenario.found_at_most(side=1)) <= RECALL_LEVEL:
        message = "recall dropped significantly, even if every unmatched finding is a true issue"
        yield Failure("recall_drop", message)
    elif recall.after < _LEAST_FOUND_AGAIN * recall.before:
        message = (
            "recall is withheld: the labels were made from the baseline's own findings, and this "
            "run matches under a third as many; judge its findings with `nm-eval adjudicate`, or "
            "record the baseline again"
        )
        yield Failure("withheld", message)
