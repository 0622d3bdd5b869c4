"""Making a case of each commit of a pull request that was commented on."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.commits import Commits
from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.prefixes import PathPrefixes
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_manifest, read_recordings
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.execution.storing import scrubbed
from pytest_nm_eval.files import errors_naming, numbered_lines
from pytest_nm_eval.model.case import ORIGINAL, Recording
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.forges import REVIEW_BOT, Discussion, Pull, ReviewThread, SkippedError
from pytest_nm_eval.sources.forges.api import Forge
from pytest_nm_eval.sources.forges.bots import BotReviews
from pytest_nm_eval.sources.forges.clone import Clone, LaterChanges
from pytest_nm_eval.sources.forges.markup import WORD, normalized, person_text
from pytest_nm_eval.sources.freezing import ReviewedChange, freeze, storable
from pytest_nm_eval.text import counted, one_line

_BOT = rf"(?:{REVIEW_BOT}|dependabot|renovate|[\w-]+(?:-bot|\[bot\]))"
_COMMAND = re.compile(
    rf"[@/]{_BOT}(?![\w/-])|{_BOT},? (?:run|review)\W*\Z|/[a-z][\w-]*(?: +\S+){{0,2}}\Z"
    r"|/(?:review|improve|describe|ask)\s",
    re.IGNORECASE,
)
_MENTION = re.compile(r"@([\w.-]*\w)")
# "Same here" and "nit: typo" do not say what goes wrong.
_FEWEST_WORDS = 3
_FENCED = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)


def is_person_remark(thread: ReviewThread, discussion: Discussion) -> bool:
    """Whether a person opened the thread, and not to call a bot."""
    body = normalized(thread.body).replace("*", "")
    if thread.is_bot or not body or _COMMAND.match(body[:200]):
        return False
    return not ((called := _MENTION.match(body)) and called[1].lower() in discussion.bots)


def proposal_of(thread: ReviewThread, clone: Clone, later: LaterChanges | None) -> Proposal | None:
    """The comment at its lines. None if nothing is left of it without its markup."""
    words = person_text(thread.body)
    if not (words.text or words.code or "```" in thread.body):
        return None
    first, last = clone.lines_of(thread)
    change = later.change_to(thread.path, first, last) if later else ""
    notes = [] if later else ["The clone lacks the last commit, so a later change is unknown."]
    if words.text and words.code:
        notes.append(f"It came with this code: {one_line(scrub(words.code), 400)}")
    return Proposal(
        id=thread.id,
        file=thread.path,
        line=first,
        end_line=last if last != first else None,
        description=storable(words.text or f"Suggested: {words.code or 'remove this'}", clone.git),
        needs_words=len(WORD.findall(_FENCED.sub("", words.text))) < _FEWEST_WORDS,
        evidence="acted-on" if change else "commented",
        notes=tuple(notes),
        fix_commit=later.last if later and change else "",
        fix_diff=scrub(change),
        author=one_line(thread.author, 100),
        url=one_line(thread.url, 300) if thread.url.startswith("https://") else "",
    )


_UPDATED_WHEN_ACTED_ON = {"evidence", "notes", "fix_commit", "fix_diff"}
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

    def __init__(
        self, forge: Forge, git: Git, corpus: Corpus, *, fetch: bool, paths: PathPrefixes
    ) -> None:
        self._forge, self._corpus, self._paths = forge, corpus, paths
        self._clone = Clone(git, forge.name, fetch=fetch)
        # The pull requests read so far, by number, also after an error.
        self.done: dict[int, PullOutcome] = {}

    def run(self, pulls: Iterable[Pull], limit: int | None) -> ForgeImport:
        """Import each in turn, until `limit` of them have given a case."""
        name, with_cases = self._forge.name, 0
        source = self._forge.url, name.lower(), self._clone.remote or "", *self._paths
        journal = Journal(self._corpus, *source)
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
        cases = sum(len(pull.imported + pull.unchanged) for pull in done)
        bots = Counter(bot for pull in done for bot in pull.bots)
        return ForgeImport(
            imported=[case for pull in done for case in pull.imported],
            unchanged=[case for pull in done for case in pull.unchanged],
            skipped=[
                {"pull_request": f"{name}{self._forge.number_sign}{pull.number}", "reason": reason}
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
            discussion = self._forge.discussion(pull)
        except SkippedError as reason:
            return outcome.model_copy(update={"skipped": [str(reason)]})
        threads = [self._clone.as_opened(thread) for thread in discussion.threads]
        discussion = discussion._replace(threads=threads)
        reviews, bases = BotReviews(pull, discussion, self._clone), discussion.bases
        threads = [thread for thread in threads if self._paths.holds(thread.path)]
        threads = [one for one in threads if one.is_bot or is_person_remark(one, discussion)]
        commits = [*(thread.commit for thread in threads), *reviews.commits_with_findings()]
        for commit in dict.fromkeys(commits):
            remarks = [one for one in threads if one.commit == commit and not one.is_bot]
            try:
                change = self._change(pull, commit, discussion)
                if not self._paths.touched_by(change.lines):
                    continue
                later = self._clone.later(pull, change.commits, bases) if remarks else None
                offered = filter(None, (proposal_of(one, self._clone, later) for one in remarks))
                by_bot = reviews.of(commit, list(change.lines), self._forge.passed_checks(commit))
                self._write(change, list(offered), by_bot, outcome)
            except SkippedError as reason:
                outcome.skipped.append(str(reason))
            except GitError as error:
                outcome.skipped.append(f"the clone lacks history of {commit[:10]}: {error}")
        return outcome

    def _change(self, pull: Pull, commit: str, discussion: Discussion) -> ReviewedChange:
        if not commit:
            raise SkippedError("some comments do not say which commit they were made on")
        name = f"{self._forge.name.lower().replace('/', '-')}-{pull.number}-{commit[:8]}"
        self._clone.need(commit)
        for thread in discussion.threads:
            if thread.commit == commit and thread.numbered_at:
                self._clone.need(thread.numbered_at)
        git = self._clone.git
        if (folder := self._corpus.cases / name).exists():
            # An existing case keeps its base, even if the pull request's base has changed.
            manifest = read_manifest(folder)
            return ReviewedChange(Commits(git, manifest.base_sha, commit), name, manifest.intent)
        title = storable(discussion.old_title_at(commit) or pull.title, git)
        change = ReviewedChange(self._clone.commits_at(pull, commit, discussion.bases), name, title)
        if not change.lines:
            raise SkippedError(f"{commit[:10]} changes nothing")
        return change

    def _write(
        self,
        change: ReviewedChange,
        offered: list[Proposal],
        by_bot: dict[str, list[Finding] | None],
        outcome: PullOutcome,
    ) -> None:
        most_findings = max((len(findings or ()) for findings in by_bot.values()), default=0)
        if len(offered) > limits.GOLD_PER_CASE or most_findings > limits.FINDINGS_PER_REVIEW:
            commit = change.commits.head
            raise SkippedError(f"{commit[:10]} has more comments than the limit of a case")
        folder = self._corpus.cases / change.name
        recordings = {
            name: _recording(findings)
            for name, findings in by_bot.items()
            if findings is not None and name != ORIGINAL and re.fullmatch(_RECORDING_NAME, name)
        }
        with writing(self._corpus) as writer:
            is_new = freeze(writer, change).is_new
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
