"""Named culprits, commits that only touched a line, merges, and histories that mislead."""

import os
import random
import subprocess

import pytest
from mined import RIGHT, WRONG, commit, mine, mined_places, outcomes, places
from support import git

from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.sources.mining.miner import SkipReason

CULPRITS = {"latin1-name": ["Add paging"], "listed-rewrite": ["Add paging"], "method-name": []}


@pytest.mark.slow
def test_every_shared_history_blames_its_culprit(shared, tmp_path, monkeypatch):
    folder, blamed = shared / "faults/histories", {}
    monkeypatch.chdir(tmp_path)
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for script in set(folder.glob("*.sh")) - {folder / "common.sh"}:
        (repo := tmp_path / script.stem).mkdir()
        command = ["bash", "-ec", '. "$0"; . "$1"', folder / "common.sh", script]
        subprocess.run(command, cwd=repo, env=env, check=True)
        found = mined_places(repo, "--corpus", repo / "corpus")
        blamed[script.stem] = [git(repo, "log", "-1", "--format=%s", id_) for id_, *_ in found]
    assert blamed == CULPRITS


@pytest.mark.parametrize(
    "name", ["caf\udce9.py", "größe.py", 'a "b" \\.py', "tab\tand\nline.py", "-L1,2:[*].py"]
)
def test_odd_file_names(repo, name):
    bug = commit(repo, "Count pages", {name: WRONG})
    commit(repo, "Fix the last page", {name: RIGHT})
    assert places(repo) == [(bug, os.fsencode(name).decode(errors="replace"), 5)]


@pytest.mark.parametrize("message", ["Give fix_layout one more page", "Fix lint errors"])
def test_a_change_that_claims_no_bug_is_not_followed(repo, message):
    commit(repo, "Count pages", {"pages.py": WRONG})
    commit(repo, message, {"pages.py": RIGHT})
    assert outcomes(repo) == []


def test_a_merge_of_the_main_line_into_a_fix_branch_is_no_fix(repo):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    own = commit(repo, "Add a size", {"size.py": "SIZE = 2\n"}, branch="fix", parents=[bug])
    main = commit(repo, "Round up", {"pages.py": RIGHT})
    message = "Merge branch 'main' into fix/crash"
    commit(repo, message, {"pages.py": RIGHT}, parents=[own, main])
    assert outcomes(repo) == []


def _touched(text):
    return text.replace("// size", "// int(size)")


def test_a_commit_that_only_touched_the_line_is_not_blamed(repo):
    commit(repo, "Count pages", {"pages.py": WRONG})
    commit(repo, "Accept a size as text", {"pages.py": _touched(WRONG)})
    commit(repo, "Fix the last page", {"pages.py": _touched(RIGHT)})
    assert outcomes(repo) == [SkipReason.ONLY_TOUCHED]


def test_a_commit_that_is_listed_for_blame_to_ignore_is_seen_through(repo):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    codemod = commit(repo, "Apply the codemod", {"pages.py": _touched(WRONG)})
    commit(repo, "Fix the last page", {"pages.py": _touched(RIGHT)})
    assert (bug, "pages.py", 5) not in places(repo)
    commit(repo, "List it", {".git-blame-ignore-revs": f"# Not {bug}\n{codemod}  # the codemod\n"})
    assert places(repo) == [(bug, "pages.py", 5)]


@pytest.mark.parametrize(
    "naming",
    [
        "Fixes: {}",
        'Fixes: 0123456789ab ("Count pages (#7)")',
        "This was introduced in {}.",
        "A regression from #7.",
    ],
    ids=["trailer", "rebased", "prose", "pull-request"],
)
def test_a_named_culprit_is_the_culprit(repo, naming):
    bug = commit(repo, "Count pages (#7)", {"pages.py": WRONG})
    commit(repo, "Accept a size as text", {"pages.py": _touched(WRONG)})
    commit(repo, f"Fix the count\n\n{naming.format(bug[:12])}", {"pages.py": _touched(RIGHT)})
    (found,) = outcomes(repo)
    assert (found.commit, found.proposal.line, found.proposal.evidence) == (bug, 5, "named")


@pytest.mark.parametrize("reason", [SkipReason.NAMED_IS_ELSEWHERE, SkipReason.NAMED_IS_ABSENT])
def test_no_other_commit_is_proposed_in_place_of_the_named_one(repo, reason):
    commit(repo, "Count pages", {"pages.py": WRONG})
    other = commit(repo, "Raise the limit", {"old.py": "LIMIT = 2\n"})
    name = other if reason is SkipReason.NAMED_IS_ELSEWHERE else "0123456789ab"
    commit(repo, f"Fix the last page\n\nFixes: {name}", {"pages.py": RIGHT})
    assert outcomes(repo) == [reason]


def _pull_request(repo, *changes):
    """Merge a branch of these commits. Returns the first of them, and the merge."""
    commits = []
    for message, text in changes:
        parents = commits[-1:] or ["main^0"]
        commits.append(commit(repo, message, {"pages.py": text}, branch="a", parents=parents))
    title = "Merge pull request #1 from a/paging\n\nAdd paging"
    return commits[0], commit(repo, title, {"pages.py": text}, parents=["main^0", commits[-1]])


def test_unit_merge_makes_the_case_the_whole_pull_request(repo, tmp_path):
    top = "SIZE = 20\n\n\n"
    bug, merge = _pull_request(repo, ("Count pages", WRONG), ("Add a size", top + WRONG))
    commit(repo, "Fix the lost last page", {"pages.py": top + RIGHT})
    assert places(repo) == [(bug, "pages.py", 5)]
    (row,) = mine(repo, "--unit", "merge")["proposals"]
    assert (row["commit"], row["line"]) == (merge, 8)
    (case,) = read_cases(Corpus(tmp_path / "corpus_fixtures"))
    diff = open_commits(case, tmp_path / "scratch").diff()
    assert "+SIZE = 20\n" in diff
    assert "+    return count // size" in diff


def test_unit_merge_leaves_out_a_bug_that_was_fixed_before_the_merge(repo):
    bug, _ = _pull_request(repo, ("Count pages", WRONG), ("Fix the lost last page", RIGHT))
    assert places(repo) == [(bug, "pages.py", 5)]
    assert outcomes(repo, unit="merge") == [SkipReason.NEVER_MERGED]


def test_unit_merge_keeps_a_commit_of_the_main_line(repo):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    commit(repo, "Fix the last page", {"pages.py": RIGHT})
    assert places(repo, unit="merge") == [(bug, "pages.py", 5)]


@pytest.mark.parametrize("seed", range(4))
def test_no_run_of_harmless_changes_moves_the_blame(repo, seed):
    chance, path, text = random.Random(seed), "pages.py", WRONG
    bug = commit(repo, "Count pages", {path: text})
    edits = [
        lambda n: f"# Note {n}\n" * chance.randint(1, 9) + text,
        lambda n: f"{text}\n\ndef other{n}(items, size):\n    return len(items) * size\n",
        lambda n: text.replace("count", f"count_{n}"),
        lambda n: text.replace("    ", "\t"),
        lambda n: text.replace('"', "'"),
        lambda n: text.replace(" <= ", "<=").replace("return ", "return  "),
    ]
    for number, edit in enumerate(chance.choices(edits, k=6)):
        old_path, path = path, chance.choice([path, path, f"part{number}/pages.py"])
        text = edit(number) if path == old_path else text
        commit(repo, "Tweak", {old_path: None} | {path: text})
    commit(repo, "Fix the last page", {path: text.replace("// size", "// size + 1")})
    assert places(repo) == [(bug, "pages.py", 5)]
