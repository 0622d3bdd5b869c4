"""When a candidate counts as worse than its baseline.

The three levels add up to 5%: the most that an unchanged reviewer risks in one run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_nm_eval.analysis.compare.case_pairs import (
    false_positive_samples,
    pair_cases,
    recall_samples,
)
from pytest_nm_eval.analysis.compare.changes import changes_of
from pytest_nm_eval.gate.baseline import Reference
from pytest_nm_eval.gate.floors import ROUNDING
from pytest_nm_eval.gate.verdict import AgainstBaseline, Failure
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.stats.difference import detectable_fall, estimate, fewest_cases
from pytest_nm_eval.stats.permutation import Sample, p_of_fall, p_of_rise

RECALL_LEVEL = 0.04
FALSE_POSITIVE_LEVEL = 0.008
EARLY_STOP_LEVEL = 0.002


def against_baseline(
    reference: Reference, results: Sequence[Result], max_drop: float | None
) -> tuple[AgainstBaseline, list[Failure]]:
    """How one candidate's results stand beside the baseline's, and the alarms that this raises."""
    pairing = pair_cases(reference.results, results)
    pairs = [pair for pair in pairing.pairs if pair.true_issues or pair.false_gold]
    found, false = recall_samples(pairs), false_positive_samples(pairs)
    left_out = dict.fromkeys((pair.case_id for pair in pairing.pairs), "no gold")
    for pair in pairs:
        del left_out[pair.case_id]
    left_out |= dict.fromkeys(pairing.only_before, "not graded in this run")
    standing = AgainstBaseline(
        candidate=reference.candidate,
        cases=len(pairs),
        recall=replace(estimate(found), p_value=p_of_fall(found)) if found else None,
        false_positives=replace(estimate(false), p_value=p_of_rise(false)) if false else None,
        detectable_drop=detectable_fall(found, RECALL_LEVEL),
        changes=changes_of(pairs),
        left_out=reference.left_out | left_out | pairing.unlike,
        new_cases=[case_id for case_id in pairing.only_after if case_id not in reference.left_out],
        notes=reference.notes,
    )
    return standing, list(_alarms(standing, _false_positive_level(found), max_drop))


def _false_positive_level(found: Sequence[Sample]) -> float:
    """Where too few cases differ for recall's alarm to ring, the other takes its share."""
    differing = sum(sample.difference != 0 for sample in found)
    return FALSE_POSITIVE_LEVEL if differing >= fewest_cases(RECALL_LEVEL) else RECALL_LEVEL


def _alarms(
    standing: AgainstBaseline, false_positive_level: float, max_drop: float | None
) -> Iterator[Failure]:
    recall, false = standing.recall, standing.false_positives
    if not standing.cases:
        yield Failure("no_common_case", "no case in common with the baseline could be compared")
        return
    if recall is None and max_drop is not None:
        yield Failure("withheld", "recall is withheld: no case in common has a true issue")
    if recall is not None:
        fell = f"recall dropped by {-100 * recall.difference:.1f} points"
        if recall.p_value is not None and recall.p_value <= RECALL_LEVEL:
            yield Failure("recall_drop", f"{fell}, which is significant")
        if max_drop is not None and -recall.difference > max_drop + ROUNDING:
            yield Failure("max_drop", f"{fell}, more than the max-drop of {100 * max_drop:g}")
    if false is not None and false.p_value is not None and false.p_value <= false_positive_level:
        yield Failure(
            "false_positive_rise",
            f"known false positives rose by {false.difference:.2f} a review, which is significant",
        )
