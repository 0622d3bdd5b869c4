"""Measure grader v3 against LLM judges, made-up reviews and unrelated comments.

    python benchmarks/agreement.py [FOLDER]

FOLDER holds the Martian and AACR files. The exit status is 1 if a figure misses its target.
"""

import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agreement_data import (
    DEFAULT_FOLDER,
    Judged,
    aacr_comments,
    judged_reviews,
    made_up,
    review_talk,
)
from scipy.stats import spearmanr

from pytest_nm_eval.grading import v3
from pytest_nm_eval.grading.protocol import Grader
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

BARS = [hundredths / 100 for hundredths in range(24, 36, 2)]


class Figure(NamedTuple):
    name: str
    value: float
    least: float | None = None
    most: float | None = None

    @property
    def holds(self) -> bool:
        too_low = self.least is not None and self.value < self.least
        return not too_low and (self.most is None or self.value <= self.most)

    def __str__(self) -> str:
        target = f">= {self.least}" if self.least else f"<= {self.most}" if self.most else ""
        return f"  {self.name:<52}{self.value:>7.3f}  {target:<8}{'' if self.holds else 'MISSED'}"


class Outcome(NamedTuple):
    """Whether the judge, and the grader, saw one label found."""

    repo: str
    tool: str
    judge: bool
    grader: bool


def outcomes(grader: Grader, reviews: Sequence[Judged]) -> list[Outcome]:
    result = []
    for review in reviews:
        matched = {match.gold for match in grader.grade(review.gold, review.findings).matches}
        result += [
            Outcome(review.repo, review.tool, g in review.matches, g in matched)
            for g in range(len(review.gold))
        ]
    return result


def recall(seen: Sequence[Outcome]) -> float:
    return statistics.fmean(outcome.grader for outcome in seen)


def f1(seen: Sequence[Outcome]) -> float:
    return 2 * sum(o.judge and o.grader for o in seen) / sum(o.judge + o.grader for o in seen)


def agreement(seen: Sequence[Outcome]) -> Iterator[Figure]:
    ours, theirs = recall(seen), statistics.fmean(o.judge for o in seen)
    both = statistics.fmean(o.judge and o.grader for o in seen)
    agreed = statistics.fmean(o.judge == o.grader for o in seen)
    by_chance = ours * theirs + (1 - ours) * (1 - theirs)
    by_tool = defaultdict(list)
    for outcome in seen:
        by_tool[outcome.tool].append(outcome)
    recalls = [(recall(t), statistics.fmean(o.judge for o in t)) for t in by_tool.values()]
    yield Figure("precision", both / ours)
    yield Figure("recall", both / theirs)
    yield Figure("F1", f1(seen), least=0.90)
    yield Figure("Cohen's kappa", (agreed - by_chance) / (1 - by_chance), least=0.85)
    yield Figure("rho of the tools' recall", spearmanr(recalls).statistic, least=0.95)
    error = statistics.fmean(abs(a - b) for a, b in recalls)
    yield Figure("MAE of the tools' recall", error, most=0.03)


def leaving_one_out(reviews: Sequence[Judged]) -> Iterator[Figure]:
    """Each repository graded with the bar that has the best F1 on the others."""
    at_bar = {bar: outcomes(v3.with_bar(bar), reviews) for bar in BARS}
    held_out = []
    for repo in sorted({review.repo for review in reviews}):
        bar = max(BARS, key=lambda bar: f1([o for o in at_bar[bar] if o.repo != repo]))
        own = [outcome for outcome in at_bar[bar] if outcome.repo == repo]
        held_out += own
        yield Figure(f"F1 on {repo}, with the bar of {bar:.2f} from the others", f1(own))
    yield from agreement(held_out)


def knowing_nothing(reviews: Sequence[Judged], use: str) -> Iterator[Figure]:
    gold_of = {review.pull_request: review.gold for review in reviews}.values()
    for kind, most in (("short", 5), ("padded", 10)):
        for name, texts in made_up(use, kind).items():
            findings = [Finding(description=text) for text in texts]
            found = sum(v3.V3.grade(gold, findings).true_positive for gold in gold_of)
            share = 100 * found / sum(map(len, gold_of))
            yield Figure(f"{kind}: {name}, {len(texts)} findings", share, most=most)


def unrelated(comments: Sequence[tuple[str, str]]) -> Iterator[Figure]:
    """Every ordered pair, without the file names that would tell them apart."""
    gold = [Gold(description=text) for _, text in comments]
    findings = [Finding(description=text) for _, text in comments]
    proposed = {(g, f) for tier in v3.V3.tiers for g, f, _ in tier.propose(gold, findings)}
    matched = sum(comments[g][0] != comments[f][0] for g, f in proposed)
    pairs = sum(one != other for one, _ in comments for other, _ in comments)
    yield Figure(f"of {pairs:,} pairs", 100 * matched / pairs, most=0.5)


def with_talk(reviews: Sequence[Judged], use: str = "measuring") -> Iterator[Figure]:
    talk, chance = review_talk(use), random.Random(0)
    forms: dict[str, Callable[[str, str], str]] = {
        "before": lambda text, added: f"{added} {text}",
        "after": lambda text, added: f"{text.rstrip('.')}. {added}",
        "after, with no full stop between": lambda text, added: f"{text.rstrip('.')} {added}",
    }
    plain = recall(outcomes(v3.V3, reviews))
    for name, form in forms.items():
        padded = []
        for review in reviews:
            texts = [form(f.description, " ".join(chance.sample(talk, 3))) for f in review.findings]
            padded.append(review._replace(findings=[Finding(description=text) for text in texts]))
        yield Figure(name, 100 * abs(recall(outcomes(v3.V3, padded)) - plain), most=3)


def main(folder: Path) -> int:
    reviews, comments = judged_reviews(folder), aacr_comments(folder)
    if not reviews or not comments:
        sys.exit(f"{folder}: no martian-*.jsonl or aacr-*.json; see docs/grading.md")
    sections = {
        f"Against the judges, with the bar of {v3.BAR:.2f}": agreement(outcomes(v3.V3, reviews)),
        "The same, leaving one repository out": leaving_one_out(reviews),
        "Recall of made-up reviews, in percent": knowing_nothing(reviews, "measuring"),
        "The same, for those that v3 was tuned against": knowing_nothing(reviews, "tuning"),
        "AACR comments from different pull requests that match, in percent": unrelated(comments),
        "Points that recall moves with three sentences of talk": with_talk(reviews),
    }
    missed = False
    for title, figures in sections.items():
        print(title)
        for figure in figures:
            print(str(figure).rstrip(), flush=True)
            missed |= not figure.holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else DEFAULT_FOLDER))
