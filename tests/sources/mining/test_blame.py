"""Which commit the rules blame, and at which line."""

import re
from pathlib import Path

import pytest
from mined import RIGHT, WRONG, commit, outcomes, places
from support import commit as commit_worktree
from support import git

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.sources.mining.history import History

GO = "package p\n\nfunc Last(xs []int) int {\n\tn := len(xs)\n\treturn xs[n]\n}\n"
JS = "export function cheap(item) {\n  return item.price < 10 || item.kind === 'sale';\n}\n"
PRETTY = (
    'export function cheap(item) {\n  return (\n    item.price < 10 ||\n    item.kind === "sale"\n'
    "  )\n}\n"
)
METHOD = "class Pager:\n" + "".join(f"    {line}\n" for line in WRONG.splitlines())
SCRIPT = '#!/bin/sh\nif [ "$1" -gt 1 ]; then\n  echo many\nfi\n'


@pytest.mark.parametrize(
    ("first", "between", "slip", "line"),
    [
        (
            {"a.py": WRONG},
            ("Tweak", {"a.py": "# Pages\n\n" + WRONG}),
            ("n count", "n 1 + count"),
            5,
        ),
        ({"a.py": WRONG}, ("Tweak", {"a.py": WRONG.replace("count", "n")}), ("n //", "-n //"), 5),
        ({"a.py": WRONG}, ("Tweak", {"a.py": None, "b é.py": WRONG}), ("//", "/"), 5),
        ({"a.py": WRONG}, ("Tweak", {"a.py": WRONG.replace("\n", "\r\n")}), ("//", "/"), 5),
        ({"a.py": WRONG}, ("Move to a class", {"a.py": "X = 1\n", "b.py": METHOD}), ("//", "/"), 5),
        ({"a.py": WRONG}, ("Tweak", {"a.py": WRONG[:-1] + "  # whole\n"}), ("//", "/"), 5),
        ({"a.go": GO}, ("Tweak", {"a.go": GO.replace("xs", "list")}), ("[n]", "[n-1]"), 5),
        ({"a.js": JS}, ("Tweak", {"a.js": PRETTY}), ("||", "&&"), 2),
        ({"run": SCRIPT}, ("Tweak", {"run": SCRIPT.replace("if [", "if  [")}), ("gt", "ge"), 2),
    ],
    ids="shift variable file crlf move comment go prettier script".split(),  # noqa: SIM905
)
def test_harmless_changes_are_seen_through(repo, first, between, slip, line):
    bug = commit(repo, "Add it", first)
    commit(repo, *between)
    name, text = list(between[1].items())[-1]
    commit(repo, "Fix it", {name: text.replace(*slip)})
    assert places(repo) == [(bug, *first, line)]


def test_look_alike_functions_are_told_apart(repo):
    def module(signs, name="value", gap=" "):
        body = "def f{0}({2}):\n    return {2}{3}{1}{3}10\n\n\n"
        return "".join(body.format(n, sign, name, gap) for n, sign in signs.items())

    signs, bugs = {}, []
    for number in range(4):
        signs[number] = "<"
        bugs.append(commit(repo, f"Add f{number}", {"m.py": module(signs)}))
    signs = {number: signs[number] for number in (2, 0, 3, 1)}
    commit(repo, "Reorder", {"m.py": module(signs)})
    commit(repo, "Rename and format", {"m.py": module(signs, "x", "")})
    for number in range(4):
        signs[number] = "<="
        commit(repo, f"Fix f{number}", {"m.py": module(signs, "x", "")})
    assert places(repo)[::-1] == [(bug, "m.py", 4 * n + 2) for n, bug in enumerate(bugs)]


def test_a_refactor_that_breaks_the_line_is_to_blame(repo):
    commit(repo, "Count pages", {"pages.py": RIGHT})
    bug = commit(repo, "Refactor: rename count", {"pages.py": WRONG.replace("count", "n")})
    commit(repo, "Fix the last page", {"pages.py": RIGHT.replace("count", "n")})
    assert places(repo) == [(bug, "pages.py", 5)]


