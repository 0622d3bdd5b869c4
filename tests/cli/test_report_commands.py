import csv
import io
import json
import os
import pty
from contextlib import redirect_stdout

import pytest
from reported import prose, result, write_lines
from support import nm_eval

from pytest_nm_eval.cli.main import main
from pytest_nm_eval.grading.versions import V2
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.store.ledger import ledger_line

USAGE = Usage(
    input_tokens=1_000_000, cache_read_tokens=500_000, cache_write_tokens=200_000, output_tokens=10
)


@pytest.fixture(autouse=True)
def _away_from_the_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ledger(tmp_path):
    return lambda *results: write_lines(tmp_path / "ledger.jsonl", map(ledger_line, results))


@pytest.fixture
def mixed(tmp_path):
    old = ledger_line(result(run_id="old"))
    del old["grader_version"]
    new = ledger_line(result(run_id="new", said="", grader=V2))
    return write_lines(tmp_path / "mixed.jsonl", [new, old])


@pytest.mark.parametrize(("command", "key"), [("report", "candidates"), ("trials", "trials")])
def test_lines_with_and_without_a_version_make_separate_sections(mixed, command, key):
    printed = json.loads(nm_eval(command, "--ledger", mixed, "--json").stdout)
    recalls = {g["grader_version"]: [row["recall"] for row in g[key]] for g in printed["graders"]}
    assert (printed["schema"], recalls) == (1, {1: [1], 2: [0]})

    text = nm_eval(command, "--ledger", mixed).stdout
    markdown = nm_eval(command, "--ledger", mixed, "--markdown").stdout.splitlines()
    assert text.count("grader v1") == text.count("grader v2") == 1
    assert [line[-9:] for line in markdown if line.startswith("## ")] == ["grader v1", "grader v2"]


def test_trials_has_a_row_for_each_run_and_candidate_and_ends_with_the_grader(ledger):
    path = ledger(
        result(run_id="b-first", started_at=1_700_000_000),
        result(run_id="b-first", started_at=1_700_000_009, candidate="z+z", planned=4),
        result(run_id="a-later", started_at=1_700_000_500, status="failed", error="=cmd|' /C'!A0"),
    )
    table = list(csv.DictReader(io.StringIO(nm_eval("trials", "--ledger", path, "--csv").stdout)))

    order = [(row["run_id"], row["candidate"]) for row in table]
    assert order == [("b-first", "a+m"), ("b-first", "z+z"), ("a-later", "a+m")]
    assert list(table[0].items())[-1] == ("grader", "1")
    assert (table[1]["started"], table[1]["missing_replays"]) == ("2023-11-14T22:13:20+00:00", "3")
    assert (table[2]["first_error"], table[2]["f1"]) == ("'=cmd|' /C'!A0", "")
    text = nm_eval("trials", "--ledger", path).stdout
    assert text.splitlines()[2].endswith("grader")
    assert "z+z: cut short, without 3 planned reviews" in text


def test_loading_notes_reach_every_form_without_spoiling_it(ledger):
    path = ledger(result())
    path.write_text(path.read_text() + '{"case_id": "c2", "cand')

    assert "was cut off" in prose(nm_eval("report", "--ledger", path).stdout)
    assert (
        "was cut off"
        in json.loads(nm_eval("report", "--ledger", path, "--json").stdout)["notes"][0]
    )
    as_csv = nm_eval("trials", "--ledger", path, "--csv")
    assert "was cut off" in as_csv.stderr
    assert len(as_csv.stdout.splitlines()) == 2


@pytest.mark.parametrize(
    "args", [("report", "--json", "--markdown"), ("trials", "--csv", "--json"), ("report",)]
)
def test_two_forms_at_once_or_no_results_are_usage_errors(args):
    done = nm_eval(*args)
    assert (done.exit_code, done.stdout) == (4, "")
    assert ("--json" if args[1:] else "no results") in done.stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_is_for_a_terminal_only(ledger, no_color, coloured, monkeypatch):
    path = ledger(result())
    assert "\x1b" not in nm_eval("report", "--ledger", path).stdout

    monkeypatch.setenv("NO_COLOR", no_color)
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "w") as output:
        with redirect_stdout(output), pytest.raises(SystemExit, match="0"):
            main(["trials", "--ledger", str(path)])
        assert (b"\x1b[" in terminal.read(4096)) == coloured


