"""Reading and editing the packed no-mistakes home, and what the reference made of it."""

import json
import os
import sqlite3
from contextlib import closing

from support import git, nm_eval


def _changed(path):
    return os.lstat(path).st_ctime_ns


def changes_in(folder):
    """When each file and folder last changed, which is quicker to compare than their bytes."""
    if not os.path.lexists(folder):
        return {}
    times = {folder: _changed(folder)}
    with os.scandir(folder) as entries:
        for entry in entries:
            times |= changes_in(entry.path) if entry.is_dir() else {entry.path: _changed(entry)}
    return times


def refs_to_keep(pool):
    """The refs in a pool of no-mistakes, less later commits of runs that were never pushed."""

    def is_kept(row):
        case_id, name = row.split("/")[-2:]
        folder = pool.parents[1] / "cases" / case_id
        manifest = json.loads((folder / "manifest.json").read_text())
        steps = json.loads((folder / "original/steps.json").read_text())
        was_pushed = ("push", "completed") in [(step["name"], step["status"]) for step in steps]
        is_reviewed = manifest["head_sha"] == manifest["reviewed_head_sha"]
        return name != "source-head" or was_pushed or is_reviewed

    return "\n".join(filter(is_kept, git(pool, "for-each-ref").splitlines()))


class Reference:
    """`home-expected.json`, with runs and cases by their names, such as `user-fix#1`."""

    def __init__(self, shared):
        self.data = json.loads((shared / "no-mistakes/home-expected.json").read_text())
        self.runs = {run["name"]: run for run in self.data["runs"]}
        self.cases = {case["name"]: case for run in self.data["runs"] for case in run["cases"]}
        self.scenarios = self.data["scenarios"]

    def run_id(self, name):
        return self.runs[name]["run_id"]

    def case_id(self, name):
        return self.cases[name]["id"]


def right_gold(case, key="gold"):
    """The reference's gold, less its one false positive that a later round fixed."""
    return case[key][:1] if case["name"] == "auto-then-user-fix#1" else case[key]


class Workspace:
    """A home with a corpus and a store beside it. No command may change a byte of the home."""

    def __init__(self, home):
        self.home = home
        self.corpus = home.parent / "corpus"
        self.store = home.parent / "store"

    def __call__(self, *args, status=0):
        places = ["--corpus", self.corpus]
        if args[0] in ("capture", "relabel", "miss", "import", "prune"):
            places += ["--nm-home", self.home]
        if args[0] not in ("relabel", "miss", "check"):
            places += ["--store", self.store]
        before = changes_in(self.home)
        result = nm_eval(*args, *places)
        assert result.exit_code == status, result.output
        assert changes_in(self.home) == before
        return result

    def json(self, *args, status=0):
        printed = json.loads(self(*args, "--json", status=status).stdout)
        assert printed.pop("schema") == 1
        if printed["notes"] == []:
            del printed["notes"]
        return printed

    def sql(self, statement, *values, database="state.sqlite"):
        with closing(sqlite3.connect(self.home / database)) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def case_ids(self):
        return sorted(path.name for path in self.corpus.glob("cases/*") if path.is_dir())

    def folder(self, case_id):
        return self.corpus / "cases" / case_id

    def read(self, case_id, name):
        return json.loads((self.folder(case_id) / name).read_text())

    def gold(self, case_id):
        return self.read(case_id, "labels.json")["findings"]

    def stored_bytes(self):
        """All that the corpus's cases and the store hold, to search for what must not be there."""
        files = [*self.corpus.rglob("*"), *self.store.rglob("*")]
        return b"\n".join(path.read_bytes() for path in files if path.is_file())
