"""Each file that a person writes, as editors save it, gives what the clean one gives."""

import json
import sqlite3
from contextlib import closing

import pytest
from support import BUG, FOUND, nm_eval, write_case, write_labels

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.execution.prompt import prompt_fingerprint, read_instructions
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.store.sqlite import Store

FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: f"\n \n{text}\n\n",
    "no last newline": lambda text: text.rstrip("\n"),
    "all at once": lambda text: "\ufeff" + f"\n{text}\n".replace("\n", "\r\n"),
}
LINE = {
    "case_id": "one",
    "candidate": "bot+a",
    "true_positive": 1,
    "input_tokens": 1_000_000,
    "output_tokens": 0,
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def save(path, form):
    path.write_bytes(form(path.read_text()).encode())


def printed(*args, stdin=None):
    done = nm_eval(*args, stdin=stdin)
    assert done.exit_code == 0, done.stderr
    return done.stdout


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_case(tmp_path / "corpus_fixtures", "café 1", recorded=[FOUND], intent="Réparer")
    for path in folder.rglob("*.json"):
        value = json.loads(path.read_text())
        path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n")
    return folder


def read(case):
    return read_cases(Corpus(case.parents[1]))


@every_form
@pytest.mark.parametrize(
    "name", ["manifest.json", "labels.json", "change.patch", "original/round.json"]
)
def test_the_files_of_a_case(case, name, form):
    clean = read(case)
    save(case / name, form)
    assert read(case) == clean


def test_gold_in_other_letter_case_and_with_numbers_as_text(case):
    clean = read(case)
    typed = {"kind": " True-Positive", "severity": "ERROR", "line": "2", "file": "./calc.py"}
    write_labels(case, [{key.title(): value for key, value in (BUG | typed).items()}])
    (case / "manifest.json").write_text('{"Version": "2", "ID": "café 1", "intent": "Réparer"}')
    assert read(case) == clean


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.json", '{"findings": [{"severtiy": ""}]}', r"findings\[0\].*mean 'severity'"),
        ("labels.json", '{"finding": []}', "unknown key 'finding'; did you mean 'findings'"),
        ("labels.json", '{"findings": [{"kind": "bug"}]}', r"findings\[0\].kind.*got 'bug'"),
        ("labels.json", '{"findings": [{"line": "top"}]}', r"findings\[0\].line.*got 'top'"),
        ("labels.json", '{"findings": [{"file": "a"}]}', r"findings\[0\].description: is req"),
        ("labels.json", '{"findings": [{"cause_words": "a, b"}]}', ".*words: should be a list"),
        ("labels.json", '{"findings": [{"id": 1}], "findings": []}', ".*'findings' is given twice"),
        ("labels.json", '{\n"findings": [],\n}', "not valid JSON.*line [23]"),
        ("labels.json", "[]", "should be an object"),
        ("labels.json", "", "not valid JSON"),
        ("labels.json", "{}".encode("utf-16"), "not UTF-8 text; save it as UTF-8"),
        ("labels.json", '{"version": 5, "labels": {}}', "format version 5 is newer.*upgrade"),
        ("manifest.json", '{"Version": 5.0}', "format version 5 is newer.*upgrade"),
        ("manifest.json", '{"version": 1}', "version: 1 is too old"),
        ("manifest.json", '{"version": "two"}', "version: should be 4"),
        ("manifest.json", '{"version": 2, "id": "other"}', "id: 'other' should be the folder's"),
        ("manifest.json", '{"version": 2, "id": "a/b"}', "id: should be up to 200 letters"),
        ("manifest.json", '{"version": 2, "id": "a", "intnet": "x"}', ".*did you mean 'intent'"),
        ("manifest.json", '{"intent": "é"}'.encode("cp1252"), "not UTF-8 text"),
        ("change.patch", "Make share round down.\n", "holds no change"),
        ("change.patch", "diff --git a/a b/a\n".encode("utf-16"), "is UTF-16"),
        ("change.patch", "--- a/a\r+++ b/a\r", "its lines end with CR alone"),
        ("change.patch", "@@ -1 +1 @@\n-a\n+b\n", "a hunk comes before any file header"),
        ("change.patch", "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\n+b\n+c\n", "line 6 is past the end"),
    ],
)
def test_what_is_unclear_is_named_with_file_place_and_cause(case, name, content, message):
    (case / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(NmEvalError, match=f"café 1/{name}: {message}"):
        read(case)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("pins.json", ["sets"]),
        ("cases/café 1/proposals.json", ["check"]),
    ],
)
def test_newer_files_beside_the_cases_are_refused_and_kept(case, name, command):
    path = case.parents[1] / name
    path.write_text('{"version": 9}')
    done = nm_eval(*command)
    assert done.exit_code != 0
    assert "format version 9 is newer" in " ".join(done.output.split())
    assert path.read_text() == '{"version": 9}'


