"""Cases from AACR-Bench: pull requests whose review comments experts judged right or wrong."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pytest_nm_eval.corpus.commits import Commits
from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.layout import Corpus, repo_fingerprint
from pytest_nm_eval.corpus.prefixes import PathPrefixes
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import Line, plain_path
from pytest_nm_eval.model.gold import Gold, Kind
from pytest_nm_eval.model.record import Record, TypedRecord, Word, fingerprint
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.freezing import ReviewedChange, freeze

CREDIT = (
    "AACR-Bench by Alibaba (Zhang et al., arXiv:2601.19494), Apache-2.0. "
    "Its comments were written by people and by models, and verified by its experts."
)
NO_CLONE = "no --repo names its repository"

_PULL_REQUEST = re.compile(r"/([\w.-]+/[\w.-]+)/pull/(\d+)")
_Sha = Annotated[Word, Field(pattern=r"^[0-9a-f]{7,40}$")]


class _AacrComment(TypedRecord):
    note: Annotated[str, Field(pattern=r"\S")]
    path: str = ""
    side: Word = "right"
    from_line: Line = None
    to_line: Line = None


class _AacrRow(TypedRecord):
    githubprurl: Annotated[str, Field(pattern=_PULL_REQUEST.pattern)]
    source_commit: _Sha
    target_commit: _Sha
    comments: tuple[_AacrComment, ...] = ()


@dataclass
class PullRequest:
    """One pull request, with its comments from both files as gold."""

    repo: str
    number: int
    # The tip of the target branch, which is usually ahead of where the pull request forked.
    base: str
    head: str
    gold: dict[str, Gold] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.repo}#{self.number}"

    @property
    def case_id(self) -> str:
        return f"aacr-{self.repo.lower().replace('/', '-')}-{self.number}"


class SkippedPull(Record):
    pull_request: str
    reason: str


class AacrImport(CommandResult):
    """The result of `import aacr`, with the ids of the cases."""

    imported: list[str] = Field(default_factory=list)
    unchanged: list[str] = Field(default_factory=list)
    skipped: list[SkippedPull] = Field(default_factory=list)


def import_aacr(
    corpus: Corpus,
    positive: Path | None,
    negative: Path | None,
    repos: Sequence[str],
    watched: Callable[[list[PullRequest]], Iterable[PullRequest]] = iter,
    paths: Sequence[str] = (),
) -> AacrImport:
    """Make a case of each pull request whose clone is among `repos`, given as OWNER/NAME=PATH."""
    if not (positive or negative):
        raise NmEvalError("name the benchmark's files with --positive, --negative or both")
    refuse_no_mistakes_store(corpus)
    clones, pulls = _clones(repos), read_pull_requests(positive, negative)
    unused = sorted(clones.keys() - {pull.repo.lower() for pull in pulls})
    result = AacrImport(notes=tuple(f"the files hold no pull request of {r}" for r in unused))
    for pull in watched(pulls):
        git = clones.get(pull.repo.lower())
        try:
            change = _change(git, pull) if git else NO_CLONE
            if isinstance(change, ReviewedChange) and PathPrefixes(paths).touched_by(change.lines):
                with writing(corpus) as writer:
                    frozen = freeze(writer, change, list(pull.gold.values()))
                is_new = frozen.is_new or frozen.labels
                (result.imported if is_new else result.unchanged).append(change.name)
        except GitError as error:
            change = f"the repository lacks part of its history: {error}"
        if isinstance(change, str):
            result.skipped.append(SkippedPull(pull_request=pull.name, reason=change))
    return result


def _clones(repos: Sequence[str]) -> dict[str, Git]:
    clones = {}
    for given in repos:
        name, _, path = given.partition("=")
        if name.count("/") != 1 or not path:
            raise NmEvalError(f"--repo: {given!r} should be OWNER/NAME=PATH")
        clones[name.strip().lower()] = Git.discover(Path(path).expanduser())
    return clones


def read_pull_requests(positive: Path | None, negative: Path | None) -> list[PullRequest]:
    """The pull requests of the two files, joined."""
    pulls: dict[str, PullRequest] = {}
    files: dict[Kind, Path | None] = {"true-positive": positive, "false-positive": negative}
    for kind, path in files.items():
        if not isinstance(rows := read_json(path) if path else [], list):
            raise NmEvalError(f"{path}: should hold a list of pull requests")
        for count, row in enumerate(rows, 1):
            entry = _AacrRow.read(row, where := f"{path}, entry {count}")
            repo, number = _PULL_REQUEST.findall(entry.githubprurl)[0]
            read = PullRequest(repo, int(number), entry.source_commit, entry.target_commit)
            pull = pulls.setdefault(read.case_id, read)
            if pull.head != read.head:
                raise NmEvalError(f"{where}: target_commit: {pull.name} has another one earlier")
            for comment in entry.comments:
                label = _gold(comment, kind, repo)
                pull.gold[label.id] = label
    return list(pulls.values())


def _change(git: Git, pull: PullRequest) -> ReviewedChange | str:
    """What the pull request changes, or why the repository cannot supply it."""
    head, tip = git.commit(pull.head), git.commit(pull.base)
    if head is None:
        return f"the repository lacks {pull.head[:10]}; fetch pull/{pull.number}/head"
    if tip is None:
        return f"the repository lacks the base commit {pull.base[:10]}"
    if (base := git.merge_base(tip, head)) is None:
        return "its commits share no history here; run `git fetch --unshallow`"
    repo = repo_fingerprint(f"https://github.com/{pull.repo.lower()}")
    # The intent stays empty, as it was for the benchmark's published figures.
    change = ReviewedChange(Commits(git, base, head), pull.case_id, "", repo, CREDIT)
    return change if change.lines else f"{base[:8]}..{head[:8]} changes nothing"


def _gold(comment: _AacrComment, kind: Kind, repo: str) -> Gold:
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
        line=lines[0] if lines else None,
        end_line=lines[-1] if lines else None,
        description=re.sub(remote, "[url]", scrub(comment.note)),
    )
