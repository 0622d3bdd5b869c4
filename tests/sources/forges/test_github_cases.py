"""What `import github` makes of a pull request: cases, proposals and recordings."""

import shutil

import pytest
from github_team import AUTHOR, BOT, NAME, comment, day, review
from support import git, nm_eval, snapshot

from pytest_nm_eval.corpus.proposals import write_proposals


def test_a_case_is_the_change_and_the_title_as_the_reviewer_saw_them(team, history):
    renames = [
        {"event": "renamed", "created_at": day(2), "rename": {"from": "WIP", "to": "Sum it"}},
        {"event": "closed", "created_at": day(4)},
        {"event": "renamed", "created_at": day(5), "rename": {"from": "Sum it", "to": "Add sums"}},
    ]
    team.add(comment(history.first), comment(history.rebased, created_at=day(6)), events=renames)
    assert team.report() == {
        "schema": 1,
        "imported": [f"acme-shop-1-{at[:8]}" for at in (history.first, history.rebased)],
        "unchanged": [],
        "skipped": [],
        "pull_requests": 1,
        "proposals": 2,
        "bots": {},
        "notes": [],
    }
    first, rebased = team.case(history.first), team.case(history.rebased)
    assert (first.manifest.base_sha, first.manifest.intent) == (history.start, "Sum it")
    assert (rebased.manifest.base_sha, rebased.manifest.intent) == (history.moved, "Add sums")
    assert (rebased.changed_paths, rebased.gold) == (("calc.py",), ())
    assert not any(b"Edited after" in (c or b"") for c in snapshot(team.corpus.root).values())
    assert nm_eval("check", "--corpus", team.corpus.root).exit_code == 0


def test_a_fast_forward_leaves_all_of_the_pull_request_in_the_case(team, history):
    keys = {"merge_commit_sha": history.last, "base": {"ref": "main", "sha": history.moved}}
    team.add(comment(history.last, path="sums.py"), keys=keys)
    team.report()
    assert team.case(history.last).manifest.base_sha == history.moved


def test_a_comment_is_acted_on_only_if_the_pull_request_changed_its_lines(team, history):
    at, hunk = history.first, "@@ -3,3 +3,3 @@\n line 3\n line 4\n-line 5"
    team.add(
        comment(at, 5),
        comment(at, 5, "And it never rounds.", user=None),
        comment(at, 10),
        comment(at, 15),  # changed by the base branch
        comment(at, 7, original_start_line=4),
        comment(at, None, diff_hunk=f"{hunk}\n+bug", original_position=4),
        comment(at, 5, side="LEFT", diff_hunk=hunk),
        comment(at, 99),
        comment(at, 12, diff_hunk="@@ -9,2 +9,2 @@\n line 9\n-line 10\n+odd"),
    )
    team.report()
    proposals = team.proposals(at)
    assert [(p.line, p.end_line, p.evidence) for p in proposals] == [
        *[(5, None, "acted-on")] * 2,
        (10, None, "commented"),
        (15, None, "commented"),
        (4, 7, "acted-on"),
        *[(5, None, "acted-on")] * 2,
        (20, None, "commented"),
        (10, None, "commented"),
    ]
    assert [p.author for p in proposals[:2]] == ["reviewer", "ghost"]
    assert "-bug\n+fixed" in proposals[0].fix_diff


def test_a_file_marked_as_binary_still_shows_what_was_acted_on(team, history, tmp_path):
    team.repo = shutil.copytree(history.repo, tmp_path / "marked")
    (team.repo / ".git/info").mkdir(exist_ok=True)
    (team.repo / ".git/info/attributes").write_text("*.py -diff\n")
    team.add(comment(history.first, 5))
    team.report()
    assert [proposal.evidence for proposal in team.proposals(history.first)] == ["acted-on"]


