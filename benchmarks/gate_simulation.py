"""How often the shipped gate fails a simulated reviewer, and how soon early stop ends the run.

    python benchmarks/gate_simulation.py [--runs 2000] [--seed 1]

It prints the tables of docs/statistics.md, and exits with 1 if a target is missed.
"""

import argparse
import functools
import math
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import fmean
from types import SimpleNamespace
from typing import NamedTuple

from pytest_nm_eval.analysis.gate.baseline import CurrentCase
from pytest_nm_eval.analysis.gate.early_stop import EarlyStop, replay_order
from pytest_nm_eval.analysis.gate.gate import Gate, PlannedRun
from pytest_nm_eval.analysis.gate.verdict import RECALL_LEVEL
from pytest_nm_eval.analysis.power import Design
from pytest_nm_eval.grading.grader import RememberingGrader, grade_review
from pytest_nm_eval.grading.versions import V1
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.label_origin import made_from, with_judged_reviews
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.verdicts import FindingGroup, FindingText, Grouping, Verdicts

CANDIDATE = "simulated+reviewer"
ISSUES = tuple(Gold(id=f"issue-{n}", description=f"issue{n}") for n in range(4))
TRAP = Gold(id="trap", kind="false-positive", description="trap")
MISTAKES = tuple(Gold(id=f"mistake-{n}", description=f"mistake{n}") for n in range(4))
GRADER = RememberingGrader(V1)


class Row(NamedTuple):
    title: str
    drop: float = 0
    cases: int = 32
    baseline_repeats: int = 3
    repeats: int = 3
    # Whether the drop lowers every issue's chance alike. Otherwise some are lost altogether.
    uniform: bool = False
    # Added to the chance of raising each known false positive, which starts at 0.2.
    false_rise: float = 0
    # The share of issues that get a label only once a review has found them.
    unlabeled: float = 0
    # Whether the run's findings are judged too, besides the baseline's.
    both_judged: bool = False
    # Whether `verify --accept` does the judging. Reviews then also make unlabeled mistakes.
    verified: bool = False


class Outcome(NamedTuple):
    failed: float
    failed_with_early_stop: float
    reviews_used: float
    plain_threshold_failed: float
    # Before any review, as too few cases to test. Such a run counts in no other column.
    refused: float


UNCHANGED, DROP_10, DROP_15, DROP_25 = MAIN = [
    Row("unchanged"),
    Row("uniform 10-point drop", 0.10, uniform=True),
    Row("uniform 15-point drop", 0.15, uniform=True),
    Row("uniform 25-point drop", 0.25, uniform=True),
]
ONCE = {"baseline_repeats": 1, "repeats": 1}
OTHERS = [
    *(Row(f"{points}-point drop", points / 100) for points in (5, 10, 15, 25)),
    Row("5-point drop, 14 repeats", 0.05, baseline_repeats=14, repeats=14),
    Row("uniform 5-point drop, 14 repeats", 0.05, baseline_repeats=14, repeats=14, uniform=True),
    Row("false positives up from 20% to 50%", false_rise=0.3),
    Row("unchanged, 1 repeat against 3", repeats=1),
    Row("15-point drop, 1 repeat against 3", 0.15, repeats=1),
    Row("unchanged, 3 cases", cases=3),
    Row("unchanged, 4 cases", cases=4),
    Row("unchanged, 6 cases", cases=6),
    Row("unchanged, 8 cases", cases=8),
    Row("unchanged, 8 cases, 1 repeat each", cases=8, **ONCE),
    Row("40-point drop, 8 cases", 0.40, cases=8),
    Row("unchanged, half the labels from the baseline's findings", unlabeled=0.5, **ONCE),
    Row("unchanged, all labels from the baseline's findings", unlabeled=1, **ONCE),
    Row("unchanged, all labels from both sides' findings", unlabeled=1, both_judged=True, **ONCE),
    Row("25-point drop, half the labels from the baseline's findings", 0.25, unlabeled=0.5, **ONCE),
    Row("25-point drop, all labels from the baseline's findings", 0.25, unlabeled=1, **ONCE),
]
VERIFIED = {"unlabeled": 0.5, "verified": True, **ONCE}
AFTER_VERIFY = [
    Row("unchanged, after `verify --accept` on the baseline", **VERIFIED),
    Row("unchanged, after `verify --accept` on both sides", both_judged=True, **VERIFIED),
    Row("false alarms doubled, both sides verified", false_rise=0.2, both_judged=True, **VERIFIED),
]
OTHERS += AFTER_VERIFY


