"""Making a case of two commits in any git repository. `add`, `mine` and the imports use it."""

import re
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_nm_eval.corpus.commits import IDENTITY, Commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import pushed_tips
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import CHANGED_FILES, read_manifest
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.files import write_json
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import MANIFEST_VERSION, Case, Manifest, Strata
from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.scrub import scrub

_MOST_MESSAGES = 20
_ID_WORDS = 5
# Trailers such as `Signed-off-by: ...` say nothing about the change.
_TRAILER = re.compile(r"^(?:[A-Za-z]+(?:-[A-Za-z]+)+|Cc|Link|Fixes|Closes|Refs): .*\n?", re.M)
_REST = r"""[^\s'"`<>()\[\]]*(?<![.,;:!?])"""
_URL = re.compile(rf"\b[a-z][a-z0-9+.-]{{1,20}}://{_REST}|\b[\w.-]{{1,64}}@[\w.-]+:[\w~/]{_REST}")
# Only paths under these folders are masked, so that a route such as /api/users stays.
_DISK_ROOTS = ("home", "Users", "root", "tmp", "var", "opt", "mnt", "srv", "usr", "etc", "private")


class SkippedError(NmEvalError):
    """A change that cannot become a case. An import goes on with the rest."""


def _commit_messages(git: Git, head: str, base: str | None) -> list[str]:
    """The messages of a change, oldest first, without their trailers. There is at least one.

    Of the commits that no remote has, only the head counts: a corpus holds nothing of the others.
    """
    commits = git.rev_list([head], [base] if base else [], "--no-merges", "--reverse")
    if commits != [head]:
        unpushed = set(git.rev_list([head], {base or head, *pushed_tips(git.origins)})) - {head}
        commits = [commit for commit in commits if commit not in unpushed]
    layout = ("--no-walk=unsorted", "--no-commit-header", "--encoding=UTF-8", "--format=%B%x00")
    listing = git.text("rev-list", *layout, *(commits[:_MOST_MESSAGES] or [head]), "--")
    return [without_trailers(text) for text in listing.split("\0")[:-1]]


def without_trailers(message: str) -> str:
    subject, _, body = message.strip().partition("\n")
    return f"{subject}\n{_TRAILER.sub('', body)}".strip()


def storable(text: str, git: Git) -> str:
    """The text without credentials, URLs or paths of anyone's machine."""
    roots = {*_DISK_ROOTS, *git.git_dir.parts[1:2], *Path.home().parts[1:2]}
    on_disk = rf"(?<![\w./-])(?:/(?:{'|'.join(map(re.escape, roots))})/|[A-Z]:\\){_REST}"
    text = _URL.sub("[url]", scrub(text))
    # Keep the last part of each path, since the file's name often carries the meaning.
    return re.sub(on_disk, lambda path: ".../" + re.split(r"[/\\]", path[0])[-1], text)


@dataclass(frozen=True)
class ReviewedChange:
    """What is to be reviewed: `head` against its ancestor `base`."""

    commits: Commits
    # The id of its case.
    name: str
    intent: str
    # Identifies the repository. If empty, the repository's first commit is used.
    repo: str = ""
    credit: str = ""
    planted_from: str = ""

    @cached_property
    def lines(self) -> dict[str, int]:
        """Each changed path with its added and deleted lines."""
        return self.commits.git.changes(self.commits.base, self.commits.head)

    def manifest(self) -> Manifest:
        """The manifest of its case. Raises if the change is empty or its name is no id."""
        commits = self.commits
        if not self.lines:
            raise NmEvalError(
                f"{commits.base[:8]}..{commits.head[:8]} changes nothing; "
                "name a commit, or a range as BASE..HEAD"
            )
        fields = {
            "version": MANIFEST_VERSION,
            "id": self.name,
            "captured_at": int(time.time()),
            "base_sha": commits.base,
            "head_sha": commits.head,
            "reviewed_head_sha": commits.head,
            "intent": self.intent,
            "changed_files": len(self.lines),
            "changed_lines": sum(self.lines.values()),
            "credit": self.credit,
            "planted_from": self.planted_from,
        }
        return Manifest.read(fields, "the new case")

    def as_case(self) -> Case:
        """A case that is in no corpus, so that a model can be asked in its worktree."""
        commits = self.commits
        return Case(
            folder=commits.git.git_dir / self.name,
            manifest=self.manifest(),
            gold=(),
            pool=commits.git.git_dir,
            changed_paths=tuple(self.lines),
            strata=Strata(**dict.fromkeys(Strata.model_fields, "")),
            code_fingerprint=fingerprint(commits.base, commits.head),
        )


