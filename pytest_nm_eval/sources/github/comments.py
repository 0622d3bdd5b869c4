"""What each bot found in one commit of a pull request, and which bots looked at it at all."""

import re
from collections import defaultdict
from collections.abc import Iterator

from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.parsers.tool_formats import lines_of
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.freezing import storable
from pytest_nm_eval.sources.github.clone import Clone, Later
from pytest_nm_eval.sources.github.markup import LONGEST_BODY, bots_words, persons_words
from pytest_nm_eval.sources.github.pulls import Comment, Discussion, Review
from pytest_nm_eval.text import one_line

_DID_NOT_REVIEW = re.compile(
    r"(?:unable|(?:wasn't|not) able|failed|could not|couldn't) (?:to )?"
    r"(?:review|complete|generate)|review (?:was )?(?:skipped|failed|limit)"
    r"|(?:rate|usage|quota) limits? (?:exceeded|reached|ha)|reached (?:your|their) "
    r"|too (?:large|big|many \w+) to review|(?:trial|subscription) has (?:ended|expired)",
    re.IGNORECASE,
)
_FOUND_NOTHING = re.compile(
    r"(?:didn't|did not) find any|found no (?:\w+ )?(?:bugs|issues)"
    r"|no (?:\w+ )?(?:bugs|issues|comments) (?:were )?(?:found|generated)",
    re.IGNORECASE,
)
_REVIEWED_COMMIT = re.compile(r"(?:commit\W{1,8}|between \w{7,40} and )([0-9a-f]{7,40})\b", re.I)
_SEVERITY_OF_MARK = {
    r"!\[(?:P[01] Badge|critical|high)|🔴|🟠|\*\*(?:Critical|High) Severity": "error",
    r"!\[(?:P2 Badge|medium)|🟡 Minor|\*\*Medium Severity": "warning",
    r"!\[(?:P3 Badge|low)|🟡|🟣|🔵|🧹|\[nitpick\]|\*\*Low Severity": "info",
}
_QUOTE_MARKS = re.compile(r"^(?:> ?)+", re.MULTILINE)
# In a review's folded sections: a heading with a count, which may be a file; the lines of a
# finding in that file; or a finding's own `file:line`.
_FOLDED = re.compile(
    r"<summary>(?P<heading>[^<>\n]{1,300}) \(\d+\)</summary>"
    r"|^`(?P<lines>\d{1,9})(?:-\d+)?`: "
    r"|^(?:[-*] )?(?:\*\*|`){1,2}(?P<file>[^\s*`:]{1,300}):(?P<line>\d{1,9})(?:-\d+)?[*`]++:?"
    r"|(?P<opens><details\b)|(?P<closes></details>)",
    re.MULTILINE,
)
_NO_FINDINGS_UNDER = re.compile(r"Additional comments|Files (?:selected|ignored|skipped)")


def findings_by_bot(discussion: Discussion, commit: str) -> dict[str, list[Finding]]:
    """The findings of each bot that reviewed this commit; an empty list if it found nothing."""
    found: dict[str, list[Finding]] = defaultdict(list)
    for comment in filter(is_bots_finding, discussion.comments):
        if comment.original_commit_id == commit and not discussion.pull.is_by(comment.user):
            line = lines_of(comment.model_dump())[0]
            found[comment.user.name] += _finding(comment.path, line, comment.body)
    for review in discussion.reviews:
        if review.commit_id == commit and _is_bots_review(review, discussion):
            found[review.user.name] += folded_findings(review.body)
    # Some bots post a review only when they find something. Without this, they would be scored
    # only where they did.
    for said in discussion.conversation:
        body = said.body[:LONGEST_BODY]
        named = _REVIEWED_COMMIT.findall(body) if said.user.is_bot else []
        if named and commit.startswith(named[-1]) and _FOUND_NOTHING.search(body):
            found.setdefault(said.user.name, [])
    return {name: list(dict.fromkeys(findings)) for name, findings in found.items()}


def is_bots_finding(comment: Comment) -> bool:
    return comment.user.is_bot and comment.in_reply_to_id is None


def _is_bots_review(review: Review, discussion: Discussion) -> bool:
    if not review.user.is_bot or discussion.pull.is_by(review.user) or review.state == "PENDING":
        return False
    # GitHub wraps each reply in a review of its own, at whatever commit is the newest.
    own = [c for c in discussion.comments if c.pull_request_review_id == review.id]
    if own:
        return any(is_bots_finding(c) and c.original_commit_id == review.commit_id for c in own)
    # It objects in words that are not read here, which is not the same as finding nothing.
    if review.state == "CHANGES_REQUESTED":
        return any(folded_findings(review.body))
    # A workflow that approves without a word has read no code.
    if review.user.name == "github-actions" and not review.body.strip():
        return False
    return not _DID_NOT_REVIEW.search(bots_words(review.body).text.partition("\n\n")[0])


