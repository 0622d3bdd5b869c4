"""Gold that was made from one side's own findings, which that side is sure to have raised."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_nm_eval.analysis.compare.case_pairs import CasePair
from pytest_nm_eval.analysis.compare.rule import Advice, Decision
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.stats.difference import Difference

_RECORDED, _ORIGINAL = "recorded+", "recorded+original"
# The sources of the labels that no-mistakes makes from the recorded review's findings.
_FROM_ORIGINAL = ("recorded-user-fix", "recorded-auto-fix-merged", "recorded-shipped-unfixed")


@dataclass(frozen=True)
class OwnGold:
    """How many of the compared labels came from each side, and the comparison without those."""

    labels: int
    from_a: int
    from_b: int
    verdict_without: Advice
    recall_without: Difference | None
    verdict_holds: bool


def own_gold_of(
    pairs: Sequence[CasePair], whole: Decision, decide: Callable[[Sequence[CasePair]], Decision]
) -> OwnGold | None:
    """None where the results do not tell their labels, or which of them they matched."""
    if not pairs or not all(pair.gold is not None for pair in pairs):
        return None
    from_a = [_own(pair.gold or (), pair.before) for pair in pairs]
    from_b = [_own(pair.gold or (), pair.after) for pair in pairs]
    without = whole
    if any(from_a) or any(from_b):
        without = decide([_less(p, a | b) for p, a, b in zip(pairs, from_a, from_b, strict=True)])
    return OwnGold(
        labels=sum(len(pair.gold or ()) for pair in pairs),
        from_a=sum(map(len, from_a)),
        from_b=sum(map(len, from_b)),
        verdict_without=without.verdict,
        recall_without=without.recall,
        verdict_holds=without.verdict == whole.verdict,
    )


def bot_warnings(candidates: Sequence[str]) -> Iterator[str]:
    """The opposite bias, which no figure can show, for each imported bot."""
    for name in candidates:
        if name.startswith(_RECORDED) and name.lower() != _ORIGINAL:
            yield (
                f"people do not repeat what a bot has said, so gold from their comments lacks what "
                f"{name} found first; judge both sides' pending findings with `nm-eval adjudicate`"
            )


def _own(gold: Sequence[Gold], side: Sequence[Result]) -> set[int]:
    name = side[0].review.candidate

    def is_own(label: Gold) -> bool:
        if label.source == "adjudicated" and not label.raised_by:
            # An older label does not say whose finding it was, but has its very words.
            findings = (finding for result in side for finding in result.review.findings or ())
            return any(finding.description == label.description for finding in findings)
        return name in label.raised_by or (
            name.lower() == _ORIGINAL and label.source in _FROM_ORIGINAL
        )

    return {index for index, label in enumerate(gold) if is_own(label)}


def _less(pair: CasePair, dropped: set[int]) -> CasePair:
    """The pair with counts that leave out these labels, and the findings that matched them."""
    kept = {i: label.is_true_issue for i, label in enumerate(pair.gold or ()) if i not in dropped}
    issues = sum(kept.values())

    def recounted(result: Result) -> Result:
        matched = [kept[m.gold] for m in result.score.matches or () if m.gold in kept]
        counts = {
            "true_positive": sum(matched),
            "false_negative": issues - sum(matched),
            "false_positive": len(matched) - sum(matched),
            "false_positive_gold": len(kept) - issues,
        }
        return replace(result, score=result.score.model_copy(update=counts))

    if not dropped:
        return pair
    return CasePair(pair.case_id, [*map(recounted, pair.before)], [*map(recounted, pair.after)])