def test_a_line_that_was_wrapped_when_it_broke(repo):
    def wrapped(text):
        return re.sub(r"return (.*)", r"return (\n        \1\n    )", text)

    commit(repo, "Count pages", {"pages.py": wrapped(RIGHT)})
    bug = commit(repo, "Count faster", {"pages.py": wrapped(WRONG)})
    commit(repo, "Use longer lines", {"pages.py": WRONG})
    commit(repo, "Fix the last page", {"pages.py": RIGHT})
    assert places(repo) == [(bug, "pages.py", 5)]


def test_a_slip_in_a_copy_is_not_blamed_on_the_original(repo):
    wide = "def wide(box, scale):\n    return round(box.width * scale + box.margin * 2, 1)\n"
    tall = wide.replace("wide", "tall")
    commit(repo, "Add wide", {"box.py": wide})
    both = wide.replace("1)", "2)") + "\n\nX = 1\n\n\n" + tall
    bug = commit(repo, "Add tall", {"box.py": both})
    fixed = both.replace(tall, tall.replace("width", "height"))
    commit(repo, "Fix tall", {"box.py": fixed})
    assert places(repo) == [(bug, "box.py", 9)]


@pytest.mark.parametrize("had_the_guard", [False, True])
def test_a_fix_that_only_adds_lines(repo, had_the_guard):
    unguarded = "".join(RIGHT.splitlines(keepends=True)[i] for i in (0, 1, 4))
    if had_the_guard:
        commit(repo, "Count pages", {"pages.py": RIGHT})
    bug = commit(repo, "Count pages quickly", {"pages.py": unguarded})
    commit(repo, "Add a constant", {"pages.py": unguarded + "\n\nSIZE = 20\n"})
    commit(repo, "Fix a division by zero", {"pages.py": RIGHT + "\n\nSIZE = 20\n"})
    assert places(repo) == [(bug, "pages.py", 3)]


def test_methods_that_change_places_are_no_bug(repo):
    first, second = METHOD.partition("\n")[2], "    def size(self):\n        return 20\n"
    commit(repo, "Count pages", {"pages.py": f"class Pager(Base):\n{first}\n{second}"})
    commit(repo, "Fix the order", {"pages.py": f"class Pager(Base):\n{second}\n{first}"})
    (reason,) = outcomes(repo)
    assert "moves" in reason


def test_a_version_number_is_no_bug(repo):
    commit(repo, "Release", {"about.py": '__version__ = "1.0.0"\n'})
    commit(repo, "Release 1.0.1 with bug fixes", {"about.py": '__version__ = "1.0.1"\n'})
    assert places(repo) == []


def test_a_revert_blames_what_it_undoes(repo):
    commit(repo, "Count pages", {"pages.py": RIGHT})
    bug = commit(repo, "Count faster", {"pages.py": WRONG})
    git(repo, "reset", "-q", "--hard")
    git(repo, "revert", "--no-edit", "HEAD")
    git(repo, "revert", "--no-edit", "HEAD")
    (found,) = outcomes(repo)
    assert (found.commit, found.proposal.line, found.proposal.evidence) == (bug, 5, "named")
    assert (found.proposal.description, found.proposal.needs_words) == (
        'Revert "Count faster".',
        True,
    )
    assert "-    return count // size" in found.proposal.fix_diff


def test_a_revert_of_a_deletion(repo):
    commit(repo, "Count pages", {"pages.py": RIGHT + "\n\nSIZE = 20\n"})
    bug = commit(repo, "Drop the size", {"pages.py": RIGHT})
    git(repo, "reset", "-q", "--hard")
    git(repo, "revert", "--no-edit", "HEAD")
    assert [place[:2] for place in places(repo)] == [(bug, "pages.py")]


def test_a_revert_is_not_blamed_for_what_it_brings_back(repo):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    commit(repo, "Use the library", {"pages.py": "from paging import pages\nSIZE = 20\n"})
    git(repo, "reset", "-q", "--hard")
    git(repo, "revert", "--no-edit", "HEAD")
    commit(repo, "Fix the last page", {"pages.py": RIGHT})
    assert places(repo)[0] == (bug, "pages.py", 5)


