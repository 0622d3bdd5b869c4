"""A bot's review is read as written, or the case is skipped for it and counted."""

import shutil

import pytest
from github_team import BOT, comment, day, review
from support import commit, git

LOSS = "The sum drops the remainder."
CLEAN = "No actionable comments were generated in the recent review."


def note(body, user=BOT, **keys):
    return {"user": user, "body": body, "created_at": day(1), **keys}


def found(team, at):
    """The places of the bot's findings, or None if it is skipped."""
    findings = team.recorded(at).get("helper")
    return None if findings is None else [finding.place for finding in findings]


def between(old, new):
    return f"Reviewing files that changed from the base of the PR and between {old} and {new}."


@pytest.mark.parametrize("where", ["conversation", "reviews"])
def test_the_start_of_an_incremental_review_was_reviewed(team, history, where):
    old, new = history.first, history.rebased
    body = f"{CLEAN}\n\n<details>\n<summary>Commits</summary>\n\n{between(old, new)}\n\n</details>"
    said = note(body) if where == "conversation" else review(new, body)
    team.add(comment(old), comment(new), **{where: [said]})
    assert team.report()["notes"] == []
    assert (found(team, old), found(team, new)) == ([], [])


def test_a_range_that_hit_a_rate_limit_was_not_reviewed(team, history):
    old, new = history.first, history.rebased
    body = f"> ## Rate limit exceeded\n>\n> {between(old, new)}\n\n{CLEAN}"
    team.add(comment(old), comment(new), conversation=[note(body)])
    assert "recorded+helper is skipped for 1 case" in team.report()["notes"][0]
    assert (found(team, old), found(team, new)) == ([], None)


@pytest.mark.parametrize("where", ["conversation", "reviews"])
def test_a_finding_under_a_permalink_makes_a_case(team, history, where):
    at = history.first
    body = f"### Review\n\nhttps://git.example/acme/shop/blob/{at}/calc.py#L5\n**Short**\n\n{LOSS}"
    said = {"reviews": [review(at, user=BOT | {"login": "other[bot]"})]}
    said[where] = [note(body) if where == "conversation" else review(at, body)]
    team.add(**said)
    team.report()
    assert found(team, at) == ["calc.py:5"]


@pytest.mark.parametrize(
    ("summary", "places"),
    [
        ("`calc.py:10` is odd for an empty list.", ["calc.py:5", "calc.py:10"]),
        ("An empty list makes it crash.", ["calc.py:5", ""]),
        ("An empty list makes calc.py crash.", ["calc.py:5", "calc.py"]),
        ("This PR adds sums. However, the sum drops a remainder.", ["calc.py:5"]),
        ("Helper reviewed 1 file in this pull request and generated 1 comment.", ["calc.py:5"]),
    ],
)
def test_a_summary_adds_what_no_comment_says(team, history, summary, places):
    at = history.first
    team.add(comment(at, 5, LOSS, BOT), reviews=[review(at, summary)])
    team.report()
    assert found(team, at) == places


@pytest.mark.parametrize(
    "summary",
    [
        "Helper reviewed 1 file and generated 2 comments.",
        "<details><summary>Suppressed comments (2)</summary>\n\nA layout of tomorrow.</details>",
        "## Review\n\nHelper couldn\u2019t review this change.",
    ],
)
def test_a_review_that_cannot_be_read_is_skipped_and_counted(team, history, summary):
    at = history.first
    team.add(comment(at), reviews=[review(at)])
    team.report()
    assert found(team, at) == []
    team.add(comment(at), reviews=[review(at, summary)])
    assert "recorded+helper is skipped for 1 case" in team.run().stdout
    assert found(team, at) is None


def test_findings_outlast_the_note_that_held_them(team, history):
    old, new = history.first, history.rebased
    first = f"`calc.py:5` drops the remainder.\n\n{between(history.start, old)}"
    for body in (first, f"{CLEAN}\n\n{between(old, new)}"):
        team.add(comment(old), conversation=[note(body)])
        team.report()
        assert found(team, old) == ["calc.py:5"]


