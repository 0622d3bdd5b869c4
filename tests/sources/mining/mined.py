"""Small histories, and what mining makes of them."""

import itertools
import json
import os
import subprocess

from support import nm_eval

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.sources.mining.messages import read_commits
from pytest_nm_eval.sources.mining.miner import Bug, Miner, Scope

RIGHT = """\
def pages(items, size):
    count = len(items)
    if size <= 0:
        raise ValueError("the size must be above zero")
    return (count + size - 1) // size
"""
WRONG = RIGHT.replace("(count + size - 1)", "count")

_clock = itertools.count(1_700_000_000, 60)


def commit(repo, message, files, *, branch="main", parents=None):
    """Commit `files` (None deletes one) in one process, leaving the worktree as it is."""

    def data(text):
        return b"data %d\n%s\n" % (len(text.encode()), text.encode())

    stream = f"commit refs/heads/{branch}\nmark :1\n".encode()
    stream += b"committer a <a@example.invalid> %d +0000\n" % next(_clock) + data(message)
    for number, parent in enumerate([f"refs/heads/{branch}^0"] if parents is None else parents):
        stream += f"{'merge' if number else 'from'} {parent}\n".encode()
    for name, text in files.items():
        path = b'"%s"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
        stream += b"D %s\n" % path if text is None else b"M 644 inline %s\n%s" % (path, data(text))
    command = ["git", "-c", "fastimport.unpackLimit=0", "-C", repo, "fast-import", "--quiet"]
    return subprocess.check_output(command, input=stream + b"get-mark :1\n").decode().strip()


def fixed_bugs(repo, count):
    """The commits that brought a bug each, to files of their own; newest first."""
    bugs = []
    for number in range(count):
        bugs.append(commit(repo, f"Count pages in way {number}", {f"p{number}.py": WRONG}))
        commit(repo, "Fix the lost last page", {f"p{number}.py": RIGHT})
    return bugs[::-1]


def merged_bug(repo):
    """A bug that came with a pull request: its commit and its merge, by unit."""
    bug = commit(repo, "Count pages", {"pages.py": WRONG}, branch="a", parents=["main^0"])
    title = "Merge pull request #1 from a/paging\n\nAdd paging"
    merge = commit(repo, title, {"pages.py": "\n" + WRONG}, parents=["main^0", bug])
    return {"commit": bug, "merge": merge}


def outcomes(repo, **choices):
    """What the rules make of each fix, newest first, with no corpus."""
    git = Git.discover(repo)
    miner, commits = Miner(git, Scope(git, **choices)), read_commits(git, "HEAD", "--")
    return [miner.bug_fixed_by(one) for one in commits if one.parents and one.is_fix]


def places(repo, **choices):
    bugs = [bug for bug in outcomes(repo, **choices) if isinstance(bug, Bug)]
    return [(bug.commit, bug.proposal.file, bug.proposal.line) for bug in bugs]


def mine(repo, *args):
    """What the command prints as JSON."""
    done = nm_eval("mine", "--repo", repo, "--json", *args)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def mined_places(repo, *args):
    return [(p["commit"], p["file"], p["line"]) for p in mine(repo, *args)["proposals"]]


def stored(folder):
    cases = sorted(folder.glob("corpus_fixtures/cases/*/"))
    return [proposal for case in cases for proposal in read_proposals(case)]


def pending():
    return json.loads(nm_eval("adjudicate", "--json").stdout)["pending"]
