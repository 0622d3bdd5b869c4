"""Cases from AACR-Bench: pull requests whose review comments experts judged right or wrong."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pytest_nm_eval.corpus.commits import Commits
from pytest_nm_eval.corpus.git import Git, GitError, PathPrefixes
from pytest_nm_eval.corpus.layout import Corpus, repo_fingerprint
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.files import read_json
from pytest_nm_eval.messages import NmEvalError, with_progress
from pytest_nm_eval.model.issue import Gold, Kind, Line, plain_path
from pytest_nm_eval.model.record import TypedRecord, Word, fingerprint
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.forges import PullImport
from pytest_nm_eval.sources.freezing import ReviewedChange, SkippedError, freeze

CREDIT = (
    "AACR-Bench by Alibaba (Zhang et al., arXiv:2601.19494), Apache-2.0. "
    "Its comments were written by people and by models, and verified by its experts."
)
NO_CLONE = "no --repo names its repository"

_PULL_REQUEST = r"/([\w.-]+/[\w.-]+)/pull/(\d+)"
_Sha = Annotated[Word, Field(pattern=r"^[0-9a-f]{7,40}$")]


class _AacrComment(TypedRecord):
    note: Annotated[str, Field(pattern=r"\S")]
    path: str = ""
    side: Word = "right"
    from_line: Line = None
    to_line: Line = None


class AacrPull(TypedRecord):
    url: Annotated[str, Field(alias="githubprurl", pattern=_PULL_REQUEST)]
    # The tip of the target branch, which is usually ahead of where the pull request forked.
    base: Annotated[_Sha, Field(alias="source_commit")]
    head: Annotated[_Sha, Field(alias="target_commit")]
    comments: tuple[_AacrComment, ...] = ()

    @property
    def name(self) -> str:
        """Such as OWNER/NAME#12."""
        return "#".join(re.findall(_PULL_REQUEST, self.url)[0])

    @property
    def repo(self) -> str:
        return self.name.partition("#")[0].lower()


def import_aacr(
    corpus: Corpus,
    positive: Path | None,
    negative: Path | None,
    repos: Sequence[str],
    paths: Sequence[str] = (),
) -> PullImport:
    """Make a case of each pull request whose clone is among `repos`, given as OWNER/NAME=PATH."""
    if not (positive or negative):
        raise NmEvalError("name the benchmark's files with --positive, --negative or both")
    clones, pulls = dict(map(_clone, repos)), read_pull_requests(positive, negative)
    unused = sorted(clones.keys() - {pull.repo for pull, _ in pulls})
    result = PullImport(notes=tuple(f"the files hold no pull request of {r}" for r in unused))
    prefixes = PathPrefixes.parse(paths)
    for pull, gold in with_progress("Importing", pulls):
        try:
            if prefixes.touched_by((change := _change(clones.get(pull.repo), pull)).lines):
                with writing(corpus) as writer:
                    is_new = freeze(writer, change, list(gold.values()))
                (result.imported if is_new else result.unchanged).append(change.name)
        except (SkippedError, GitError) as reason:
            result.skipped.append({"pull_request": pull.name, "reason": str(reason)})
    return result


def _clone(given: str) -> tuple[str, Git]:
    name, _, path = given.partition("=")
    if name.count("/") != 1 or not path:
        raise NmEvalError(f"--repo: {given!r} should be OWNER/NAME=PATH")
    return name.strip().lower(), Git.discover(Path(path).expanduser())


def read_pull_requests(
    positive: Path | None, negative: Path | None
) -> list[tuple[AacrPull, dict[str, Gold]]]:
    """Each pull request, with its comments from both files as labels by their ids."""
    pulls: dict[str, tuple[AacrPull, dict[str, Gold]]] = {}
    files: dict[Kind, Path | None] = {"true-positive": positive, "false-positive": negative}
    for kind, path in files.items():
        if not isinstance(rows := read_json(path) if path else [], list):
            raise NmEvalError(f"{path}: should hold a list of pull requests")
        for count, row in enumerate(rows, 1):
            entry = AacrPull.read(row, where := f"{path}, entry {count}")
            pull, gold = pulls.setdefault(entry.name.lower(), (entry, {}))
            if pull.head != entry.head:
                raise NmEvalError(f"{where}: target_commit: {pull.name} has another one earlier")
            labels = (_label(comment, kind, pull.repo) for comment in entry.comments)
            gold.update({label.id: label for label in labels})
    return list(pulls.values())


def _change(git: Git | None, pull: AacrPull) -> ReviewedChange:
    if git is None:
        raise SkippedError(NO_CLONE)
    number = pull.name.partition("#")[2]
    if (head := git.commit(pull.head)) is None:
        raise SkippedError(f"the repository lacks {pull.head[:10]}; fetch pull/{number}/head")
    if (base := git.merge_base(pull.base, head)) is None:
        way_out = "run `git fetch`, with --unshallow if it is shallow"
        raise SkippedError(f"the repository lacks the history of {pull.base[:10]}; {way_out}")
    name = f"aacr-{pull.repo.replace('/', '-')}-{number}"
    repo = repo_fingerprint(f"https://github.com/{pull.repo}")
    # The intent stays empty, as it was for the benchmark's published figures.
    if not (change := ReviewedChange(Commits(git, base, head), name, "", repo, CREDIT)).lines:
        raise SkippedError(f"{base[:8]}..{head[:8]} changes nothing")
    return change


def _label(comment: _AacrComment, kind: Kind, repo: str) -> Gold:
    lines = sorted(filter(None, (comment.from_line, comment.to_line)))
    identity = fingerprint(kind, comment.path, comment.side, str(lines), comment.note)
    if comment.side == "left":
        lines = []  # these are lines of the old file, and gold names those of the new one
    remote = rf"(?i)\bhttps?://[^\s/]*github\.com/{re.escape(repo)}\b[\w/#.-]*"
    return Gold(
        id=f"aacr-{identity[:10]}",
        kind=kind,
        source="aacr",
        file=plain_path(comment.path),
        line=min(lines, default=None),
        end_line=max(lines, default=None),
        description=re.sub(remote, "[url]", scrub(comment.note)),
    )
