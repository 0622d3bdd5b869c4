"""A released grader never changes its scores. If a test here fails, add a version instead."""

import json
from pathlib import Path

import pytest
from support import PROJECT

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases, recorded_findings
from pytest_nm_eval.grading import terms
from pytest_nm_eval.grading.controls import CONTROLS
from pytest_nm_eval.grading.grader import Context, echo_of
from pytest_nm_eval.grading.versions import V1, V2, V3, V4
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.record import fingerprint

TABLE = Path(__file__).with_name("pinned_scores.jsonl").read_bytes()


@pytest.mark.parametrize("row", list(map(json.loads, TABLE.splitlines())), ids=lambda r: r["name"])
def test_tier_and_score(row):
    for grader in (V1, V2, V3, V4):
        score = grader.grade([Gold(**row["gold"])], [Finding(**row["finding"])])
        pinned = row["match"][str(grader.version)]
        figures = [[m.tier, m.score, *filter(None, [m.probability])] for m in score.matches]
        assert figures == ([pinned] if pinned else [])
        assert score.true_positive_exact == bool(pinned and pinned[0].startswith("exact"))


def test_the_vocabulary_of_v3():
    lists = (terms.FILLER, terms.GENERIC, terms.SYNONYMS)
    assert fingerprint(*(f"\n{words}" for words in lists)) == "fb7b09b204918450"


def test_the_scores_of_v4_on_the_example_cases():
    scores = []
    for case in read_cases(Corpus(PROJECT / "corpus_fixtures")):
        diff, intent = (case.folder / "change.patch").read_text(), case.manifest.intent
        gold = [g.model_copy(update={"same_as": (), "not_same_as": ()}) for g in case.gold]
        for findings in (recorded_findings(case.recording), list(CONTROLS["echo"](diff, intent))):
            scores.append(V4.grade(gold, findings, Context(echo_of(findings, diff, intent))))
    recorded, echoed = ([s.true_positive for s in scores[start::2]] for start in (0, 1))
    assert (sum(recorded), sum(echoed)) == (21, 0)
    assert fingerprint(*(repr((s.matches, s.doubts)) for s in scores)) == "442b4d64c5bd8f76"


def test_a_paraphrase_names_the_words_of_the_passage_that_matched():
    label = Gold(description="Refunds are rounded twice, so the invoice total drifts.")
    finding = Finding(
        description="Each refund gets rounded twice. Logs grow. Disks fill. Invoices lag."
    )
    (match,) = V3.grade([label], [finding]).matches
    assert match.shared_words == ("refunds", "rounded", "twice")
