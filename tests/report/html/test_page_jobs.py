"""The jobs that a new user brings to the page, each done in Chromium."""

import re
from dataclasses import replace
from itertools import pairwise

import pytest
from pages import shown_cases, written
from playwright.sync_api import expect
from reported import result
from support import BUG, PROJECT, write_case

from pytest_nm_eval.analysis.gate.gate import Gate
from pytest_nm_eval.analysis.gate.verdict import GateVerdict
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.grading.versions import V1, V3
from pytest_nm_eval.model.case import Strata
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Review, Step, Transcript, file_marks
from pytest_nm_eval.model.score import Doubt
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.session.corpus import self_graded

pytestmark = pytest.mark.slow

EXAMPLES = ("cache-hit-counts", "nightly-job-lock", "graceful-shutdown", "store-snapshots")
MARKUP = "</pre></details><img src=x onerror=alert(1)>"
OUTPUT = "KeyError: 'choices'"


def mute(case, candidate="mute+m", **fields):
    usage = Usage(input_tokens=0, output_tokens=0)
    review = Review(case_id=case.id, candidate=candidate, findings=(), usage=usage, **fields)
    review = review.model_copy(update={"strata": case.strata})
    return grade_review(review, case.gold, V3, GitCaseView(case))


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Some example cases: their recorded reviews, beside a reviewer that says nothing."""
    corpus = Corpus(PROJECT / "corpus_fixtures")
    cases = {name: read_case(corpus, corpus.cases / name) for name in EXAMPLES}
    results = [own for case in cases.values() for own in (self_graded(case, V3), mute(case))]
    return written(tmp_path_factory.mktemp("examples"), results)


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    """Five candidates and three repeats, of which one has lost an issue and won another."""
    cases = [f"case {n:02}" for n in range(16)]
    baseline = [result(case, "old+m", gold="xy", said=["x", "an old remark"]) for case in cases]
    moved = {"case 01": "", "case 02": "xy"}
    results = [
        result(case, name, gold="xy", said=moved.get(case, "x") if name == "e+m" else "x", repeat=n)
        for case in cases
        for name in ("a+m", "b+m", "c+m", "d+m", "e+m")
        for n in (1, 2, 3)
    ]
    gate = Gate(baseline=baseline, floors={"recall": 0.9}).judge(results, V1, {})
    return written(tmp_path_factory.mktemp("gated"), results, gate=gate)


@pytest.fixture(scope="module")
def long_case(tmp_path_factory):
    """A change of 300 lines with gold at its end, and in a file that it does not touch."""
    folder = tmp_path_factory.mktemp("long")
    gold = [{**BUG, "id": "far", "file": "new.py", "line": 290}, {**BUG, "id": "outside"}]
    gold[1] |= {"file": "caller.py", "line": 40, "severity": ""}
    gold[0]["severity"] = ""
    case_folder = write_case(folder / "corpus", "long", gold)
    (case_folder / "base/caller.py").write_text("".join(f"call({n})\n" for n in range(1, 80)))
    with (case_folder / "change.patch").open("a") as patch:
        patch.write("diff --git a/new.py b/new.py\nnew file mode 100644\n--- /dev/null\n")
        patch.write("+++ b/new.py\n@@ -0,0 +1,300 @@\n")
        patch.writelines(f"+step({n})\n" for n in range(1, 301))
    case = read_case(Corpus(folder / "corpus"), case_folder)
    results = [
        mute(case, "broken+m", status="failed", error="exit 1", output_tail=f"{MARKUP}\n{OUTPUT}"),
        mute(case, "reader+m", files_seen=file_marks(["new.py"]), tells_every_file=True),
    ]
    steps = (
        Step(kind="said", text=f"I will read it. {MARKUP}"),
        Step(kind="tool", tool="Read", text="new.py", output=MARKUP, files=("new.py",)),
    )
    transcripts = {"reader+m": Transcript(steps=steps)}
    return written(folder, results, find_transcript=lambda r: transcripts.get(r.candidate))


def expect_fragment(page, fragment):
    """Wait for it, since the address changes some time after a click or a key."""
    expect(page).to_have_url(re.compile(f"^[^#]*{re.escape(fragment)}$"))


def open_case(page, name):
    page.get_by_role("button", name=name).click()
    return page.get_by_role("dialog", name=f"Case {name}")


def test_a_case_has_an_address_that_opens_it_in_a_new_tab(visit, gated):
    page = visit(gated)
    open_case(page, "case 07")
    expect_fragment(page, "#case=case+07")
    with page.context.new_page() as tab:
        tab.goto(page.url)
        expect(tab.get_by_role("dialog", name="Case case 07")).to_be_visible()
        tab.get_by_role("button", name="Close").click()
        expect(tab.get_by_role("dialog")).to_be_hidden()
        expect_fragment(tab, "")


def test_back_and_reload_keep_the_filtered_grid(visit, examples):
    page = visit(examples)
    page.get_by_label("lang").select_option("python")
    expect(open_case(page, "nightly-job-lock")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(shown_cases(page)).to_have_text(["nightly-job-lock"])
    page.reload()
    expect(shown_cases(page)).to_have_text(["nightly-job-lock"])
    expect(shown_cases(page)).to_be_in_viewport()
    expect(page.get_by_label("lang")).to_have_value("python")
    page.go_forward()
    expect(page.get_by_role("dialog", name="Case nightly-job-lock")).to_be_visible()


def test_candidates_differ_by_what_they_found(visit, examples):
    page = visit(examples)
    page.get_by_label("lang").select_option("go")
    page.get_by_label("outcome").select_option(label="candidates differ")
    expect(shown_cases(page)).to_have_text(["cache-hit-counts", "store-snapshots"])
    squares = page.locator(".grid tr", has_text="store-snapshots").locator("td")
    expect(squares).to_have_text(["missed 0/3 found", "missed 2/3 found"])


def test_a_lost_issue_leads_to_its_case_and_what_the_baseline_said(visit, gated):
    page = visit(gated)
    expect(page.locator(".verdict h2")).to_have_text("The gate failed")
    page.locator(".verdict").get_by_role("link", name="case 01").click()
    case = page.get_by_role("dialog", name="Case case 01")
    expect(case.get_by_role("heading", name="baseline: old+m")).to_be_visible()
    expect(case.get_by_text("an old remark").locator("visible=true")).to_have_count(1)

    page.keyboard.press("Escape")
    expect_fragment(page, "")
    for trend, cases in (("worse", ["case 01"]), ("better", ["case 02"])):
        page.get_by_label("outcome").select_option(label=f"{trend} than the baseline")
        expect(shown_cases(page)).to_have_text(cases)


def test_a_false_alarm_is_not_called_a_miss(visit, examples):
    page = visit(examples)
    page.get_by_label("outcome").select_option(label="false alarm")
    square = page.locator(".grid tr:visible", has_text="nightly-job-lock").locator("td").last
    expect(square.locator(".badge")).to_have_text(["false alarm"])


def test_the_names_of_the_candidates_stay_in_view(visit, gated):
    page = visit(gated)
    page.get_by_role("button", name="case 15").scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="case 00")).not_to_be_in_viewport()
    for name in ("a+m", "e+m"):
        expect(page.locator(".grid th", has_text=name)).to_be_in_viewport(ratio=0.9)


def test_gold_far_down_or_outside_the_change_has_its_code_and_a_jump(visit, long_case):
    page = visit(long_case)
    case = open_case(page, "long")
    for name, code in (("far", "step(290)"), ("outside", "call(40)")):
        line = case.locator("[data-line]", has=page.locator("mark", has_text=name))
        expect(line).to_contain_text(code)
        if name == "far":
            expect(line).not_to_be_in_viewport()
        case.locator(".gold", has_text=name).get_by_role("link", name="Jump").click()
        expect(line).to_be_in_viewport()
    expect(case.get_by_role("heading", name="caller.py outside the change")).to_be_visible()
    expect_fragment(page, "#case=long&at=c1-g1")


def test_points_stand_at_their_cost(visit, tmp_path):
    costs = {"a+m": 10_600, "b+m": 12_300, "c+m": 12_350, "dear+m": 200_000}
    page = visit(written(tmp_path, [result("c", name, tokens=n) for name, n in costs.items()]))

    def middle(locator):
        box = locator.bounding_box()
        return box["x"] + box["width"] / 2

    zero, far = (middle(page.locator(".tick").get_by_text(t, exact=True)) for t in ("0", "200k"))
    for name, tokens in costs.items():
        point = page.locator(".canvas .point", has_text=name)
        drawn = 200_000 * (middle(point.locator("circle")) - zero) / (far - zero)
        assert drawn == pytest.approx(tokens, abs=200)
    numbers = sorted(map(middle, page.locator(".canvas .point text").all()))
    assert min(right - left for left, right in pairwise(numbers)) > 8


def test_a_failed_review_shows_the_end_of_its_output(visit, long_case):
    case = open_case(visit(long_case), "long")
    expect(case.get_by_label("The end of the output")).to_have_text(f"{MARKUP}\n{OUTPUT}")


def test_the_winner_is_the_only_filled_point(visit, examples):
    page = visit(examples)
    fills = page.locator(".canvas .point").evaluate_all(
        """points => points.map(point => [
            point.querySelector("title").textContent,
            getComputedStyle(point.querySelector("circle")).fill !== "rgb(255, 255, 255)",
        ])"""
    )
    assert dict(fills) == {"recorded+original": True, "mute+m": False}


def test_a_case_opens_with_a_summary_and_tells_why_each_issue_was_missed(visit, long_case):
    page = visit(long_case)
    case = open_case(page, "long")
    summary = case.get_by_label("Summary of the case")
    expect(summary).to_be_in_viewport(ratio=1)
    causes = ["review failed", "seen, nothing said", "review failed", "file never seen"]
    expect(summary.locator("td:has(.standing) .tally")).to_have_text(causes)
    expect(case).to_contain_text("Missed outside. The file was never opened or shown.")
    expect(case.locator("header .tag")).not_to_contain_text([re.compile("none|/$")])

    summary.get_by_role("link", name="reader+m").click()
    case.get_by_text("2 steps, 1 file seen").click()
    expect(case.locator(".steps li")).to_have_text(
        [f"I will read it. {MARKUP}", f"Read new.py Saw new.py{MARKUP}"]
    )
    assert page.locator("img").count() == 0


def test_no_select_cuts_its_text(visit, examples):
    page = visit(examples, width=360, height=740, color_scheme="dark")
    spare = page.locator("#filters select").evaluate_all(
        """selects => selects.map(select => {
            const pen = document.createElement("canvas").getContext("2d");
            pen.font = getComputedStyle(select).font;
            const widths = [...select.options].map(option => pen.measureText(option.text).width);
            return select.clientWidth - Math.max(...widths);
        })"""
    )
    assert min(spare) > 25


def follow(page, fragment):
    """Load the page anew at this fragment, as someone does who was sent a link."""
    address = page.url.partition("#")[0]
    page.goto("about:blank")
    page.goto(f"{address}#{fragment}")


def test_a_plain_link_to_a_case_shows_its_name_below_the_bar(visit, long_case):
    page = visit(long_case)
    follow(page, "case=long")
    bar = page.locator("#viewer nav").bounding_box()
    assert page.locator(".current h2").bounding_box()["y"] >= bar["y"] + bar["height"]


def test_a_link_to_a_line_can_be_shared(visit, long_case):
    page = visit(long_case)
    link = open_case(page, "long").locator(".gold", has_text="far").get_by_role("link")
    link.click()
    expect(page).to_have_url(re.compile("&at="))
    for copied in (page.url, link.get_attribute("href")):
        follow(page, copied.partition("#")[2])
        expect(page.locator("mark", has_text="far")).to_be_in_viewport()
        page.get_by_role("button", name="Close").click()
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect_fragment(page, "")


def test_an_unknown_case_is_reported(visit, long_case):
    page = visit(long_case)
    follow(page, "case=<b>gone")
    expect(page.get_by_role("alert")).to_have_text('This report has no case "<b>gone".')
    expect(page.get_by_role("alert")).to_be_in_viewport()
    open_case(page, "long")
    expect(page.locator("#unknown-case")).to_be_hidden()
    # The message also outlasts the closing of the case that was open.
    page.evaluate("""() => new Promise((closed) => {
        document.getElementById("viewer").addEventListener("close", () => closed());
        location.hash = "case=gone";
    })""")
    assert page.url.endswith("#case=gone")
    expect(page.get_by_role("alert")).to_have_text('This report has no case "gone".')


def test_the_link_to_the_cases_moves_the_focus(visit, long_case):
    page = visit(long_case)
    page.get_by_role("link", name="Cases").press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_the_summary_of_a_case_shows_two_reviewers_on_a_phone(visit, examples, long_case):
    for path, name in ((examples, "store-snapshots"), (long_case, "long")):
        case = open_case(visit(path, width=390, height=800), name)
        summary = case.get_by_role("group", name="Summary of the case")
        assert summary.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_the_severity_filter_finds_each_true_issue(visit, tmp_path):
    strata = Strata(repo="r", lang="go", size="tiny", severity="error", type="error/")
    golds = {"both": "xy", "error": "x", "trap": "xY"}
    page = visit(written(tmp_path, [result(c, gold=g, strata=strata) for c, g in golds.items()]))
    page.get_by_label("severity").select_option("warning")
    expect(shown_cases(page)).to_have_text(["both"])


def test_candidates_differ_by_issues_and_not_by_counts_or_repeats(visit, tmp_path):
    said = {"other": ("x", "y"), "same": ("x", "x")}
    results = [result(case, "a+m", gold="xy", said=own[0]) for case, own in said.items()]
    results += [
        result(case, "b+m", gold="xy", said=own[1], repeat=repeat)
        for case, own in said.items()
        for repeat in (1, 2)
    ]
    page = visit(written(tmp_path, results))
    page.get_by_label("outcome").select_option("differ")
    expect(shown_cases(page)).to_have_text(["other"])


def test_of_two_equally_likely_labels_the_nearer_is_named(visit, tmp_path):
    lines = {"far": 90, "near": 12}
    gold = tuple(Gold(id=id_, file="a.py", line=n, description=id_) for id_, n in lines.items())
    findings = (Finding(file="a.py", line=10, description="Something else"),)
    own = grade_review(Review(case_id="c1", candidate="a+m", findings=findings), gold, V1)
    doubts = tuple(Doubt(gold=index, finding=0, probability=0.3) for index in (0, 1))
    own = replace(own, score=own.score.model_copy(update={"doubts": doubts}))
    case = open_case(visit(written(tmp_path, [own])), "c1")
    expect(case.locator(".reason.unmatched")).to_contain_text("30% likely to be near")


def test_a_lone_candidate_gets_no_tag(visit, tmp_path):
    page = visit(written(tmp_path, [result("c1"), result("c2")]))
    expect(page.locator(".key li")).to_have_count(1)
    expect(page.locator(".pick")).to_have_count(0)


@pytest.mark.parametrize("version", [1, 3])
def test_a_gate_stands_above_the_figures_of_its_own_grader(visit, tmp_path, version):
    gate = GateVerdict(grader_version=version, candidates=[])
    page = visit(written(tmp_path, [result(), result(grader=V3)], gate=gate))
    expect(page.locator(".results h2").first).to_have_text(f"Results under grader v{version}")
    expect(page.get_by_role("combobox", name="grader")).to_have_value(str(version))
