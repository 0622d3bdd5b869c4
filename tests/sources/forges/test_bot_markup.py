"""Bots' markup. The comments are model-written, in the layouts that hosted bots use."""

import pytest

from pytest_nm_eval.sources.forges.markup import bot_text, finding_of
from pytest_nm_eval.sources.forges.summaries import read_summary

SAID = "Short page\n\nThe slice in `page()` ends early."
PROMPT = "<details>\n<summary>🤖 Prompt</summary>\n\n```\nFix it.\n```\n\nNow.\n\n</details>"


@pytest.mark.parametrize(
    "body",
    [
        "_⚠️ Potential issue_ | _🟠 Major_\n\n**Short page**\n\nThe slice in `page()` ends early."
        f"\n\n{PROMPT}\n\n<!-- generated -->\n\n✅ Addressed in commit abc1234",
        "### Short page\r\n\r\n**High Severity**\r\n\r\n<!-- START -->\r\n"
        "The slice in `page()` ends early.\r\n<!-- END -->\r\n\r\n"
        '<a href="https://x.example"><img alt="Fix" src="f.png"></a>',
        "**<sub><sub>![P1 Badge](https://x.example/p1)</sub></sub>  Short page**\n\n"
        "The [slice](https://x.example) in `page()` ends early.\n\nUseful? React with 👍 / 👎.",
        "🔴 Short page\n\nThe slice in `page()` ends early.\n\n```py\nx[1:2]\n```\n\n"
        "[Fix this](https://x.example)",
        "<details>\n<summary>Finding</summary>\n\nShort page\n\n"
        "The slice in `page()` ends early.\n\n</details>",
    ],
)
def test_only_the_words_are_left(body):
    assert bot_text(body).text == SAID


def test_code_in_a_sentence_stays_and_a_suggestion_is_the_fix():
    said = "__init__ takes a List<String>, and `<details>` needs a < b & c."
    words = bot_text(f"{said}\n```suggestion\nx = 1\n```")
    assert (words.text, words.code) == (said, "x = 1")


def section(heading, body):
    top = f"<details>\n<summary>{heading}</summary><blockquote>"
    return f"{top}\n\n{body}\n\n</blockquote></details>\n"


def test_findings_that_are_folded_into_a_review_count():
    two = f"`3-4`: _🟠 Major_ | _Quick_\n\n**Too short.**\n\n{PROMPT}\n\n---\n\n`9`: Too long."
    outside = section("Outside diff range comments (2)", section("shop/a.py (2)", two))
    praise = section("Additional comments (1)", section("shop/b.py (1)", "`1-2`: Well done."))
    body = (
        "**Comments posted: 0**\n\n`shop/z.py:1` is new.\n\n"
        + "".join(f"> {line}\n" for line in outside.splitlines())
        + section("Review details", praise)
        + section("Comments of low confidence (1)", "**shop/c.py:7**\n* Never closed.")
    )
    assert [(f.file, f.line, f.severity, f.description) for f in read_summary(body).findings] == [
        ("shop/a.py", 3, "error", "Too short."),
        ("shop/a.py", 9, "", "Too long."),
        ("shop/c.py", 7, "", "Never closed."),
    ]


@pytest.mark.parametrize(
    "label",
    [
        "_🧹 Nitpick (assertive)_\n\n",
        "_:broom: Nitpick (assertive)_\n\n",
        "*⚠️ Potential issue* | *🟠 Major*\n\n",
        "**Nitpick (assertive)**\n\n",
        "**logic:** ",
        "**issue (bug_risk):** ",
        "**Security**: ",
        "__Correctness__\n\n",
        "**[BestPractice]**\n\n",
        "🟡 **Nit** \N{EM DASH} ",
        "<!-- id: 7 -->**Bug:** ",
    ],
)
@pytest.mark.parametrize(
    "footer",
    [
        "\n\n*Was this useful? React with 👍*",
        "\n\n<sub>Was\xa0this comment helpful? Tell us.</sub>",
        " Useful? React with 👍\xa0/ 👎.",
    ],
)
def test_labels_and_pleas_for_feedback_go(label, footer):
    assert bot_text(label + SAID + footer).text == SAID


@pytest.mark.parametrize(
    "said", ["Security checks are skipped.", "Style::new() panics.", "Use `'` for `\u2019`."]
)
def test_words_that_only_look_like_a_label_stay(said):
    assert bot_text(said).text == said


@pytest.mark.parametrize(
    ("top", "severity"),
    [
        (f"<!-- {'id ' * 99} -->\n_⚠️ Potential issue_ | _🔴 Critical_", "error"),
        ("<!-- 🔴 <details> -->\n\n**Low Severity**", "info"),
        (f"### {'A long title ' * 20}\n\n__Medium\xa0severity__", "warning"),
        ("**🟡 Minor**", "warning"),
        ("[P1] Short page", "error"),
        ("<!-- 🔴 -->", ""),
    ],
)
def test_the_severity_is_the_one_that_a_reader_sees(top, severity):
    assert finding_of("a.py", 1, f"{top}\n\n{SAID}")[0].severity == severity


def read(body):
    summary = read_summary(body)
    return [(f.file, f.line, f.description) for f in summary.findings + summary.prose]


