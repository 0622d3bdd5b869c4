"""The rule by which paired cases say adopt B, reject B, or neither."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pytest_nm_eval.analysis.compare.case_pairs import (
    CasePair,
    false_positive_samples,
    recall_samples,
    without_failures,
)
from pytest_nm_eval.analysis.compare.flood import floods_among
from pytest_nm_eval.stats.difference import LEVEL, Difference, with_test

Advice = Literal["adopt", "reject", "inconclusive"]


class Decision(NamedTuple):
    verdict: Advice
    reason: str
    recall: Difference | None
    false_positives: Difference | None
    # What makes it one, for each side that is a flood.
    floods: dict[str, str]


def decide(pairs: Sequence[CasePair], a: str, b: str, max_noise: float | None) -> Decision:
    recall = with_test(recall_samples(pairs), limit=1)
    # No review raises more known false positives than its case has.
    most = max((pair.false_gold for pair in pairs), default=0)
    false = with_test(false_positive_samples(pairs), limit=most)
    before, after = [r for p in pairs for r in p.before], [r for p in pairs for r in p.after]
    floods = floods_among({a: before, b: after}, max_noise)
    verdict, reason = _by_the_tests(recall, false, b)
    winner = {"adopt": b, "reject": a}.get(verdict, b if direction(recall) > 0 else None)
    if winner in floods:
        verdict, reason = "inconclusive", f"{winner} leads only with a flood of unjudged findings"
    elif verdict == "adopt":
        # A lapsed login on one side says nothing of how well the other reviews.
        completed = with_test(recall_samples(without_failures(pairs)))
        if _by_the_tests(completed, false, b)[0] != "adopt":
            verdict, reason = "inconclusive", "the lead rests on failed reviews; run them again"
    return Decision(verdict, reason, recall, false, floods)


def direction(figure: Difference | None) -> int:
    """1 for a significant rise, -1 for a significant fall, else 0."""
    if figure is None or figure.p_value is None or figure.p_value > LEVEL:
        return 0
    return int(math.copysign(1, figure.difference))


def _by_the_tests(
    recall: Difference | None, false: Difference | None, b: str
) -> tuple[Advice, str]:
    match direction(recall), direction(false):
        case 1, 1:
            return "inconclusive", f"{b} finds more true issues, but raises more false positives"
        case 1, _:
            return "adopt", f"{b} finds more true issues"
        case -1, _:
            return "reject", f"{b} finds fewer true issues"
        case 0, 1:
            return "reject", f"{b} raises more false positives, with no clear gain in recall"
        case 0, -1 if recall is not None and recall.difference >= 0:
            return "adopt", f"{b} raises fewer false positives, and its recall is no lower"
    if recall is None:
        return "inconclusive", "no case in common has a true issue"
    if recall.difference == 0:
        return "inconclusive", "recall is level"
    return "inconclusive", "the difference in recall could be chance"
