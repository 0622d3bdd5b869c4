"""Builders for the small corpora, repositories and results that tests share."""

import json
import os
import re
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from click.testing import CliRunner

from pytest_nm_eval.cli.main import main

PROJECT = Path(__file__).resolve().parents[2]

BUG = {
    "id": "drops-remainder",
    "kind": "true-positive",
    "file": "calc.py",
    "line": 2,
    "severity": "error",
    "description": "share drops the remainder so the parts do not add up to the total",
}
FOUND = {key: BUG[key] for key in ("file", "line", "severity", "description")}


def nm_eval(*args, stdin=None):
    """Run the command in this process. The result has exit_code, stdout and stderr."""
    return CliRunner().invoke(main, [str(arg) for arg in args], stdin, catch_exceptions=False)


def git(folder, *args):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    # Otherwise each commit and fetch starts a second git, to see whether to tidy up.
    settings = ["-c", "init.defaultBranch=main", "-c", "maintenance.auto=false"]
    command = ["git", *identity, *settings, *map(str, args)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def _init(git_dir):
    """What `git init` makes, without a process or the sample hooks."""
    for name in ("hooks", "info", "objects/info", "objects/pack", "refs/heads", "refs/tags"):
        (git_dir / name).mkdir(parents=True)
    (git_dir / "HEAD").write_text("ref: refs/heads/main\n")
    (git_dir / "config").write_text("[core]\n\trepositoryformatversion = 0\n\tbare = false\n")


def commit(repo, message, files):
    """Commit `files` (None deletes one), making the repository if needed; return the commit."""
    if not (repo / ".git").exists():
        _init(repo / ".git")
    for name, text in files.items():
        if text is None:
            (repo / name).unlink()
        else:
            (repo / name).parent.mkdir(parents=True, exist_ok=True)
            (repo / name).write_text(text)
    git(repo, "add", "-A")
    summary = git(repo, "-c", "core.abbrev=no", "commit", "--allow-empty", "-m", message)
    return re.search(r"(\w+)\]", summary)[1]


def copy_folder(source, target):
    """Quicker than `shutil.copytree` for many small files. `target` may exist."""
    subprocess.run(["cp", "-RP", f"{source}/.", target], check=True)
    return target


def write_case(corpus, case_id, gold=(BUG,), *, recorded=None, file="calc.py", intent=None):
    """A written case that changes line 2 of `file`. With `gold=None` it is unlabeled."""
    folder = corpus / "cases" / case_id
    (folder / "base").mkdir(parents=True)
    (folder / "base" / file).write_text("def share(total, people):\n    return total / people\n")
    (folder / "change.patch").write_text(
        f"diff --git a/{file} b/{file}\n--- a/{file}\n+++ b/{file}\n@@ -1,2 +1,2 @@\n"
        " def share(total, people):\n-    return total / people\n+    return total // people\n"
    )
    manifest = {"version": 2, "id": case_id, **({"intent": intent} if intent else {})}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    if gold is not None:
        write_labels(folder, gold)
    if recorded is not None:
        (folder / "original").mkdir()
        round_ = {"findings_json": {"findings": list(recorded)}}
        (folder / "original/round.json").write_text(json.dumps(round_))
    return folder


def write_labels(folder, gold):
    (folder / "labels.json").write_text(json.dumps({"version": 2, "findings": list(gold)}))


def stop_serving(server):
    with suppress(OSError):  # on Linux this wakes the server, which otherwise waits to poll
        server.socket.shutdown(socket.SHUT_RDWR)
    server.shutdown()
    server.server_close()


def snapshot(folder):
    """Every file and folder under `folder`, to show that nothing changed."""
    return {p: p.read_bytes() if p.is_file() else None for p in sorted(folder.rglob("*"))}