@pytest.mark.slow
def test_newer_records_of_what_came_from_no_mistakes_are_refused(nm_home, tmp_path):
    corpus = tmp_path / "corpus"
    home = ("--nm-home", nm_home, "--corpus", corpus, "--store", tmp_path / "store")
    printed("import", "no-mistakes", *home)
    (corpus / "pruned.json").write_text('{"version": 2}')
    next(corpus.glob("cases/*/original/imported-labels.json")).write_text('{"version": 5}')
    for command, message in [
        (("capture", "--all"), "pruned.json: format version 2 is newer"),
        (("import", "no-mistakes"), "imported-labels.json: format version 5 is newer"),
    ]:
        assert message in " ".join(nm_eval(*command, *home).output.split())


def test_a_newer_store_is_refused_and_a_damaged_one_is_named(tmp_path):
    with Store(tmp_path) as store:
        store.add_reviews([])
    with closing(sqlite3.connect(tmp_path / "results.sqlite")) as database:
        database.execute("PRAGMA user_version = 9")
    with pytest.raises(NmEvalError, match=r"results\.sqlite: format version 9 is newer"):
        Store(tmp_path).runs()
    (tmp_path / "results.sqlite").write_text("<<<<<<< HEAD\n" * 99)
    with pytest.raises(NmEvalError, match=r"results\.sqlite is damaged"):
        Store(tmp_path).runs()


def test_a_missing_store_reads_as_empty_and_is_not_made(tmp_path):
    with Store(tmp_path / "store") as store:
        assert (store.results(), store.charges(), store.verdict("key")) == ([], [], None)
    assert not (tmp_path / "store").exists()


def test_a_damaged_row_in_the_store_is_named(tmp_path):
    with Store(tmp_path) as store:
        store.add_reviews([])
    with closing(sqlite3.connect(tmp_path / "results.sqlite")) as database, database:
        database.execute("INSERT INTO reviews VALUES ('1', '', '', '', 0, '{\"case')")
    done = nm_eval("report", "--store", tmp_path)
    assert done.exit_code == 4
    assert "results.sqlite is damaged" in " ".join(done.stderr.split())


@every_form
def test_a_prompt(tmp_path, form):
    path = tmp_path / "prompt.md"
    path.write_text("Find the bugs.\n\nSay « why ».\n")
    clean = read_instructions(path)
    save(path, form)
    assert read_instructions(path) == clean
    assert prompt_fingerprint(clean.replace("\n", "\n\n")) == prompt_fingerprint(clean)


@every_form
def test_a_ledger_and_a_price_table(tmp_path, form):
    ledger, prices = tmp_path / "ledger.jsonl", tmp_path / "prices.json"
    ledger.write_text(f"{json.dumps(LINE)}\n{json.dumps(LINE | {'repeat': 2})}\n")
    prices.write_text('{\n"bot+a": {"input": 1.25, "output": 5}\n}\n')
    command = ("report", "--json", "--ledger", ledger, "--prices", prices)
    clean = printed(*command)
    assert "1.25" in clean
    prices.write_text('{\n"BOT+a": {"Input": "$1.25", "OUTPUT": "5"}\n}\n')
    save(ledger, form)
    save(prices, form)
    assert printed(*command) == clean


@every_form
def test_the_input_of_score(tmp_path, form):
    clean = printed("score", "-", stdin=2 * f"{json.dumps({'gold': [BUG], 'findings': [FOUND]})}\n")
    assert [json.loads(line)["true_positive"] for line in clean.splitlines()] == [1, 1]
    typed = {"severity": "Error", "line": "2"}
    review = {"Gold": [BUG | typed | {"kind": "TRUE-POSITIVE"}], "findings": [FOUND | typed]}
    path = tmp_path / "reviews.jsonl"
    path.write_text(f"{json.dumps(review)}\n\n" * 2)
    save(path, form)
    assert printed("score", path) == printed("score", "-", stdin=path.read_bytes()) == clean


def test_a_misspelt_gold_key_in_the_input_of_score():
    done = nm_eval("score", "-", stdin='\n{"gold": [{"knd": "false-positive"}], "findings": []}')
    assert done.exit_code == 4
    assert "line 2: gold[0]: unknown key 'knd'; did you mean 'kind'?" in done.stderr


@pytest.mark.usefixtures("_imported")
def test_ini_values_mean_the_same_to_pytest_and_to_the_command(pytester):
    write_case(pytester.path / "my cases", "one", recorded=[FOUND])
    ini = pytester.makeini(
        """
        [pytest]
        addopts = -p no:randomly -p no:cov
        nm_eval_corpus = my cases
        nm_eval_store = résultats
        nm_eval_candidate = Recorded+original
        nm_eval_grader = V1
        """
    )
    save(ini, FORMS["all at once"])
    pytester.runpytest_inprocess().assert_outcomes(passed=1)
    assert (pytester.path / "résultats/results.sqlite").is_file()
    (section,) = json.loads(printed("report", "--json"))["graders"]
    assert (section["grader_version"], section["candidates"][0]["recall"]) == (1, 1)
