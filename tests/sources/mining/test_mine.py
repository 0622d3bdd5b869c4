"""The command `nm-eval mine`."""

import os
import subprocess
import sys
import time

import pytest
from manual_pages import run_shell, shell_blocks
from mined import RIGHT, WRONG, commit, fixed_bugs, mine, mined_places, pending
from planted import plant_bugs
from support import git, nm_eval, snapshot

from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.sources.mining import run
from pytest_nm_eval.sources.mining.miner import Miner, Scope

# The command, which signals its whole process group as a terminal does, with a case half written.
CTRL_C_AT_THE_FOURTH_CASE = """
import itertools, os, signal, sys
from pytest_nm_eval.cli.main import main

cases = itertools.count(1)

def interrupt(event, args):
    if event == "os.rename" and str(args[1]).endswith("manifest.json") and next(cases) == 4:
        os.killpg(0, signal.SIGINT)

sys.addaudithook(interrupt)
main()
"""


@pytest.mark.slow
def test_twenty_planted_bugs_among_refactors_and_renames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planted = plant_bugs(tmp_path / "repo", seed=1)
    proposals = mine(tmp_path / "repo")["proposals"]
    assert len(planted) == 20
    assert {p["fix_commit"] for p in proposals} == set(planted)
    for proposal in proposals:
        bug = planted[proposal["fix_commit"]]
        assert (proposal["commit"], proposal["file"]) == (bug.commit, bug.file)
        assert proposal["line"] in bug.lines
    assert len(list((tmp_path / "corpus_fixtures/pools").iterdir())) == 1
    assert nm_eval("check").exit_code == 0


def test_the_case_is_pending_and_holds_nothing_of_the_fix(repo, tmp_path):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    fix = commit(repo, "Fix the lost last page\n\nA short page was dropped.", {"pages.py": RIGHT})
    before = snapshot(repo)
    (proposal,) = mine(repo)["proposals"]
    assert proposal["description"] == "The lost last page. A short page was dropped."
    (case,) = read_cases(Corpus(tmp_path / "corpus_fixtures"))
    assert (case.gold, case.manifest.intent) == ((), "Count pages")
    manifest = (case.folder / "manifest.json").read_text()
    assert fix[:7] not in manifest
    assert "lost" not in manifest
    commits = open_commits(case, tmp_path / "scratch")
    assert (commits.head, commits.git.commit(fix)) == (bug, None)
    assert snapshot(repo) == before


def test_a_path_limits_mining_to_its_part(repo):
    names = ("api/pages.py", "api2/pages.py", "web/pages.py")
    bugs = [commit(repo, "Count pages", {name: WRONG}) for name in names]
    commit(repo, "Fix the lost last page", {names[0]: RIGHT, names[2]: RIGHT})
    commit(repo, "Fix the lost last page", {names[1]: RIGHT})

    def found(*paths):
        return {row[:2] for row in mined_places(repo, "--dry-run", *(f"--path={p}" for p in paths))}

    assert found("./api/") == {(bugs[0], names[0])}
    assert found("web", "api2") == {(bugs[1], names[1]), (bugs[2], names[2])}
    mine(repo, "--path=api")
    assert names[0] not in {file for _, file in found("web")}
    for wrong in ("ap", "../api"):
        assert nm_eval("mine", "--repo", repo, "--path", wrong).exit_code == 4


def test_mining_again_adds_only_what_is_new(repo, tmp_path):
    commit(repo, "Count pages", {"pages.py": WRONG.replace("<= 0", "< 0")})
    commit(repo, "Fix the last page", {"pages.py": RIGHT.replace("<= 0", "< 0")})
    mine(repo)
    before = snapshot(tmp_path / "corpus_fixtures")
    assert "0 new proposals, 1 already known" in nm_eval("mine", "--repo", repo).stdout
    assert snapshot(tmp_path / "corpus_fixtures") == before
    commit(repo, "Fix a size of zero", {"pages.py": RIGHT})
    second, first = mine(repo)["proposals"]
    assert (second["new"], first["new"], second["case_id"]) == (True, False, first["case_id"])


def test_a_huge_change_is_passed_over_unless_asked_for(repo):
    bug = commit(repo, "Import it all", {"pages.py": WRONG, "table.py": "x = 1\n" * 1000})
    commit(repo, "Fix the last page", {"pages.py": RIGHT})
    mined = mine(repo)
    assert mined["proposals"] == []
    (passed_over,) = mined["passed_over"]
    assert passed_over["reason"] == "the change that brought the bug is too large"
    assert mined_places(repo, "--max-lines", 2000) == [(bug, "pages.py", 5)]


