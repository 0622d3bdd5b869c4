"""A released grader never changes its scores. If a test here fails, add a version instead."""

import json
from pathlib import Path

import pytest

from pytest_nm_eval.grading import BUILT_IN
from pytest_nm_eval.grading.paraphrase import vocabulary
from pytest_nm_eval.grading.v3 import V3
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import fingerprint

TABLE = Path(__file__).with_name("pinned_scores.jsonl").read_bytes()


@pytest.mark.parametrize("row", list(map(json.loads, TABLE.splitlines())), ids=lambda r: r["name"])
def test_tier_and_score(row):
    for grader in BUILT_IN:
        score = grader.grade([Gold(**row["gold"])], [Finding(**row["finding"])])
        pinned = row["match"][str(grader.version)]
        assert [[m.tier, m.score] for m in score.matches] == ([pinned] if pinned else [])
        assert score.true_positive_exact == bool(pinned and pinned[0].startswith("exact"))


def test_the_vocabulary_of_v3():
    assert (
        fingerprint(vocabulary.FILLER, vocabulary.GENERIC, vocabulary.SYNONYMS)
        == "fb7b09b204918450"
    )


def test_a_paraphrase_names_the_words_of_the_passage_that_matched():
    label = Gold(description="Refunds are rounded twice, so the invoice total drifts.")
    finding = Finding(
        description="Each refund gets rounded twice. Logs grow. Disks fill. Invoices lag."
    )
    (match,) = V3.grade([label], [finding]).matches
    assert match.shared_words == ("refunds", "rounded", "twice")
