"""Working out which bots reviewed a commit, and all that each of them found in it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta

from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.sources.forges import Comment, Discussion, ReviewThread
from pytest_nm_eval.sources.forges.clone import Clone
from pytest_nm_eval.sources.forges.markup import WORD, bot_text, finding_of, normalized
from pytest_nm_eval.sources.forges.summaries import Summary, read_summary

ByBot = dict[str, list[Finding] | None]

# The logins of the well-known review bots.
_REVIEW_BOT = (
    r"bugbot|claude|coderabbit(?:ai)?|codex|copilot|cursor|gemini(?:-code-assist)?|gitlabduo"
    r"|greptile(?:ai|-apps)?|qodo|sourcery-ai"
)
_BOT = rf"(?:{_REVIEW_BOT}|dependabot|renovate|[\w-]+(?:-bot|\[bot\]))"
_COMMAND = re.compile(
    rf"[@/]{_BOT}(?![\w/-])|{_BOT},? (?:run|review)\W*\Z|/[a-z][\w-]*(?: +\S+){{0,2}}\Z"
    r"|/(?:review|improve|describe|ask)\s",
    re.IGNORECASE,
)
# Skips blockquotes (`>`): there a bot names commits that it has yet to review.
_REVIEWED_COMMIT = re.compile(
    r"^(?!>).*?(?:(?:reviewed|for|up to) commit\W{1,8}|between \W?[0-9a-f]{7,40}\W? and \W?"
    r"|^https://\S{1,300}/blob/)([0-9a-f]{7,40})\b",
    re.IGNORECASE | re.MULTILINE,
)
# An incremental review starts at the commit that was reviewed last.
_REVIEWED_BEFORE = re.compile(r"between \W?([0-9a-f]{7,40})\W? and \W?[0-9a-f]{7}", re.IGNORECASE)
_TITLED_AS_REVIEW = re.compile(r".{0,30}\breview\b.{0,30}$", re.IGNORECASE | re.MULTILINE)
# A note this close in time to its author's comments is a part of the same review.
_SAME_REVIEW = timedelta(minutes=10)
# A paragraph that shares this fraction of its words with a comment only repeats the comment.
_REPEATED_SHARE = 0.5


def calls_a_bot(thread: ReviewThread, discussion: Discussion) -> bool:
    """Whether a person opened the thread to address a bot, or with nothing to read."""
    body = normalized(thread.body).replace("*", "")
    mention = re.match(r"@([\w.-]*\w)", body)
    is_called = _COMMAND.match(body[:200]) or (mention and mention[1].lower() in discussion.bots)
    return not thread.is_bot and bool(is_called or not body)


class BotReviews:
    """What the bots said on one pull request."""

    def __init__(self, discussion: Discussion, clone: Clone) -> None:
        self._discussion, self._clone = discussion, clone
        self._threads = [thread for thread in discussion.threads if thread.is_bot]
        self._summaries = {s: read_summary(s.body) for s in discussion.summaries if s.is_bot}
        self._notes = {note: _read_note(note) for note in discussion.conversation if note.is_bot}
        self._texts = self._summaries | self._notes
        self._commits = {said: self._commit_of(said) for said in self._texts}

    def commits_with_findings(self) -> Iterator[str]:
        """The commits for which a review's summary text has a finding that names a file."""
        for said, read in self._texts.items():
            if self._commits[said] and any(f.file for f in read.findings + read.prose):
                yield self._commits[said]

    def of(self, commit: str, paths: Sequence[str], passed_checks: set[str]) -> ByBot:
        """Each bot's findings in a commit that changes `paths`. None where they cannot be read."""
        found: dict[str, list[Finding]] = defaultdict(list)
        for thread in self._threads:
            if thread.commit == commit:
                found[thread.author] += finding_of(thread.path, thread.line, thread.body)
        # Bots whose silence may not mean "no findings", and bots whose text was only partly read.
        unclear, incomplete = set[str](), set[str]()
        for said, read in self._texts.items():
            bot, findings = said.author, read.findings
            if not self._is_about(said, commit):
                is_lost = not self._commits[said] and (findings or read.prose or read.says_found)
                unclear |= {bot} if is_lost or said.commit == commit else set()
            elif read.is_incomplete:
                incomplete.add(bot)
            elif findings or read.prose:
                found[bot] += [self._placed(finding, commit, paths) for finding in findings]
                prose = (self._placed(finding, commit, paths) for finding in read.prose)
                found[bot] += [finding for finding in prose if not _repeats(finding, found[bot])]
            elif read.is_refusal or read.says_found:
                unclear.add(bot)
            elif read.says_clean or said in self._summaries:
                found.setdefault(bot, [])
        for bot in sorted(self._passed_silently(commit, passed_checks) - unclear):
            found.setdefault(bot, [])
        for bot, finding in self._still_standing(commit, paths):
            if bot in found and not _repeats(finding, found[bot]):
                found[bot].append(finding)
        reviews = {bot: list(dict.fromkeys(findings)) for bot, findings in found.items()}
        return {**dict.fromkeys(unclear), **reviews, **dict.fromkeys(incomplete)}

    def _commit_of(self, said: Comment) -> str:
        """The commit that a text names, or else the one that the host or its time suggests."""
        named = _REVIEWED_COMMIT.findall(normalized(said.body).lower())
        if named and not said.commit.startswith(tuple(named)):
            known = (thread.commit for thread in self._discussion.threads)
            full = next((commit for commit in known if commit.startswith(named[-1])), None)
            return full or self._clone.git.commit(named[-1]) or str(named[-1])
        if said.commit or said.time is None:
            return said.commit
        own = (one for one in (*self._threads, *self._summaries) if one.author == said.author)
        near = {one.commit for one in own if one.time and abs(one.time - said.time) < _SAME_REVIEW}
        return near.pop() if len(near) == 1 else ""

    def _is_about(self, said: Comment, commit: str) -> bool:
        """Whether the text is about the commit. A force push moves old approvals on GitHub."""
        if self._commits[said] != commit:
            return False
        if said.time is None or said in self._notes or said.commit != commit:
            return True
        own = (t for t in self._threads if (t.author, t.commit) == (said.author, commit))
        if any(thread.time and thread.time <= said.time for thread in own):
            return True
        made = self._clone.made_at(commit)
        # A date after the pull request's last activity comes from a wrong clock.
        is_trusted = said.is_approval or made <= (self._discussion.pull.updated_at or made)
        pushed = self._discussion.pushed_at.get(commit, said.time)
        return pushed <= said.time and not (is_trusted and said.time < made)

    def _passed_silently(self, commit: str, passed_checks: set[str]) -> set[str]:
        """The bots that passed the commit in silence. Omitting such reviews would flatter them."""
        return {app for app in passed_checks if re.fullmatch(_REVIEW_BOT, app)} | {
            said.author
            for said in self._texts
            if commit.startswith(tuple(_REVIEWED_BEFORE.findall(normalized(said.body).lower())))
        }

    def _still_standing(self, commit: str, paths: Sequence[str]) -> Iterator[tuple[str, Finding]]:
        """Bots do not repeat themselves after a push, so a finding holds while its line stays."""
        reviewed = self._discussion.first_review_of(commit)
        for thread in self._threads:
            is_earlier = reviewed and thread.time and thread.time < reviewed
            if is_earlier and (line := self._clone.follow(thread, commit)):
                yield from ((thread.author, f) for f in finding_of(thread.path, line, thread.body))
        for said, read in self._texts.items():
            then = self._commits[said]
            if then == commit or not (reviewed and said.time and said.time < reviewed):
                continue
            for written in (one for one in read.findings + read.prose if one.line):
                finding = self._placed(written, then, paths)
                now = self._clone.trace(finding.file, finding.line, then, commit)
                if now.is_unchanged:
                    place = {"file": now.path, "line": now.line}
                    yield said.author, finding.model_copy(update=place)

    def _placed(self, finding: Finding, commit: str, paths: Sequence[str]) -> Finding:
        """The finding with the whole path of a changed file that it names only by its end."""
        names = [finding.file] if finding.file else re.findall(r"[\w./-]*\w", finding.description)
        endings = tuple(f"/{name}" for name in names if finding.file or "." in name)
        meant = [path for path in paths if f"/{path}".endswith(endings)]
        if len(meant) != 1 or (finding.file and self._clone.file(commit, finding.file)):
            return finding
        return finding.model_copy(update={"file": meant[0]})


def _read_note(note: Comment) -> Summary:
    """Bots also chat in notes, so a note's prose needs a place, or the title of a review."""
    read = read_summary(note.body)
    if _TITLED_AS_REVIEW.match(bot_text(note.body).text) and not read.says_clean:
        return read
    return read._replace(prose=[finding for finding in read.prose if finding.file])


def _repeats(paragraph: Finding, others: Sequence[Finding]) -> bool:
    def words(finding: Finding) -> set[str]:
        text = finding.description.replace(finding.file, "").lower()
        return {word[:5] for word in WORD.findall(text) if len(word) > 3 or not word.isascii()}

    own = words(paragraph)
    return any(
        len(own & words(other)) > _REPEATED_SHARE * len(own)
        for other in others
        if paragraph.file in ("", other.file) and paragraph.line in (None, other.line)
    )
