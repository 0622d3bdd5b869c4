import itertools
import random
import subprocess
import sys

import pytest

from pytest_nm_eval.grading import BUILT_IN
from pytest_nm_eval.grading.assignment import assign
from pytest_nm_eval.grading.grader import score_matches
from pytest_nm_eval.grading.versions import V3
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.score import COUNTS, Match

WORDS = ["refund", "ledger", "rounds", "cursor.", "the", "lock", "load_invoice", "load_invioce"]
CLAIM = "Refunds are rounded twice, so the invoice total drifts by a cent"
REWORDED = "The invoice total drifts since each refund gets rounded twice"

each_grader = pytest.mark.parametrize("grader", BUILT_IN, ids=lambda grader: f"v{grader.version}")


def random_review(chance):
    """Few words and places, so that ties and conflicts are the rule."""
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(0, 9))) for _ in range(5)]

    def remark():
        return {
            "id": chance.choice(["", "", "a", "b"]),
            "file": chance.choice(["", "a.py", "a.py", "b.py"]),
            "line": chance.choice([None, 1, 3, 6, 90]),
            "description": chance.choice(texts),
        }

    gold = [
        Gold(
            **remark(),
            kind=chance.choice(["true-positive", "false-negative", "false-positive"]),
            cause_words=chance.choice([[], [], ["lock"]]),
        )
        for _ in range(chance.randint(0, 5))
    ]
    return gold, [Finding(**remark()) for _ in range(chance.randint(0, 5))]


def pairs(score, gold, findings):
    return sorted(repr((gold[m.gold], findings[m.finding], m.tier, m.score)) for m in score.matches)


@each_grader
def test_counts_add_up_one_to_one_in_any_order(grader):
    chance = random.Random(1)
    for _ in range(150):
        gold, findings = random_review(chance)
        score = grader.grade(gold, findings)
        assert score.true_issues + score.false_positive_gold == len(gold)
        assert score.true_positive + score.false_positive + score.pending == len(findings)
        assert score.true_positive_exact + score.true_positive_fuzzy == score.true_positive
        assert len({m.gold for m in score.matches}) == len(findings) - score.pending
        assert len({m.finding for m in score.matches}) == len(score.matches)
        shuffled = chance.sample(gold, len(gold)), chance.sample(findings, len(findings))
        again = grader.grade(*shuffled)
        assert again.model_dump(include=set(COUNTS)) == score.model_dump(include=set(COUNTS))
        assert pairs(again, *shuffled) == pairs(score, gold, findings)


def test_a_pair_scores_the_same_whatever_else_the_review_holds():
    chance = random.Random(2)
    paraphrase = V3.tiers[-1].propose
    for _ in range(60):
        gold, findings = random_review(chance)
        alone = [
            (g, f, score)
            for (g, label), (f, finding) in itertools.product(enumerate(gold), enumerate(findings))
            for _, _, score in paraphrase([label], [finding])
        ]
        assert list(paraphrase(gold, findings)) == alone


def test_the_assignment_is_as_good_as_the_best_of_all():
    chance = random.Random(3)
    for _ in range(300):
        cells = chance.sample(list(itertools.product(range(5), range(4))), chance.randint(0, 14))
        worths = {
            cell: (*chance.choice([(1, 0), (0, 1), (0, 2)]), *chance.choices([-1, 0, 1], k=2))
            for cell in cells
        }

        def total(chosen, worths=worths):
            return [sum(worths[p][place] for p in chosen if p in worths) for place in range(4)]

        chosen = assign(worths)
        assert len({r for r, _ in chosen}) == len({c for _, c in chosen}) == len(chosen)
        assert set(chosen) <= set(cells)
        every = (
            list(zip(rows, range(4), strict=True)) for rows in itertools.permutations(range(5), 4)
        )
        assert total(chosen) == max(map(total, every))


@each_grader
def test_a_finding_that_ties_goes_to_the_false_positive_up_to_v4(grader):
    place = {"file": "a.py", "line": 5, "description": CLAIM}
    score = grader.grade([Gold(**place), Gold(**place, kind="false-positive")], [Finding(**place)])
    assert (score.true_positive, score.false_positive) == ((0, 1) if grader.version < 5 else (1, 0))


@pytest.mark.parametrize(("false_line", "true_positive"), [(52, 0), (70, 1)])
def test_a_tied_paraphrase_is_a_true_positive_only_if_clearly_closer(false_line, true_positive):
    label = Gold(description=CLAIM, file="a.py", line=50)
    twin = Gold(description=CLAIM, file="a.py", line=false_line, kind="false-positive")
    score = V3.grade([label, twin], [Finding(description=REWORDED, file="a.py", line=50)])
    assert (score.true_positive, score.false_positive) == (true_positive, 1 - true_positive)


def test_the_better_paraphrase_wins_and_then_the_closer():
    gold = [Gold(description=CLAIM, file="a.py", line=50)]
    lines = (300, 70, 52, 50, None)
    findings = [Finding(description=REWORDED, file="a.py", line=line) for line in lines]
    assert [V3.grade(gold, findings[:n]).matches[0].finding for n in (1, 2, 3, 5)] == [0, 1, 2, 3]
    false_alarm = Gold(description="The invoice total overflows", kind="false-positive")
    assert V3.grade([false_alarm], findings[:1]).false_positive == 1
    assert V3.grade([false_alarm, *gold], findings[:1]).true_positive == 1


@pytest.mark.parametrize("indexes", [[(0, 0), (1, 0)], [(0, 0), (0, 1)], [(2, 0)], [(0, -1)]])
def test_matches_from_another_grader_must_be_one_to_one(indexes):
    matches = [Match(gold=g, finding=f, tier="mine") for g, f in indexes]
    with pytest.raises(ValueError, match=r"twice|does not exist"):
        score_matches("mine", [Gold(), Gold()], [Finding(), Finding()], matches)


def test_heavy_libraries_are_imported_only_when_needed():
    script = f"""
import sys
from pytest_nm_eval.grading.versions import V3, Finding, Gold
assert not {{"numpy", "rapidfuzz", "scipy"}} & sys.modules.keys()
assert V3.grade([Gold(description={CLAIM!r})], [Finding(description={REWORDED!r})] * 2).matches
assert "scipy" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
