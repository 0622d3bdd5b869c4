"""Bots' markup. The comments are model-written, in the layouts that hosted bots use."""

import pytest

from pytest_nm_eval.sources.forges.comments import bot_text, folded_findings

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
    assert [(f.file, f.line, f.severity, f.description) for f in folded_findings(body)] == [
        ("shop/a.py", 3, "error", "Too short."),
        ("shop/a.py", 9, "", "Too long."),
        ("shop/c.py", 7, "", "Never closed."),
    ]