def planned_row(repeats, cases=None, drop=None):
    """A row with the drop that `plan` gives for these cases, or the cases for this drop."""
    design = Design.planned([1, 2, 3, 4] * ((cases or 4) // 4), repeats)
    drop = drop or design.detectable_drop(RECALL_LEVEL)
    cases = cases or design.cases_needed(drop, RECALL_LEVEL)
    title = f"`plan`: {100 * drop:.0f}-point drop, {cases} cases, {repeats} against {repeats}"
    return Row(title, drop, cases, repeats, repeats)


PLANNED = [planned_row(1, 12), planned_row(1, 32), planned_row(3, 32), planned_row(3, drop=0.1)]


def gold_of(number, issues):
    """Every other case also has a known false positive."""
    return ISSUES[:issues] + (TRAP,) * (number % 2)


@functools.cache
def result_of(number, issues, repeat, raised):
    gold = gold_of(number, issues)
    labels = (label for label, is_raised in zip(gold, raised, strict=True) if is_raised)
    findings = tuple(Finding(id=label.id, description=label.description) for label in labels)
    review = Review(case_id=f"case-{number}", candidate=CANDIDATE, repeat=repeat, findings=findings)
    return grade_review(review, gold, GRADER)


def chances_of(rng):
    """The chance of finding each of a case's issues: its case's difficulty, and its own."""
    ease = rng.gauss(0.5, 1.2)
    return [1 / (1 + math.exp(-rng.gauss(ease, 0.8))) for _ in range(rng.randint(1, 4))]


def reviews_of(rng, corpus, repeats, false_chance):
    results = []
    for number, chances in enumerate(corpus):
        for repeat in range(1, repeats + 1):
            raised = tuple(rng.random() < p for p in chances + [false_chance] * (number % 2))
            results.append(result_of(number, len(chances), repeat, raised))
    return results


def with_made_labels(rng, row, baseline, results):
    """Both sides scored again, with some issues labeled only if a judged review found them."""
    sides = [], []
    for before, after in zip(baseline, results, strict=True):
        # As another run's, so that the two sides' reviews have different keys.
        reviews = before.review, after.review.model_copy(update={"started_at": 1})
        gold = [g for g in before.gold if not g.is_true_issue or rng.random() >= row.unlabeled]
        for count in (1, 2) if row.both_judged else (1,):
            found = {finding.id for finding in reviews[count - 1].findings} - {g.id for g in gold}
            gold += [made_from(g, reviews[:count]) for g in before.gold if g.id in found]
        for side, review in zip(sides, reviews, strict=True):
            side.append(grade_review(review, tuple(gold), GRADER))
    return sides


def after_verify(rng, row, baseline, results):
    """Both sides scored again, after a verifier that is right 9 times in 10 has made labels.

    The sides word each finding differently. Its id stands for a judge, who would match it.
    """
    sides = [], []
    for pair in zip(baseline, results, strict=True):
        known = pair[0].gold
        gold = [g for g in known if not g.is_true_issue or rng.random() >= row.unlabeled]
        claims = {g.id: g for g in (*known, *MISTAKES) if g not in gold}
        is_real = {id_: (g in known) == (rng.random() < 0.9) for id_, g in claims.items()}
        reviews, groups = [], []
        for side, result in enumerate(pair):
            mistakes = (g for g in MISTAKES if rng.random() < 0.2 + side * row.false_rise)
            said = (*result.review.findings, *mistakes)
            findings = tuple(Finding(id=f.id, description=f"{f.description}-{side}") for f in said)
            reviews.append(result.review.model_copy(update={"findings": findings}))
        for count in (1, 2) if row.both_judged else (1,):
            labeled = {label.id for label in gold}
            for own in (f for f in reviews[count - 1].findings if f.id not in labeled):
                verdict, members = "real" if is_real[own.id] else "false", (FindingText.of(own),)
                groups.append(FindingGroup(id=own.id, verdict=verdict, findings=members))
                if is_real[own.id]:
                    gold.append(made_from(claims[own.id], reviews[:count]))
            gold = list(with_judged_reviews(gold, reviews[:count]))
        case = SimpleNamespace(verdicts=Verdicts(answers=(Grouping(groups=tuple(groups)),)))
        for side, review in zip(sides, reviews, strict=True):
            side.append(replace(grade_review(review, tuple(gold), GRADER), case=case))
    return sides


def recall(results):
    issues = sum(result.score.true_issues for result in results)
    return sum(result.score.true_positive for result in results) / max(1, issues)


def one_run(rng, row):
    corpus = [chances_of(rng) for _ in range(row.cases)]
    kept = max(0, 1 - row.drop / fmean(chance for chances in corpus for chance in chances))
    is_uniform = row.uniform or not row.drop
    worse = [[p * (kept if is_uniform else rng.random() < kept) for p in own] for own in corpus]
    baseline = reviews_of(rng, corpus, row.baseline_repeats, 0.2)
    results = reviews_of(rng, worse, row.repeats, 0.2 + row.false_rise)
    if row.unlabeled:
        relabel = after_verify if row.verified else with_made_labels
        baseline, results = relabel(rng, row, baseline, results)
    results.sort(key=lambda result: replay_order(result.review.case_id, result.review.repeat))

    gate, planned = Gate(baseline=baseline), {CANDIDATE: len(results)}
    plan = {CANDIDATE: {result.review.case_id: CurrentCase(result.gold) for result in results}}
    verdict = gate.judge(results, GRADER, planned)
    if "unfit_baseline" in verdict.failure_kinds:
        return None
    failed = not verdict.passed
    early = EarlyStop(gate, GRADER, PlannedRun(plan, row.repeats), CANDIDATE)
    used = next((n for n, result in enumerate(results, 1) if early.observe(result)), None)
    return Outcome(
        failed=failed,
        failed_with_early_stop=failed or used is not None,
        reviews_used=(used or len(results)) / len(results),
        plain_threshold_failed=recall(baseline) - recall(results) > 0.05,
        refused=0,
    )


def simulate(row, runs, seed):
    rng = random.Random(f"{seed} {row.title}")
    judged = [outcome for _ in range(runs) if (outcome := one_run(rng, row))]
    shares = map(fmean, zip(*judged or [Outcome(0, 0, 0, 0, 0)], strict=True))
    return Outcome(*shares)._replace(refused=1 - len(judged) / runs)


def missed_targets(outcomes, runs):
    error = 2 * math.sqrt(0.05 * 0.95 / runs)
    targets = {
        "an unchanged reviewer fails at most 5% in every row, within two standard errors": all(
            own.failed_with_early_stop <= 0.05 + error
            for row, own in outcomes.items()
            if not (row.drop or row.false_rise)
        ),
        "a uniform 10-point drop caught 70% of the time": outcomes[DROP_10].failed >= 0.70,
        "a uniform 15-point drop caught 95% of the time": outcomes[DROP_15].failed >= 0.95,
        "a uniform 25-point drop stopped within 40% of the reviews": (
            outcomes[DROP_25].reviews_used <= 0.40
        ),
        "what `plan` calls detectable is caught 75% to 90% of the time": all(
            0.75 <= outcomes[row].failed <= 0.90 for row in PLANNED
        ),
    }
    return [target for target, met in targets.items() if not met]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=2000, help="runs for each row")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--targets-only", action="store_true", help="leave out the other rows")
    options = parser.parse_args()
    rows = MAIN + PLANNED + ([] if options.targets_only else OTHERS)
    print("| Reviewer | Gate fails | With early stop | Reviews used | 5-point rule | Refused |")
    print("|---|---:|---:|---:|---:|---:|")
    outcomes = {}
    with ProcessPoolExecutor() as pool:
        each = functools.partial(simulate, runs=options.runs, seed=options.seed)
        for row, outcome in zip(rows, pool.map(each, rows), strict=True):
            outcomes[row] = outcome
            print(
                f"| {row.title} | {' | '.join(f'{share:.1%}' for share in outcome)} |", flush=True
            )
    missed = missed_targets(outcomes, options.runs)
    print("Missed: " + "; ".join(missed) if missed else "Every target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
