"""Histories made in one git process, and what their worktrees hold."""

import os
import shutil
import subprocess
from contextlib import closing

from support import git

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.execution.worktree import Worktrees
from pytest_nm_eval.sources.freezing import find_change, freeze


def make_history(path, commits):
    """A bare repository of (branch, parents' numbers, time, files); return the commits' ids."""
    stream = ""
    for number, (branch, parents, time, files) in enumerate(commits, 1):
        stream += f"commit refs/heads/{branch}\nmark :{number}\n"
        stream += f"committer a <a@example.invalid> {1_700_000_000 + time} +0000\ndata 0\n"
        stream += "".join(f"{'merge' if n else 'from'} :{p + 1}\n" for n, p in enumerate(parents))
        for name, text in files.items():
            stream += f"M 644 inline {name}\ndata {len(text)}\n{text}\n"
        stream += f"get-mark :{number}\n"
    Git.create(path)
    command = ["git", "-c", "fastimport.unpackLimit=0", "--git-dir", path, "fast-import", "--quiet"]
    return subprocess.check_output(command, input=stream, text=True).split()


def straight_history(path, length, first=None):
    commits = [("main", [n - 1], n, {"calc.py": f"a = {n}\n"}) for n in range(1, length)]
    return make_history(path, [("main", [], 0, first or {"calc.py": "a = 0\n"}), *commits])


def random_history(path, chance, length):
    """Side branches, merges both ways, clocks that run back, and contents that return."""
    commits, tips = [("main", [], 0, {"file": "start"})], {"main": 0}
    for number in range(1, length):
        branch = chance.choice(["main", "main", "one", "two", "three"])
        parents = [tips.get(branch, chance.randrange(number))]
        if chance.random() < 0.3 and (other := chance.choice(list(tips.values()))) != parents[0]:
            parents.append(other)
        files = {f"folder/{chance.randrange(4)}": str(chance.randrange(5)), "file": f"n{number}"}
        commits.append((branch, parents, 100 * number + chance.randrange(-400, 400), files))
        tips[branch] = number
    return make_history(path, commits)


def freeze_all(root, repo, commits, *, linked):
    """A corpus with a case of each commit; return its cases in that order."""
    corpus, source = Corpus(root, (repo,)), Git.discover(repo)
    with writing(corpus) as writer:
        writer.set_kind(linked=linked)
        changes = [find_change(source, commit, writer.scratch()) for commit in commits]
        for change in changes:
            freeze(writer, change)
    return [read_case(corpus, corpus.cases / change.name) for change in changes]


def objects_in(repo):
    return set(git(repo, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())


def reached(repo, commit):
    return set(git(repo, "rev-list", "--objects", "--no-object-names", commit).split())


def holdings(corpus, scratch):
    """The objects in the worktree of each case, by its reviewed commit."""
    held = {}
    with closing(Worktrees(scratch / "tree-")) as worktrees:
        for case in read_cases(corpus):
            with worktrees.checkout(case) as worktree:
                held[worktree.head] = objects_in(worktree.path)
                assert held[worktree.head] == reached(worktree.path, "HEAD")
    return held


def as_if_killed(monkeypatch, folder, command):
    """Copies of `folder` as a kill would leave it, before each step of `command` that shows."""
    copies = []

    def copying(step):
        def copy_first(*paths, **options):
            places = [os.path.abspath(path) for path in paths]  # noqa: PTH100
            shows = any(p.startswith(f"{folder}/") and ".staging" not in p for p in places)
            if shows and os.path.lexists(paths[0]):
                copies.append(shutil.copytree(folder, f"{folder}-killed-{len(copies)}"))
            return step(*paths, **options)

        return copy_first

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        command()
    return [type(folder)(copy) for copy in copies]
