import json

import pytest
from support import commit, git, nm_eval, snapshot

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.sources.aacr import read_pull_requests


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pull_request(repo, files):
    """The base and the head of a pull request whose base has since moved on."""
    commit(repo, "Start", {"start.txt": ""})
    git(repo, "switch", "-qC", "pull")
    head = commit(repo, "Change", files)
    git(repo, "tag", f"pull-{head}")
    git(repo, "switch", "-q", "main")
    return commit(repo, "Move on", {"later.txt": head}), head


def entry(number, base, head, *comments):
    url = f"https://github.com/Acme/shop/pull/{number}"
    return {"githubPrUrl": url, "source_commit": base, "target_commit": head, "comments": comments}


def run_import(tmp_path, positive, negative, *repos):
    (tmp_path / "p.json").write_text(json.dumps(positive))
    (tmp_path / "n.json").write_text(json.dumps(negative))
    named = [f"--repo={repo}" for repo in repos]
    return nm_eval("import", "aacr", "--positive", "p.json", "--negative", "n.json", *named)


def test_both_files_join_and_what_is_lacking_is_skipped(tmp_path):
    base, head = pull_request(tmp_path / "repo", {"a.py": "x\n" * 9})
    git(tmp_path, "clone", "-q", "--bare", "repo", "bare.git")
    right = {"note": "Right", "path": "a.py", "side": "right", "from_line": 5, "to_line": 3}
    wrong = {**right, "note": "See https://github.com/Acme/shop/pull/3 now", "side": "left"}
    files = (
        [entry(2, base, "f" * 40, right), entry(1, base, head, right)],
        [entry(1, base, head, wrong)],
    )
    done = run_import(tmp_path, *files, "acme/shop=bare.git")
    assert done.exit_code == 0
    assert "skipped Acme/shop#2: the repository lacks ffffffffff" in done.stdout
    (case,) = read_cases(Corpus(tmp_path / "corpus_fixtures"))
    assert (case.id, case.changed_paths) == ("aacr-acme-shop-1", ("a.py",))
    assert "Apache-2.0" in case.manifest.credit
    assert [(g.kind, g.source, g.line, g.end_line, g.description) for g in case.gold] == [
        ("true-positive", "aacr", 3, 5, "Right"),
        ("false-positive", "aacr", None, None, "See [url] now"),
    ]
    before = snapshot(tmp_path / "corpus_fixtures")
    assert "1 already there" in run_import(tmp_path, *files, "acme/shop=repo").stdout
    assert snapshot(tmp_path / "corpus_fixtures") == before


@pytest.mark.parametrize(
    ("positive", "repo", "cause"),
    [
        ({}, "a/b=.", "p.json: should hold a list"),
        ([entry(1, "main", "f" * 40)], "a/b=.", "p.json, entry 1: source_commit"),
        ([], "shop", "should be OWNER/NAME=PATH"),
        ([], "a/b=nowhere", "not a git repository"),
    ],
)
def test_bad_input_is_named(tmp_path, positive, repo, cause):
    git(tmp_path, "init", "-q")
    done = run_import(tmp_path, positive, [], repo)
    assert done.exit_code == 4
    assert cause in done.stderr


@pytest.mark.slow
def test_the_benchmarks_own_entries(tmp_path, shared):
    paths = [shared / f"matching/aacr-{name}-dev.json" for name in ("positive", "negative")]
    pulls = read_pull_requests(*paths)
    true_issue = [label.is_true_issue for _, gold in pulls for label in gold.values()]
    assert (len(pulls), true_issue.count(True), true_issue.count(False)) == (98, 759, 318)
    files = [json.loads(path.read_text()) for path in paths]
    for number in (1355, 1395, 1617):
        rows = [
            row for file in files for row in file if f"gofr/pull/{number}" in row["githubPrUrl"]
        ]
        text = f"{number}\n" * 2000
        changed = {comment["path"]: text for row in rows for comment in row["comments"]}
        base, head = pull_request(tmp_path / "repo", changed)
        for row in rows:
            row.update(source_commit=base, target_commit=head)
    assert "Imported 3 pull requests" in run_import(tmp_path, *files, "gofr-dev/gofr=repo").stdout
    assert nm_eval("check").stdout == "Checked 3 cases: no faults.\n"


def test_path_leaves_out_the_changes_elsewhere(tmp_path):
    changes = [pull_request(tmp_path / "repo", {f"{name}/a.py": "x\n"}) for name in ("api", "web")]
    rows = [entry(number, *change) for number, change in enumerate(changes, 1)]
    (tmp_path / "p.json").write_text(json.dumps(rows))
    nm_eval("import", "aacr", "--positive=p.json", "--repo=acme/shop=repo", "--path=web")
    (case,) = read_cases(Corpus(tmp_path / "corpus_fixtures"))
    assert case.changed_paths == ("web/a.py",)
