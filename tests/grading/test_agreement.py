"""Grader v3 on the outside data, by the benchmark's own measures."""

import importlib

import pytest
from support import PROJECT

from pytest_nm_eval.grading.v3 import V3


def test_v3_agrees_with_the_judges_and_gives_little_for_nothing(shared, monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "benchmarks")
    measures = importlib.import_module("agreement")
    reviews = measures.judged_reviews(shared)
    seen = measures.outcomes(V3, reviews)
    figures = [
        *measures.agreement(seen),
        *measures.knowing_nothing(reviews, "measuring"),
        *measures.unrelated(measures.aacr_comments(shared)[::5]),
        *measures.with_talk(reviews[::7]),
    ]
    assert [figure for figure in figures if not figure.holds] == []
    assert measures.f1(seen) == pytest.approx(0.914, abs=0.0005)
