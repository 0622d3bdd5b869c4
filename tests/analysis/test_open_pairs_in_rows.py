"""A row gives a figure only if it holds however the open pairs are settled."""

import csv
import random
from dataclasses import replace

import pytest
from reported import result, rows, write_lines
from support import nm_eval

from pytest_nm_eval.analysis.figures import figures_of
from pytest_nm_eval.grading.grader import score_matches
from pytest_nm_eval.model.score import Match, OpenPair
from pytest_nm_eval.store.ledger import ledger_line


def scored(case="c1", candidate="a+m", *, gold, same="", maybe="", noise="", likely=0, **review):
    """A review with a finding for each letter: settled as that label, open with it, or neither."""
    said = same + maybe + noise
    plain = result(case, candidate, gold=gold, said=said, **review)
    matches = [Match(gold=gold.index(x), finding=said.index(x), tier="judge") for x in same]
    pairs = tuple(OpenPair(gold=gold.index(x), finding=said.index(x), key=x) for x in maybe)
    score = score_matches(5, plain.gold, plain.review.findings, matches)
    unsettled = sum(map(str.islower, maybe))
    counts = {"unsettled": unsettled, "false_negative": score.false_negative - unsettled}
    score = score.model_copy(update={"open_pairs": pairs, "likely_found": likely, **counts})
    return replace(plain, score=score)


def test_recall_is_a_range_with_a_hint_until_every_pair_is_settled():
    row = rows([scored(gold="wxyz", same="w", maybe="xy", likely=1)])["a+m"]
    assert (row["recall"], row["recall_range"], row["recall_hint"]) == (None, [0.25, 0.75], 0.5)
    assert (row["true_positive"], row["unsettled"], row["false_negative"]) == (1, 2, 1)
    assert (row["case_recall"], sum(row["misses"].values())) == (None, 1)
    assert "unsettled" in row["withheld"]["recall"]
    row = rows([scored(gold="wxyz", same="wx")])["a+m"]
    assert (row["recall"], row["recall_range"], row["recall_hint"]) == (0.5, [0.5, 0.5], None)


def test_an_open_false_positive_withholds_precision_and_f1_but_not_recall():
    row = rows([scored(gold="xZ", same="x", maybe="Z")])["a+m"]
    assert (row["recall"], row["precision"], row["f1"]) == (1, None, None)
    assert (row["precision_range"], row["f1_range"]) == ([0.5, 1], [2 / 3, 1])


def test_findings_that_are_only_near_the_labels_earn_no_figure():
    row = rows([scored(case, gold="xyZ", maybe="xy") for case in ("c1", "c2")])["a+m"]
    assert [row[name] for name in ("recall", "precision", "f1")] == [None] * 3
    assert [row[f"{name}_range"] for name in ("recall", "precision", "f1")] == [[0, 1]] * 3
    assert (row["precision_lower"], row["f1_lower"], row["interval"]) == (0, 0, [0, 1])


def test_an_unsettled_issue_is_neither_steady_nor_a_miss_of_its_slice():
    first, second = scored(gold="xy", same="y", maybe="x"), scored(gold="xy", same="xy", repeat=2)
    row = rows([first, second])["a+m"]
    steadiness, errors = row["steadiness"], row["breakdowns"]["gold_severity"]["error"]
    assert (steadiness["always_found"], steadiness["sometimes_found"]) == (1, 0)
    assert (steadiness["unsettled"], steadiness["agreement"]) == (1, None)
    assert steadiness["recall_by_repeat"] == {"1": None, "2": 1}
    assert (errors["recall"], errors["recall_range"], errors["false_negative"]) == (
        None,
        [0.5, 1],
        0,
    )


def test_a_place_on_the_frontier_must_hold_for_the_whole_range():
    field = [
        scored(candidate="cheap", gold="wxyz", same="wx", maybe="y", tokens=100),
        scored(candidate="best", gold="wxyz", same="wxyz", tokens=900),
        scored(candidate="worse", gold="wxyz", maybe="w", tokens=200),
        scored(candidate="unclear", gold="wxyz", maybe="wxyz", tokens=300),
    ]
    places = {name: (row["on_frontier"], row["unranked"]) for name, row in rows(field).items()}
    depends = (False, "its rank depends on unsettled pairs")
    assert places == {
        "cheap": (True, None),
        "worse": (False, None),
        "best": depends,
        "unclear": depends,
    }


@pytest.mark.parametrize("seed", range(20))
def test_every_way_of_settling_the_pairs_stays_within_the_ranges(seed):
    chance = random.Random(seed)
    fates = [{x: chance.choice(["same", "maybe", "no"]) for x in "xyzAB"} for _ in range(4)]

    def figures(settle):
        results = []
        for number, own in enumerate(fates):
            letters = {"same": "", "maybe": "", "noise": "", "no": ""}
            for letter, fate in own.items():
                letters[settle() if fate == "maybe" else fate] += letter
            del letters["no"]
            results.append(scored(f"c{number}", gold="xyzAB", **letters))
        return figures_of(results)

    before = figures(lambda: "maybe")
    for _ in range(10):
        after = figures(lambda: chance.choice(["same", "noise"]))
        for name in ("recall", "precision", "f1", "precision_lower", "f1_lower"):
            low, high = (before.ranges | {"recall": before.recall_range})[name]
            assert low <= (getattr(after, name) or 0) <= high
        assert before.recall in (None, after.recall)
        assert before.precision in (None, after.precision)


def test_trials_give_the_range(tmp_path):
    line = ledger_line(scored(gold="xy", same="x", maybe="y", likely=1))
    done = nm_eval("trials", "--csv", "--ledger", write_lines(tmp_path / "run.jsonl", [line]))
    (trial,) = csv.DictReader(done.stdout.splitlines())
    keys = ("recall", "unsettled", "recall_low", "recall_high", "recall_hint")
    assert [trial[key] for key in keys] == ["", "1", "0.5", "1.0", "1.0"]
