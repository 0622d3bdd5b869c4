"""How graders agree with the LLM judges of Martian's code review benchmark.

    python benchmarks/agreement.py FILE

FILE has a line for each judge's view of one tool's review of one pull request, with "judge",
"repo", "pr", "tool", "gold", "findings" and "matches". For each label, "found" by a grader is
compared with "found" by a judge. The hybrid gets one judge's verdicts as its answers, and each
other judge's in turn as the truth.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.grading.judge import JudgeGrader, JudgeName
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.grading.versions import V3, V4
from pytest_nm_eval.model.call import ModelAnswer, ModelQuestion
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.score import Score


class JudgedReview(NamedTuple):
    judge: str
    # The repository, the pull request and the tool.
    review: tuple[str, str, str]
    gold: tuple[Gold, ...]
    findings: tuple[Finding, ...]
    # For each label that was found, the finding that the judge was surest of.
    matches: dict[int, int]


class Agreement(NamedTuple):
    precision: float
    recall: float
    f1: float

    @classmethod
    def of(cls, outcomes: Sequence[tuple[bool, bool]]) -> "Agreement":
        """Each outcome says whether the truth, and whether the grader, has a label found."""
        both = sum(truth and ours for truth, ours in outcomes)
        true, claimed = map(sum, zip(*outcomes, strict=True))
        return cls(both / claimed, both / true, 2 * both / (true + claimed))

    def __str__(self) -> str:
        return f"precision {self.precision:.3f}, recall {self.recall:.3f}, F1 {self.f1:.3f}"


class NoCache:
    def verdict(self, key: str) -> None:
        return None

    def add_verdict(self, key: str, same: bool) -> None:
        pass


def read_reviews(path: Path) -> list[JudgedReview]:
    return [
        JudgedReview(
            row["judge"],
            (row["repo"], row["pr"], row["tool"]),
            tuple(Gold(description=label["description"]) for label in row["gold"]),
            tuple(Finding(description=finding["description"]) for finding in row["findings"]),
            dict(row["matches"]),
        )
        for row in map(json.loads, path.read_bytes().splitlines())
    ]


def by_words(grader: Grader, reviews: Sequence[JudgedReview]) -> Agreement:
    scores = ((review, grader.grade(review.gold, review.findings)) for review in reviews)
    return Agreement.of([each for review, score in scores for each in _outcomes(review, score)])


def with_a_judge(reviews: Sequence[JudgedReview]) -> tuple[Agreement, float]:
    """The hybrid's agreement with the other judges, and its calls a review with nothing cached."""
    views = defaultdict(list)
    for review in reviews:
        views[review.review].append(review)
    outcomes, calls = [], 0
    for review in reviews:
        judge = _RecordedJudge(review)
        grader = JudgeGrader(JudgeName.parse("hybrid:recorded+judge"), judge.ask, NoCache())
        score = grader.grade(review.gold, review.findings)
        calls += judge.calls
        for truth in views[review.review]:
            outcomes += _outcomes(truth, score) if truth.judge != review.judge else ()
    return Agreement.of(outcomes), calls / len(reviews)


def without_a_judge(reviews: Sequence[JudgedReview]) -> str:
    labels = unsettled = wrong = 0
    for review in reviews:
        score = V5.grade(review.gold, review.findings)
        labels += len(review.gold)
        unsettled += score.unsettled
        settled = (o for g, o in enumerate(_outcomes(review, score)) if g not in score.open_labels)
        wrong += sum(truth != ours for truth, ours in settled)
    return f"of {labels:,} labels, {unsettled:,} are unsettled and {wrong} settled wrongly"


class _RecordedJudge:
    def __init__(self, review: JudgedReview) -> None:
        pairs = ((review.gold[g], review.findings[f]) for g, f in review.matches.items())
        self._same = {(label.description, finding.description) for label, finding in pairs}
        self.calls = 0

    def ask(self, question: ModelQuestion) -> ModelAnswer:
        self.calls += 1
        asked = json.loads(next(x for x in question.prompt.splitlines() if x.startswith("{")))
        labels, findings = ([r["description"] for r in asked[k]] for k in ("labels", "findings"))
        same = [[g, f] for g, f in asked["pairs"] if (labels[g], findings[f]) in self._same]
        return ModelAnswer(question.read({"same": same}), "recorded")


def _outcomes(truth: JudgedReview, score: Score) -> Iterator[tuple[bool, bool]]:
    found = {match.gold for match in score.matches}
    return ((g in truth.matches, g in found) for g in range(len(truth.gold)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    reviews = read_reviews(parser.parse_args().file)
    for grader in (V3, V4):
        print(f"grader {grader.version}: {by_words(grader, reviews)}")
    print(f"grader 5: {without_a_judge(reviews)}")
    agreement, calls = with_a_judge(reviews)
    print(f"hybrid:   {agreement}, at {calls:.2f} calls a review")


if __name__ == "__main__":
    main()
