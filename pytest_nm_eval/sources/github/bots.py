"""What each bot found in one commit of a pull request, and which bots looked at it at all."""

import re
from collections import defaultdict
from collections.abc import Iterator

from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.shapes.github import lines_of
from pytest_nm_eval.sources.github.markup import LONGEST_BODY, bots_words
from pytest_nm_eval.sources.github.pulls import Comment, Discussion, Review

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
