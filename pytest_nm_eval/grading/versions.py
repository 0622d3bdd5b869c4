"""Grader v1: the rules of no-mistakes, and keywords as substrings."""

from collections.abc import Iterable, Sequence

from pytest_nm_eval.grading.tiers import (
    CONTAINMENT,
    EXACT_TEXT,
    ID_ANYWHERE,
    ID_NEARBY,
    LOCATION,
    SAME_AS,
    KeywordRule,
    Link,
    Tier,
    TieredGrader,
    causes_without_versions,
    is_substring,
    starts_a_word,
)
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

_KEYWORDS = KeywordRule(is_substring, lambda label: label.cause_words)

V1 = TieredGrader(
    1, (ID_ANYWHERE, EXACT_TEXT, SAME_AS, LOCATION, CONTAINMENT, _KEYWORDS.tier), _KEYWORDS.flags
)


KEYWORDS = KeywordRule(starts_a_word, causes_without_versions)

V2 = TieredGrader(
    2, (ID_NEARBY, EXACT_TEXT, SAME_AS, LOCATION, CONTAINMENT, KEYWORDS.tier), KEYWORDS.flags
)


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
