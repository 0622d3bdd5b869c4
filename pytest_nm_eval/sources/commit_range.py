"""Freezing a commit or a range of any git repository as a case."""

import re
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_nm_eval.corpus.commits import IDENTITY, Commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.pools import pin_commits
from pytest_nm_eval.corpus.proposals import Proposal, write_proposals
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.case import MANIFEST_VERSION, Manifest
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.sources.messages import commit_messages, storable

_ID_WORDS = 5


@dataclass(frozen=True)
class Change:
    """What is to be reviewed: `head` against its ancestor `base`."""

    commits: Commits
    # Stands for the repository, and so names the pool.
    repo: str
    # Says what the change is in a few words, and is the same whenever it is frozen again.
    name: str
    intent: str


def find_change(git: Git, revisions: str, scratch: Path) -> Change:
    """A commit against its first parent, or `BASE..HEAD` from where the two part.

    A first commit is given an empty parent, which lasts as long as the folder `scratch`.
    """
    start, dots, end = revisions.replace("...", "..").partition("..")
    head = _commit(git, (end if dots else start) or "HEAD")
    if dots:
        base = git.merge_base(_commit(git, start or "HEAD"), head)
        if base is None:
            raise NmEvalError(f"{revisions}: the two ends share no history in this repository")
    else:
        base = git.commit(f"{head}^")
    messages = commit_messages(git, head, base)
    name = f"{_slug(storable(messages[0], git))}-{head[:8]}"
    if base and base != git.commit(f"{head}^"):
        name += f"-from-{base[:8]}"
    return Change(
        Commits(git, base, head) if base else _from_nothing(git, head, scratch),
        repo=_repo_of(git, head),
        name=name,
        intent=storable("\n\n".join(messages), git),
    )


def manifest_of(change: Change, case_id: str, credit: str = "") -> Manifest:
    """The manifest of a case that holds the change, which must not be empty."""
    commits = change.commits
    changed = commits.git.changes(commits.base, commits.head)
    if not changed:
        raise NmEvalError(
            f"{commits.base[:8]}..{commits.head[:8]} changes nothing; "
            "name a commit, or a range as BASE..HEAD"
        )
    fields = {
        "version": MANIFEST_VERSION,
        "id": case_id,
        "captured_at": int(time.time()),
        "repo_fingerprint": change.repo,
        "base_sha": commits.base,
        "head_sha": commits.head,
        "reviewed_head_sha": commits.head,
        "intent": change.intent,
        "changed_files": len(changed),
        "changed_lines": sum(changed.values()),
        "credit": credit,
    }
    return Manifest.read(fields, "the new case")


def freeze(
    writer: CorpusWriter,
    change: Change,
    manifest: Manifest,
    gold: Sequence[Gold] = (),
    proposals: Sequence[Proposal] = (),
) -> None:
    """Make the case. Its commits are in the pool before its folder appears."""
    git, base, head = change.commits.git, change.commits.base, change.commits.head
    with writer.new_case(manifest, gold) as folder:
        write_json(folder / "original/changed-files.json", list(git.changes(base, head)))
        if proposals:
            write_proposals(folder, proposals)
        pin_commits(writer, change.repo, manifest.id, git, {"base": base, "head": head})


def _commit(git: Git, revision: str) -> str:
    if commit := git.commit(revision):
        return commit
    raise NmEvalError(f"the repository has no commit {revision!r}")


def _repo_of(git: Git, head: str) -> str:
    # Every clone has the same first commit, whatever its folder and its remotes.
    return fingerprint(git.text("rev-list", "--first-parent", "--max-parents=0", head, "--"))


def _slug(message: str) -> str:
    subject = unicodedata.normalize("NFKD", message.partition("\n")[0].lower())
    words = re.findall(r"[a-z0-9]+", subject.encode("ascii", "ignore").decode())
    return "-".join(words[:_ID_WORDS])[:40].rstrip("-") or "change"


def _from_nothing(git: Git, head: str, scratch: Path) -> Commits:
    if "\nparent " in git.text("cat-file", "commit", head).partition("\n\n")[0]:
        raise NmEvalError(
            f"this clone is too shallow to hold the parent of {head[:8]}; "
            "run `git fetch --unshallow`"
        )
    # The user's repository is only read.
    objects = git.git_dir / git.text("rev-parse", "--git-path", "objects")
    own = Git.create(scratch).using(GIT_ALTERNATE_OBJECT_DIRECTORIES=objects, **IDENTITY)
    base = own.text("commit-tree", "-m", "Start", own.text("mktree"))
    change = own.text("commit-tree", "-m", "Change", "-p", base, f"{head}^{{tree}}")
    return Commits(own, base, change)
