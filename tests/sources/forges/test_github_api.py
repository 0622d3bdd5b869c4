"""`import github` on a bad day: limits, faults, interruptions, and a token to keep."""

import os
import time

import pytest
from github_server import GitHub
from github_team import NAME, TOKEN, comment
from support import snapshot

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.sources.forges import api
from pytest_nm_eval.sources.forges.github import GitHub as GitHubClient
from pytest_nm_eval.sources.forges.github import find_token

PULLS = f"/repos/{NAME}/pulls"
BAD_GATEWAY = (502, {}, "<html>Bad Gateway</html>")


pytestmark = pytest.mark.usefixtures("waits")


@pytest.mark.parametrize("status", [403, 429])
def test_limits_are_waited_out_and_faults_tried_again(status, team, history, waits):
    team.add(*(comment(history.first, line) for line in range(1, 6)))
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 1200}
    team.github.faults[f"{PULLS}/1/comments"] = [
        (status, spent, {"message": "API rate limit exceeded"}),
        BAD_GATEWAY,
        (429, {"Retry-After": 7}, {}),
        (status, {}, {"message": "You have exceeded a secondary rate limit."}),
    ]
    done = team.run()
    assert (done.exit_code, len(team.proposals(history.first))) == (0, 5)
    assert waits == [pytest.approx(1200, abs=25), 0.5, 7, 60]
    assert done.stderr.splitlines() == [
        f"Waiting {left} for GitHub's rate limit." for left in ("20 min", "7 s", "60 s")
    ]
    assert {token for _, token in team.github.requests} == {f"token {TOKEN}"}


@pytest.mark.parametrize("how", ["fault", "ctrl-c"])
def test_an_import_goes_on_where_it_stopped(team, history, monkeypatch, how):
    for number in (1, 2, 3):
        team.add(comment(history.first), number=number)
    team.github.faults[f"{PULLS}/1/comments"] = [BAD_GATEWAY] * (6 if how == "fault" else 1)
    if how == "ctrl-c":

        def interrupt(_):
            raise KeyboardInterrupt

        monkeypatch.setattr(api.time, "sleep", interrupt)
    done = team.run()
    assert done.exit_code == (4 if how == "fault" else 130)
    assert "Stopped after 2 pull requests. The same command goes on" in done.stderr

    team.add(comment(history.first), number=2, keys={"updated_at": "2026-02-01T00:00:00Z"})
    team.github.requests.clear()
    report = team.report()
    assert (len(report["imported"]), len(report["unchanged"])) == (2, 1)
    assert not [path for path, _ in team.github.requests if "/3/" in path]
    assert not list(team.corpus.root.glob(".import*"))


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ((401, {}, {"message": f"Bad credentials {TOKEN}"}), "the token is refused"),
        ((403, {"X-RateLimit-Remaining": 9, "X-RateLimit-Reset": 2000}, {}), "needs read access"),
        ((404, {}, {}), "not found; check the name"),
        ((429, {"Retry-After": 36_000}, {}), "lasts another 10.0 hours"),
        ((200, {}, "<html>Sign in</html>"), "not valid JSON"),
        ((200, {}, {"message": "hello"}), "check --api-url"),
        ((200, {}, "7"), "check --api-url"),
        ((403, {}, {"message": f"No {TOKEN}"}), "needs read access"),
        ((403, {}, "<html>Blocked</html>"), "needs read access"),
        ((200, {}, [{"number": "x"}]), "number"),
    ],
)
def test_a_refusal_says_why_and_waits_for_nothing(team, waits, fault, said):
    team.github.faults[PULLS] = [fault]
    done = team.run()
    assert (done.exit_code, waits) == (4, [])
    assert said in done.stderr
    assert TOKEN not in done.output


@pytest.mark.parametrize("status", [200, 301, 302, 307])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_no_link_or_redirect_takes_the_token_elsewhere(team, status, host):
    other = GitHub()
    url = other.url.replace("127.0.0.1", host) + PULLS
    team.github.faults[PULLS] = [
        (status, {"Link": f'<{url}>; rel="next"', "Location": url}, [{"number": 9}])
    ]
    done = team.run()
    other.close()
    assert (done.exit_code, other.requests) == (4, [])


@pytest.mark.parametrize("status", [301, 307])
def test_a_renamed_repository_is_followed(team, history, status):
    team.add(comment(history.first))
    team.github.routes["/repositories/7/pulls"] = team.github.routes[PULLS]
    moved = {"Location": f"{team.github.url}/repositories/7/pulls"}
    team.github.faults[PULLS] = [(status, moved, {})]
    assert len(team.report()["imported"]) == 1


def test_pages_that_lead_in_a_circle_end(team):
    team.github.faults[PULLS] = [
        (200, {"Link": f'<{team.github.url}{PULLS}>; rel="next"'}, [{"number": 9}])
    ] * 9
    assert "in a circle" in team.run().stderr


def test_the_token_is_not_stored_even_if_a_comment_quotes_it(team, history):
    team.add(comment(history.first, body=f"You left {TOKEN} here"), keys={"title": TOKEN})
    team.report()
    assert not any(TOKEN.encode() in (c or b"") for c in snapshot(team.corpus.root).values())


def test_the_token_comes_from_a_variable_or_from_gh(team, monkeypatch, tmp_path):
    (tmp_path / "gh").write_text('#!/bin/sh\necho "of-$4"\n')
    (tmp_path / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "enterprise")
    public, own = "https://api.github.com", "https://git.example/api/v3"
    assert (find_token(public), find_token(own)) == (TOKEN, "enterprise")
    monkeypatch.delenv("GITHUB_TOKEN")
    assert find_token(public) == "of-github.com"
    (tmp_path / "gh").write_text("#!/bin/sh\nexit 1\n")
    assert find_token(public) == ""
    monkeypatch.setenv("GH_TOKEN", "two\nlines")
    with pytest.raises(NmEvalError, match="the token holds") as refusal:
        GitHubClient(NAME, public, print)
    assert "two" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["http://git.example", "https://me:word@git.example", "git.example"]
)
def test_an_address_that_would_expose_a_secret_is_refused(url):
    with pytest.raises(NmEvalError, match="--api-url") as refusal:
        api.checked_api_url(url)
    assert "word" not in str(refusal.value)


def test_a_rate_limit_that_never_ends_does_not_hide_a_bots_passed_check(team, history):
    team.add(comment(history.first))
    limited = (403, {}, {"message": "You have exceeded a secondary rate limit."})
    team.github.faults[f"/repos/{NAME}/commits/{history.first}/check-runs"] = [limited] * 6
    done = team.run()
    assert (done.exit_code, "try again later" in done.stderr) == (4, True)


def test_a_netrc_file_does_not_replace_the_token(team, history, tmp_path):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password word\n")
    team.add()
    team.report()
    assert {token for _, token in team.github.requests} == {f"token {TOKEN}"}


def test_every_request_pins_the_version_of_the_api(team, history):
    team.add(*(comment(history.first, line) for line in range(1, 6)))
    team.report()
    assert {sent["X-GitHub-Api-Version"] for sent in team.github.headers} == {"2022-11-28"}
