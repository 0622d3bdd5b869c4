"""Grader v3: v2, and then findings that say the same in other words."""

from collections.abc import Iterable, Sequence

from pytest_nm_eval.grading.tiered import Link, Tier, TieredGrader
from pytest_nm_eval.grading.v2 import V2
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

# The best F1 against LLM judges for two of three repositories, each left out in turn.
_BAR = 0.28


# The imports are late because they bring in numpy and rapidfuzz.
def _propose(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterable[Link]:
    if not gold or not findings:
        return ()
    from pytest_nm_eval.grading.paraphrase import matching

    return matching.propose(_BAR, gold, findings)


def _shared_words(label: Gold, finding: Finding) -> Iterable[str]:
    from pytest_nm_eval.grading.paraphrase import matching

    return matching.shared_words(_BAR, label, finding)


_PARAPHRASE = Tier("paraphrase", _propose, _shared_words, by_score=True)

V3 = TieredGrader(3, (*V2.tiers, _PARAPHRASE), V2.keyword_flags)
