"""Making a case of each commit of a pull request that was commented on."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.commits import Commits
from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_manifest
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.execution.storing import scrubbed
from pytest_nm_eval.files import errors_naming, numbered_lines
from pytest_nm_eval.model.case import ORIGINAL, Recording
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.sources.forges import Discussion, Forge, Pull, ReviewThread, SkippedError
from pytest_nm_eval.sources.forges.clone import Clone
from pytest_nm_eval.sources.forges.comments import (
    findings_by_bot,
    folded_findings,
    is_person_remark,
    proposal_of,
)
from pytest_nm_eval.sources.freezing import ReviewedChange, freeze, storable

_UPDATED_WHEN_ACTED_ON = {"evidence", "notes", "fix_commit", "fix_diff"}


class PullOutcome(BaseModel):
    """What one pull request gave: the ids of cases, and the reasons for what was skipped."""

    number: int
    updated_at: str
    imported: list[str] = []
    unchanged: list[str] = []
    skipped: list[str] = []
    proposals: int = 0
    bots: list[str] = []


class ForgeImport(CommandResult):
    """The result of importing pull requests."""

    imported: list[str]
    unchanged: list[str]
    skipped: list[dict[str, str]]
    pull_requests: int
    proposals: int
    # How many of the cases each bot reviewed, most first.
    bots: dict[str, int]


class Journal:
    """Lets an interrupted import resume. If a line is lost, that pull request is read again."""

    def __init__(self, corpus: Corpus, *source: str) -> None:
        self._corpus = corpus
        self._path = corpus.root / f".import-{fingerprint('1', *source)}.jsonl"
        self._earlier: dict[int, PullOutcome] = {}
        for _, line in numbered_lines(self._path) if self._path.exists() else ():
            with suppress(ValidationError):
                outcome = PullOutcome.model_validate_json(line)
                self._earlier[outcome.number] = outcome

    def earlier(self, pull: Pull) -> PullOutcome | None:
        """The outcome, if nothing has happened to the pull request or to its cases since."""
        outcome = self._earlier.get(pull.number)
        if outcome is None or outcome.updated_at != str(pull.updated_at):
            return None
        cases = outcome.imported + outcome.unchanged
        if not all((self._corpus.cases / case).is_dir() for case in cases):
            return None
        return outcome.model_copy(update={"imported": [], "unchanged": cases, "proposals": 0})

    def add(self, outcome: PullOutcome) -> None:
        with errors_naming(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(f"\n{outcome.model_dump_json()}")

    def finish(self) -> None:
        with errors_naming(self._path):
            self._path.unlink(missing_ok=True)
        with suppress(OSError):
            self._corpus.root.rmdir()  # an import that brought nothing leaves nothing


class Importer:
    """Brings a repository's pull requests into a corpus."""

    def __init__(self, forge: Forge, git: Git, corpus: Corpus, *, fetch: bool) -> None:
        self._forge, self._corpus, self._clone = forge, corpus, Clone(git, forge.name, fetch=fetch)
        # The pull requests read so far, by number, also after an error.
        self.done: dict[int, PullOutcome] = {}

    def run(self, pulls: Iterable[Pull], limit: int | None) -> ForgeImport:
        """Import each in turn, until `limit` of them have given a case."""
        name, with_cases = self._forge.name, 0
        journal = Journal(self._corpus, self._forge.url, name.lower(), self._clone.remote or "")
        # Activity during the import shifts the host's pages, so a pull request can come twice.
        for pull in (pull for pull in pulls if pull.number not in self.done):
            if (outcome := journal.earlier(pull)) is None:
                journal.add(outcome := self._import(pull))
            self.done[pull.number] = outcome
            with_cases += bool(outcome.imported or outcome.unchanged)
            if with_cases == limit:
                break
        journal.finish()
        done = self.done.values()
        return ForgeImport(
            imported=[case for pull in done for case in pull.imported],
            unchanged=[case for pull in done for case in pull.unchanged],
            skipped=[
                {"pull_request": f"{name}#{pull.number}", "reason": reason}
                for pull in done
                for reason in pull.skipped
            ],
            pull_requests=len(done),
            proposals=sum(pull.proposals for pull in done),
            bots=dict(Counter(bot for pull in done for bot in pull.bots).most_common()),
        )

    def _import(self, pull: Pull) -> PullOutcome:
        outcome = PullOutcome(number=pull.number, updated_at=str(pull.updated_at))
        try:
            discussion = self._forge.discussion(pull)
        except SkippedError as reason:
            return outcome.model_copy(update={"skipped": [str(reason)]})
        for commit, remarks in _commented_commits(discussion).items():
            try:
                change = self._change(pull, commit, discussion.old_title_at(commit) or pull.title)
                checks = self._forge.passed_checks(commit)
                later = self._clone.later(pull, change.commits) if remarks else None
                offered = filter(None, (proposal_of(one, self._clone, later) for one in remarks))
                by_bot = findings_by_bot(discussion, commit, checks, self._clone)
                self._write(change, list(offered), by_bot, outcome)
            except SkippedError as reason:
                outcome.skipped.append(str(reason))
            except GitError as error:
                outcome.skipped.append(f"the clone lacks history of {commit[:10]}: {error}")
        return outcome

    def _change(self, pull: Pull, commit: str, title: str) -> ReviewedChange:
        if not commit:
            raise SkippedError("some comments do not say which commit they were made on")
        name = f"{self._forge.name.lower().replace('/', '-')}-{pull.number}-{commit[:8]}"
        self._clone.need(commit)
        git = self._clone.git
        if (folder := self._corpus.cases / name).exists():
            # It stays as it was frozen, even if the pull request has been given another base.
            manifest = read_manifest(folder)
            return ReviewedChange(Commits(git, manifest.base_sha, commit), name, manifest.intent)
        change = ReviewedChange(self._clone.commits_at(pull, commit), name, storable(title, git))
        if not change.lines:
            raise SkippedError(f"{commit[:10]} changes nothing")
        return change

    def _write(
        self,
        change: ReviewedChange,
        offered: list[Proposal],
        by_bot: dict[str, list[Finding]],
        outcome: PullOutcome,
    ) -> None:
        most_findings = max(map(len, by_bot.values()), default=0)
        if len(offered) > limits.GOLD_PER_CASE or most_findings > limits.FINDINGS_PER_REVIEW:
            commit = change.commits.head
            raise SkippedError(f"{commit[:10]} has more comments than the limit of a case")
        recordings = {
            name: _recording(findings)
            for name, findings in by_bot.items()
            if name != ORIGINAL and name.isascii() and name.replace("-", "").isalnum()
        }
        with writing(self._corpus) as writer:
            is_new = freeze(writer, change).is_new
            added, changed = _propose(self._corpus.cases / change.name, offered)
            recorded = [writer.write_recording(change.name, *one) for one in recordings.items()]
        has_news = is_new or changed or any(recorded)
        (outcome.imported if has_news else outcome.unchanged).append(change.name)
        outcome.proposals += added
        outcome.bots += recordings


