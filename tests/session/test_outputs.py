"""No output replaces an input or stored data, and the refusal comes before any review."""

import shutil

import pytest
from scripted_project import words
from support import PROJECT, nm_eval

import pytest_nm_eval

# Each file that holds an input or stored data.
KEPT = [
    "run.jsonl",
    "last-month.jsonl",
    "baseline.jsonl",
    "prices.json",
    "prompt.md",
    "setup/notes.html",
    "reviewer.py",
    ".nm-eval/results.sqlite",
    "other-store/results.sqlite",
    "corpus_fixtures/pins.json",
    "corpus_fixtures/cases/case-00/labels.json",
    "corpus_fixtures/cases/case-00/base/index.html",
]
LEDGERS = ("run.jsonl", "last-month.jsonl")


@pytest.fixture
def filled(project):
    project.cases(1)
    for name in (*LEDGERS, "baseline.jsonl"):
        shutil.copy(PROJECT / "tests/stored/ledger-2/ledger.jsonl", project.path / name)
    for name in (".nm-eval", "other-store"):
        shutil.copytree(PROJECT / "tests/stored/store-2", project.path / name)
    (project.path / "setup").mkdir()
    texts = {
        "prices.json": '{\n"m": {"input": 1, "output": 1}}',
        "prompt.md": "Find bugs.",
        "setup/notes.html": "<p>Our rules",
        "corpus_fixtures/pins.json": '{"version": 1}',
        "corpus_fixtures/cases/case-00/base/index.html": "<!doctype html>",
    }
    for name, text in texts.items():
        (project.path / name).write_text(text)
    before = {name: (project.path / name).read_bytes() for name in KEPT}
    yield project
    assert {name: (project.path / name).read_bytes() for name in KEPT} == before


def spellings(folder, name):
    """The file by its name, by a detour, and through each kind of link."""
    for link in ("soft.html", "linked"):
        (folder / link).unlink(missing_ok=True)
    (folder / "soft.html").symlink_to(name)
    (folder / "linked").symlink_to((folder / name).parent)
    return [name, f"setup/../{name}", "soft.html", f"linked/{(folder / name).name}"]


def test_report_writes_its_page_over_nothing_else(filled):
    for name in set(KEPT) - {"setup/notes.html"}:
        for path in spellings(filled.path, name):
            done = nm_eval("report", "--ledger", "run.jsonl", "--html", path)
            assert done.exit_code != 0, path
            assert "cannot be written as the HTML page" in words(done.stderr)


def test_python_refuses_the_same(filled):
    with pytest.raises(pytest_nm_eval.NmEvalError, match="it is also the ledger"):
        pytest_nm_eval.Project(filled.path).report(ledger="run.jsonl", html="run.jsonl")


def run_with(project, *args):
    return project.run(
        "--nm-eval-candidate=bot,model=b,prompt=prompt.md,setup=setup",
        "--nm-eval-baseline=baseline.jsonl",
        "--nm-eval-prices=prices.json",
        *args,
    )


def assert_refused(project, *args):
    done = run_with(project, *args)
    assert (done.ret, project.calls()) == (4, []), args
    assert "cannot be written as the" in words(done), args


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "allowed"),
    [
        ("--nm-eval-html", ()),
        ("--nm-eval-ledger", LEDGERS),
        # pytest's own options may replace a file that we know nothing of.
        ("--junitxml", ("reviewer.py",)),
        ("--json-report-file", ("reviewer.py",)),
    ],
)
def test_a_run_writes_over_nothing_and_is_refused_before_any_review(filled, option, allowed):
    for name in (name for name in KEPT if name not in allowed):
        for path in spellings(filled.path, name)[::2]:
            assert_refused(filled, f"{option}={path}")


def test_a_hard_link_to_the_baseline_is_no_ledger(filled):
    (filled.path / "hard.jsonl").hardlink_to(filled.path / "baseline.jsonl")
    assert_refused(filled, "--nm-eval-ledger=hard.jsonl")


def test_two_outputs_do_not_share_a_new_file_and_none_is_put_in_a_case(filled):
    assert_refused(filled, "--nm-eval-ledger=new", "--nm-eval-html=new")
    assert_refused(filled, "--nm-eval-ledger=new", "--junitxml=new")
    assert_refused(filled, "--nm-eval-store=corpus_fixtures/cases/case-00/base")
    assert_refused(filled, "--nm-eval-store=new", "--nm-eval-ledger=new/results.sqlite")


@pytest.mark.slow
def test_an_earlier_page_is_replaced_and_a_ledger_grows(project):
    project.cases(1)
    args = ("--nm-eval-html=.nm-eval/page", "--nm-eval-ledger=corpus_fixtures/runs.jsonl")
    ledger = project.corpus / "runs.jsonl"
    ledger.write_text('{"schema": 3, "ca')
    assert [project.run(*args).ret for _ in range(2)] == [0, 0]
    assert len(ledger.read_text().splitlines()) == 2
