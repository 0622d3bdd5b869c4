"""Making a case of each commit of a pull request that was commented on."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.commits import Commits
from pytest_nm_eval.corpus.git import Git, GitError, PathPrefixes
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_manifest, read_recordings
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.execution.storing import scrubbed
from pytest_nm_eval.files import errors_naming, numbered_lines
from pytest_nm_eval.messages import counted, one_line, with_progress
from pytest_nm_eval.model.case import ORIGINAL, Recording
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.forges import Discussion, ForgeImport, Pull, ReviewThread
from pytest_nm_eval.sources.forges.api import Forge, NotFoundError
from pytest_nm_eval.sources.forges.bots import BotReviews, ByBot, calls_a_bot
from pytest_nm_eval.sources.forges.clone import Clone
from pytest_nm_eval.sources.forges.markup import WORD, person_text
from pytest_nm_eval.sources.freezing import ReviewedChange, SkippedError, freeze, storable

# "Same here" and "nit: typo" do not say what goes wrong.
_FEWEST_WORDS = 3
_FENCED = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_RECORDING_NAME = r"[a-z0-9][a-z0-9_.-]{0,99}"


class PullOutcome(BaseModel):
    """What one pull request gave: the ids of cases, and the reasons for what was skipped."""

    number: int
    updated_at: str
    imported: list[str] = []
    unchanged: list[str] = []
    skipped: list[str] = []
    proposals: int = 0
    bots: list[str] = []
    unread_bots: list[str] = []


@dataclass
class Importer:
    """Brings a repository's pull requests into a corpus. The defaults are those of the command."""

    forge: Forge
    git: Git
    corpus: Corpus
    numbers: Sequence[int] = ()
    since: datetime | None = None
    limit: int | None = None
    fetch: bool = False
    paths: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._paths = PathPrefixes.parse(self.paths)
        self._clone = Clone(self.git, self.forge.name, fetch=self.fetch)
        # The pull requests read so far, by number, also after an error.
        self.done: dict[int, PullOutcome] = {}
        # Each outcome is added to this file, so that an interrupted import can resume.
        source = self.forge.url, self.forge.name.lower(), self._clone.remote or "", *self._paths
        self._journal = self.corpus.root / f".import-{fingerprint('1', *source)}.jsonl"

    def run(self) -> ForgeImport:
        """Import each in turn, until `limit` of them have given a case."""
        earlier, with_cases = {(one.number, one.updated_at): one for one in self._journaled()}, 0
        pulls = self.forge.pulls(self.numbers, self.since)
        # With a limit, the later pages may never be needed.
        for pull in with_progress("Importing", pulls if self.limit else list(pulls)):
            if pull.number in self.done:
                continue  # activity during the import shifted the host's pages
            if (outcome := earlier.get((pull.number, str(pull.updated_at)))) is None:
                outcome = self._import(pull)
                with errors_naming(self._journal):
                    self.corpus.root.mkdir(parents=True, exist_ok=True)
                    with self._journal.open("a", encoding="utf-8") as file:
                        file.write(f"\n{outcome.model_dump_json()}")
            self.done[pull.number] = outcome
            with_cases += bool(outcome.imported or outcome.unchanged)
            if with_cases == self.limit:
                break
        with suppress(OSError):
            self._journal.unlink()
            self.corpus.root.rmdir()  # an import that brought nothing leaves nothing
        return self._result()

    def _journaled(self) -> Iterator[PullOutcome]:
        """The outcomes of an interrupted import, but for damaged lines and deleted cases."""
        for _, line in numbered_lines(self._journal) if self._journal.exists() else ():
            with suppress(ValidationError):
                outcome = PullOutcome.model_validate_json(line)
                outcome.unchanged += outcome.imported
                if all((self.corpus.cases / case).is_dir() for case in outcome.unchanged):
                    yield outcome.model_copy(update={"imported": [], "proposals": 0})

    def _result(self) -> ForgeImport:
        done, prefix = self.done.values(), self.forge.name + self.forge.number_sign
        cases = sum(len(pull.imported + pull.unchanged) for pull in done)
        bots = Counter(bot for pull in done for bot in pull.bots)
        return ForgeImport(
            imported=[case for pull in done for case in pull.imported],
            unchanged=[case for pull in done for case in pull.unchanged],
            skipped=[
                {"pull_request": f"{prefix}{pull.number}", "reason": reason}
                for pull in done
                for reason in pull.skipped
            ],
            pull_requests=len(done),
            proposals=sum(pull.proposals for pull in done),
            bots=dict(bots.most_common()),
            notes=tuple(
                f"recorded+{bot} is skipped for {counted(cases - bots[bot], 'case')}, "
                "where it left no review of the commit that can be read"
                for bot in sorted({*bots, *(bot for pull in done for bot in pull.unread_bots)})
                if bots[bot] < cases
            ),
        )

    def _import(self, pull: Pull) -> PullOutcome:
        outcome = PullOutcome(number=pull.number, updated_at=str(pull.updated_at))
        try:
            discussion = self.forge.discussion(pull)
        except NotFoundError:
            return outcome.model_copy(update={"skipped": ["the host does not find its comments"]})
        except ValidationError as error:
            first = error.errors()[0]
            problem = ": ".join(["a comment is malformed", *map(str, first["loc"]), first["msg"]])
            return outcome.model_copy(update={"skipped": [problem]})
        threads = [self._clone.as_opened(thread) for thread in discussion.threads]
        discussion = discussion._replace(threads=threads)
        reviews = BotReviews(discussion, self._clone)
        threads = [one for one in threads if self._paths.holds(one.path)]
        threads = [one for one in threads if not calls_a_bot(one, discussion)]
        commits = [*(thread.commit for thread in threads), *reviews.commits_with_findings()]
        for commit in dict.fromkeys(commits):
            remarks = [one for one in threads if one.commit == commit and not one.is_bot]
            try:
                change = self._change(discussion, commit)
                if self._paths.touched_by(change.lines):
                    last = self._clone.last_state(discussion, change.commits) if remarks else None
                    offered = [self._proposal(one, change.commits, last) for one in remarks]
                    found = reviews.of(commit, [*change.lines], self.forge.passed_checks(commit))
                    self._write(change, list(filter(None, offered)), found, outcome)
            except SkippedError as reason:
                outcome.skipped.append(str(reason))
            except GitError as error:
                outcome.skipped.append(f"the clone lacks history of {commit[:10]}: {error}")
        return outcome

    def _change(self, discussion: Discussion, commit: str) -> ReviewedChange:
        """The change as the pull request showed it at that commit."""
        if not commit:
            raise SkippedError("some comments do not say which commit they were made on")
        others = (thread.numbered_at for thread in discussion.threads if thread.commit == commit)
        for needed in (commit, *filter(None, others)):
            self._clone.need(needed)
        name = f"{self.forge.name}-{discussion.pull.number}-{commit[:8]}".lower().replace("/", "-")
        if (folder := self.corpus.cases / name).exists():
            # An existing case keeps its base, even if the pull request's base has changed.
            known = read_manifest(folder)
            return ReviewedChange(Commits(self.git, known.base_sha, commit), name, known.intent)
        if (base := self._clone.base(discussion, commit)) is None:
            way_out = "pass --fetch, or run `git fetch --unshallow` if it is shallow"
            raise SkippedError(f"the clone lacks the base of {commit[:10]}; {way_out}")
        title = storable(discussion.title_at(commit), self.git)
        if not (change := ReviewedChange(Commits(self.git, base, commit), name, title)).lines:
            raise SkippedError(f"{commit[:10]} changes nothing")
        return change

    def _proposal(self, said: ReviewThread, then: Commits, last: Commits | None) -> Proposal | None:
        """A person's comment at its lines. None if nothing is left of it without its markup."""
        text, code = person_text(said.body)
        if not (text or code or "```" in said.body):
            return None
        line, end_line = self._clone.lines_of(said)
        placed = said.model_copy(update={"line": line, "end_line": end_line})
        change = self._clone.later_change(placed, then, last) if last else ""
        notes = [] if last else ["The clone lacks the last commit, so a later change is unknown."]
        if text and code:
            notes.append(f"It came with this code: {one_line(scrub(code), 400)}")
        return Proposal(
            id=said.id,
            file=said.path,
            line=line,
            end_line=end_line if end_line != line else None,
            description=storable(text or f"Suggested: {code or 'remove this'}", self.git),
            needs_words=len(WORD.findall(_FENCED.sub("", text))) < _FEWEST_WORDS,
            evidence="acted-on" if change else "commented",
            notes=tuple(notes),
            fix_commit=last.head if last and change else "",
            fix_diff=scrub(change),
            author=one_line(said.author, 100),
            url=one_line(said.url, 300) if said.url.startswith("https://") else "",
        )

    def _write(
        self, change: ReviewedChange, offered: list[Proposal], by_bot: ByBot, outcome: PullOutcome
    ) -> None:
        most_findings = max((len(findings or ()) for findings in by_bot.values()), default=0)
        if len(offered) > limits.GOLD_PER_CASE or most_findings > limits.FINDINGS_PER_REVIEW:
            raise SkippedError(f"{change.commits.head[:10]} has more comments than a case may have")
        folder = self.corpus.cases / change.name
        recordings = {
            name: _recording(findings)
            for name, findings in by_bot.items()
            if findings is not None and name != ORIGINAL and re.fullmatch(_RECORDING_NAME, name)
        }
        with writing(self.corpus) as writer:
            is_new = freeze(writer, change)
            added, changed = _propose(folder, offered)
            for name, known in read_recordings(folder).items():
                if by_bot.get(name, []) is None and known == _recording([]):
                    (folder / f"recorded/{name}.json").unlink(missing_ok=True)
                # A bot may have overwritten or deleted the findings that an earlier import kept.
                elif name != ORIGINAL and not by_bot.get(name) and '"file":' in known.answer:
                    recordings[name] = known
            recorded = [writer.write_recording(change.name, *one) for one in recordings.items()]
        has_news = is_new or changed or any(recorded)
        (outcome.imported if has_news else outcome.unchanged).append(change.name)
        outcome.proposals += added
        outcome.bots += recordings
        outcome.unread_bots += by_bot.keys() - recordings.keys()


def _recording(findings: Sequence[Finding]) -> Recording:
    rows = [scrubbed(finding).model_dump(exclude_defaults=True) for finding in findings]
    return Recording(answer=json.dumps({"findings": rows}, ensure_ascii=False))


def _propose(folder: Path, offered: Sequence[Proposal]) -> tuple[int, bool]:
    """Add the new proposals and count them; also say whether anything changed."""
    before = {proposal.id: proposal for proposal in read_proposals(folder)}
    after = dict(before)
    for proposal in offered:
        known = after.setdefault(proposal.id, proposal)
        # A known proposal keeps its description and its answer, but may have been acted on since.
        if (known.evidence, proposal.evidence) == ("commented", "acted-on"):
            news = proposal.model_dump(include={"evidence", "notes", "fix_commit", "fix_diff"})
            after[proposal.id] = known.model_copy(update=news)
    if after != before:
        write_proposals(folder, list(after.values()))
    return len(after) - len(before), after != before
