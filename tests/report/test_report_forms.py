import csv
import io
import random

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from pytest_nm_eval.report.document import (
    Bullets,
    Heading,
    Paragraph,
    Table,
    dollars,
    duration,
    percent,
    percent_range,
)
from pytest_nm_eval.report.printers import to_csv, to_markdown, to_terminal

HOSTILE = [
    "<script>alert(1)</script>",
    "[link](https://example.invalid) ![](x)",
    "a | b \\| c",
    "**bold** _slant_ __init__ `code` ~~gone~~ snake_case",
    "# heading",
    "- item",
    "1. first",
    "12)",
    "> quote",
    "---",
    "&amp; [red]markup[/red]",
]


def everywhere(text):
    return [Heading(text), Paragraph(text), Bullets([text]), Table([text], [[text]])]


def read_markdown(markdown):
    """The text of each heading, paragraph and cell, which must hold no markup."""
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    return ["".join(child.content for child in children) for children in inlines]


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text(text):
    assert read_markdown(to_markdown(everywhere(text))) == [text] * 5
    assert to_terminal([Paragraph(text)], width=80, color=False) == text


def test_no_mix_of_punctuation_becomes_markdown():
    chance = random.Random(7)
    for _ in range(500):
        text = "".join(chance.choices("\\`*_[]()<>|~#&!-+=.:$@1a ", k=chance.randrange(1, 9)))
        if text := " ".join(text.split()):
            assert read_markdown(to_markdown(everywhere(text))) == [text] * 5


def test_control_characters_never_reach_the_terminal():
    blocks = everywhere("a\x1b[2Jb\x07\rc\u202ed\x9b")
    for text in (to_terminal(blocks, width=80, color=False), to_markdown(blocks)):
        assert text.replace("\n", "").isprintable()


def test_colour_adds_nothing_but_colour():
    blocks = [Paragraph("worse", "bad"), Table(["name", "n"], [["a", "1"]])]
    coloured = to_terminal(blocks, width=80, color=True)

    assert "\x1b[31mworse" in coloured
    for code in (0, 2, 31):
        coloured = coloured.replace(f"\x1b[{code}m", "")
    assert coloured == to_terminal(blocks, width=80, color=False)


def test_a_long_name_gets_a_line_of_its_own_and_the_figures_stay_aligned():
    table = Table(["candidate", "recall"], [["a" * 28, "5%"], ["b", "100%"]])
    assert to_terminal([table], width=30, color=False).splitlines() == [
        "candidate               recall",
        "a" * 28,
        "                            5%",
        "b                         100%",
    ]


def test_a_table_too_wide_for_the_screen_is_split_and_loses_nothing():
    figures = [f"{n}00000" for n in range(10, 30)]
    table = Table(["name", *(f"t{n}" for n in range(20))], [["row", *figures]])
    text = to_terminal([table], width=40, color=False)

    assert max(map(len, text.splitlines())) <= 40
    assert [word for word in text.split() if word.isdigit()] == figures
    assert text.count("row") == text.count("name") > 1


def test_wide_characters_keep_columns_aligned():
    table = Table(["case", "n"], [["日本語", "1"], ["abc", "22"]])
    lines = to_terminal([table], width=80, color=False).splitlines()
    assert len(set(map(cell_len, lines))) == 1


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " \r\n=1"])
def test_csv_holds_no_formula(text):
    (row,) = csv.DictReader(io.StringIO(to_csv([{"said": text, "n": -1, "none": None}])))
    assert row == {"said": "'" + text.strip(), "n": "-1", "none": ""}


def test_csv_holds_no_formula_where_a_semicolon_separates():
    assert to_csv([{"said": "no;=1+1"}]) == "said\nno;'=1+1\n"


def test_rounding_never_claims_all_or_nothing():
    assert [percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]
    ranges = [(0.001, 0.4), (0, 0.001), (0.999, 1), (0.701, 0.702)]
    assert list(map(percent_range, ranges)) == ["0-40%", "0-1%", "99-100%", "70%"]
    assert [dollars(amount) for amount in (0, 0.00001, 0.0042)] == ["$0.00", "<$0.0001", "$0.0042"]
    assert [duration(ms) for ms in (None, 40, 1500, 119_900)] == ["-", "40ms", "1.5s", "2m00s"]
