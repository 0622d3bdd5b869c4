"""A small team's repository, and builders for what is said on its pull requests."""

import itertools
import json
from types import SimpleNamespace

from support import commit, git, nm_eval

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.parsers.answer import read_answer

NAME, TOKEN = "acme/shop", "dummy-token-for-tests"
AUTHOR, PERSON = {"login": "author", "type": "User"}, {"login": "reviewer", "type": "User"}
BOT = {"login": "Helper[bot]", "type": "Bot"}

_ids = itertools.count(1)


def numbered(**changed):
    return "".join(f"{changed.get(f'l{n}', f'line {n}')}\n" for n in range(1, 21))


def make_history(repo):
    """A pull request whose first commit is `first`. It was then rebased on `moved`, which changes
    line 15, and had line 5 fixed and its file renamed."""
    start = commit(repo, "Start", {"calc.py": numbered()})
    git(repo, "switch", "-qc", "old")
    first = commit(repo, "Add", {"calc.py": numbered(l5="bug", l10="odd")})
    git(repo, "switch", "-q", "main")
    moved = commit(repo, "Other work", {"calc.py": numbered(l15="theirs"), "other.py": "x\n"})
    git(repo, "switch", "-qc", "new")
    rebased = commit(repo, "Add", {"calc.py": numbered(l5="bug", l10="odd", l15="theirs")})
    fixed = "top\n" + numbered(l5="fixed", l10="odd", l15="theirs")
    last = commit(repo, "Fix", {"calc.py": None, "sums.py": fixed})
    git(repo, "switch", "-q", "main")
    git(repo, "merge", "-q", "--no-ff", "-m", "Merge", "new")
    merge = git(repo, "rev-parse", "HEAD")
    names = ("repo", "start", "first", "moved", "rebased", "last", "merge")
    return SimpleNamespace(
        **dict(zip(names, (repo, start, first, moved, rebased, last, merge), strict=True))
    )


def day(number):
    return f"2026-01-{number:02}T12:00:00Z"


def pull(history, number=1, **keys):
    return {
        "number": number,
        "title": "Add sums",
        "body": "Edited after the review: the bug in line 5 is fixed.",
        "user": AUTHOR,
        "updated_at": day(10 + number),
        "merged_at": day(9),
        "merge_commit_sha": history.merge,
        "base": {"ref": "main", "sha": history.start},
        "head": {"ref": "new", "sha": history.last},
        **keys,
    }


def comment(at, line=5, body="This drops the remainder.", user=PERSON, **keys):
    """A comment that later pushes have outdated."""
    return {
        "id": next(_ids),
        "user": user,
        "body": body,
        "path": "calc.py",
        "created_at": day(3),
        "commit_id": "f" * 40,
        "original_commit_id": at,
        "line": None,
        "original_line": line,
        "side": "RIGHT",
        **keys,
    }


def review(at, body="", user=BOT, **keys):
    fixed = {"id": next(_ids), "state": "COMMENTED", "submitted_at": day(3)}
    return {**fixed, "user": user, "body": body, "commit_id": at, **keys}


class Team:
    """Imports from `github` into a corpus of its own."""

    def __init__(self, github, history, folder):
        self.github, self.history, self.corpus = github, history, Corpus(folder / "corpus")
        self.repo = history.repo

    def add(self, *comments, number=1, keys=(), **more):
        self.github.add(NAME, pull(self.history, number, **dict(keys)), comments, **more)

    def run(self, *options):
        places = ("--repo", self.repo, "--corpus", self.corpus.root, "--api-url", self.github.url)
        return nm_eval("import", "github", NAME, *places, *options)

    def report(self, *options):
        done = self.run("--json", *options)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    def case(self, at):
        return next(c for c in read_cases(self.corpus) if c.manifest.head_sha == at)

    def proposals(self, at):
        return read_proposals(self.case(at).folder)

    def recorded(self, at):
        return {name: read_answer(one.answer) for name, one in self.case(at).recordings.items()}