def folded_findings(body: str) -> Iterator[Finding]:
    """The findings that a review holds in folded sections, in the place of comments on lines."""
    body = _QUOTE_MARKS.sub("", body[:LONGEST_BODY].replace("\r\n", "\n"))
    # The heading of each section that is open, and the finding that is being read.
    headings: list[str] = []
    current: tuple[str, int, int, int] | None = None
    for mark in _FOLDED.finditer(body):
        if current and len(headings) == current[3] and not mark["opens"]:
            file, line, start, _ = current
            yield from _finding(file, line, body[start : mark.start()].strip())
            current = None
        if mark["opens"]:
            headings.append("")
        elif mark["closes"]:
            del headings[-1:]
        elif mark["heading"]:
            headings[-1:] = [mark["heading"]]
        elif headings and not current and not any(map(_NO_FINDINGS_UNDER.search, headings[:2])):
            line = int(mark["line"] or mark["lines"])
            current = mark["file"] or headings[-1], line, mark.end(), len(headings)


def _finding(file: str, line: int | None, body: str) -> list[Finding]:
    words = bots_words(body)
    top = body.lstrip()[:120].partition("<details")[0]
    severity = next((s for mark, s in _SEVERITY_OF_MARK.items() if re.search(mark, top)), "")
    description = words.text or words.code
    if not description.strip():
        return []
    fix = words.code if words.text else ""
    return [Finding(file=file, line=line, description=description, severity=severity, fix=fix)]


_BOT = (
    r"(?:bugbot|claude|coderabbit(?:ai)?|codex|copilot|cursor|dependabot|gemini(?:-code-assist)?"
    r"|greptile(?:ai|-apps)?|qodo|renovate|sourcery-ai|[\w-]+(?:-bot|\[bot\]))"
)
_COMMAND = re.compile(
    rf"[@/]{_BOT}(?![\w/-])|{_BOT},? (?:run|review)\W*\Z|/[a-z][\w-]*(?: +\S+){{0,2}}\Z"
    r"|/(?:review|improve|describe|ask)\s",
    re.IGNORECASE,
)
_MENTION = re.compile(r"@([\w-]+)")
# "Same here" and "nit: typo" do not say what goes wrong.
_FEWEST_WORDS = 3
# Chinese and Japanese have no spaces, so each of their characters counts.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_FENCED = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_UNKNOWN = "The clone lacks the pull request's last commit, so a later change may have gone unseen."


def is_persons_remark(comment: Comment, discussion: Discussion) -> bool:
    """Whether a person opens a thread on someone else's change, and is not calling a bot."""
    body = comment.body.strip()
    if comment.user.is_bot or comment.in_reply_to_id is not None or not body:
        return False
    if discussion.pull.is_by(comment.user) or _COMMAND.match(body[:200]):
        return False
    called = _MENTION.match(body)
    speakers = (said.user for said in (*discussion.comments, *discussion.reviews)) if called else ()
    return not any(called and user.is_bot and user.name == called[1].lower() for user in speakers)


def proposal_of(comment: Comment, clone: Clone, later: Later | None) -> Proposal | None:
    """The comment at its lines. None if nothing is left of it without its markup."""
    words = persons_words(comment.body)
    if not (words.text or words.code or "```" in comment.body):
        return None
    first, last = clone.lines_of(comment)
    change = later.change_to(comment.path, first, last) if later else ""
    notes = [] if later else [_UNKNOWN]
    if words.text and words.code:
        notes.append(f"It came with this code: {one_line(scrub(words.code), 400)}")
    return Proposal(
        id=f"github-{comment.id}",
        file=comment.path,
        line=first,
        end_line=last if last != first else None,
        description=storable(words.text or f"Suggested: {words.code or 'remove this'}", clone.git),
        needs_words=len(_WORD.findall(_FENCED.sub("", words.text))) < _FEWEST_WORDS,
        evidence="acted-on" if change else "commented",
        notes=tuple(notes),
        fix_commit=later.last if later and change else "",
        fix_diff=scrub(change),
        author=one_line(comment.user.login, 100),
        url=one_line(comment.html_url, 300) if comment.html_url.startswith("https://") else "",
    )