def find_change(
    git: Git, revisions: str, scratch: Path, corpus: Corpus | None = None
) -> ReviewedChange:
    """A commit against its first parent, or `BASE..HEAD` from where the two part.

    A first commit is given an empty parent, which lasts as long as the folder `scratch`.
    If `corpus` has a case of the change, the change is named after that case.
    """
    start, dots, end = revisions.replace("...", "..").partition("..")
    head = _commit(git, (end if dots else start) or "HEAD")
    base = parent = git.commit(f"{head}^")
    if dots and (base := git.merge_base(_commit(git, start or "HEAD"), head)) is None:
        raise NmEvalError(f"{revisions}: the two ends share no history in this repository")
    intent = storable("\n\n".join(_commit_messages(git, head, base)), git)
    ending = f"-{head[:8]}-from-{base[:8]}" if base and base != parent else f"-{head[:8]}"
    # Find an existing case by its id's ending, since the id's start can change after a push.
    known = sorted(corpus.cases.glob(f"*{ending}")) if corpus else []
    names = (path.name for path in known if read_manifest(path).base_sha == base)
    name = next(names, _slug(intent) + ending)
    if base:
        return ReviewedChange(Commits(git, base, head), name, intent)
    return ReviewedChange(_with_empty_parent(git, head, scratch), name, intent, fingerprint(head))


def freeze(
    writer: CorpusWriter,
    change: ReviewedChange,
    gold: Sequence[Gold] = (),
    proposals: Sequence[Proposal] = (),
) -> bool:
    """Make the change's case, or add the labels and proposals it lacks. Say if any was new."""
    commits, folder, manifest = change.commits, writer.corpus.cases / change.name, change.manifest()
    if writer.has_case(change.name):
        old = read_manifest(folder)
        if (old.base_sha, old.reviewed_head_sha) != (commits.base, commits.head):
            raise NmEvalError(f"{folder} holds another change; choose another --id")
        return writer.add_labels(old.id, gold) + _propose(folder, proposals) > 0
    repo = change.repo or fingerprint(commits.git.first_parents(commits.head)[-1])
    manifest = manifest.model_copy(update={"repo_fingerprint": repo})
    with writer.new_case(manifest, gold, commits.git) as draft:
        write_json(draft / CHANGED_FILES, list(change.lines))
        _propose(draft, proposals)
    return True


def _propose(folder: Path, offered: Sequence[Proposal]) -> int:
    known, new = read_proposals(folder), list[Proposal]()
    for proposal in offered:
        if not any(map(proposal.repeats, (*known, *new))):
            new.append(proposal)
    if new:
        write_proposals(folder, [*known, *new])
    return len(new)


def _commit(git: Git, revision: str) -> str:
    if commit := git.commit(revision):
        return commit
    raise NmEvalError(f"the repository has no commit {revision!r}")


def _slug(message: str) -> str:
    subject = unicodedata.normalize("NFKD", message.partition("\n")[0].lower())
    words = re.findall(r"[a-z0-9]+", subject.encode("ascii", "ignore").decode())
    return "-".join(words[:_ID_WORDS])[:40].rstrip("-") or "change"


def _with_empty_parent(git: Git, head: str, scratch: Path) -> Commits:
    if git.parents(head):
        raise NmEvalError(
            f"this clone is too shallow to hold the parent of {head[:8]}; "
            "run `git fetch --unshallow`"
        )
    # Make the empty parent in a scratch repository, so that the user's is never written to.
    own = Git.borrowing(scratch, [git]).using(**IDENTITY)
    base = own.text("commit-tree", "-m", "Start", own.text("mktree"))
    change = own.text("commit-tree", "-m", "Change", "-p", base, f"{head}^{{tree}}")
    return Commits(own, base, change)