@pytest.mark.parametrize("inner", ["wip", "Fix the last page"])
def test_merged_branches_give_one_proposal(repo, inner):
    bug = commit(repo, "Count pages", {"pages.py": WRONG}, branch="a", parents=["main^0"])
    commit(repo, "Raise the limit", {"old.py": "LIMIT = 2\n"})
    commit(repo, "Merge branch 'feature'", {"pages.py": WRONG}, parents=["main^0", bug])
    fix = commit(repo, inner, {"pages.py": RIGHT}, branch="b", parents=["main^0"])
    title = "Merge pull request #2\n\nFix paging"
    commit(repo, title, {"pages.py": RIGHT}, parents=["main^0", fix])
    assert places(repo) == [(bug, "pages.py", 5)]


def test_a_built_copy_is_not_the_place_of_the_bug(repo):
    bug = commit(repo, "Count pages", {"deno_dist/pages.py": WRONG, "src/pages.py": WRONG})
    commit(repo, "Fix paging", {"deno_dist/pages.py": RIGHT, "src/pages.py": RIGHT})
    assert places(repo) == [(bug, "src/pages.py", 5)]


def test_the_culprit_must_have_written_most_of_the_repaired_lines(repo):
    bug = commit(repo, "Count pages", {"pages.py": WRONG.replace("<= 0", "< 0")})
    commit(repo, "Add a size", {"size.py": "SIZE = 1\n"})
    commit(repo, "Fix the count of pages", {"pages.py": RIGHT, "size.py": "SIZE = 2\n"})
    (found,) = outcomes(repo)
    assert found.commit == bug
    assert found.proposal.notes == ("1 of the 3 repaired lines came from other changes.",)


def test_two_equally_likely_culprits_give_no_proposal(repo):
    commit(repo, "Count pages", {"pages.py": WRONG})
    commit(repo, "Add a size", {"size.py": "SIZE = 1\n"})
    commit(repo, "Fix the count of pages", {"pages.py": RIGHT, "size.py": "SIZE = 2\n"})
    assert outcomes(repo) == ["no one change is to blame"]


@pytest.mark.parametrize(
    ("message", "files", "reason"),
    [
        ("Fix the setup", {"tests/test_pages.py": "x = 2\n"}, "only tests"),
        ("Fix the guide", {"README.md": "# Store\n"}, "only tests"),
        ("Fix spacing", {"pages.py": RIGHT.replace(" + ", "+")}, "only formatting"),
        ("Fix a name", {"pages.py": RIGHT.replace("count", "total")}, "only formatting"),
        ("Fix the layout", {"pages.py": "", "old.py": "LIMIT = 1\n" + RIGHT}, "only formatting"),
        ("Fix it by starting anew", {"pages.py": "x = 1\n" * 200}, "fix is too large"),
        ("Fix the limit", {"old.py": "LIMIT = 3\n"}, "as old as the history"),
    ],
)
def test_what_is_passed_over(repo, message, files, reason):
    commit(repo, "Count pages", {"pages.py": RIGHT, "tests/test_pages.py": "x = 1\n"})
    commit(repo, message, files)
    (given,) = outcomes(repo)
    assert reason in given


def test_odd_files_beside_the_bug_do_no_harm(repo):
    def change(message, text, digit):
        git(repo, "update-index", "--add", "--cacheinfo", f"160000,{digit * 40},library")
        odd = {'say "hi".py': f"a = 1\nb = {digit}\n", "logo": f"\0{digit}", "NOTES": digit}
        return commit_worktree(repo, message, {"pages.py": text, **odd})

    git(repo, "reset", "-q", "--hard")
    (repo / "library").mkdir()
    bug = change("Count pages", WRONG, "1")
    change("Fix the last page", RIGHT, "2")
    assert places(repo) == [(bug, "pages.py", 5)]


def test_files_that_git_lacks_do_not_use_up_file_descriptors(repo):
    head, history = commit(repo, "Count pages", {"pages.py": WRONG}), History(Git.discover(repo))
    before = len([*Path("/dev/fd").iterdir()])
    for number in range(10):
        with pytest.raises(GitError):
            history.code(head, f"missing{number}.py")
    assert history.code(head, "pages.py").text == WRONG.splitlines()
    assert len([*Path("/dev/fd").iterdir()]) <= before + 2