def test_the_repositorys_own_settings_play_no_part(repo):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    commit(repo, "Fix the last page", {"pages.py": RIGHT})
    for setting in ("diff.noprefix", "color.ui", "log.showSignature", "diff.mnemonicPrefix"):
        git(repo, "config", setting, "always" if setting == "color.ui" else "true")
    git(repo, "config", "i18n.logOutputEncoding", "UTF-16")
    assert mined_places(repo) == [(bug, "pages.py", 5)]


@pytest.mark.slow
def test_limit_range_and_shallow_clone(repo, tmp_path):
    for name in ("a.py", "b.py"):
        commit(repo, "Count pages", {name: WRONG})
        commit(repo, "Fix the last page", {name: RIGHT})
    assert "before 1 older fix" in nm_eval("mine", "--repo", repo, "--limit", 1).stderr
    assert [file for _, file, _ in mined_places(repo, "HEAD~3..HEAD~2")] == ["a.py"]
    git(tmp_path, "clone", "-q", "--depth", 3, repo.as_uri(), "shallow")
    shallow = nm_eval("mine", "--repo", tmp_path / "shallow", "--corpus", "other")
    assert "1 new proposal" in shallow.stdout
    assert "--unshallow" in shallow.stderr
    assert nm_eval("check", "--corpus", "other").exit_code == 0


def test_a_partial_clone_is_named_with_the_way_out(repo, tmp_path):
    commit(repo, "Count pages", {"a.py": WRONG})
    commit(repo, "Fix the last page", {"a.py": RIGHT})
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--no-checkout", "--filter=blob:none", repo.as_uri(), "partial")
    done = nm_eval("mine", "--repo", tmp_path / "partial")
    assert (done.exit_code, "--refetch" in done.stderr) == (4, True)


def test_since_takes_a_date_and_nothing_else(repo):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    commit(repo, "Fix the last page", {"pages.py": RIGHT})
    assert mined_places(repo, "--since", "2001-01-31") == [(bug, "pages.py", 5)]
    for since in ("lately", "2001-13-45"):
        done = nm_eval("mine", "--repo", repo, "--since", since)
        assert (done.exit_code, f"{since!r} should be a past date" in done.stderr) == (4, True)


def test_since_starts_at_the_beginning_of_its_day(repo):
    commit(repo, "Count pages", {"pages.py": WRONG})
    limit = Scope(Git.discover(repo), since="2001-01-31").revisions[0]
    assert limit == f"--max-age={time.mktime((2001, 1, 31, 0, 0, 0, 0, 0, -1)):.0f}"


def test_no_history_is_a_clear_error(tmp_path):
    git(tmp_path, "init", "-q")
    done = nm_eval("mine", "--repo", tmp_path, "--corpus", tmp_path / "corpus")
    assert (done.exit_code, done.stderr) == (4, "Error: the repository has no history at 'HEAD'\n")


def test_a_dry_run_prints_the_same_and_writes_nothing(repo, tmp_path):
    fixed_bugs(repo, 1)
    nm_eval("init", "--linked")
    before = snapshot(tmp_path)
    dry = nm_eval("mine", "--repo", repo, "--dry-run")
    assert snapshot(tmp_path) == before
    assert "nothing was written" in dry.stderr
    assert "p0.py:5\n- The lost last page.\n" in dry.stdout
    assert nm_eval("mine", "--repo", repo).stdout == dry.stdout
    assert len(list(tmp_path.glob("corpus_fixtures/cases/*/proposals.json"))) == 1


def test_a_second_run_reads_only_new_commits(repo, monkeypatch):
    (old,) = fixed_bugs(repo, 1)
    commit(repo, "Fix the guide", {"README.md": "# Store\n"})
    mine(repo)
    bug = commit(repo, "Count rows", {"rows.py": WRONG})
    fix = commit(repo, "Fix the lost last row", {"rows.py": RIGHT})
    read, followed = [], []
    read_commits, follow = run.read_commits, Miner.bug_fixed_by

    def reading(*args, **options):
        read.extend(commits := read_commits(*args, **options))
        return commits

    monkeypatch.setattr(run, "read_commits", reading)
    monkeypatch.setattr(Miner, "bug_fixed_by", lambda m, c: followed.append(c.id) or follow(m, c))
    again = mine(repo)
    assert ([one.id for one in read], followed) == ([fix, bug], [fix])
    assert [(p["commit"], p["new"]) for p in again["proposals"]] == [(bug, True), (old, False)]
    assert len(again["passed_over"]) == 1


