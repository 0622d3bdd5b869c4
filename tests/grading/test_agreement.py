"""The graders on the outside data, by the benchmarks' own measures."""

import importlib
import json

import pytest
from support import PROJECT

from pytest_nm_eval.grading import V3, V4
from pytest_nm_eval.model.issue import Finding, Gold


@pytest.fixture
def agreement(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "benchmarks")
    return importlib.import_module("agreement")


@pytest.fixture
def reviews(shared, agreement):
    return agreement.read_reviews(shared / "matching/martian-dev.jsonl")


def test_each_reported_fault_has_its_right_value(shared):
    for row in map(json.loads, (shared / "faults/grading.jsonl").read_bytes().splitlines()):
        score = V4.grade([Gold(**g) for g in row["gold"]], [Finding(**f) for f in row["findings"]])
        assert score.true_positive == row["true_positive"], row["name"]


@pytest.mark.slow
def test_the_released_graders_agree_with_the_judges_as_they_did(agreement, reviews):
    assert [round(agreement.by_words(g, reviews).f1, 3) for g in (V3, V4)] == [0.914, 0.918]


@pytest.mark.slow
def test_the_hybrid_agrees_with_other_judges(agreement, reviews):
    figures, calls = agreement.with_a_judge(reviews)
    assert figures.f1 >= 0.95
    assert calls <= 1
