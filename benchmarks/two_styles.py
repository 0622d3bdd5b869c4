"""Whether graders tell apart two reviewers that find the same bugs, one tersely and one at length.

    python benchmarks/two_styles.py FILE --repo CLONE... [--prompts FOLDER] [--answers FOLDER]

FILE has a line for each case, with "base", "head", "gold", "reviews" by reviewer, and "groups",
which say which findings are which label. The clones hold the commits. With --prompts, the judge's
prompts are saved as NAME.txt for a model to answer blind. With --answers, each NAME.json is read as
the judge's answer, and the hybrid is scored too.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from agreement import NoCache

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.execution.asking import find_answer_object
from pytest_nm_eval.grading.grader import Grader, grade_review
from pytest_nm_eval.grading.judge import JudgeGrader, JudgeName
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.grading.versions import V4
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.call import ModelAnswer, ModelQuestion
from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Review


@dataclass(frozen=True)
class ClonedCase:
    """What a grader may read of a case."""

    git: Git
    head: str
    diff: str
    intent: str

    def file(self, path: str) -> str:
        return self.git.text("show", f"{self.head}:{path}")


@dataclass(frozen=True)
class LabelledReview:
    review: Review
    gold: tuple[Gold, ...]
    case: ClonedCase
    # The pairs of a label and a finding that are the same issue.
    same: set[tuple[int, int]]


def read_reviews(path: Path, clones: Sequence[Path]) -> Iterator[LabelledReview]:
    gits = list(map(Git.discover, clones))
    for row in map(json.loads, path.read_bytes().splitlines()):
        base, head = row["base"], row["head"]
        if (git := next((git for git in gits if git.commit(head)), None)) is None:
            raise SystemExit(f"name a clone of {row['repo']} with --repo")
        intent = git.text("log", "-1", "--format=%B", head)
        case = ClonedCase(git, head, git.text("diff", base, head), intent)
        for name, findings in row["reviews"].items():
            same = {
                (group["label"], index)
                for group in row["groups"]
                for reviewer, index in group["findings"]
                if reviewer == name and group["label"] is not None
            }
            review = Review(case_id=head, candidate=name, findings=findings)
            yield LabelledReview(review, tuple(Gold(**g) for g in row["gold"]), case, same)


def measure(grader: Grader, reviews: Sequence[LabelledReview]) -> Iterator[str]:
    for name in dict.fromkeys(each.review.candidate for each in reviews):
        labels = truth = found = unsettled = wrong = questions = 0
        for each in (each for each in reviews if each.review.candidate == name):
            score = grade_review(each.review, each.gold, grader, each.case).score
            true = {g for g, _ in each.same}
            matched = {match.gold for match in score.matches}
            labels += len(each.gold)
            truth += len(true)
            found += score.true_positive
            unsettled += score.unsettled
            questions += len(score.open_pairs)
            wrong += len((true ^ matched) - score.open_labels)
        yield (
            f"{name}: found {truth} of {labels}; the grader says {found} to {found + unsettled}, "
            f"with {wrong} settled wrongly and {questions} open pairs"
        )


def wrongly_closed(reviews: Sequence[LabelledReview]) -> int:
    """The pairs that are the same issue, and that grader 5 neither matches nor leaves open."""
    count = 0
    for each in reviews:
        score = grade_review(each.review, each.gold, V5, each.case).score
        kept = {(pair.gold, pair.finding) for pair in (*score.matches, *score.open_pairs)}
        count += len(each.same - kept)
    return count


def saved_judge(prompts: Path | None, answers: Path | None) -> JudgeGrader:
    def ask(question: ModelQuestion) -> ModelAnswer:
        name = fingerprint(question.prompt)
        if prompts:
            prompts.mkdir(parents=True, exist_ok=True)
            (prompts / f"{name}.txt").write_text(question.prompt)
        if not answers or not (file := answers / f"{name}.json").exists():
            raise NmEvalError("no answer is saved")
        return ModelAnswer(question.read(find_answer_object(file.read_text(), question)), "saved")

    return JudgeGrader(JudgeName.parse("hybrid:saved+answers"), ask, NoCache())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--repo", action="append", type=Path, required=True, help="a clone")
    parser.add_argument("--prompts", type=Path, help="save the judge's prompts here")
    parser.add_argument("--answers", type=Path, help="read the judge's answers from here")
    options = parser.parse_args()
    reviews = list(read_reviews(options.file, options.repo))
    graders = {"grader 4": V4, "grader 5": V5}
    if options.prompts or options.answers:
        graders["hybrid"] = saved_judge(options.prompts, options.answers)
    for title, grader in graders.items():
        print(title, *measure(grader, reviews), sep="\n  ")
    print(f"true pairs that grader 5 rules out: {wrongly_closed(reviews)}")


if __name__ == "__main__":
    main()
