"""Grader v1 against the scores that no-mistakes gave."""

import json

import pytest

from pytest_nm_eval.grading.versions import V1
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.issue import Finding, Gold, Labels
from pytest_nm_eval.model.score import COUNTS
from pytest_nm_eval.parsers.answer import read_answer

# These differ in how the input is read, on purpose. no-mistakes takes most for an empty review.
# Prose, JSON that is empty, cut off or of the wrong shape, and a finding without a description.
REFUSED = {12, 30, 31, 129, 130, 131, 132, 137, 138, 144, 146, 147, 152, 153, 182}
# An unknown kind.
REFUSED_GOLD = {183, 184}
# A bare list, a fence, text around the JSON, a byte order mark, or a number given as text.
READ_MORE_KINDLY = {135, 136, 139, 140, 141, 142, 148, 149, 150, 154, 156, 159, 160, 161, 169, 172}
NULL_ITEM, DELIVERY_SCOPE, KIND_IN_CAPITALS = 145, 164, 185


@pytest.fixture(scope="module")
def vectors(shared):
    text = (shared / "no-mistakes/score-vectors.json").read_text(encoding="utf-8")
    return {vector["id"]: vector for vector in json.loads(text)["vectors"]}


def read(vector):
    return Labels.read(vector["labels"], "labels").findings, read_answer(vector["findings_json"])


def counts(gold, findings):
    return V1.grade(gold, findings).model_dump(include=set(COUNTS))


def test_scores_and_tiers_are_those_of_the_reference(vectors):
    apart = REFUSED | REFUSED_GOLD | READ_MORE_KINDLY
    compared = vectors.keys() - apart - {NULL_ITEM, DELIVERY_SCOPE, KIND_IN_CAPITALS}
    assert len(compared) == 364
    for vector in map(vectors.get, compared):
        gold, findings = read(vector)
        assert counts(gold, findings) in vector.get("scores_seen", [vector["score"]]), vector["id"]
        edges = [
            [g, f, match.tier]
            for g, label in enumerate(gold)
            for f, finding in enumerate(findings)
            for match in V1.grade([label], [finding]).matches
        ]
        assert edges == sorted(vector["edges"] or []), vector["id"]


def test_a_tie_falls_against_the_reviewer(vectors):
    ties = [v for v in vectors.values() if v["order_dependent"]]
    assert ties
    for vector in ties:
        gold, findings = read(vector)
        worst = min(
            vector["scores_seen"], key=lambda s: (s["true_positive"], s["true_positive_exact"])
        )
        assert counts(gold, findings) == counts(gold[::-1], findings[::-1]) == worst


@pytest.mark.parametrize("number", sorted(REFUSED | REFUSED_GOLD))
def test_broken_input_is_refused_and_not_scored(vectors, number):
    with pytest.raises(NmEvalError):
        read(vectors[number])


@pytest.mark.parametrize("number", sorted(READ_MORE_KINDLY | {NULL_ITEM, KIND_IN_CAPITALS}))
def test_input_whose_meaning_is_plain_is_scored(vectors, number):
    score = counts(*read(vectors[number]))
    assert (score["true_positive"], score["pending"]) == (1, 0)


@pytest.mark.parametrize("number", [12, 30, 31, 146, DELIVERY_SCOPE])
def test_findings_that_no_answer_may_hold_still_score_as_in_the_reference(vectors, number):
    vector = vectors[number]
    gold = list(map(Gold.model_validate, vector["labels"]["findings"]))
    findings = list(map(Finding.model_validate, json.loads(vector["findings_json"])["findings"]))
    assert counts(gold, findings) == vector["score"]
