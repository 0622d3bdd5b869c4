"""How graders agree with LLM judges, and what they give to vague and talkative reviews."""

import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from agreement_data import Judged, made_up, review_talk
from agreement_figure import Figure
from grading_fit import fit_settled, fit_words, with_settled
from pytest_nm_eval.grading.hybrid import HybridGrader
from scipy.stats import spearmanr

from pytest_nm_eval.grading.credit.weighing import FITTED, LIKELY, Weighing, Weights
from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.grading.v4 import V4, ClaimGrader
from pytest_nm_eval.grading.versions import V3
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

# For each repository, the weights that were fitted to the others.
HeldOut = dict[str, Weights]


class Outcome(NamedTuple):
    """Whether the judge, and the grader, saw one label found."""

    repo: str
    tool: str
    judge: bool
    grader: bool


def held_out_weights(reviews: Sequence[Judged]) -> HeldOut:
    others = {repo: [r for r in reviews if r.repo != repo] for repo in {r.repo for r in reviews}}
    return {repo: fit_settled(rest, fit_words(rest)) for repo, rest in sorted(others.items())}


def outcomes(grader: Grader | HeldOut, reviews: Sequence[Judged]) -> list[Outcome]:
    result = []
    for review in reviews:
        own = ClaimGrader(grader[review.repo]) if isinstance(grader, dict) else grader
        result += _against(review, own.grade(review.gold, review.findings).matches)
    return result


def recall(seen: Sequence[Outcome]) -> float:
    return fmean(outcome.grader for outcome in seen)


def f1(seen: Sequence[Outcome]) -> float:
    return 2 * sum(o.judge and o.grader for o in seen) / sum(o.judge + o.grader for o in seen)


def agreement(seen: Sequence[Outcome], least_f1: float = 0.91) -> Iterator[Figure]:
    ours, theirs = recall(seen), fmean(o.judge for o in seen)
    both = fmean(o.judge and o.grader for o in seen)
    agreed = fmean(o.judge == o.grader for o in seen)
    by_chance = ours * theirs + (1 - ours) * (1 - theirs)
    by_tool = defaultdict(list)
    for outcome in seen:
        by_tool[outcome.tool].append(outcome)
    recalls = [(recall(t), fmean(o.judge for o in t)) for t in by_tool.values()]
    yield Figure("precision", both / ours)
    yield Figure("recall", both / theirs)
    yield Figure("F1", f1(seen), least=least_f1)
    yield Figure("Cohen's kappa", (agreed - by_chance) / (1 - by_chance), least=0.85)
    yield Figure("rho of the tools' recall", spearmanr(recalls).statistic, least=0.95)
    yield Figure("MAE of the tools' recall", fmean(abs(a - b) for a, b in recalls), most=0.03)


def leaving_one_out(reviews: Sequence[Judged], weights: HeldOut) -> Iterator[Figure]:
    """v3 keeps its bar, which was chosen with all three repositories in view."""
    old, new = outcomes(V3, reviews), outcomes(weights, reviews)
    yield from _beside(agreement(old), agreement(new))
    for repo in weights:
        before, after = (f1([o for o in seen if o.repo == repo]) for seen in (old, new))
        yield Figure(f"F1 on {repo}", after, before=before)
    for count in (2, 9):
        settled = outcomes(weights, with_settled(reviews, count))
        yield Figure(f"F1 with {count} settled findings a label", f1(settled))


def calibration(reviews: Sequence[Judged], weights: HeldOut) -> Iterator[Figure]:
    """How often the judge saw a label found, by the probability of the label's best pair."""
    labels = [
        (chance, g in r.matches)
        for r in reviews
        if r.findings
        for weighing in [Weighing(r.gold, r.findings, None, weights[r.repo])]
        for g, chance in zip(weighing.gold_order, weighing.probability.max(axis=1), strict=True)
    ]
    for low, high in ((0, 0.05), (0.05, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 0.95), (0.95, 1.1)):
        chances, found = zip(*(label for label in labels if low <= label[0] < high), strict=True)
        yield Figure(
            f"{len(found):,} labels of mean probability {fmean(chances):.3f}", fmean(found)
        )


