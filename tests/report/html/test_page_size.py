"""The page stays small enough to open, and says what that cost."""

import pytest
from pages import shown_cases, written
from playwright.sync_api import expect

from pytest_nm_eval.grading.grader import score_matches
from pytest_nm_eval.model.case import Case, Manifest
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Result, Review, Step, Transcript
from pytest_nm_eval.model.verdicts import Verdicts

# Each of these characters takes several bytes on the page.
WORDS = 'if a < b && name == "\u65e5\u672c" then it\'s lost; '
GOLD = (Gold(id="last", file="a.py", line=400, description=WORDS * 5),)
FINDINGS = tuple(Finding(file="a.py", line=n, description=WORDS * 12) for n in range(8))
TRANSCRIPT = Transcript(steps=(Step(kind="tool", tool="Read", output=WORDS * 100),) * 40)


class LongChange:
    case = Case.model_construct(manifest=Manifest(version=2, id="any"))
    intent = WORDS
    verdicts = Verdicts()
    diff = "diff --git a/a.py b/a.py\n@@ -0,0 +1,400 @@\n" + f"+{WORDS}\n" * 399 + "+the_bug()\n"


def results(cases, candidates, repeats):
    score = score_matches(1, GOLD, FINDINGS, [])
    return [
        Result(
            Review(case_id=f"c{case:03}", candidate=f"m{n}", repeat=repeat, findings=FINDINGS),
            GOLD,
            score,
            LongChange(),
        )
        for case in range(cases)
        for n in range(candidates)
        for repeat in range(1, repeats + 1)
    ]


@pytest.mark.parametrize("limit", [50_000, 70_000, 110_000, 200_000, 500_000])
def test_any_limit_is_kept(tmp_path, monkeypatch, limit):
    monkeypatch.setattr("pytest_nm_eval.report.html.page.PAGE_BYTES", limit)
    path = written(tmp_path, results(4, 2, 2), find_transcript=lambda _: TRANSCRIPT)
    text = path.read_text()

    assert 0.6 * limit < path.stat().st_size <= limit
    assert text.count("See <code>nm-eval show c00") == 4
    assert "The figures count everything" in text
    assert text.count("the_bug()") == 4


def test_a_page_with_room_leaves_nothing_out(tmp_path):
    short = Transcript(steps=TRANSCRIPT.steps[:3])
    text = written(tmp_path, results(1, 2, 2), find_transcript=lambda _: short).read_text()
    assert "Left out" not in text
    assert text.count("<b>Finding ") == 32


@pytest.mark.slow
def test_500_cases_and_5_candidates_take_under_15_mb(visit, tmp_path):
    path = written(tmp_path, results(500, 5, 3), find_transcript=lambda _: TRANSCRIPT)
    print(f"The page takes {path.stat().st_size:,} bytes.")
    assert path.stat().st_size < 15_000_000

    page = visit(path)
    expect(shown_cases(page)).to_have_count(500)
    expect(page.locator("#cases .left-out")).to_contain_text("older reviews (500 cases)")
    shown_cases(page).last.click()
    case = page.locator(".case.current")
    expect(case.locator(".left-out")).to_contain_text("nm-eval show c499")
    expect(case.locator(".review")).to_have_count(5)