BLOB = f"https://git.example/acme/shop/blob/{'a' * 40}"
LOSS = "The sum doesn't keep the remainder."
OVERVIEW = (
    "## Pull request overview\n\nSums are now part of the calculator, with their tests.\n\n"
    "**Changes:**\n- Add a helper that sums a list\n- Corrects the rounding in `calc.py:9`\n\n"
    "| File | Description |\n|---|---|\n| calc.py | Gains a function for sums |\n\n"
)
LAYOUTS = {
    "permalink": f"### 💡 Review\n\n{BLOB}/shop/calc.py#L5-L6\n**<sub>![P1 Badge](x)</sub> Short**"
    f"\n\n{LOSS}\n\n" + section("About Helper in GitHub", "It reviews each `a.py:1` you push."),
    "title in a fold": OVERVIEW
    + "<details>\n<summary><strong>Previously missed (1)</strong></summary>\n\nIn older code\n\n"
    + section('<img alt="High severity"> Short', f"`shop/\u200bcalc.py:5`\n\n{LOSS}")
    + "</details>\n\n🧠 **Review effort:** Balanced",
    "heading in a fold": section(
        "Review details", f"### Suppressed comments (1)\n\n**shop/calc.py:5**\n* Short\n\n{LOSS}"
    ),
}
TYPOGRAPHY = {
    "plain": str,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "curly": lambda text: text.replace("'", "\u2019"),
    "no-break": lambda text: text.replace(" ", "\xa0"),
    "invisible": lambda text: "\ufeff" + text.replace("shop/", "shop/&#8203;"),
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.split("\n")),
}


@pytest.mark.parametrize("typeset", TYPOGRAPHY.values(), ids=TYPOGRAPHY)
@pytest.mark.parametrize("body", LAYOUTS.values(), ids=LAYOUTS)
def test_a_finding_in_a_reviews_text_has_its_place_and_title(body, typeset):
    assert read(typeset(body)) == [("shop/calc.py", 5, f"Short\n\n{LOSS}")]


@pytest.mark.parametrize("typeset", TYPOGRAPHY.values(), ids=TYPOGRAPHY)
def test_typography_does_not_change_a_verdict(typeset):
    assert read_summary(typeset("Helper wasn't **able** to review any files.")).is_refusal
    assert read_summary(typeset("Review: Didn't find _any_ major issues.")).says_clean


@pytest.mark.parametrize(
    "body",
    [
        "`app.py:2` divides by zero for an empty list.",
        "In app.py:2\u20134, an empty list divides by zero.",
        "- **app.py** (line 2): an empty list divides by zero.",
        "Line 2 of `app.py` divides by zero for an empty list.",
        f"An empty list [divides]({BLOB}/app.py#L2) by zero.",
        f"Found 1 issue:\n\n1. An empty list divides by zero.\n\n{BLOB}/app.py#L2-L3",
        "### app.py:2\n\nAn empty list divides by zero.",
        "| Place | Issue |\n|---|---|\n| `app.py:2` | An empty list divides by zero. |",
        "| File | Line | Issue |\n|--|--|--|\n| `app.py` | 2 | An empty list divides by zero. |",
        "| # | Path | Lines | Comment |\n|--|--|--|--|\n| 1 | app.py  | 2-3 | Divides by zero. |",
        "### `app.py`\n\n- **Line 2:** An empty list divides by zero.",
        "#### 1. Empty\n**File:** `app.py`\n**Line:** 2\n**Severity:** High\n\nIt divides by zero.",
        "**File:** app.py:2\n\nAn empty list divides by zero.",
        "### Strengths\n- `app.py:2` is short, but it can divide by zero.",
        "**Good:**\n- `app.py:1` has a clear name.\n\n**Issues:**\n- `app.py:2` divides by zero.",
        "No issues found in the tests. `app.py:2` divides by zero, though.",
        "This PR adds averages. However, `app.py:2` divides by zero.",
        "This change makes `app.py:2` divide by zero for an empty list.",
        "The call at app.py:2 is unable to complete, as it divides by zero.",
        f"{OVERVIEW}An empty list makes `app.py:2` divide by zero.",
    ],
)
def test_a_place_in_prose_is_read(body):
    ((file, line, description),) = read(body)
    assert (file, line, "by zero" in description) == ("app.py", 2, True)


@pytest.mark.parametrize(
    "body",
    [
        OVERVIEW,
        "## Walkthrough\n\nThe calculator learns to sum.\n\n## Poem\n\nA sum, a sum, here I come.",
        "## Code Review\n\nThis pull request fixes a crash in sums. The code is easy to follow.",
        "This PR does two things:\n\n- sums are computed in one pass\n- the old helper is gone",
        "Thanks for the patch! I've left a few comments below. Overall it looks good.",
        "> [!CAUTION]\n> Two remarks lie outside the diff, so they cannot be posted inline.",
        "### ✅ What looks good\n\n- `app.py:1` has a clear name.",
        "| File | Lines | Branches |\n|---|---|---|\n| shop/calc.py | 85 | 90 |",
        "| File | Changes | Summary |\n|---|---|---|\n| calc.py | 12 | Gains a function for sums |",
        "### 🟢 Approved\n\nThe new paths are all covered by tests.",
        "<details open>\n<summary>Open (1)</summary>\n\n- [Guard `a.py:1` well](#discussion_r1)",
        section("Resolved since last review (1)", "`calc.py:5`\n\nThe sum was wrong here."),
    ],
)
def test_a_walkthrough_has_no_findings(body):
    assert read(body) == []


@pytest.mark.parametrize("path", ["shop/my file.py", "web/[id]/page.tsx", "app/(auth)/page.tsx"])
def test_a_path_in_a_code_span_is_read_whole(path):
    assert read(f"An empty list makes `{path}:2` divide by zero.")[0][:2] == (path, 2)


def test_findings_that_follow_one_another_stay_apart():
    body = (
        f"{BLOB}/a%20b.py#L1\nOne `</details>`.\n\n---\n\n{BLOB}/c.py#L2\nTwo.\n**d.py:3**\nThree."
    )
    assert read(body) == [
        ("a b.py", 1, "One `</details>`."),
        ("c.py", 2, "Two."),
        ("d.py", 3, "Three."),
    ]
