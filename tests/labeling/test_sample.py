"""`adjudicate --sample`, and the precision that reports estimate from its answers."""

import json
import shutil
import sys

import pytest
from adjudicating import apply, pending, store_reviews
from support import BUG, FOUND, PROJECT, nm_eval

from pytest_nm_eval.grading.versions import V2


def store(case, candidate, *reviews):
    """Each review is a list of findings, or of words that become findings."""
    findings = (
        [said if isinstance(said, dict) else {"file": "calc.py", "description": said} for said in r]
        for r in reviews
    )
    store_reviews(case, *findings, graders=[V2], candidate=candidate)


def words(real, false, mark=""):
    return [f"real{mark}{n}" for n in range(real)] + [f"false{mark}{n}" for n in range(false)]


def judge(rows):
    answers = {True: "real", False: "false-positive"}
    done = apply(*({"id": r["id"], "answer": answers["real" in r["description"]]} for r in rows))
    assert done.exit_code == 0, done.stderr


def row_of(candidate):
    rows = json.loads(nm_eval("report", "--json").stdout)["graders"][0]["candidates"]
    return next(row for row in rows if row["candidate"] == candidate)


def estimate(candidate="a+m"):
    row = row_of(candidate)
    return row["precision_estimate"], row["precision_interval"]


@pytest.mark.slow
def test_each_candidate_gets_its_share_of_a_blind_draw_and_an_estimate(case):
    store(case, "quiet+m", [FOUND, *words(9, 3, "q")])
    store(case, "flood+m", words(3, 97, "f"))
    rows = pending("--sample", 16)
    assert estimate("quiet+m") == (None, None)
    order = "".join("q" if "q" in row["description"] else "f" for row in rows)
    assert order.count("q") == 8
    assert order not in ("qf" * 8, "fq" * 8)
    assert "+m" not in json.dumps(rows) + (case.parents[1] / "sample.json").read_text()

    judge(rows)
    real = sum(row["description"].startswith("realq") for row in rows)
    value, (low, high) = estimate("quiet+m")
    assert value == pytest.approx((1 + 12 * real / 8) / 13)
    assert low <= 10 / 13 <= high
    assert estimate("flood+m")[1][1] < 0.6
    assert "% (sampled)" in nm_eval("report").stdout
    assert nm_eval("check").exit_code == 0


def test_a_draw_cannot_be_made_again_only_carried_on(case):
    store(case, "a+m", words(20, 20))
    first = pending("--sample", 6)
    assert pending("--sample", 6) == first
    (case.parents[1] / "sample.json").unlink()
    assert pending("--sample", 6) == first

    judge(first[:4])
    second = {row["id"] for row in pending("--sample", 6)}
    assert len(second) == 6
    assert second & {row["id"] for row in first} == {row["id"] for row in first[4:]}


@pytest.mark.slow
def test_judging_only_the_real_ones_does_not_flatter(case):
    store(case, "a+m", words(15, 45))
    rows = pending("--sample", 20)
    real = [row for row in rows if "real" in row["description"]]
    judge(real)
    skipping, (_, high) = estimate()
    assert (skipping, high) == (pytest.approx(len(real) / 20), 1)
    assert "unanswered draws counted as false" in " ".join(nm_eval("report").stdout.split())

    judge(rows)
    assert estimate()[0] == skipping
    judge(row for row in pending() if "real" in row["description"])
    assert estimate()[0] == max(skipping, 15 / 60)

    judge(pending())
    assert estimate() == (15 / 60, [15 / 60, 15 / 60])


@pytest.mark.slow
def test_later_reviews_count_as_false_until_a_draw_covers_them(case):
    store(case, "a+m", words(10, 0))
    judge(pending("--sample", 5))
    assert estimate()[0] == 1
    store(case, "a+m", words(0, 30))
    store(case, "new+m", words(5, 0, "n"))
    assert (estimate()[0], estimate()[1][1], estimate("new+m")) == (0.25, 1, (None, None))
    assert "no draw covers 30 unmatched findings" in " ".join(nm_eval("report").stdout.split())

    judge(pending("--sample", 18))
    assert estimate()[0] == 0.25
    assert estimate()[1][1] < 0.6
    assert estimate("new+m")[0] == 1


def test_saying_a_real_issue_again_adds_nothing(case):
    store(case, "a+m", ["real0"] * 10)
    judge(pending("--sample", 1))
    assert estimate() == (0.1, [0.1, 0.1])


def test_saying_a_found_issue_in_other_words_adds_nothing(case):
    reworded = {**FOUND, "description": FOUND["description"] + " sadly"}
    store(case, "a+m", [reworded, *words(19, 0)])
    (row,) = pending("--sample", 1)
    apply({"id": row["id"], "answer": "same", "same_as": BUG["id"]})
    assert estimate()[0] == 1 / 20


def test_an_interview_that_is_cut_short_says_how_to_go_on(case, interview):
    store(case, "a+m", words(0, 9))
    screen = interview("fsq", "--sample", 4)
    assert "1 of 4: bill" in screen
    assert "nm-eval adjudicate --sample 3" in screen


def test_a_stored_sample_opens_and_a_newer_one_is_refused(case):
    store(case, "a+m", words(2, 2))
    path = case.parents[1] / "sample.json"
    shutil.copy(PROJECT / "tests/stored/sample-1/sample.json", path)
    judge(row for row in pending() if row["description"] in ("real1", "false0"))
    assert estimate() == (0.5, [0.25, 0.75])

    path.write_text('{"version": 2}')
    assert "sample.json: format version 2 is newer" in nm_eval("report").stderr


def test_a_sample_too_large_to_read_back_is_not_written(case, monkeypatch):
    store(case, "a+m", words(0, 50))
    monkeypatch.setattr("pytest_nm_eval.limits.FILE_BYTES", 100)
    assert "would pass the limit" in nm_eval("adjudicate", "--sample", 1, "--json").stderr
    assert not (case.parents[1] / "sample.json").exists()


@pytest.mark.slow
def test_the_interval_holds_the_truth_in_simulation(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(PROJECT / "benchmarks"), *sys.path])
    from precision_coverage import SIZES, TARGET, trials

    for trial in trials(150, SIZES[:1]):
        assert trial.coverage >= TARGET, trial
        assert trial.error < 0.03, trial
