"""One bug gets one proposal, whatever the unit, the reverts or the attributes."""

import json

import pytest
from mined import RIGHT, WRONG, commit, merged_bug, mine, mined_places, stored
from support import git, nm_eval

FIX, OTHER_WAY = "Fix the lost last page", WRONG.replace("count // size", "-(-count // size)")
UNITS = [("commit", "merge"), ("merge", "commit")]


@pytest.mark.parametrize("attribute", ["-diff", "binary", "diff=opaque"])
@pytest.mark.parametrize("place", [".gitattributes", ".git/info/attributes"])
def test_a_file_marked_as_binary_is_read(repo, attribute, place):
    git(repo, "config", "diff.opaque.binary", "true")
    commit(repo, "Mark", {".gitattributes": f"*.py {attribute}\n"})
    bug = commit(repo, "Count pages", {"pages.py": WRONG, "logo.py": "\0\n" * 2000})
    commit(repo, FIX, {"pages.py": RIGHT})
    git(repo, "reset", "-q", "--hard")
    (repo / place).parent.mkdir(exist_ok=True)
    (repo / place).write_text(f"*.py {attribute}\n")
    assert mined_places(repo, "--dry-run") == [(bug, "pages.py", 5)]


@pytest.mark.parametrize(("first", "second"), UNITS)
@pytest.mark.parametrize("answer", [None, "real"])
def test_mining_by_both_units(repo, tmp_path, first, second, answer):
    culprits = merged_bug(repo)
    commit(repo, FIX, {"pages.py": "\n" + RIGHT})
    (row,) = mine(repo, "--unit", first)["proposals"]
    if answer:
        answers = json.dumps({"pending": [{"id": row["id"], "answer": answer}]})
        assert nm_eval("adjudicate", "--apply", "-", stdin=answers).exit_code == 0
    (again,) = mine(repo, "--unit", second)["proposals"]
    assert (again["commit"], again["new"], len(stored(tmp_path))) == (culprits[first], False, 1)


@pytest.mark.parametrize(("first", "second"), UNITS)
def test_a_fix_that_is_made_again_between_two_units(repo, tmp_path, first, second):
    merged_bug(repo)
    fix = commit(repo, FIX, {"pages.py": "\n" + RIGHT})
    mine(repo, "--unit", first)
    commit(repo, f'Revert "{FIX}"\n\nThis reverts commit {fix}.', {"pages.py": "\n" + WRONG})
    commit(repo, "Fix paging for good", {"pages.py": "\n" + OTHER_WAY})
    mine(repo, "--unit", second)
    assert [proposal.fix_commit for proposal in stored(tmp_path)] == [fix]


@pytest.mark.parametrize(
    ("fix", "revert", "again", "text"),
    [
        (FIX, f'Revert "{FIX}"\n\nThis reverts commit {{}}.', FIX, RIGHT),
        (
            FIX,
            "Revert it\n\nThis reverts commit {}.",
            'Reapply "it"\n\nThis reverts commit {}.',
            RIGHT,
        ),
        (FIX, f'Revert "{FIX} (#3)" (#4)\n\nReverts acme/shop#3', FIX, OTHER_WAY),
        (FIX, "Back out the paging change", "Fix paging\n\nFixes: {}", OTHER_WAY),
        (FIX, "Revert it\n\nThis reverts commit {}.", "Add a guide", WRONG),
        (FIX, "Fix the extra page", FIX, RIGHT),
        ("Round up", 'Revert "Round up"\n\nThis reverts commit {}.', FIX, RIGHT),
    ],
    ids=[
        "same",
        "reapplied",
        "squashed",
        "by-hand",
        "never-again",
        "unannounced",
        "no-fix-at-first",
    ],
)
def test_a_fix_that_was_reverted_is_never_blamed(repo, fix, revert, again, text):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    first = commit(repo, fix, {"pages.py": RIGHT})
    undone = commit(repo, revert.format(first), {"pages.py": WRONG})
    commit(repo, again.format(undone), {"pages.py": text})
    assert mined_places(repo, "--dry-run") == [(bug, "pages.py", 5)]


def test_an_added_guard_that_was_reverted_and_added_again(repo):
    unguarded = "".join(RIGHT.splitlines(keepends=True)[i] for i in (0, 1, 4))
    bug = commit(repo, "Count pages", {"pages.py": unguarded})
    fix = commit(repo, "Fix a division by zero", {"pages.py": RIGHT})
    commit(repo, f"Revert it\n\nThis reverts commit {fix}.", {"pages.py": unguarded})
    commit(repo, "Fix a division by zero", {"pages.py": RIGHT.replace("<= 0", "< 1")})
    assert mined_places(repo, "--dry-run") == [(bug, "pages.py", 3)]


def test_a_reverted_pull_request_that_held_the_fix_is_not_blamed(repo):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    fix = commit(repo, FIX, {"pages.py": RIGHT}, branch="b", parents=[bug])
    title = "Merge pull request #2 from a/b\n\nPaging"
    merge = commit(repo, title, {"pages.py": RIGHT}, parents=[bug, fix])
    commit(repo, f'Revert "Paging"\n\nThis reverts commit {merge}.', {"pages.py": WRONG})
    assert mined_places(repo, "--dry-run") == [(bug, "pages.py", 5)]


def test_a_secret_that_the_fix_removed_is_not_stored(repo, tmp_path):
    token = "ghp_" + "a1B2" * 9
    commit(repo, "Log in", {"login.py": f'def login():\n    return connect("{token}")\n'})
    commit(repo, "Fix a leak", {"login.py": "def login():\n    return connect(read_key())\n"})
    mine(repo)
    (proposal,) = stored(tmp_path)
    assert "connect(" in proposal.fix_diff
    assert token not in proposal.fix_diff
