"""`import gitlab`, against a loopback server that answers as GitLab's API docs describe."""

import itertools
import shutil
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
from github_server import GitHub
from github_team import TOKEN, Team, day
from support import git, nm_eval, snapshot

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.sources.forges import gitlab

NAME, REQUESTS = "acme/web/shop", "/projects/acme%2Fweb%2Fshop/merge_requests"
AUTHOR, PERSON = {"id": 1, "username": "author"}, {"id": 2, "username": "reviewer"}
BOT = {"id": 3, "username": "Helper"}

_ids = itertools.count(1)


class GitLab(GitHub):
    """It lives under a sub-path, and its links name an address that only its proxy knows."""

    def answer(self, target):
        url = urlsplit(target)
        if not url.path.startswith("/git/api/v4/"):
            return 404, {}, {"message": "404 Not Found"}
        status, headers, body = super().answer(target.removeprefix("/git/api/v4"))
        if "Link" in headers:
            inner = self.url.replace("/api/v3", "/inner/api/v4")
            headers = {"Link": headers["Link"].replace(self.url, inner)}
        return status, headers, body


class GitLabTeam(Team):
    """The merge request had `first` from day 2, `rebased` from day 4 and `last` from day 6."""

    def add(self, *notes, number=1, **keys):
        history, routes = self.history, self.github.routes
        request = {
            "iid": number,
            "title": "Add sums",
            "author": AUTHOR,
            "updated_at": day(10 + number),
            "target_branch": "main",
            "sha": history.last,
            "merge_commit_sha": None,
            "squash_commit_sha": None,
            "web_url": f"https://git.example/{NAME}/-/merge_requests/{number}",
            **keys,
        }
        pushes = [(6, history.last, history.moved), (4, history.rebased, history.moved)]
        routes[REQUESTS] = [request, *routes.get(REQUESTS, ())]
        routes[f"{REQUESTS}/{number}"] = request
        routes[f"{REQUESTS}/{number}/versions"] = [
            {"created_at": day(when), "head_commit_sha": head, "base_commit_sha": base}
            for when, head, base in (*pushes, (2, history.first, history.start))
        ]
        threads = [one if isinstance(one, list) else [one] for one in notes]
        routes[f"{REQUESTS}/{number}/discussions"] = [{"notes": one} for one in threads]

    def run(self, *options, name=NAME, ending=""):
        url = self.github.url.replace("/api/v3", "/git") + ending
        places = ("--repo", self.repo, "--corpus", self.corpus.root, "--api-url", url)
        return nm_eval("import", "gitlab", name, *places, *options)


@pytest.fixture
def lab(history, tmp_path, monkeypatch, waits):
    monkeypatch.setenv("GITLAB_TOKEN", TOKEN)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    server = GitLab()
    server.routes |= {"/users/2": PERSON | {"bot": False}, "/users/3": BOT | {"bot": True}}
    yield GitLabTeam(server, history, tmp_path)
    server.close()


def note(body="This drops the remainder.", author=PERSON, when=3, **keys):
    times = {"created_at": day(when), "updated_at": day(when)}
    return {"id": next(_ids), "body": body, "author": author, "system": False, **times, **keys}


def at(head, line=5, path="calc.py", **keys):
    paths = {"old_path": "calc.py", "new_path": path}
    return {"head_sha": head, **paths, "old_line": None, "new_line": line, **keys}


def test_a_thread_becomes_a_proposal_on_the_version_that_it_was_made_on(lab, history):
    opening = note(position=at(history.first))
    outdated = note("changed this line in version 3", AUTHOR, 6, system=True)
    lab.add(
        [opening, note("Agreed, it is wrong.", position=at(history.first)), outdated],
        note("The value is odd here.", position=at(history.last, 11, "sums.py")),
        note("A note to myself on this.", AUTHOR, position=at(history.first)),
        note("Not for the public to read.", position=at(history.first), internal=True),
        note("requested review from @reviewer", system=True),
        note("A remark on no line at all."),
    )
    assert lab.report() == {
        "schema": 1,
        "imported": [f"acme-web-shop-1-{history.first[:8]}"],
        "unchanged": [],
        "skipped": [],
        "pull_requests": 1,
        "proposals": 2,
        "bots": {},
        "notes": [],
    }
    one, moved = lab.proposals(history.first)
    assert (one.id, one.line, one.evidence) == (f"gitlab-{opening['id']}", 5, "acted-on")
    assert one.url.endswith(f"/merge_requests/1#note_{opening['id']}")
    assert (moved.file, moved.line, moved.evidence) == ("calc.py", 10, "commented")
    assert lab.case(history.first).manifest.base_sha == history.start
    assert {sent["PRIVATE-TOKEN"] for sent in lab.github.headers} == {TOKEN}
    assert "Read 1 merge request." in lab.run(ending="/api/v4/").stdout


