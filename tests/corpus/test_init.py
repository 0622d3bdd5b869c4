import pytest
from support import PROJECT, nm_eval, snapshot, write_case


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_empty_corpus_and_the_next_command():
    assert nm_eval("init").stdout.endswith("Next:\n  nm-eval mine\n")
    assert nm_eval("check").stdout == "Checked 0 cases: no faults.\n"


def test_the_next_command_names_a_corpus_that_would_not_be_found():
    assert nm_eval("init", "--corpus", "my cases").stdout.endswith("mine --corpus='my cases'\n")


def test_the_examples_never_replace_a_case(tmp_path):
    own = write_case(tmp_path / "corpus_fixtures", "seat-holds")
    before = snapshot(own)
    assert "left 1 already there" in nm_eval("init", "--examples").stdout
    assert snapshot(own) == before
    shipped = {folder.name for folder in (PROJECT / "corpus_fixtures/cases").iterdir()}
    assert {folder.name for folder in own.parent.iterdir() if folder.is_dir()} == shipped
    assert "Copied 0 example cases" in nm_eval("init", "--examples").stdout
