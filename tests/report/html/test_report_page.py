"""The HTML report, as a person uses it in Chromium."""

import json

import pytest
from pages import shown_cases, written
from playwright.sync_api import expect
from reported import result, two_styles
from support import BUG, FOUND, nm_eval, write_case, write_labels

from pytest_nm_eval.analysis.gate.verdict import Failure, GateVerdict
from pytest_nm_eval.grading.versions import V2

SCRIPT = "<script>document.title = 'run'</script><img src=x onerror=alert(1)>\"'"
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Two candidates on three cases, through `nm-eval report --html`."""
    folder = tmp_path_factory.mktemp("page")
    corpus = folder / "corpus"
    hostile = write_case(corpus, "hostile", intent=SCRIPT)
    write_labels(hostile, [BUG, {"id": SCRIPT, "file": "other.py", "description": SCRIPT}])
    patch = hostile / "change.patch"
    patch.write_text(patch.read_text().replace("// people", f"// people  # </pre>{SCRIPT} {TOKEN}"))
    write_case(corpus, "rusty", [{**BUG, "file": "calc.rs"}], file="calc.rs")
    write_case(corpus, "unlabeled", None)
    noise = {"file": "calc.py", "line": 1, "description": SCRIPT, "fix": "a\x1b[2Jb"}
    replays = [
        ("hostile", "good+m", {"findings": [FOUND, noise]}),
        ("hostile", "poor+m", {"status": "failed", "error": SCRIPT}),
        ("rusty", "good+m", {"findings": [{**FOUND, "file": "calc.rs"}]}),
        ("rusty", "poor+m", {"findings": []}),
        ("unlabeled", "good+m", {"findings": [noise]}),
        ("unlabeled", "poor+m", {"findings": []}),
    ]
    usage = {"input_tokens": 900, "output_tokens": 100, "grader_version": 2, "gold": []}
    lines = [{"case_id": case, "candidate": name, **usage, **rest} for case, name, rest in replays]
    ledger, page = folder / "ledger.jsonl", folder / "out/report.html"
    ledger.write_text("".join(json.dumps(line) + "\n" for line in lines))
    with pytest.MonkeyPatch.context() as patched:
        patched.chdir(folder)
        done = nm_eval("report", "--ledger", ledger, "--corpus", corpus, "--html", page, "--json")
    assert json.loads(done.stdout)["graders"]
    return page


@pytest.mark.slow
def test_the_filters_narrow_the_grid(visit, report):
    page = visit(report)
    expect(shown_cases(page)).to_have_text(["hostile", "rusty", "unlabeled"])

    page.get_by_label("lang").select_option("python")
    expect(shown_cases(page)).to_have_text(["hostile", "unlabeled"])
    page.get_by_label("outcome").select_option("failed")
    expect(shown_cases(page)).to_have_text(["hostile"])
    expect(page.get_by_role("status")).to_contain_text("Showing 1 of 3")

    page.get_by_role("button", name="Clear").click()
    expect(shown_cases(page)).to_have_count(3)
    page.get_by_label("outcome").select_option("differ")
    expect(shown_cases(page)).to_have_text(["hostile", "rusty"])
    page.get_by_role("searchbox").fill("RUST")
    page.keyboard.press("Enter")
    expect(shown_cases(page)).to_have_text(["rusty"])


@pytest.mark.slow
def test_a_case_shows_its_change_its_gold_and_why_with_all_text_as_text(visit, report):
    page = visit(report)
    page.get_by_role("button", name="hostile").click()
    case = page.locator(".case:visible")

    expect(case.locator(".added")).to_contain_text(f"total // people  # </pre>{SCRIPT} [redacted]")
    expect(case.locator(".added mark")).to_have_text("true issue: drops-remainder")
    expect(case.locator(".gold").first).to_contain_text(BUG["description"])
    found, noise = case.locator(".review .remark").all()
    expect(found).to_contain_text("Found drops-remainder. It has the label's own words.")
    expect(noise.get_by_text(SCRIPT, exact=True)).to_be_visible()
    expect(noise).to_contain_text("drops-remainder (1 line away), went to finding 1")
    expect(case).to_contain_text("Missed drops-remainder. The review failed.")
    assert page.title() == "Review evaluation"
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert TOKEN not in report.read_text()
    assert "\x1b" not in report.read_text()


def test_the_policy_refuses_any_other_script(visit, report, tmp_path):
    tampered = tmp_path / "tampered.html"
    tampered.write_text(report.read_text().replace("<main>", "<script>document.title=1</script>"))
    page = visit(tampered)

    assert page.title() == "Review evaluation"
    assert "Content Security Policy" in page.troubles.pop().text


@pytest.mark.slow
def test_the_keyboard_is_enough(visit, report):
    page = visit(report)
    opener = page.get_by_role("button", name="hostile")
    for _ in range(30):
        page.keyboard.press("Tab")
        if opener.evaluate("button => button === document.activeElement"):
            break
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Case hostile")).to_be_visible()

    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Case rusty")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.get_by_role("button", name="rusty")).to_be_focused()


@pytest.mark.slow
def test_it_fits_a_phone_and_follows_and_remembers_the_colour_scheme(visit, report):
    page = visit(report, width=360, height=740, color_scheme="dark")

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness() < 50
    page.get_by_role("button", name="Light or dark").click()
    assert brightness() > 200
    page.reload()
    assert brightness() > 200
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="hostile").click()
    assert page.get_by_role("dialog").evaluate("box => box.scrollWidth <= box.clientWidth")


@pytest.mark.slow
def test_everything_can_be_read_without_scripts(visit, report):
    page = visit(report, java_script_enabled=False)
    expect(page.locator(".case:visible")).to_have_count(3)


@pytest.mark.slow
def test_the_plot_puts_more_recall_higher_and_more_tokens_further_right(visit, tmp_path):
    field = {"best": ("xy", 9000), "cheap": ("x", 100), "dear": ("", 5000)}
    results = [
        result(case, name, gold="xy", said=said, tokens=tokens)
        for name, (said, tokens) in field.items()
        for case in ("c1", "c2")
    ]
    page = visit(written(tmp_path, results))

    circles = (page.locator(".canvas .point", has_text=name).locator("circle") for name in field)
    best, cheap, dear = (circle.bounding_box() for circle in circles)
    assert best["y"] < cheap["y"] < dear["y"]
    assert cheap["x"] < dear["x"] < best["x"]
    expect(page.locator(".canvas .frontier title")).to_have_text(["cheap", "best"])
    expect(page.locator(".canvas .point > line")).to_have_count(3)


def test_each_grader_has_its_own_verdict_and_grid(visit, tmp_path):
    page = visit(written(tmp_path, [result(), result(said="", grader=V2)]))

    expect(page.locator(".verdict h2")).to_contain_text(["found 100%", "found 0%"])
    expect(page.locator(".grid:visible .badge")).to_have_text(["missed"])
    page.get_by_role("combobox", name="grader").select_option("1")
    expect(page.locator(".grid:visible .badge")).to_have_text(["passed"])


def duel(cases, **poor):
    good = [result(f"c{n}", "good") for n in range(cases)]
    return good + [result(f"c{n}", "poor", said="", **poor) for n in range(cases)]


def level(tokens):
    both = ({"candidate": "good"}, {"candidate": "other", "tokens": tokens})
    return [result(f"c{n}", **own) for n in range(4) for own in both]


def flood(cases):
    return [result(f"c{n}", "flood", said="xabcdefghijklm") for n in range(cases)]


@pytest.mark.parametrize(
    ("results", "gate", "headline"),
    [
        (duel(12), None, "good reviews better than poor"),
        (duel(3), None, "No clear winner"),
        (level(tokens=40), None, "No clear lead in recall, and other is cheaper"),
        (level(tokens=900), None, "No clear lead in recall, and good is cheaper"),
        (level(tokens=100), None, "No clear winner"),
        (duel(12) + flood(12), None, "good reviews better than poor"),
        (duel(12, planned=99), None, "good found 100% of the true issues"),
        (duel(12, status="failed"), None, "good found 100% of the true issues"),
        ([result(gold="")], None, "No verdict: nothing can be ranked"),
        ([], None, "No verdict: there are no results"),
        (duel(12), GateVerdict(grader_version=1, candidates=[]), "The gate passed"),
        (
            duel(1),
            GateVerdict(grader_version=1, candidates=[], subset="-k go"),
            "The gate passed, on the subset -k go",
        ),
        (
            duel(12),
            GateVerdict(
                grader_version=1,
                candidates=[],
                failures=[Failure(kind="cut_short", message="stopped")],
            ),
            "The gate failed",
        ),
    ],
)
def test_the_first_words_claim_no_more_than_the_evidence(tmp_path, results, gate, headline):
    text = written(tmp_path, results, gate=gate).read_text()
    assert text.partition("<h2>")[2].startswith(f"{headline}</h2>")


def test_an_unsettled_gate_is_not_said_to_have_failed(tmp_path):
    gate = GateVerdict(
        grader_version=5, candidates=[], failures=[Failure(kind="unsettled", message="open")]
    )
    assert "<h2>The gate is unsettled</h2>" in written(tmp_path, duel(1), gate=gate).read_text()


@pytest.mark.slow
def test_an_unsettled_pair_is_shown_and_called_neither_found_nor_missed(visit, tmp_path):
    page = visit(written(tmp_path, two_styles(12)))
    expect(page.locator(".verdict h2")).to_contain_text("Unsettled")
    expect(page.locator(".verdict")).to_contain_text("answer the 12 questions")
    expect(page.locator(".key li").last).to_contain_text("0-100% (hint 100%) recall")
    expect(page.locator(".canvas .range")).to_have_count(1)
    expect(page.locator(".tag.pick")).to_have_count(0)
    page.get_by_label("outcome").select_option("differ")
    expect(shown_cases(page)).to_have_count(0)

    page.get_by_label("outcome").select_option("unsettled")
    shown_cases(page).first.click()
    case = page.locator(".case.current")
    expect(case.locator(".standing")).to_have_text(["found", "unsettled"])
    expect(case.locator(".review").last.locator(".reason")).to_have_text(
        ["Unsettled leak. It may be finding 1.", "Unsettled. It may be leak."]
    )
    expect(case).not_to_contain_text("missed", ignore_case=True)


def test_a_long_history_shows_its_newest_reviews_and_says_so(tmp_path):
    results = [result(said=[f"remark-{n}."], repeat=n, started_at=n) for n in range(1, 8)]
    text = written(tmp_path, results).read_text()

    assert [n for n in range(1, 8) if f"remark-{n}." in text] == [3, 4, 5, 6, 7]
    assert "The newest 5 of 7 reviews." in text


def test_an_issue_counts_once_however_often_it_was_reviewed(tmp_path):
    results = [
        result(case, gold="xy", said="xy"[: 1 + (repeat > 1)], repeat=repeat)
        for case in ("c1", "c2")
        for repeat in (1, 2, 3)
    ]
    text = written(tmp_path, results).read_text()
    assert "found 3.3 of 4 true issues in 2 cases, on average over 6 reviews" in text
    assert "1.7/2 found on average" in text