def _commented_commits(discussion: Discussion) -> dict[str, list[ReviewThread]]:
    """Each commit in which a person or a bot found something, with the people's threads."""
    commits: dict[str, list[ReviewThread]] = {}
    for thread in discussion.threads:
        if is_person_remark(thread, discussion):
            commits.setdefault(thread.commit, []).append(thread)
        elif thread.is_bot:
            commits.setdefault(thread.commit, [])
    for summary in discussion.summaries:
        if summary.is_bot and any(folded_findings(summary.body)):
            commits.setdefault(summary.commit, [])
    return commits


def _recording(findings: Sequence[Finding]) -> Recording:
    rows = [scrubbed(finding).model_dump(exclude_defaults=True) for finding in findings]
    return Recording(answer=json.dumps({"findings": rows}, ensure_ascii=False))


def _propose(folder: Path, offered: Sequence[Proposal]) -> tuple[int, bool]:
    """Add the new proposals and count them; also say whether anything changed.

    An existing proposal keeps its description and its answer, but may have been acted on since.
    """
    before = {proposal.id: proposal for proposal in read_proposals(folder)}
    after = dict(before)
    for proposal in offered:
        known = after.setdefault(proposal.id, proposal)
        if (known.evidence, proposal.evidence) == ("commented", "acted-on"):
            news = proposal.model_dump(include=_UPDATED_WHEN_ACTED_ON)
            after[proposal.id] = known.model_copy(update=news)
    if after != before:
        write_proposals(folder, list(after.values()))
    return len(after) - len(before), after != before