def priced(tmp_path, path, prices):
    (tmp_path / "prices.json").write_bytes(prices)
    return nm_eval("report", "--ledger", path, "--prices", "prices.json", "--json")


@pytest.mark.parametrize(
    ("prices", "dollars"),
    [
        (b'{"m": {"input": 10, "output": 1e5, "cache_read": 1, "cache_write": 20}}', 8.5),
        (b'{"m": {"input": 10, "output": 0}}', 10),
        (b'\xef\xbb\xbf\r\n{" M ": {"Input": "$10", "OUTPUT": "0"}}\r\n\r\n', 10),
        (b'{"m": {"input": 10, "output": 0}, "m-2026": {"input": 2, "output": 0}}', 2),
        (b'{"a+m": {"input": 1, "output": 0}, "m-2026": {"input": 2, "output": 0}}', 1),
        (b'{"other": {"input": 10, "output": 0}}', None),
    ],
)
def test_the_price_table_fills_in_only_what_was_not_reported(ledger, tmp_path, prices, dollars):
    reported = USAGE.model_copy(update={"cost_usd": 0.25})
    path = ledger(result(usage=USAGE, model="m-2026"), result(candidate="b+m", usage=reported))
    (section,) = json.loads(priced(tmp_path, path, prices).stdout)["graders"]
    assert [row["average_cost_usd"] for row in section["candidates"]] == [dollars, 0.25]


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        (b"[]", "should give each model its prices"),
        (b'{"m": 3}', "m: should be an object"),
        (b'{"m": {"input": 1}}', "m: output: is required"),
        (b'{"m": {"input": -1, "output": 1}}', "m: input: "),
        (b'{"m": {"input": true, "output": 1}}', "m: input: "),
        (b'{"m": {"input": "1,5", "output": 1}}', "m: input: "),
        (b'{"m": {"input": 1, "ouput": 1}}', "did you mean 'output'?"),
        (b'{"m": {"input": 1, "output": 1}, "M": {"input": 2, "output": 1}}', "two different"),
        (b"m,1,1", "not valid JSON"),
    ],
)
def test_a_bad_price_table_is_named_with_its_fault(ledger, tmp_path, prices, message):
    done = priced(tmp_path, ledger(result()), prices)
    assert done.exit_code == 4
    assert "prices.json: " in done.stderr
    assert message in done.stderr


def test_a_failed_line_has_found_nothing_whatever_its_counts_say(tmp_path):
    path = write_lines(tmp_path / "l.jsonl", [{**ledger_line(result()), "status": "Failed"}])
    (section,) = json.loads(nm_eval("report", "--ledger", path, "--json").stdout)["graders"]
    assert [(row["recall"], row["false_negative"]) for row in section["candidates"]] == [(0, 1)]


@pytest.mark.parametrize("wrong", [{"false_negative": -2}, {"cost_usd": 1e308}])
def test_an_impossible_number_is_refused_with_its_place(tmp_path, wrong):
    path = write_lines(tmp_path / "l.jsonl", [{**ledger_line(result()), **wrong}])
    done = nm_eval("report", "--ledger", path)
    assert done.exit_code == 4
    assert "l.jsonl, line 1: " in done.stderr
    assert next(iter(wrong)) in done.stderr


def test_the_projects_own_price_table_is_the_default(ledger, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nnm_eval_prices = prices.json\n")
    (tmp_path / "prices.json").write_text('{"m": {"input": 10, "output": 0}}')
    text = nm_eval("report", "--ledger", ledger(result(usage=USAGE))).stdout
    assert "$10.00 (estimated)" in text
