"""Graders 1 to 4, which match by words. They are released, so their scores never change.

Graders 3 and 4 import their parts late, because those load numpy and rapidfuzz.
"""

from collections.abc import Iterable, Sequence

from pytest_nm_eval.grading import tiers
from pytest_nm_eval.grading.grader import Context, score_matches
from pytest_nm_eval.grading.tiers import KEYWORDS, KeywordRule, Link, Tier, TieredGrader
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.score import Score

_SUBSTRINGS = KeywordRule(lambda word, text: word in text, lambda label: label.cause_words)
_COMMON_TIERS = (tiers.EXACT_TEXT, tiers.SAME_AS, tiers.LOCATION, tiers.CONTAINMENT)


def _paraphrases(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterable[Link]:
    if not gold or not findings:
        return ()
    from pytest_nm_eval.grading import paraphrase

    return paraphrase.propose(gold, findings)


def _shared_words(label: Gold, finding: Finding) -> Iterable[str]:
    from pytest_nm_eval.grading import paraphrase

    return paraphrase.shared_words(label, finding)


class ProbabilityGrader:
    """Grader 4: a probability for each pair, from what a finding says in its own words."""

    version = 4
    costs_money = False
    needs = ("echo",)

    def grade(
        self, gold: Sequence[Gold], findings: Sequence[Finding], context: Context | None = None
    ) -> Score:
        if not gold or not findings:
            return score_matches(self.version, gold, findings, (), KEYWORDS.flags(gold, findings))
        from pytest_nm_eval.grading.probability import PairScorer

        scorer = PairScorer(gold, findings, context.echo if context else None)
        likely = scorer.likely()
        flags = KEYWORDS.flags(gold, [c.finding for c in scorer.claims if not c.all_clear])
        score = score_matches(self.version, gold, findings, likely.matches(), flags)
        extras = {"doubts": tuple(likely.doubts()), "unreadable": likely.count_unreadable()}
        return score.model_copy(update=extras)


_PARAPHRASE = Tier("paraphrase", _paraphrases, _shared_words, by_score=True)

V1 = TieredGrader(1, (tiers.ID_ANYWHERE, *_COMMON_TIERS, _SUBSTRINGS.tier), _SUBSTRINGS.flags)
V2 = TieredGrader(2, (tiers.ID_NEARBY, *_COMMON_TIERS, KEYWORDS.tier), KEYWORDS.flags)
V3 = TieredGrader(3, (*V2.tiers, _PARAPHRASE), KEYWORDS.flags)
V4 = ProbabilityGrader()
