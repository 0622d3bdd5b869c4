"""The shapes that review tools print, as an answer, as given findings and as gold."""

import json

import pytest

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.parsers.answer import find_answer, given_findings, read_answer
from pytest_nm_eval.parsers.tool_formats import is_linter_report
from pytest_nm_eval.sources.adding import read_gold_file

PLACES = [("a.py", 2, "first"), ("b.py", 7, "second")]
DIAGNOSTICS = [
    {
        "message": text,
        "location": {
            "path": file,
            "range": {"start": {"line": line}, "end": {"line": line + 2, "column": 1}},
        },
    }
    for file, line, text in PLACES
]
COMMENTS = [
    {"path": file, "line": 90, "original_start_line": line, "original_line": line + 1, "body": text}
    for file, line, text in PLACES
]
REPLY = COMMENTS[0] | {"in_reply_to_id": 1, "body": "Done."}
CODEX = [
    {
        "title": "[P2]",
        "body": text,
        "code_location": {
            "absolute_file_path": file,
            "line_range": {"start": line, "end": line + 1},
        },
    }
    for file, line, text in PLACES
]
RESULTS = [
    {
        "message": {"text": text},
        "locations": [
            {
                "physicalLocation": {
                    "artifactLocation": {"uri": file},
                    "region": {"startLine": line, "endLine": line + 1},
                }
            }
        ],
    }
    for file, line, text in PLACES
]
OURS = [
    {"file": f, "line": n, "end_line": n + 1, "description": t, "fix": "x"} for f, n, t in PLACES
]


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


SHAPES = {
    "ours": lines({"findings": OURS, "risk_level": "low"}),
    "ours, one a line": lines(*OURS),
    "sarif": lines({"version": "2.1.0", "runs": [{"results": RESULTS}]}),
    "rdjson": lines({"source": {"name": "bot"}, "diagnostics": DIAGNOSTICS}),
    "rdjson after a banner": "Linting\n" + lines({"diagnostics": DIAGNOSTICS}),
    "rdjsonl": lines(*DIAGNOSTICS),
    "rdjsonl with CRLF and blank lines": lines(*DIAGNOSTICS).replace("\n", "\r\n\r\n"),
    "rdjsonl among log lines": f"start\n{lines(DIAGNOSTICS[0])}next\n{lines(DIAGNOSTICS[1])}done",
    "comments": lines([COMMENTS[0], REPLY, COMMENTS[1]]),
    "comments, one a line": lines(*COMMENTS, REPLY),
    "comments, page after page": "".join(json.dumps([comment]) for comment in COMMENTS),
    "comments, as a list of pages": lines([[comment] for comment in COMMENTS]),
    "comments, between sentences": f"I found {json.dumps(COMMENTS)} and no more.",
    "a review to post": lines({"event": "COMMENT", "body": "Two things.", "comments": COMMENTS}),
    "codex": lines({"findings": CODEX, "overall_correctness": "patch is incorrect"}),
}


def places(remarks):
    return [(remark.file, remark.line, remark.description) for remark in remarks]


@pytest.mark.parametrize("text", SHAPES.values(), ids=SHAPES)
def test_every_door_reads_every_shape(tmp_path, text):
    assert places(read_answer(text)) == PLACES
    assert places(given_findings(text, "line 1")) == PLACES
    assert places(given_findings(find_answer(text), "line 1")) == PLACES
    (tmp_path / "gold").write_text(text)
    gold = read_gold_file(tmp_path / "gold")
    assert places(gold) == PLACES
    assert [label.end_line for label in gold] == [3, 8]


@pytest.mark.parametrize("shape", ["rdjsonl", "comments, page after page", "ours, one a line"])
def test_output_that_stops_inside_a_line_fails(shape):
    text = SHAPES[shape].strip()
    first_end = json.JSONDecoder().raw_decode(text)[1]
    for end in range(1, len(text)):
        if len(text[:end].strip()) != first_end:
            with pytest.raises(NmEvalError):
                read_answer(text[:end])


@pytest.mark.parametrize(
    "report",
    [{"diagnostics": []}, {"source": {"name": "bot"}}, {"event": "APPROVE", "comments": []}],
)
def test_a_tool_may_say_that_it_found_nothing(report):
    assert read_answer(json.dumps(report)) == ()


def test_severities_are_translated():
    own = [{**DIAGNOSTICS[0], "severity": given} for given in ("INFO", 1, "UNKNOWN_SEVERITY")]
    found = read_answer(lines({"severity": "WARNING", "diagnostics": own}))
    assert [finding.severity for finding in found] == ["info", "error", "warning"]
    found = read_answer(lines({"findings": [CODEX[0] | {"priority": p} for p in (0, 3, None)]}))
    assert [finding.severity for finding in found] == ["error", "info", "warning"]