def test_a_folded_finding_holds_while_its_line_is_unchanged(team, history):
    old, new = history.first, history.last
    body = f"**calc.py:5**\n{LOSS}\n\n**calc.py:10**\nOdd value."
    team.add(
        comment(new, path="sums.py", created_at=day(6)),
        reviews=[review(old, body), review(new, submitted_at=day(6))],
    )
    team.report()
    assert found(team, new) == ["sums.py:11"]


def test_a_place_outside_the_repository_costs_no_later_case(team, history):
    old, new = history.first, history.rebased
    team.add(comment(new, created_at=day(6)), reviews=[review(old, f"**../calc.py:5**\n{LOSS}")])
    report = team.report()
    assert (len(report["imported"]), report["skipped"]) == (2, [])


def test_a_bot_that_reports_builds_is_no_reviewer(team, history):
    body = "The preview is ready at preview.example.com:8080 for everyone."
    team.add(comment(history.first), conversation=[note(body, created_at=day(3))])
    report = team.report()
    assert (report["bots"], report["notes"]) == ({}, [])


@pytest.mark.parametrize("agent_id", [198982749, 7])
def test_copilots_reviewer_is_not_its_coding_agent(team, history, agent_id):
    agent, reviewer = ({"login": "Copilot", "type": "Bot", "id": n} for n in (agent_id, 175728472))
    at = history.first
    team.add(comment(at, 5, LOSS, reviewer), comment(at, 9, "Done.", agent), keys={"user": agent})
    team.report()
    assert [finding.line for finding in team.recorded(at)["copilot"]] == [5]


@pytest.mark.parametrize(
    ("made", "pushed", "state", "places"),
    [
        (2, 2, "APPROVED", []),
        (5, None, "APPROVED", None),
        (5, None, "COMMENTED", None),
        (2, 5, "APPROVED", None),
    ],
)
def test_a_review_is_not_of_a_commit_that_came_after_it(
    team, history, tmp_path, made, pushed, state, places
):
    team.repo = shutil.copytree(history.repo, tmp_path / "dated")
    text = git(team.repo, "cat-file", "commit", history.first).split("\n")
    text[3] = f"committer test <test@example.invalid> {1767182400 + made * 86400} +0000"
    (tmp_path / "commit").write_text("\n".join(text))
    at = git(team.repo, "hash-object", "-w", "-t", "commit", tmp_path / "commit")
    push = {"event": "head_ref_force_pushed", "commit_id": at, "created_at": day(pushed or 1)}
    approval = review(at, state=state, submitted_at=day(3))
    team.add(comment(at, created_at=day(6)), reviews=[approval], events=[push] if pushed else [])
    assert len(team.report()["notes"]) == (places is None)
    assert found(team, at) == places


def test_the_commit_that_a_review_names_outranks_githubs(team, history):
    old, new = history.first, history.rebased
    body = f"`calc.py:5` drops the remainder.\n\n**Reviewed commit:** `{old[:10]}`"
    team.add(comment(old), comment(new), reviews=[review(new, body)])
    team.report()
    assert (found(team, old), found(team, new)) == (["calc.py:5"], None)


@pytest.mark.parametrize(("named", "meant"), [("sums.py", "lib/sums.py"), ("calc.py", "calc.py")])
def test_a_file_that_is_named_by_its_end_gets_its_path(team, history, tmp_path, named, meant):
    team.repo = shutil.copytree(history.repo, tmp_path / "nested")
    git(team.repo, "switch", "-q", "--detach", history.start)
    at = commit(team.repo, "Nest", {"lib/sums.py": "x\n", "lib/calc.py": "x\n"})
    team.add(reviews=[review(at, f"`{named}:1` drops the remainder.")])
    team.report()
    assert found(team, at) == [f"{meant}:1"]