def test_replies_commands_and_the_authors_own_notes_are_no_proposals(team, history):
    at = history.first
    commands = ["@coderabbitai why?", "/gemini review", "Bugbot review", "@helper look", "/retest"]
    kept = ["@author 2*n*m overflows", "/tmp is shared with other users", "cursor is never closed"]
    team.add(
        *(comment(at, body=body) for body in commands + kept),
        comment(at, in_reply_to_id=1),
        comment(at, user=AUTHOR),
        comment(at, body="```suggestion\r\nfixed\r\n```"),
        comment(at, body="ditto"),
        comment(at, body="```\nsum = a + b\n```"),
        reviews=[review(history.last)],
    )
    team.add(comment(at, user=AUTHOR), number=2)
    assert len(team.report()["imported"]) == 1
    assert [(p.description, p.needs_words) for p in team.proposals(at)] == [
        *((body, False) for body in kept),
        ("Suggested: fixed", True),
        ("ditto", True),
        ("```\nsum = a + b\n```", True),
    ]


def bot(name):
    return {"login": f"{name}[bot]", "type": "Bot"}


def test_a_question_to_a_bot_that_only_replied_is_no_proposal(team, history):
    asked = comment(history.first, body="@oracle is this sum right?")
    team.add(asked, comment(history.first, user=bot("oracle"), in_reply_to_id=asked["id"]))
    assert team.report()["imported"] == []


def test_a_bot_is_recorded_only_for_the_commit_that_it_reviewed(team, history):
    at = history.first
    reply = review(at, user=bot("replier"))
    clean = "Didn't find any major issues.\n\n**Reviewed commit:** `{}`"
    team.add(
        comment(at),
        comment(at, 5, "**Wrong** sum.<!-- id: 7 -->", BOT),
        comment(at, 6, "Thanks.", BOT, in_reply_to_id=1),
        comment(
            at, 6, "Yes.", bot("replier"), in_reply_to_id=1, pull_request_review_id=reply["id"]
        ),
        comment(at, 10, "Odd value.", {"login": "Copilot", "type": "Bot"}),
        comment(history.rebased, 10, "Still odd.", bot("late")),
        reviews=[
            reply,
            review(at, "1 comment.", bot("copilot-pull-request-reviewer")),
            review(at, "Reviewed 1 file and generated no comments.", bot("content")),
            review(at, "It was unable to review this pull request.", bot("spent")),
            review(at, "Sorry, this is too large to review.", bot("small")),
            review(at, "", bot("github-actions")) | {"state": "APPROVED"},
            review(at, "The sum is wrong.", bot("prose")) | {"state": "CHANGES_REQUESTED"},
            review(history.last, "No issues.", bot("later")),
        ],
        conversation=[
            {"user": bot("brief"), "body": clean.format(at[:10])},
            {"user": bot("brief-later"), "body": clean.format(history.last[:10])},
        ],
    )
    output = team.run().stdout
    found = {name: [(f.line, f.description) for f in fs] for name, fs in team.recorded(at).items()}
    assert found == {
        "helper": [(5, "Wrong sum.")],
        "copilot": [(10, "Odd value.")],
        "content": [],
        "brief": [],
        "prose": [(None, "The sum is wrong.")],
    }
    assert (list(team.recorded(history.rebased)), team.proposals(history.rebased)) == (["late"], ())
    assert "recorded+helper reviewed 1 case.\n" in output


def test_findings_in_a_summary_are_not_scored_as_an_empty_review(team, history):
    body = "## Review\n\n- The sum drops the remainder.\n- An empty list makes it crash."
    clean = "This change adds sums to the calculator. I have no feedback."
    at = history.first
    team.add(comment(at), reviews=[review(at, body), review(at, clean, bot("content"))])
    team.report()
    assert {name: [f.description for f in fs] for name, fs in team.recorded(at).items()} == {
        "helper": ["The sum drops the remainder.", "An empty list makes it crash."],
        "content": [],
    }


def test_a_silent_bot_whose_check_passed_is_scored_as_empty(team, history):
    def run(app, conclusion="success", annotations=0):
        output = {"annotations_count": annotations}
        return {"app": {"slug": app}, "conclusion": conclusion, "output": output}

    runs = [run("cursor"), run("codecov"), run("qodo", "skipped"), run("claude", annotations=1)]
    runs.append(run("greptile"))
    refusal = review(history.first, "This is too large to review.", bot("greptile"))
    path = f"/repos/{NAME}/commits/{{}}/check-runs"
    team.github.routes[path.format(history.first)] = {"check_runs": runs}
    team.github.faults[path.format(history.rebased)] = [(403, {}, {"message": "Not accessible"})]
    team.add(comment(history.first), comment(history.rebased), reviews=[refusal])
    team.report()
    assert {name: list(fs) for name, fs in team.recorded(history.first).items()} == {"cursor": []}
    assert team.recorded(history.rebased) == {}


