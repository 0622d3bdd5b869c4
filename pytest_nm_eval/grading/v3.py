"""Grader v3: v2, and then findings that say the same in other words."""

import re
from collections.abc import Iterator, Sequence

from pytest_nm_eval.grading.plain import Place
from pytest_nm_eval.grading.tiered import Proposal, Tier, TieredGrader
from pytest_nm_eval.grading.v2 import V2
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold


def _paraphrases(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Proposal]:
    said = [_terms(finding.description) for finding in findings]
    for g, label in enumerate(gold):
        ours = _terms(label.description)
        for f, theirs in enumerate(said):
            shared = len(ours & theirs)
            if shared >= 3 and not Place.of(label).in_other_file(Place.of(findings[f])):
                score = shared / (len(ours) * len(theirs)) ** 0.5
                if score >= 0.3:
                    yield g, f, score


def _terms(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"\w{4,}", text.lower())}


V3 = TieredGrader(3, (*V2.tiers, Tier("paraphrase", _paraphrases, by_score=True)), V2.keyword_flags)
