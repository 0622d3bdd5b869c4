"""Grader v3: v2, and then findings that say the same in other words."""

from collections.abc import Iterable, Sequence

from pytest_nm_eval.grading.tiered import Link, Tier, TieredGrader
from pytest_nm_eval.grading.v2 import V2
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

# benchmarks/agreement.py shows how this follows from leaving one repository out at a time.
BAR = 0.28


def with_bar(bar: float) -> TieredGrader:
    """The grader with another least score for a paraphrase, for measuring."""

    # The imports are late because they bring in numpy and rapidfuzz.
    def propose(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterable[Link]:
        if not gold or not findings:
            return ()
        from pytest_nm_eval.grading.paraphrase import matching

        return matching.propose(bar, gold, findings)

    def shared_words(label: Gold, finding: Finding) -> Iterable[str]:
        from pytest_nm_eval.grading.paraphrase import matching

        return matching.shared_words(bar, label, finding)

    tier = Tier("paraphrase", propose, shared_words, by_score=True)
    return TieredGrader(3, (*V2.tiers, tier), V2.keyword_flags)


V3 = with_bar(BAR)
