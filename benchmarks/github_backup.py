"""Import a real repository's pull requests from a backup, served on the loopback interface.

    python benchmarks/github_backup.py BACKUP CLONE

BACKUP is a git repository of `pulls/N.json` files, as bitcoin-data/github-metadata-backup makes
them, and CLONE has the code with `refs/pull/*`. The cases are checked against what GitHub recorded.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from click.testing import CliRunner

from pytest_nm_eval.cli.main import main as nm_eval
from pytest_nm_eval.corpus.commits import Commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_cases

sys.path.append(str(Path(__file__).parents[1] / "tests/sources/forges"))
from github_server import GitHub

NAME = "backup/code"


def read_backup(backup: Git, last: int) -> dict[int, dict]:
    names = backup.text("ls-tree", "--name-only", "HEAD:pulls").split()
    numbers = sorted(n for name in names if (n := int(name.removesuffix(".json"))) <= last)
    return {n: json.loads(backup.run("cat-file", "blob", f"HEAD:pulls/{n}.json")) for n in numbers}


def serve(pulls: dict[int, dict]) -> GitHub:
    github = GitHub(page_size=30)
    for saved in pulls.values():
        events = saved["events"]
        reviews = [event for event in events if event["event"] == "reviewed"]
        talk = [event for event in events if event["event"] == "commented"]
        renames = [event for event in events if event["event"] == "renamed"]
        github.add(NAME, saved["pull"], saved["comments"], reviews, renames, talk)
    return github


def run(*args: object) -> str:
    done = CliRunner().invoke(nm_eval, list(map(str, args)), catch_exceptions=False)
    if done.exit_code:
        sys.exit(done.output)
    return done.stdout


def check(corpus: Corpus, clone: Git, pulls: dict[int, dict]) -> None:
    counts, checks = Counter[str](), dict[str, list[bool]]()
    for case in read_cases(corpus):
        saved, manifest = pulls[int(case.id.split("-")[2])], case.manifest
        pull, commits = saved["pull"], Commits(clone, manifest.base_sha, manifest.head_sha)
        counts["cases with an earlier title"] += manifest.intent != pull["title"].strip()
        if manifest.head_sha == pull["head"]["sha"] and pull["changed_files"]:
            is_same = manifest.changed_files == pull["changed_files"]
            checks.setdefault("last commits that change as many files as on GitHub", []).append(
                is_same
            )
        comments = {f"github-{comment['id']}": comment for comment in saved["comments"]}
        for proposal in read_proposals(case.folder):
            counts[f"proposals {proposal.evidence}"] += 1
            counts["proposals that need words"] += proposal.needs_words
            commented = comments[proposal.id]["diff_hunk"].split("\n")[-1]
            if not commented.startswith("-"):
                lines = ["", *(commits.git.file(commits.head, proposal.file) or "").split("\n")]
                is_same = lines[proposal.end_line or proposal.line or 0] == commented[1:]
                checks.setdefault("proposals at the line that GitHub quotes", []).append(is_same)
    for name, count in sorted(counts.items()):
        print(f"{count:,} {name}")
    for name, results in checks.items():
        print(f"{sum(results):,} of {len(results):,} {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("backup", type=Path)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--last", type=int, default=1000, help="the last pull request to take")
    parser.add_argument("--corpus", type=Path, help="a new folder in which to keep the cases")
    given = parser.parse_args()
    pulls = read_backup(Git.discover(given.backup), given.last)
    github = serve(pulls)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, GH_ENTERPRISE_TOKEN="dummy-token", no_proxy="127.0.0.1")
        root = given.corpus or Path(home, "corpus")
        run("init", "--linked", "--corpus", root)
        places = ("--repo", given.clone, "--corpus", root, "--api-url", github.url)
        for attempt in ("first", "second"):
            report = json.loads(run("import", "github", NAME, *places, "--json"))
            sizes = (f"{len(report[key]):,} {key}" for key in ("imported", "unchanged", "skipped"))
            print(f"{len(pulls):,} pull requests, {attempt} import: {', '.join(sizes)}")
        lacking = sum("--fetch can get" in row["reason"] for row in report["skipped"])
        print(f"{lacking:,} skipped for a commit that the clone lacks")
        check(Corpus(root), Git.discover(given.clone), pulls)


if __name__ == "__main__":
    main()
