"""A right finding is not lost to the spelling of its path."""

import json

import pytest
from support import FOUND, write_case

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.execution.storing import KnownPaths, storable_findings
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.parsers.answer import read_answer

DIFF = """\
diff --git a/shop/pager.py b/shop/table.py
rename from shop/pager.py
rename to shop/table.py
diff --git a/shop/util.py b/shop/util.py
diff --git a/main.py b/main.py
"""
TREE = ["web/util.py", "b/real.py", "real.py", "docs/é x.md", "x.py", "lib/b/x.py", "odd:3"]


def resolved(file, line=None):
    finding = KnownPaths.of_diff(DIFF, TREE).resolved(Finding(file=file, line=line))
    return finding.file, finding.line


@pytest.mark.parametrize(
    "file",
    [
        "b/shop/table.py",
        "w/shop/table.py",
        "a/shop/pager.py",
        "shop/pager.py",
        "pager.py",
        "table.py",
        "b/table.py",
        ".\\shop\\table.py",
        "shop\table.py",
        "`shop/table.py`",
        "shop//web/../table.py",
        "Shop/Table.py",
        "/shop/table.py",
        "/home/ci/work/shop/table.py",
        "file:///home/ci/shop/table.py",
        "C:\\work\\shop\\table.py",
    ],
)
def test_a_spelling_leads_to_its_file(file):
    assert resolved(file) == ("shop/table.py", None)


@pytest.mark.parametrize("after", [":3", ":3:14", ":3-9", "#L3-L9", " (line 3)", "(3,1)", ":3:"])
def test_a_line_after_the_path_stands_in_for_a_missing_one(after):
    assert resolved(f"b/shop/table.py{after}") == ("shop/table.py", 3)
    assert resolved(f"table.py{after}", 5) == ("shop/table.py", 5)


@pytest.mark.parametrize("file", ['"b/docs/\\303\\251 x.md"', "docs/%C3%A9%20x.md"])
def test_an_escaped_name_is_decoded(file):
    assert resolved(file) == ("docs/é x.md", None)


@pytest.mark.parametrize(
    "file",
    ["util.py", "b/x.py", "b/real.py", "odd:3", "able.py", "web/table.py", "/usr/lib/real.py", ""],
)
def test_a_path_that_is_right_or_ambiguous_or_unknown_stays(file):
    assert resolved(file) == (file, None)


def test_the_worktree_is_searched_but_not_its_git_folder(tmp_path):
    corpus = Corpus(tmp_path / "corpus")
    case = read_case(corpus, write_case(corpus.root, "one"))
    for name in ("calc.py", "lib/config", ".git/config"):
        (tmp_path / "repo" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "repo" / name).touch()
    files = ["b/calc.py", "config", f"{tmp_path}/repo/lib/config:2", "x" * 300, "a\0b"]
    answer = json.dumps([FOUND | {"file": file} for file in files])
    found = storable_findings(answer, tmp_path / "repo", case)
    assert [finding.file for finding in found][:3] == ["calc.py", "lib/config", "lib/config"]


@pytest.mark.parametrize("file", ["./a/b.py", " a/b.py", "{}/a/b.py", "file://{}/./a/b.py"])
def test_the_worktrees_path_is_left_out_however_it_is_reached(tmp_path, file):
    case = read_case(Corpus(tmp_path), write_case(tmp_path, "one"))
    (tmp_path / "real").mkdir()
    worktree = tmp_path / "link"
    worktree.symlink_to("real")
    for root in (worktree, worktree.resolve()):
        answer = json.dumps([{"file": file.format(root), "description": f"see {root}/c.py"}])
        (found,) = storable_findings(answer, worktree, case)
        assert (found.file, found.description) == ("a/b.py", "see c.py")


def test_the_reported_answers_get_their_outcomes(shared, tmp_path):
    case = read_case(Corpus(tmp_path), shared / "faults/paging")
    for line in (shared / "faults/answers.jsonl").read_text().splitlines():
        row = json.loads(line)
        found = storable_findings(
            row["answer"].replace("@WORKTREE@", str(tmp_path)), tmp_path, case
        )
        said = [(f.file, f.line in (2, 3), f.severity, "nine" in f.description) for f in found]
        right = [("shop/paging.py", True, "error", True)] if row["outcome"] == "passed" else []
        if row["name"] == "github-comments":
            right = [("shop/paging.py", True, "", True)]
        assert said == right, row["name"]


def test_the_reported_sarif_logs_get_their_values(shared):
    def read(name):
        return read_answer((shared / f"faults/sarif/{name}.json").read_text())

    with pytest.raises(NmEvalError, match="no valid configuration"):
        read("error-notification")
    assert read("message-id")[0].description == "share drops the remainder"
    assert read("level-from-rule")[0].severity == "error"
    assert read("uri-base")[0].file == "src/calc.py"
    assert (len(read("suppression-rejected")), read("baseline-absent")) == (1, ())