def test_ranges_removed_lines_and_whole_files(lab, history):
    head, lines = history.last, {"start": {"new_line": 4}, "end": {"new_line": 6}}
    positions = [
        at(head, 6, "sums.py", line_range=lines),
        at(head, 11, "sums.py", line_range=lines),
        at(head, None, "sums.py", old_line=10, base_sha=history.moved),
        at(head, None, "sums.py", position_type="file"),
    ]
    lab.add(*(note(when=7, position=position) for position in positions))
    lab.report()
    assert [(p.file, p.line, p.end_line) for p in lab.proposals(head)] == [
        ("sums.py", 4, 6),
        *[("sums.py", 11, None)] * 2,
        ("sums.py", None, None),
    ]


def test_after_a_squash_the_reviewed_commit_is_named_or_fetched(lab, history, tmp_path):
    origin = shutil.copytree(history.repo, tmp_path / "origin")
    squash = git(
        origin, "commit-tree", "-m", "Sums", "-p", history.moved, f"{history.last}^{{tree}}"
    )
    git(origin, "reset", "-q", "--hard", squash)
    lab.repo = tmp_path / "fresh"
    git(tmp_path, "clone", "-q", "--single-branch", f"file://{origin}", lab.repo)
    lab.add(note(when=5, position=at(history.rebased)), squash_commit_sha=squash, sha="e" * 40)
    reason = f"the clone lacks {history.rebased[:10]}, which --fetch can get"
    assert lab.report()["skipped"] == [{"pull_request": f"{NAME}!1", "reason": reason}]
    lab.report("--fetch")
    assert lab.case(history.rebased).manifest.base_sha == history.moved
    assert [p.fix_commit for p in lab.proposals(history.rebased)] == [squash]


def test_a_position_that_cannot_be_traced_back_skips_its_commit(lab, history):
    lab.add(note(position=at("e" * 40)))
    lab.github.routes[f"{REQUESTS}/1/versions"][0]["head_commit_sha"] = "e" * 40
    report = lab.report()
    assert (report["imported"], "lacks eeeeeeeeee" in report["skipped"][0]["reason"]) == ([], True)


@pytest.mark.parametrize(
    "change",
    [
        "changed title from **Sum {-a &amp; b-}** to **Add sums**",
        '<p>changed title from <code class="idiff">Sum <span class="idiff left deletion">a &amp; b'
        '</span></code> to <code class="idiff">Add sums</code></p>',
    ],
)
def test_the_intent_is_the_title_at_the_review(lab, history, change):
    lab.add(note(position=at(history.first)), note(change, AUTHOR, 5, system=True))
    lab.report()
    assert lab.case(history.first).manifest.intent == "Sum a & b"


def test_bots_are_recorded_for_the_version_that_they_reviewed(lab, history):
    token_bot, duo = {"id": 4, "username": "group_9_bot_1f"}, {"id": 5, "username": "GitLabDuo"}
    clean = "I finished my review and found nothing to comment on."
    lab.add(
        note(position=at(history.first)),
        note("The value is odd.", BOT, position=at(history.last, 11, "sums.py")),
        note("Also, `calc.py:5` drops the remainder.", BOT),
        note(clean, BOT, 5),
        note(clean, duo),
        note("Wrong sum.", token_bot, position=at(history.first)),
        note(clean, {"id": 6, "username": "edited-bot"}, updated_at=day(7)),
        note(when=5, position=at(history.rebased)),
    )
    lab.report()
    lines = [
        {name: [f.line for f in findings] for name, findings in lab.recorded(commit).items()}
        for commit in (history.first, history.rebased)
    ]
    assert lines == [
        {"helper": [10, 5], "gitlabduo": [], "group_9_bot_1f": [5]},
        {"helper": [10, 5]},
    ]
    assert sum("/users/" in path for path, _ in lab.github.requests) == 2


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ([], "321"),
        (["--pr=1"], "1"),
        (["--since=2026-01-12"], "32"),
        (["--limit=1"], "3"),
        (["--path=docs"], ""),
    ],
)
def test_choosing_merge_requests(lab, history, options, numbers):
    for number in (1, 2, 3):
        lab.add(note(position=at(history.first)), number=number)
    assert [case.split("-")[3] for case in lab.report(*options)["imported"]] == list(numbers)