HUNK = "@@ -10,4 +20,5 @@ def f():\n a\n-b\n+c\n d"


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ({"line": 5}, 5),
        ({"line": None, "original_line": 3}, 3),
        ({"original_position": 4, "diff_hunk": HUNK}, 22),
        ({"original_line": 13, "side": "LEFT", "diff_hunk": f"{HUNK}\n-e"}, 23),
        ({"original_line": 13, "side": "LEFT"}, None),
        ({"line": 9, "start_line": 2, "start_side": "LEFT"}, 9),
        ({"line": 1, "subject_type": "file"}, None),
    ],
)
def test_a_comment_is_placed_in_the_new_file(keys, line):
    assert read_answer(lines([{"path": "a.py", "body": "wrong", **keys}]))[0].line == line


def test_only_linters_may_exit_with_one():
    linters = {name for name, text in SHAPES.items() if is_linter_report(find_answer(text))}
    assert linters == {name for name in SHAPES if name.startswith(("rdjson", "sarif"))}


def test_given_findings_in_an_unknown_shape_are_refused_and_not_scored_as_nothing():
    assert given_findings([{"id": "f1"}], "here") == (Finding(id="f1"),)
    with pytest.raises(NmEvalError, match=r"here: findings\[0\].description: is required"):
        given_findings([{"file": "a.py", "remark": "wrong"}], "here")


def sarif_log(text):
    return {"runs": [{"results": [{"message": {"text": text}}]}]}


PLACED = {"message": "one", "location": {"path": "a.py", "range": {"start": {"line": 2}}}}
RUFF = {"filename": "a.py", "location": {"row": 2, "column": 1}, "message": "one"}
IN_PARTS = {
    "no location": [PLACED, {"message": "two"}],
    "no location first": [{"message": "one", "severity": "ERROR"}, PLACED | {"message": "two"}],
    "no path": [PLACED, {"message": "two", "location": {"range": {"start": {"line": 1}}}}],
    "none has a location": [{"message": text, "source": {"name": "x"}} for text in ("one", "two")],
    "two rdjson reports": [{"diagnostics": [PLACED]}, {"diagnostics": [{"message": "two"}]}],
    "an empty report last": [
        {"diagnostics": [PLACED, {"message": "two"}]},
        {"source": {"name": "x"}},
    ],
    "lines and a report": [PLACED, {"source": {"name": "x"}, "diagnostics": [{"message": "two"}]}],
    "two SARIF logs": [sarif_log("one"), sarif_log("two")],
    "a list for each file": [[RUFF], [], [RUFF | {"message": "two"}], []],
    "an empty list last": [[RUFF, RUFF | {"message": "two"}], []],
}


@pytest.mark.parametrize("between", ["\n", "\r\n\r\n", "\nchecking the next file\n"])
@pytest.mark.parametrize("name", IN_PARTS)
def test_every_part_of_a_linters_output_is_read(name, between):
    found = read_answer(between.join(map(json.dumps, IN_PARTS[name])))
    assert [finding.description for finding in found] == ["one", "two"]


ONE, TWO = {"file": "a.py", "description": "one"}, {"description": "two"}


@pytest.mark.parametrize(
    "parts",
    [
        [[ONE], [], [TWO]],
        [[ONE, TWO], []],
        [[ONE, TWO], [ONE, TWO]],
        [{"findings": [ONE, TWO]}, {"runs": [{"results": []}]}],
        [sarif_log("one"), {"findings": [TWO]}],
        [PLACED, [TWO]],
    ],
)
def test_our_own_form_is_read_whole_when_a_script_prints_it_in_parts(parts):
    assert [finding.description for finding in read_answer(lines(*parts))] == ["one", "two"]
    with pytest.raises(NmEvalError):
        read_answer(lines(*parts) + '{"findings": [{"file": "b')


def test_one_of_our_findings_a_line_needs_no_file():
    found = read_answer(lines({"file": "a.py", "description": "one"}, {"description": "two"}))
    assert [finding.description for finding in found] == ["one", "two"]


@pytest.mark.parametrize("line", [{"location": {"path": "b.py"}}, {"error": "out of memory"}])
def test_a_line_that_cannot_be_read_fails_the_whole_answer(line):
    with pytest.raises(NmEvalError, match="finding 2 of the answer has no description"):
        read_answer(lines(PLACED, line))


@pytest.mark.parametrize("error", [{"message": "Bad credentials"}, {"message": "No", "code": 401}])
def test_a_servers_error_is_no_diagnostic(error):
    with pytest.raises(NmEvalError):
        read_answer(lines(error))


@pytest.mark.parametrize(
    "answer",
    [
        [RUFF],
        [{"description": "one", "location": {"path": "a.py", "lines": {"begin": 2}}}],
        [{"message": "one", "location": {"file": "a.py", "line": 2}}],
        {"diagnostics": [{"file": "a.py", "line": 2, "message": "one"}]},
    ],
)
def test_a_place_is_kept_wherever_the_linter_puts_it(answer):
    assert [finding.place for finding in read_answer(json.dumps(answer))] == ["a.py:2"]
