"""How often the interval of a sampled precision holds the truth, also when people misbehave.

    python benchmarks/precision_coverage.py [--runs 400]

A second table shows how much a verifier's verdicts add to a person's answers.

Each trial makes up reviews whose every finding is known to be real or not. Each run then draws
with another seed, answers by the trial's habit, and estimates, all with the product's own code.
"""

import argparse
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from statistics import fmean
from types import SimpleNamespace
from typing import NamedTuple, cast

from pytest_nm_eval.analysis.precision import SampledPrecision, sampled_precision
from pytest_nm_eval.grading.grader import score_matches
from pytest_nm_eval.labeling.questions import FindingInReview, Question
from pytest_nm_eval.labeling.sampling import draw
from pytest_nm_eval.model.case import CaseView
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Result, Review
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.model.score import Match
from pytest_nm_eval.model.verdicts import FindingGroup, FindingText, Grouping, Verdicts

TARGET = 0.93
HABITS = {
    "plain": "answers every draw",
    "repeats": "has three repeats that share findings, and say some twice",
    "outside": "also judges half of the real findings, and no false one",
    "skips": "leaves half of the false draws unanswered",
    "later": "has more reviews, and worse ones, made after the draw",
    "second": "judges real findings and has more reviews made, then draws again",
}
# Cases, pending findings a review, and questions drawn.
SIZES = ((6, 3, 10), (20, 5, 30), (40, 12, 80))
RATES = (0.05, 0.3, 0.6, 0.95)
PRECISIONS = (0.3, 0.5, 0.7, 0.9)

# Drawing never looks at a question's case.
_NO_CASE = cast(CaseView, None)


class Trial(NamedTuple):
    habit: str
    size: tuple[int, int, int]
    rate: float
    coverage: float
    # The means of the estimate less the truth, and of the interval's width.
    error: float
    width: float


