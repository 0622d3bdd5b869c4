"""The graders on the outside data, by the benchmark's own measures."""

import importlib
import json

import pytest
from support import PROJECT

from pytest_nm_eval.grading.v4 import V4
from pytest_nm_eval.grading.versions import V3
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "benchmarks")
    return importlib.import_module


def missed(*figures):
    return [figure for figure in figures if not figure.holds]


def test_each_reported_fault_has_its_right_value(shared):
    for row in map(json.loads, (shared / "faults/grading.jsonl").read_bytes().splitlines()):
        score = V4.grade([Gold(**g) for g in row["gold"]], [Finding(**f) for f in row["findings"]])
        assert score.true_positive == row["true_positive"], row["name"]


@pytest.mark.slow
def test_the_graders_agree_with_the_judges_and_give_little_for_nothing(shared, benchmark):
    data, judges = benchmark("agreement_data"), benchmark("agreement_judges")
    reviews = data.judged_reviews(shared)
    old, new = judges.outcomes(V3, reviews), judges.outcomes(V4, reviews)
    assert judges.f1(old) == pytest.approx(0.914, abs=0.0005)
    assert not missed(
        *judges.agreement(new),
        *judges.hybrid(reviews, {review.repo: V4.weights for review in reviews}),
        *judges.knowing_nothing(reviews, "measuring"),
        *judges.unrelated(data.aacr_comments(shared)[::5]),
        *judges.with_talk(reviews[::7]),
    )


@pytest.mark.slow
def test_reviewers_that_were_not_tuned_against_earn_next_to_nothing(benchmark, tmp_path):
    echoes = benchmark("agreement_echoes")
    cases = echoes.example_cases(tmp_path)
    for name, reviewer in echoes.REVIEWERS.items():
        figure = echoes.earned(name, cases, echoes.from_the_change(reviewer))
        assert figure.value <= 2 < figure.before
