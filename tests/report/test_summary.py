"""The summary fits one screen, and claims nothing that an unsettled pair could overturn."""

import re
from dataclasses import replace

import pytest
from decided import LEAK, TRAP
from reported import prose, result, reworded, screen, two_styles

from pytest_nm_eval.analysis.gate.gate import Gate
from pytest_nm_eval.analysis.summary import ReportOptions, summarize
from pytest_nm_eval.grading import V4
from pytest_nm_eval.grading.versions import V1
from pytest_nm_eval.model.issue import Wording
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.model.score import JudgeVerdict
from pytest_nm_eval.report.printers import to_terminal
from pytest_nm_eval.report.review import reason_line
from pytest_nm_eval.report.summary import summary_blocks
from pytest_nm_eval.report.verdict import gate_blocks

JARGON = "flood|herding|frontier|strat|exact recall|cohort|pending|withheld|\\b[TF][PN]\\b"


def test_two_reviewers_get_one_table_a_verdict_and_a_next_step():
    results = [result(f"c{n}", "good", gold="xZ", said="xp") for n in range(12)]
    results += [result(f"c{n}", "poor", gold="xZ", said="Z", tokens=None) for n in range(12)]
    text = screen(results)
    assert len(text.splitlines()) <= 20
    assert text.count("candidate") == 1
    assert "false alarms cost good 100.0% 50-100% 0 100 tokens poor 0.0% 0% 12 -" in prose(text)
    assert "good reviews better than poor." in text
    assert "Next: check the 12 unmatched findings with `nm-eval verify --with AGENT" in prose(text)


def test_a_noisy_control_adds_no_note_and_unsettled_recall_no_count_of_cases():
    results = [reworded(n, name) for n in range(3) for name in ("a", "b")]
    results += [reworded(n, "control+stock", said=map(str, range(30))) for n in range(3)]
    text = screen(results)
    assert len(text.splitlines()) <= 24
    assert "control+stock is left out: it is too noisy" in text
    assert ("Too noisy for" in text, "more cases" in prose(text)) == (False, False)
    assert "then check the 6 unmatched findings with `nm-eval verify --with" in prose(text)


def test_a_very_large_report_leaves_the_verdict_to_compare(monkeypatch):
    monkeypatch.setattr("pytest_nm_eval.report.summary._MOST_REVIEWS_TO_RANK", 5)
    text = screen(two_styles(3))
    assert ("nm-eval compare A B" in text, "Against" in text) == (True, False)


def test_no_figure_comes_from_no_data_and_no_word_needs_the_source():
    results = [result("c1", said="p", tokens=None), result("c2", gold="", tokens=None)]
    results += [result("c1", "loud", said="z" * 30)]
    blocks = summary_blocks(summarize(results, ReportOptions(sample=Sample()), ()), detailed=True)
    text = to_terminal(blocks, width=80, color=False)
    # Nothing matched, nothing is known to be false, and no usage was reported.
    assert "a+m 0.0% - - -" in prose(text)
    assert re.findall(JARGON, text, re.IGNORECASE) == []


def test_precision_is_not_called_sampled_without_a_draw():
    blocks = summary_blocks(
        summarize([result(gold="xZ", said="xZ")], ReportOptions(sample=Sample()), ()), detailed=True
    )
    assert "sample" not in to_terminal(blocks, width=80, color=False)


@pytest.mark.parametrize("detailed", [False, True])
def test_other_words_for_the_same_bugs_get_a_range_and_no_winner(detailed):
    text = prose(screen(two_styles(12), detailed=detailed))
    assert "terse 0-100% (hint 100%)" in text
    assert "Unsettled: it is not known yet which reviews better." in text
    assert re.search("name a judge .* or answer the 12 questions of `nm-eval adjudicate`", text)
    assert "Why true issues were missed" not in text


def test_a_verdict_that_holds_however_the_pairs_fall_is_given():
    results = [r for r in two_styles(20) if r.review.candidate == "exact"]
    results += [reworded(0), *(reworded(n, said=()) for n in range(1, 20))]
    text = prose(screen(results))
    assert "exact reviews better than terse." in text
    assert "answer the 1 question of" in text


def test_a_control_neither_holds_up_the_verdict_nor_asks_for_answers():
    results = [r for r in two_styles(3) if r.review.candidate == "exact"]
    text = prose(screen(results + [reworded(n, "control+stock") for n in range(3)]))
    assert "exact found 100% of the true issues." in text
    assert "adjudicate" not in text


def test_an_item_names_what_is_unsettled_apart_from_what_is_missed():
    other = LEAK.model_copy(update={"id": "far", "file": "z.py", "description": "wrong sign"})
    line = reason_line(reworded(0, gold=(LEAK, other)))
    assert line == "pending: unsettled 1 of 2 (leak); missed 1 of 2 (far)"
    false = LEAK.model_copy(update={"kind": TRAP.kind})
    assert "unsettled whether it raised a false alarm" in reason_line(reworded(0, gold=(false,)))


def test_the_judges_agreement_with_a_person_is_given_where_there_is_any():
    def judged(case, key):
        said = reworded(case).review.findings[0]
        wordings = (Wording(description=said.description, file=said.file),)
        own = reworded(case, gold=(LEAK.model_copy(update={key: wordings} if key else {}),))
        verdicts = (JudgeVerdict(gold=0, finding=0, same=True),)
        return replace(own, score=own.score.model_copy(update={"verdicts": verdicts}))

    results = [judged(0, "same_as"), judged(1, "not_same_as"), judged(2, None)]
    assert "agrees with a person on 1 of 2 pairs" in screen(results)
    assert "agrees" not in screen(results[2:])


@pytest.mark.parametrize(("brief", "is_ranked"), [("0a1b", False), ("0a1b-2c3d", True)])
def test_grader_4_names_a_winner_only_where_it_was_chosen(brief, is_ranked):
    results = [
        result(f"c{n}", name, said=said, grader=V4, brief_fingerprint=brief)
        for n in range(12)
        for name, said in (("good", "x"), ("poor", ""))
    ]
    text = prose(screen(results))
    assert ("reviews better" in text, "nm-eval compare A B" in text) == (is_ranked, not is_ranked)


def test_nobody_is_sent_to_adjudicate_a_control():
    unsettled = [reworded(n, "control+stock") for n in range(3)]
    for results in (unsettled, [result("c1", "control+stock", said="pq")]):
        assert "adjudicate" not in screen(results)


def test_herding_is_not_listed_among_the_labels_that_are_gone():
    said = ["x", "this same remark is made about every change that it is given to review"]
    before = [result(f"c{n}", gold="xy" if n == 0 else "x") for n in range(12)]
    verdict = Gate(baseline=before).judge([result(f"c{n}", said=said) for n in range(12)], V1, {})
    text = to_terminal(gate_blocks(verdict), width=80, color=False)
    assert text.index("herding") < text.index("Labels that are gone")