def trials(runs: int = 400, sizes: Sequence[tuple[int, int, int]] = SIZES) -> Iterator[Trial]:
    for habit, size, rate in product(HABITS, sizes, RATES):
        cases, pending, drawn = size
        chance = random.Random(f"{habit} {size} {rate}")
        first = _reviews(range(cases), pending, rate, chance, repeats=habit == "repeats")
        more = range(cases, cases + cases // 2) if habit in ("later", "second") else range(0)
        later = _reviews(more, pending, rate / 2, chance, repeats=False)
        truth = _truth(first + later)
        estimates = [_run(habit, first, later, drawn, seed) for seed in range(runs)]
        given = [own for own in estimates if own is not None]
        yield Trial(
            habit,
            size,
            rate,
            coverage=fmean(o.interval[0] - 1e-9 <= truth <= o.interval[1] + 1e-9 for o in given),
            error=fmean(own.estimate - truth for own in given),
            width=fmean(own.interval[1] - own.interval[0] for own in given),
        )


def coverage_lines(runs: int = 400) -> Iterator[str]:
    """A line for each habit, and last the lowest coverage of any trial."""
    by_habit = defaultdict(list)
    for trial in trials(runs):
        by_habit[trial.habit].append(trial)
    yield f"Precision from a sample: {len(SIZES) * len(RATES)} trials a habit, {runs} runs each"
    yield "habit     coverage  lowest  error in points  width  the person or the run ..."
    for habit, own in by_habit.items():
        coverages, errors = [t.coverage for t in own], [100 * t.error for t in own]
        yield (
            f"{habit:8} {fmean(coverages):9.1%} {min(coverages):7.1%}  {min(errors):+6.1f} to "
            f"{max(errors):+5.1f} {100 * fmean(t.width for t in own):6.0f}  {HABITS[habit]}"
        )
    lowest = min(trial.coverage for own in by_habit.values() for trial in own)
    yield f"Lowest coverage: {lowest:.1%} (target: at least {TARGET:.0%})"


class Accuracy(NamedTuple):
    """The root mean square error of the estimate, and its interval's coverage and mean width."""

    error: float
    coverage: float
    width: float


def accuracy(right: float | None, answers: int, rate: float, runs: int) -> Accuracy:
    """Of 200 findings, with a verifier that is `right` that often, or with none."""
    squares, covered, widths = [], [], []
    for seed in range(runs):
        # Without `right`, so that every verifier is tried on the same findings.
        results = _reviews(
            range(40), 5, rate, random.Random(f"{rate} {seed}"), repeats=False, known=0
        )
        if right is not None:
            chance = random.Random(f"verifier {seed}")
            results = [_verified(result, right, chance) for result in results]
        truth, own = _truth(results), _run("plain", results, [], answers, seed)
        assert own is not None
        squares.append((own.estimate - truth) ** 2)
        covered.append(own.interval[0] - 1e-9 <= truth <= own.interval[1] + 1e-9)
        widths.append(own.interval[1] - own.interval[0])
    return Accuracy(math.sqrt(fmean(squares)), fmean(covered), fmean(widths))


def verifier_lines(runs: int = 400) -> Iterator[str]:
    yield f"Error in points / coverage / width, of about 200 findings, {runs} runs each"
    yield "verifier      answers" + "".join(f"  precision {rate:.0%}   " for rate in PRECISIONS)
    for right, answers in ((None, 20), (None, 40), (0.9, 20), (0.5, 20)):
        each = (accuracy(right, answers, rate, runs) for rate in PRECISIONS)
        cells = (f"  {100 * a.error:4.1f}/{a.coverage:6.1%}/{100 * a.width:2.0f}  " for a in each)
        yield f"{f'right {right:.0%}' if right else 'none':13} {answers:7}{''.join(cells)}"


def _verified(result: Result, right: float, chance: random.Random) -> Result:
    """The result with a verdict on each finding. Half of those not called real are minor."""
    groups = []
    for finding in result.review.findings or ():
        says_real = finding.description.startswith("real") == (chance.random() < right)
        verdict = "real" if says_real else chance.choice(("minor", "false"))
        members = (FindingText.of(finding),)
        groups.append(FindingGroup(id=finding.description, verdict=verdict, findings=members))
    view = SimpleNamespace(verdicts=Verdicts(answers=(Grouping(groups=tuple(groups)),)))
    return replace(result, case=cast(CaseView, view))


def _reviews(
    cases: range,
    pending: int,
    rate: float,
    chance: random.Random,
    *,
    repeats: bool,
    known: float = 0.6,
) -> list[Result]:
    """Reviews that find their case's one known issue or not, and say more that is pending."""
    results = []
    for case in cases:
        issue = f"real {case} known"
        texts = [
            f"{'real' if chance.random() < rate else 'false'} {case} {number}"
            for number in range(chance.randint(1, 2 * pending - 1))
        ]
        for repeat in (1, 2, 3) if repeats else (1,):
            said = chance.choices(texts, k=len(texts)) if repeats else texts
            finds = chance.random() < known
            findings = tuple(Finding(file="a.py", description=t) for t in [issue] * finds + said)
            review = Review(case_id=str(case), candidate="a+m", repeat=repeat, findings=findings)
            gold, matches = (_label(issue),), [Match(gold=0, finding=0, tier="exact-text")] * finds
            results.append(Result(review, gold, score_matches(1, gold, findings, matches)))
    return results


@cache
def _label(text: str) -> Gold:
    kind = "true-positive" if text.startswith("real") else "false-positive"
    return Gold.model_validate({"id": text, "kind": kind, "file": "a.py", "description": text})


def _truth(results: Sequence[Result]) -> float:
    said = [[finding.description for finding in r.review.findings or ()] for r in results]
    return sum(text.startswith("real") for own in said for text in set(own)) / sum(map(len, said))


def _run(
    habit: str, first: list[Result], later: list[Result], size: int, seed: int
) -> SampledPrecision | None:
    chance = random.Random(seed)
    questions = _questions(first, set())
    sample, ids = draw(Sample(seed=seed), questions, size)
    judged = {i for i in ids if habit != "skips" or i.startswith("real") or chance.random() < 0.5}
    if habit in ("outside", "second"):
        judged |= {q.id for q in questions if q.id.startswith("real") and chance.random() < 0.5}
    if habit == "second":
        sample, ids = draw(sample, _questions(first + later, judged), size)
        judged |= set(ids)
    labels = defaultdict(list)
    for text in sorted(judged):
        labels[text.split()[1]].append(_label(text))
    results = [replace(r, gold=(*(r.gold or ()), *labels[r.review.case_id])) for r in first + later]
    return sampled_precision(results, sample)


def _questions(results: Sequence[Result], judged: set[str]) -> list[Question]:
    occurrences = defaultdict(list)
    for result in results:
        for index, finding in enumerate(result.review.findings or ()):
            if not (finding.description in judged or finding.description.endswith("known")):
                occurrences[finding.description].append(FindingInReview(result, index))
    return [Question(text, _NO_CASE, occurrences=tuple(own)) for text, own in occurrences.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--only", choices=("habits", "verifier"))
    options = parser.parse_args()
    for name, lines in (("habits", coverage_lines), ("verifier", verifier_lines)):
        if options.only in (None, name):
            print(*lines(options.runs), sep="\n")
