"""When a candidate counts as worse than its baseline.

The three levels add up to 5%: the most that an unchanged reviewer risks in one run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_nm_eval.analysis.compare.case_pairs import (
    CasePair,
    Pairing,
    false_positive_samples,
    recall_samples,
)
from pytest_nm_eval.analysis.compare.changes import changes_of
from pytest_nm_eval.gate.baseline import Reference
from pytest_nm_eval.gate.floors import ROUNDING
from pytest_nm_eval.gate.verdict import AgainstBaseline, Failure
from pytest_nm_eval.stats.difference import Difference, detectable_fall, estimate, fewest_cases
from pytest_nm_eval.stats.permutation import Sample, could_show_fall, p_of_fall, p_of_rise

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
