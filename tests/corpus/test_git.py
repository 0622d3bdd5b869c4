"""Neither a project's attributes nor an old git may change what a review is given."""

import json
import os
import shutil
from contextlib import closing

import pytest
from scripted_project import words
from support import commit, git, nm_eval

from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.execution.worktree import Worktrees


@pytest.mark.parametrize("is_written", [False, True])
@pytest.mark.parametrize("attribute", ["-diff", "binary", "diff=opaque"])
def test_attributes_do_not_hide_the_changed_lines(tmp_path, attribute, is_written):
    repo, corpus = tmp_path / "repo", Corpus(tmp_path / "corpus")
    commit(repo, "Start", {".gitattributes": f"app.py {attribute}\n", "app.py": "a = 1\n"})
    git(repo, "config", "diff.opaque.binary", "true")
    shutil.copytree(repo, tmp_path / "base", ignore=shutil.ignore_patterns(".git"))
    commit(repo, "Change", {"app.py": "a = 2\n", "logo.png": "\0"})
    assert "+a = 2" not in git(repo, "show")
    if is_written:
        folder = shutil.move(tmp_path / "base", corpus.cases / "it/base").parent
        git(repo, "diff", "--binary", f"--output={folder}/change.patch", "HEAD^")
        (folder / "manifest.json").write_text('{"version": 2, "id": "it"}')
    else:
        nm_eval("add", "--repo", repo, "--corpus", corpus.root)
    (case,) = read_cases(corpus)
    assert is_written or case.manifest.changed_lines == 2
    with closing(Worktrees(tmp_path / "tree-")) as worktrees, worktrees.checkout(case) as tree:
        for diff in (git(tree.path, "diff", tree.base, tree.head), GitCaseView(case).diff):
            assert "-a = 1\n+a = 2" in diff
            assert "b/logo.png differ" in diff


def test_a_case_that_its_own_gitignore_would_cut_short_is_refused(project):
    project.cases(1)
    (base,) = project.path.glob("corpus_fixtures/cases/*/base")
    (base / ".gitignore").write_text("*.cfg\n")
    (base / "app.cfg").write_text("needed\n")
    assert nm_eval("check").exit_code == 0  # there is no repository to commit it to
    commit(project.path, "Keep the case", {})
    assert "base/app.cfg: git ignores it" in nm_eval("check").stdout
    result = project.run()
    assert (result.ret, project.calls(), "git add --force" in words(result)) == (4, [], True)
    git(project.path, "add", "--force", base)
    assert nm_eval("check").exit_code == 0


@pytest.fixture
def old_git(tmp_path, monkeypatch):
    (program := tmp_path / "bin/git").parent.mkdir()
    program.write_text("#!/bin/sh\necho git version 2.30.2\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    return "git 2.33 or newer is needed, and this is git 2.30.2"


@pytest.mark.parametrize("command", ["add", "mine"])
def test_an_old_git_is_named_with_the_version_needed(old_git, command, tmp_path):
    done = nm_eval(command, "--corpus", tmp_path / "corpus")
    assert (done.exit_code, old_git in done.stderr) == (4, True)


def test_an_old_git_stops_a_run_before_any_review_and_shows_in_doctor(project, old_git):
    project.cases(1)
    result = project.run()
    assert (result.ret, project.calls(), old_git in words(result)) == (4, [], True)
    assert old_git in json.loads(nm_eval("doctor", "--json").stdout)["git"]["problem"]
