"""Grader v4: a probability for each pair, from what a finding says in its own words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_nm_eval.grading.grader import Context, score_matches
from pytest_nm_eval.grading.versions import KEYWORDS
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.score import Score


@dataclass(frozen=True)
class ClaimGrader:
    """Other weights than the fitted ones are for measuring."""

    weights: Any = None
    version = 4
    costs_money = False
    needs = ("echo",)

    def grade(
        self, gold: Sequence[Gold], findings: Sequence[Finding], context: Context | None = None
    ) -> Score:
        if not gold or not findings:
            return score_matches(self.version, gold, findings, (), KEYWORDS.flags(gold, findings))
        # The imports are late because they bring in numpy and rapidfuzz.
        from pytest_nm_eval.grading.credit.choosing import Choice
        from pytest_nm_eval.grading.credit.weighing import FITTED, Weighing

        echo = context.echo if context else None
        weighing = Weighing(gold, findings, echo, self.weights or FITTED)
        return Choice(weighing).score(self.version)


V4 = ClaimGrader()