def test_a_damaged_cache_is_read_anew(repo, tmp_path):
    fixed_bugs(repo, 1)
    first = mined_places(repo)
    (memory,) = tmp_path.glob("corpus_fixtures/.mined/*.json")
    memory.write_text('{"fixes": [')
    assert mined_places(repo) == first != []


def test_ctrl_c_says_what_was_saved_and_the_next_run_goes_on(repo, monkeypatch):
    older = fixed_bugs(repo, 2)[1]
    follow, followed = Miner.bug_fixed_by, []

    def interrupted_at_the_second(miner, fix):
        followed.append(fix)
        if len(followed) == 2:
            raise KeyboardInterrupt
        return follow(miner, fix)

    monkeypatch.setattr(Miner, "bug_fixed_by", interrupted_at_the_second)
    done = nm_eval("mine", "--repo", repo)
    assert done.exit_code == 130
    assert "interrupted before 1 older fix" in done.stderr
    assert "1 new proposal" in done.stdout
    assert [p["commit"] for p in mine(repo)["proposals"] if p["new"]] == [older]
    assert len(followed) == 3


@pytest.mark.slow
def test_a_real_ctrl_c_among_workers_leaves_a_sound_corpus(repo):
    fixed_bugs(repo, 60)
    command = [sys.executable, "-c", CTRL_C_AT_THE_FOURTH_CASE, "mine", "--repo", repo]
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert (done.returncode, "Traceback" in done.stderr) == (130, False)
    assert "interrupted before 57 older fixes" in done.stderr
    assert len(pending()) == 3
    assert nm_eval("check").exit_code == 0
    assert len(mine(repo)["proposals"]) == len(pending()) == 60


@pytest.mark.slow
def test_workers_give_the_same_in_the_same_order(repo, monkeypatch):
    bugs = fixed_bugs(repo, 10)
    alone = mine(repo, "--dry-run")
    monkeypatch.setattr(run, "_FIXES_PER_WORKER", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    assert mine(repo, "--dry-run") == alone
    assert [proposal["commit"] for proposal in alone["proposals"]] == bugs


def test_a_fix_that_was_picked_onto_two_branches_is_proposed_once(repo):
    bug = commit(repo, "Count pages", {"pages.py": WRONG})
    picked = commit(repo, "Fix the last page", {"pages.py": RIGHT}, branch="v1", parents=[bug])
    commit(repo, "Fix the last page", {"pages.py": RIGHT})
    commit(repo, "Merge branch 'v1'", {}, parents=["main^0", picked])
    said = nm_eval("mine", "--repo", repo).stdout
    assert "2 fixes: 1 new proposal.\n- 1 passed over: another fix gave the same proposal" in said


def test_a_name_that_is_not_utf8_reaches_the_corpus_and_the_screen(repo):
    bug = commit(repo, "Count pages", {"caf\udce9.py": WRONG})
    commit(repo, "Fix the lost last page", {"caf\udce9.py": RIGHT})
    done = nm_eval("mine", "--repo", repo)
    assert (done.exit_code, bug[:8] in done.stdout) == (0, True)
    (question,) = pending()
    assert (question["file"], question["line"]) == ("caf\ufffd.py", 5)
    assert nm_eval("check").exit_code == 0


def test_a_remedy_alone_is_marked_on_the_screen(repo):
    commit(repo, "Count pages", {"pages.py": WRONG})
    commit(repo, "fix: round the count up", {"pages.py": RIGHT})
    said = nm_eval("mine", "--repo", repo, "--dry-run").stdout
    assert "(needs words) Round the count up." in said
    assert "For 1, the fix does not say what went wrong" in said


@pytest.mark.slow
def test_the_how_to_runs_as_it_is_printed(repo):
    fixed_bugs(repo, 1)
    printed = run_shell("".join(shell_blocks("docs/how-to/mine-a-history.md")), repo)
    assert printed.count("Read 1 fix: 1 new proposal.") == 2
    assert "proposals: 1" in printed
    assert "0 new proposals, 1 already known" in printed