def test_a_bots_earlier_comment_holds_while_its_code_is_unchanged(team, history):
    old, new = history.first, history.rebased
    team.add(
        comment(old, 10, "Odd value.", BOT, diff_hunk="@@ -9,2 +9,2 @@\n line 9\n-line 10\n+odd"),
        comment(old, 15, "Changed since.", BOT, diff_hunk="@@ -14,2 +14,2 @@\n line 14\n line 15"),
        comment(new, 5, "Said later.", BOT, diff_hunk="@@ -5 +5 @@\n+bug", created_at=day(6)),
    )
    team.report()
    assert [f.line for f in team.recorded(new)["helper"]] == [5, 10]
    assert [f.line for f in team.recorded(old)["helper"]] == [10, 15]


def test_importing_again_adds_only_what_is_new(team, history):
    at, said = history.first, [comment(history.first), comment(history.first, 10)]
    still_open = {"merged_at": None, "head": {"sha": at}}
    team.add(*said, comment(at, user=BOT), keys=still_open)
    (case,) = team.report()["imported"]
    one, two = team.proposals(at)
    write_proposals(team.case(at).folder, [one, two.model_copy(update={"rejected": True})])
    before = snapshot(team.corpus.root)
    assert (team.report()["unchanged"], snapshot(team.corpus.root)) == ([case], before)

    team.add(*said, comment(at, 12), keys={"title": "Fix the remainder too"})
    assert team.report()["imported"] == [case]
    assert [(p.evidence, p.rejected) for p in team.proposals(at)] == [
        ("acted-on", False),
        ("commented", True),
        ("commented", False),
    ]
    assert (one.evidence, team.case(at).manifest.intent) == ("commented", "Add sums")


def test_a_commit_that_the_clone_lacks_is_named_or_fetched(team, history, tmp_path):
    team.repo = tmp_path / "fresh"
    git(tmp_path, "clone", "-q", "--single-branch", f"file://{history.repo}", team.repo)
    refs = git(team.repo, "for-each-ref")
    team.add(comment(history.first), comment("e" * 40), comment("--upload-pack=x"))
    skipped = team.report()["skipped"]
    reason = f"the clone lacks {history.first[:10]}, which --fetch can get"
    assert (skipped[0], len(skipped)) == ({"pull_request": f"{NAME}#1", "reason": reason}, 3)
    assert not team.corpus.root.exists()

    report = team.report("--fetch")
    assert len(report["imported"]) == 1
    assert "eeeeeeeeee, and fetching it failed" in report["skipped"][0]["reason"]
    assert git(team.repo, "for-each-ref") == refs


def test_a_pull_request_with_unreadable_comments_costs_only_itself(team, history):
    team.add(comment(history.first))
    team.add(comment(history.first, original_line="x"), number=2)
    report = team.report()
    assert len(report["imported"]) == 1
    assert "line: Input should be a valid integer" in report["skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("options", "numbers", "pages"),
    [(["--pr=1", "--pr=3"], [1, 3], 0), (["--since=2026-01-15"], [5], 1), (["--limit=1"], [5], 1)],
)
def test_choosing_pull_requests(team, history, options, numbers, pages):
    for number in range(1, 6):
        team.add(comment(history.first), number=number)
    imported = team.report(*options)["imported"]
    assert [int(case.split("-")[2]) for case in imported] == numbers
    assert sum("/pulls?" in path for path, _ in team.github.requests) == pages


def test_path_keeps_to_the_comments_on_a_part_of_the_repository(team, history):
    last = history.last
    team.add(comment(history.first), comment(last, path="sums.py"), comment(last, path="calc.py"))
    assert team.report("--path", "sum")["imported"] == []
    report = team.report("--path", "./sums.py", "--path", "docs/")
    assert (len(report["imported"]), report["skipped"]) == (1, [])
    assert [proposal.file for proposal in team.proposals(last)] == ["sums.py"]
    assert "from the repository's root" in team.run("--path", "../shop").stderr
