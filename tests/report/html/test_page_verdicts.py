"""The verifier's verdicts, planted cases and a comparison, in Chromium."""

from dataclasses import replace

import pytest
from pages import shown_cases, written
from playwright.sync_api import expect
from reported import prose, result, screen
from support import BUG, FOUND, write_case

from pytest_nm_eval.analysis.compare import compare
from pytest_nm_eval.analysis.summary import ReportOptions
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.corpus.verdicts import write_verdicts
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.grading.versions import V1
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.verdicts import FindingGroup, FindingText, Grouping, Verdicts

TOKEN = "ghp_" + "Zq7" * 12
EVIDENCE = "Line 1 guards it. <img src=x onerror=alert(1)>"


def verified(folder, name, said, *, source="", overruled=()):
    """A review that finds the bug, and says one more thing for each of these verdicts."""
    folder = write_case(folder / "corpus", name, [{**BUG, "source": source}])
    findings = {word: Finding(file="other.py", description=f"remark {word}") for word in said}
    texts = {word: FindingText.of(finding) for word, finding in findings.items()}
    evidence = f"{EVIDENCE} {TOKEN}"
    groups = [
        FindingGroup(id=word, verdict=word, evidence=evidence, model="m1", findings=(text,))
        for word, text in texts.items()
        if word != "unverified"
    ]
    minor = tuple(texts[word] for word in overruled)
    write_verdicts(folder, Verdicts(answers=(Grouping(groups=groups),), minor=minor))
    case = read_case(Corpus(folder.parent.parent), folder)
    review = Review(case_id=name, candidate="a+m", findings=(Finding(**FOUND), *findings.values()))
    return replace(grade_review(review, case.gold, V1), case=GitCaseView(case))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verified")
    results = [
        verified(folder, "mined", ["false", "real", "unverified"]),
        verified(folder, "overruled", ["false"], overruled=["false"]),
        verified(folder, "sown", [], source="planted, model-labelled by m1"),
    ]
    return written(folder, results)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 390])
def test_a_finding_has_its_verdict_and_evidence_as_masked_text(visit, report, width):
    page = visit(report, width=width)
    expect(page.locator(".grid .verified")).to_have_text(["verifier: 1 real, 1 false"])
    page.get_by_role("button", name="mined").click()
    remark = page.locator(".current .remark", has_text="remark false")
    expect(remark).to_contain_text(f"The verifier (m1) says: false. {EVIDENCE}")
    expect(page.locator(".current .reason.verified")).to_have_count(2)
    assert page.locator("#viewer").evaluate("box => box.scrollWidth <= box.clientWidth")
    assert TOKEN not in report.read_text()


@pytest.mark.slow
def test_a_person_overrules_the_verifier(visit, report):
    page = visit(report)
    page.get_by_role("combobox", name="verifier").select_option("false")
    expect(shown_cases(page)).to_have_text(["mined"])
    page.get_by_role("button", name="Clear").click()
    page.get_by_role("button", name="overruled").click()
    said = ["A person called it minor.", "The verifier (m1) had said: false."]
    expect(page.locator(".current .verified b")).to_have_text(said)


@pytest.mark.slow
def test_planted_cases_are_marked_and_can_be_filtered(visit, report):
    page = visit(report)
    for origin, cases in (("real", ["mined", "overruled"]), ("planted", ["sown"])):
        page.get_by_role("combobox", name="origin").select_option(origin)
        expect(shown_cases(page)).to_have_text(cases)
        expect(page.locator(".grid .tag:visible")).to_have_count(int(origin == "planted"))
    shown_cases(page).click()
    expect(page.locator(".current header .tag")).to_have_text(["planted"])


@pytest.mark.slow
def test_a_comparison_links_what_was_lost_and_offers_no_empty_filter(visit, tmp_path):
    a, b = ([result(f"c{n}", c, said=s) for n in range(7)] for c, s in (("a", "x"), ("b", "")))
    page = visit(written(tmp_path, a + b, compared=[compare({"a": a, "b": b}, 1, ReportOptions())]))
    expect(page.locator(".verdict h2")).to_have_text("Reject b")
    expect(page.locator("[name=origin], [name=verifier]")).to_have_count(0)
    page.locator(".verdict").get_by_role("link", name="c3").click()
    expect(page.get_by_role("dialog", name="Case c3")).to_be_visible()


@pytest.mark.parametrize(
    ("said", "step"),
    [
        (["real", "unverified"], "check the 1 unmatched finding with `nm-eval verify --with"),
        (["real", "false"], "label the verified bugs with `nm-eval verify --with AGENT --accept`"),
        (["minor", "false"], "`nm-eval report` has details"),
    ],
)
def test_the_summary_names_verify_only_while_it_has_work(tmp_path, said, step):
    assert f"Next: {step}" in prose(screen([verified(tmp_path, "c", said)]))
