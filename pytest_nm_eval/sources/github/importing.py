"""Making a case of each commit of a pull request that was commented on."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.commits import Commits
from pytest_nm_eval.corpus.git import GitError
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_manifest
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.findings import scrubbed
from pytest_nm_eval.files import errors_naming, numbered_lines, parse_json_line
from pytest_nm_eval.model.case import ORIGINAL, Recording
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.sources.freezing import Change, freeze, storable
from pytest_nm_eval.sources.github.clone import Clone
from pytest_nm_eval.sources.github.comments import (
    findings_by_bot,
    folded_findings,
    is_bots_finding,
    is_persons_remark,
    proposal_of,
)
from pytest_nm_eval.sources.github.pulls import Comment, Discussion, Pull, Repository, SkippedError


class Outcome(Record):
    """What one pull request gave: the ids of cases, and the reasons for what was skipped."""

    number: int
    updated_at: str
    imported: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    proposals: int = 0
    bots: tuple[str, ...] = ()


class Journal:
    """The outcomes of an import that stopped early. A line that is lost costs only requests."""

    def __init__(self, corpus: Corpus, *source: str) -> None:
        self._corpus = corpus
        self._path = corpus.root / f".import-{fingerprint('1', *source)}.jsonl"
        self._earlier: dict[int, Outcome] = {}
        for _, line in numbered_lines(self._path) if self._path.exists() else ():
            with suppress(NmEvalError):
                outcome = Outcome.read(parse_json_line(line, self._path), self._path)
                self._earlier[outcome.number] = outcome

    def earlier(self, pull: Pull) -> Outcome | None:
        """The outcome, if nothing has happened to the pull request or to its cases since."""
        outcome = self._earlier.get(pull.number)
        if outcome is None or outcome.updated_at != str(pull.updated_at):
            return None
        cases = (*outcome.imported, *outcome.unchanged)
        if not all((self._corpus.cases / case).is_dir() for case in cases):
            return None
        return outcome.model_copy(update={"imported": (), "unchanged": cases, "proposals": 0})

    def add(self, outcome: Outcome) -> None:
        with errors_naming(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(f"\n{outcome.model_dump_json()}")

    def finish(self) -> None:
        with errors_naming(self._path):
            self._path.unlink(missing_ok=True)
        with suppress(OSError):
            self._corpus.root.rmdir()  # an import that brought nothing leaves nothing


_WHAT_A_LATER_COMMIT_CHANGES = {"evidence", "notes", "fix_commit", "fix_diff"}


@dataclass(frozen=True)
class Importer:
    """Brings pull requests of one repository into a corpus."""

    repository: Repository
    clone: Clone
    corpus: Corpus

    def outcomes(self, pulls: Iterable[Pull], limit: int | None) -> Iterator[Outcome]:
        """Import each in turn, until `limit` of them have given a case."""
        source = (self.repository.api.url, self.repository.name.lower(), self.clone.remote or "")
        journal, with_cases = Journal(self.corpus, *source), 0
        for pull in pulls:
            if (outcome := journal.earlier(pull)) is None:
                outcome = self._import(Discussion(self.repository, pull))
                journal.add(outcome)
            yield outcome
            with_cases += bool(outcome.imported or outcome.unchanged)
            if with_cases == limit:
                break
        journal.finish()

    def _import(self, discussion: Discussion) -> Outcome:
        pull = discussion.pull
        imported, unchanged, skipped, bots = (list[str]() for _ in range(4))
        proposals = 0
        try:
            commits = _commented_commits(discussion)
        except SkippedError as reason:
            commits, skipped = {}, [str(reason)]
        for commit, remarks in commits.items():
            try:
                made = self._make_case(discussion, commit, remarks)
            except SkippedError as reason:
                skipped.append(str(reason))
            except GitError as error:
                skipped.append(f"the clone lacks part of the history of {commit[:10]}: {error}")
            else:
                (imported if made.has_news else unchanged).append(made.case_id)
                proposals += made.proposals
                bots += made.bots
        return Outcome(
            number=pull.number,
            updated_at=str(pull.updated_at),
            imported=tuple(imported),
            unchanged=tuple(unchanged),
            skipped=tuple(skipped),
            proposals=proposals,
            bots=tuple(bots),
        )

    def _make_case(self, discussion: Discussion, commit: str, remarks: list[Comment]) -> "_Made":
        change = self._change(discussion, commit)
        by_bot = findings_by_bot(discussion, commit)
        most_findings = max(map(len, by_bot.values()), default=0)
        if len(remarks) > limits.GOLD_PER_CASE or most_findings > limits.FINDINGS_PER_REVIEW:
            raise SkippedError(f"{commit[:10]} has more comments than the limit of a case")
        later = self.clone.later(discussion.pull, change.commits) if remarks else None
        offered = list(filter(None, (proposal_of(one, self.clone, later) for one in remarks)))
        recordings = {
            name: _recording(findings)
            for name, findings in by_bot.items()
            if name != ORIGINAL and name.isascii() and name.replace("-", "").isalnum()
        }
        with writing(self.corpus) as writer:
            is_new = freeze(writer, change).is_new
            added, changed = _propose(self.corpus.cases / change.name, offered)
            recorded = [writer.write_recording(change.name, *one) for one in recordings.items()]
        return _Made(change.name, is_new or changed or any(recorded), added, list(recordings))

    def _change(self, discussion: Discussion, commit: str) -> Change:
        pull = discussion.pull
        if not commit:
            raise SkippedError("GitHub does not say which commit some comments were made on")
        name = f"{self.repository.name.lower().replace('/', '-')}-{pull.number}-{commit[:8]}"
        self.clone.need(commit)
        if (folder := self.corpus.cases / name).exists():
            # It stays as it was frozen, even if the pull request has been given another base.
            manifest = read_manifest(folder)
            return Change(Commits(self.clone.git, manifest.base_sha, commit), name, manifest.intent)
        commits = self.clone.commits_at(pull, commit)
        moments = [
            *(c.created_at for c in discussion.comments if c.original_commit_id == commit),
            *(r.submitted_at for r in discussion.reviews if r.commit_id == commit),
        ]
        title = discussion.title_at(min(filter(None, moments), default=None))
        change = Change(commits, name, storable(title, self.clone.git))
        if not change.lines:
            raise SkippedError(f"{commit[:10]} changes nothing")
        return change


@dataclass(frozen=True)
class _Made:
    case_id: str
    has_news: bool
    proposals: int
    bots: list[str]


def _commented_commits(discussion: Discussion) -> dict[str, list[Comment]]:
    """Each commit in which a person or a bot found something, with the people's comments."""
    commits: dict[str, list[Comment]] = defaultdict(list)
    for comment in discussion.comments:
        if is_persons_remark(comment, discussion):
            commits[comment.original_commit_id].append(comment)
        elif is_bots_finding(comment) and not discussion.pull.is_by(comment.user):
            commits.setdefault(comment.original_commit_id, [])
    for review in discussion.reviews:
        if review.user.is_bot and any(folded_findings(review.body)):
            commits.setdefault(review.commit_id, [])
    return commits


def _recording(findings: Sequence[Finding]) -> Recording:
    rows = [scrubbed(finding).model_dump(exclude_defaults=True) for finding in findings]
    return Recording(answer=json.dumps({"findings": rows}, ensure_ascii=False))


def _propose(folder: Path, offered: Sequence[Proposal]) -> tuple[int, bool]:
    """Add the new proposals and count them; also say whether anything changed.

    One that is there keeps its words and its answer, but may have been acted on since.
    """
    before = {proposal.id: proposal for proposal in read_proposals(folder)}
    after = dict(before)
    for proposal in offered:
        known = after.setdefault(proposal.id, proposal)
        if (known.evidence, proposal.evidence) == ("commented", "acted-on"):
            news = proposal.model_dump(include=_WHAT_A_LATER_COMMIT_CHANGES)
            after[proposal.id] = known.model_copy(update=news)
    if after != before:
        write_proposals(folder, list(after.values()))
    return len(after) - len(before), after != before