def hybrid(reviews: Sequence[Judged], weights: HeldOut) -> Iterator[Figure]:
    """One judge's verdicts are the answers, and each other judge's in turn the truth."""
    alike = defaultdict(list)
    for review in reviews:
        alike[review.pull_request, review.tool].append(review)
    seen, calls = [], 0
    for review in reviews:
        judge = _RecordedJudge(review)
        grader = HybridGrader(Candidate.parse("a+judge"), judge.ask, judge, weights[review.repo])
        matches = grader.grade(review.gold, review.findings).matches
        calls += judge.calls
        for truth in alike[review.pull_request, review.tool]:
            seen += _against(truth, matches) if truth.judge != review.judge else []
    yield from agreement(seen, least_f1=0.945)
    yield Figure("calls a review, with nothing cached", calls / len(reviews), most=0.7)


def knowing_nothing(reviews: Sequence[Judged], use: str) -> Iterator[Figure]:
    gold_of = {review.pull_request: review.gold for review in reviews}.values()
    for kind, most in (("short", 5), ("padded", 10)):
        for name, texts in made_up(use, kind).items():
            findings = [Finding(description=text) for text in texts]
            before, after = (
                100
                * sum(grader.grade(gold, findings).true_positive for gold in gold_of)
                / sum(map(len, gold_of))
                for grader in (V3, V4)
            )
            yield Figure(f"{kind}: {name}, {len(texts)} findings", after, most=most, before=before)


def unrelated(comments: Sequence[tuple[str, str]]) -> Iterator[Figure]:
    """Every ordered pair, without the file names that would tell them apart.

    Each label is weighed alone, so that the finding's own text is no rival to it.
    """
    gold = [Gold(description=text) for _, text in comments]
    findings = [Finding(description=text) for _, text in comments]
    old = {(g, f) for tier in V3.tiers for g, f, _ in tier.propose(gold, findings)}
    weighing = Weighing(gold, findings, None, FITTED._replace(rival=0))
    rows, columns = (weighing.probability >= LIKELY).nonzero()
    new = {
        (weighing.gold_order[g], weighing.finding_order[f])
        for g, f in zip(rows, columns, strict=True)
    }
    pairs = sum(one != other for one, _ in comments for other, _ in comments)
    before, after = (
        100 * sum(comments[g][0] != comments[f][0] for g, f in matched) / pairs
        for matched in (old, new)
    )
    yield Figure(f"of {pairs:,} pairs", after, most=0.5, before=before)


def with_talk(reviews: Sequence[Judged]) -> Iterator[Figure]:
    talk, chance = review_talk("measuring"), random.Random(0)
    forms: dict[str, Callable[[str, str], str]] = {
        "before": lambda text, added: f"{added} {text}",
        "after": lambda text, added: f"{text.rstrip('.')}. {added}",
        "after, with no full stop between": lambda text, added: f"{text.rstrip('.')} {added}",
    }
    plain = {grader: recall(outcomes(grader, reviews)) for grader in (V3, V4)}
    for name, form in forms.items():
        padded = []
        for review in reviews:
            texts = [form(f.description, " ".join(chance.sample(talk, 3))) for f in review.findings]
            padded.append(review._replace(findings=[Finding(description=text) for text in texts]))
        before, after = (100 * abs(recall(outcomes(g, padded)) - was) for g, was in plain.items())
        yield Figure(name, after, most=3, before=before)


class _RecordedJudge:
    """Answers the hybrid's prompt from one record. It is also a cache that keeps nothing."""

    def __init__(self, review: Judged) -> None:
        pairs = ((review.gold[g], review.findings[f]) for g, f in review.matches.items())
        self._same = {(label.description, finding.description) for label, finding in pairs}
        self.calls = 0

    def ask(self, prompt: str, schema: object) -> str:
        self.calls += 1
        asked = json.loads(next(line for line in prompt.splitlines() if line.startswith("{")))
        labels, findings = ([r["description"] for r in asked[k]] for k in ("labels", "findings"))
        same = [(g, f) for g, f in asked["pairs"] if (labels[g], findings[f]) in self._same]
        return json.dumps({"same": same})

    def verdict(self, key: str) -> None:
        return None

    def add_verdict(self, key: str, same: bool) -> None:
        pass


def _against(truth: Judged, matches: Sequence) -> list[Outcome]:
    matched = {match.gold for match in matches}
    labels = range(len(truth.gold))
    return [Outcome(truth.repo, truth.tool, g in truth.matches, g in matched) for g in labels]


def _beside(old: Iterator[Figure], new: Iterator[Figure]) -> Iterator[Figure]:
    return (after._replace(before=before.value) for before, after in zip(old, new, strict=True))