@pytest.mark.parametrize("link", [None, '<https://api.internal/api/v4/x?page=2>; rel="next"'])
def test_no_page_is_lost_if_a_proxy_drops_or_spoils_the_links(lab, history, link):
    def without_links(target, answer=lab.github.answer):
        status, headers, body = answer(target)
        if "Link" in headers:
            page = int(dict(parse_qsl(urlsplit(target).query)).get("page", 1))
            headers = {"X-Next-Page": page + 1} | ({"Link": link} if link else {})
        return status, headers, body

    lab.github.answer = without_links
    for number in (1, 2, 3):
        lab.add(*(note(position=at(history.first)) for _ in range(5)), number=number)
    report = lab.report("--limit=3")
    assert (report["pull_requests"], report["proposals"]) == (3, 15)


def test_a_note_that_is_no_object_skips_only_its_merge_request(lab, history):
    lab.add(note(position=at(history.first)))
    lab.add("text", number=2)
    report = lab.report()
    assert (len(report["imported"]), "malformed" in report["skipped"][0]["reason"]) == (1, True)


def test_limits_are_waited_out_and_faults_tried_again(lab, history, waits):
    lab.add(note(position=at(history.first)))
    reset = {"RateLimit-Reset": int(time.time()) + 600}
    lab.github.faults[REQUESTS] = [(429, {"Retry-After": 7}, ""), (502, {}, ""), (429, reset, "")]
    done = lab.run()
    assert (done.exit_code, waits) == (0, [7, 0.5, pytest.approx(600, abs=25)])
    assert done.stderr.startswith("Waiting 7 s for GitLab's rate limit.\n")


def test_an_import_goes_on_where_it_stopped(lab, history):
    for number in (1, 2):
        lab.add(note(f"You left {TOKEN} here.", position=at(history.first)), number=number)
    lab.github.faults[f"{REQUESTS}/1/discussions"] = [(429, {"Retry-After": 36_000}, "")]
    assert "Stopped after 1 merge request." in lab.run().stderr
    lab.github.requests.clear()
    report = lab.report()
    assert (len(report["imported"]), len(report["unchanged"])) == (1, 1)
    assert not [path for path, _ in lab.github.requests if "merge_requests/2/" in path]
    assert not any(TOKEN.encode() in (c or b"") for c in snapshot(lab.corpus.root).values())


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ((401, {}, {"message": f"401 Unauthorized {TOKEN}"}), "the scope read_api"),
        ((404, {}, {"message": "404 Project Not Found"}), "not found; check the name"),
        ((200, {}, "<html>Sign in</html>"), "not valid JSON"),
        ((200, {}, {"message": "hello"}), "no list"),
        ((200, {}, [{"iid": "x"}]), "number"),
        ((200, {"X-Next-Page": 2}, [{"iid": 1}]), "in a circle"),
        ((200, {"Link": f'<{REQUESTS}?page=2>; rel="next"'}, [{"iid": 1}]), "in a circle"),
    ],
)
def test_a_refusal_says_why(lab, fault, said):
    lab.github.faults[REQUESTS] = [fault] * 2
    done = lab.run()
    assert (done.exit_code, said in done.stderr, TOKEN in done.output) == (4, True, False)


def test_no_redirect_takes_the_token_elsewhere(lab):
    other = GitLab()
    lab.github.faults[REQUESTS] = [(302, {"Location": other.url}, "")]
    done = lab.run()
    other.close()
    assert ("another address" in done.stderr, other.requests) == (True, [])


def test_a_name_that_is_no_project_is_refused(lab):
    assert "should be a name such as" in lab.run(name="../users").stderr
    assert lab.github.requests == []


def test_gitlab_com_is_the_default_only_for_its_own_clones(tmp_path):
    git(tmp_path, "init", "-q")
    git(tmp_path, "remote", "add", "origin", "git@gitlab.com.example:acme/shop.git")
    with pytest.raises(NmEvalError, match="--api-url"):
        gitlab.GitLab(NAME, None, Git.discover(tmp_path), print)
    git(tmp_path, "remote", "set-url", "origin", "git@gitlab.com:acme/shop.git")
    assert gitlab.GitLab(NAME, None, Git.discover(tmp_path), print).url == "https://gitlab.com"


def test_the_output_says_what_came_and_what_was_skipped(lab, history):
    lab.add(
        note(position=at(history.first)),
        note("Wrong sum.", BOT, position=at(history.first)),
        note(when=5, position=at(history.rebased)),
    )
    output = lab.run().stdout
    assert "Imported 2 cases with 2 proposals, skipped 0." in output
    assert "recorded+helper is skipped for 1 case" in output
