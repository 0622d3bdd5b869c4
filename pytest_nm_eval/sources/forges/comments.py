"""Reading comments: a bot's become findings, and a person's become proposals."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.forges import Discussion, ReviewThread
from pytest_nm_eval.sources.forges.clone import Clone, LaterChanges
from pytest_nm_eval.sources.freezing import storable
from pytest_nm_eval.text import one_line

# The rest of a longer comment is not read.
_LONGEST_BODY = 65_536

_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# Only real tags, so that `List<String>` in a sentence stays.
_TAG = re.compile(
    r"<(/?)(details|summary|sub|sup|a|b|i|p|br|hr|em|strong|code|pre|div|span|img|picture|source"
    r"|blockquote|h[1-6]|[ou]l|li|table|thead|tbody|t[rdh]|kbd|small)(?:\s[^<>]*+|/)?>",
    re.IGNORECASE,
)
# A line of labels, a plea for feedback, or a note added after the review.
_BOILERPLATE = re.compile(
    r"_[^_\n]{1,40}_(?: \| _[^_\n]{1,40}_)+$|_[^\w\s]+ [\w ]{1,30}_$|\*\*\w+ Severity\*\*$"
    r"|\W*(?:Useful\? React with|Addressed in commits? |Was this (?:helpful|useful)\?)"
    r"|\W*Copilot uses AI\.|(?:\[[^\[\]\n]*+\]\([^()\s]*+\)\W*?)+$"
)
_LEADING_SIGNS = re.compile(r"\A(?:[^\w\x00-\x7f]|\s|\[(?:nitpick|P\d)\])+")

_DID_NOT_REVIEW = re.compile(
    r"(?:unable|(?:wasn't|not) able|failed|could not|couldn't) (?:to )?"
    r"(?:review|complete|generate)|review (?:was )?(?:skipped|failed|limit)"
    r"|(?:rate|usage|quota) limits? (?:exceeded|reached|ha)|reached (?:your|their) "
    r"|too (?:large|big|many \w+) to review|(?:trial|subscription) has (?:ended|expired)",
    re.IGNORECASE,
)
_FOUND_NOTHING = re.compile(
    r"(?:didn't|did not) find any|found no (?:\w+ )?(?:bugs|issues)"
    r"|no (?:\w+ )?(?:bugs|issues|comments) (?:were )?(?:found|generated)"
    r"|(?:generated|have) no (?:\w+ )?(?:comments|feedback)|comments posted: 0",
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

_REVIEW_BOT = (
    r"bugbot|claude|coderabbit(?:ai)?|codex|copilot|cursor|gemini(?:-code-assist)?"
    r"|greptile(?:ai|-apps)?|qodo|sourcery-ai"
)
_BOT = rf"(?:{_REVIEW_BOT}|dependabot|renovate|[\w-]+(?:-bot|\[bot\]))"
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


def findings_by_bot(
    discussion: Discussion, commit: str, passed_checks: set[str], clone: Clone
) -> dict[str, list[Finding]]:
    """The findings of each bot that reviewed this commit; an empty list if it found nothing."""
    found: dict[str, list[Finding]] = defaultdict(list)
    threads = [thread for thread in discussion.threads if thread.is_bot]
    summaries = [one for one in discussion.summaries if one.is_bot and one.commit == commit]
    for thread in threads:
        if thread.commit == commit:
            found[thread.author] += _finding(thread.path, thread.line, thread.body)
    for summary in summaries:
        bot, opening = summary.author, bot_text(summary.body).text.partition("\n\n")[0]
        if bot in found or not _DID_NOT_REVIEW.search(opening):
            found[bot] += folded_findings(summary.body)
            found[bot] = found[bot] or _prose_findings(summary.body)
    # Some bots post a review only when they find something. Scoring them only there would flatter
    # them, so a note in the conversation or a passed check counts as an empty review.
    for note in discussion.conversation:
        body = note.body[:_LONGEST_BODY]
        named = _REVIEWED_COMMIT.findall(body) if note.is_bot else []
        if named and commit.startswith(named[-1]) and _FOUND_NOTHING.search(body):
            found.setdefault(note.author, [])
    for app in sorted(passed_checks - {summary.author for summary in summaries}):
        if re.fullmatch(_REVIEW_BOT, app):
            found.setdefault(app, [])
    # Bots do not repeat themselves after a push, so an earlier comment holds while its line stays.
    reviewed = discussion.first_review_of(commit)
    for thread in threads:
        is_earlier = reviewed and thread.time and thread.time < reviewed
        if is_earlier and thread.author in found and (line := clone.follow(thread, commit)):
            found[thread.author] += _finding(thread.path, line, thread.body)
    return {name: list(dict.fromkeys(findings)) for name, findings in found.items()}


def _prose_findings(body: str) -> list[Finding]:
    """Each paragraph of a review that has no other findings, unless it says that it found none."""
    text = bot_text(body).text
    paragraphs = [] if _FOUND_NOTHING.search(text) else text.split("\n\n")
    return [Finding(description=p) for p in paragraphs if len(_WORD.findall(p)) > _FEWEST_WORDS]


def folded_findings(body: str) -> Iterator[Finding]:
    """The findings that a review holds in folded sections, in the place of comments on lines."""
    body = _QUOTE_MARKS.sub("", body[:_LONGEST_BODY].replace("\r\n", "\n"))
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
    words = bot_text(body)
    top = body.lstrip()[:120].partition("<details")[0]
    severity = next((s for mark, s in _SEVERITY_OF_MARK.items() if re.search(mark, top)), "")
    description = words.text or words.code
    if not description.strip():
        return []
    fix = words.code if words.text else ""
    return [Finding(file=file, line=line, description=description, severity=severity, fix=fix)]


def is_person_remark(thread: ReviewThread, discussion: Discussion) -> bool:
    """Whether a person opened the thread, and not to call a bot."""
    body = thread.body.strip()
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
        needs_words=len(_WORD.findall(_FENCED.sub("", words.text))) < _FEWEST_WORDS,
        evidence="acted-on" if change else "commented",
        notes=tuple(notes),
        fix_commit=later.last if later and change else "",
        fix_diff=scrub(change),
        author=one_line(thread.author, 100),
        url=one_line(thread.url, 300) if thread.url.startswith("https://") else "",
    )


class CommentText(NamedTuple):
    """A comment's prose, and the code that it suggests."""

    text: str
    code: str


def bot_text(body: str) -> CommentText:
    """A bot's comment without badges, buttons, hidden notes, folded sections or emphasis."""
    words = _MarkupStripper(skip_folded=True).read(body)
    return words if words.text else _MarkupStripper(skip_folded=False).read(body)


def person_text(body: str) -> CommentText:
    """A person's comment as typed, less its suggestions: its `*` is seldom emphasis."""
    lines = re.split(r"\r\n?|\n", body[:_LONGEST_BODY])
    code = []
    for token in _MARKDOWN.parse("\n".join(lines)):
        is_hidden = token.type == "html_block" and not _HIDDEN.sub("", token.content).strip()
        if token.map and (_is_suggestion(token) or is_hidden):
            start, end = token.map
            lines[start:end] = [""] * (end - start)
            code += [] if is_hidden else [token.content]
    return CommentText(_tidied("\n".join(lines)), "\n".join(code).strip("\n"))


class _MarkupStripper:
    def __init__(self, *, skip_folded: bool) -> None:
        self._folding_tags = ("details", "sup") if skip_folded else ("summary",)
        self._depth = 0

    def read(self, body: str) -> CommentText:
        paragraphs, code = [], []
        for token in _MARKDOWN.parse(body[:_LONGEST_BODY]):
            if _is_suggestion(token):
                code.append(token.content)
            elif token.type == "html_block":
                paragraphs.append(html.unescape(self._without_tags(token.content)))
            elif token.type == "inline" and not _BOILERPLATE.match(token.content[:500]):
                paragraphs.append("".join(self._inline(token)))
        text = _tidied("\n\n".join(paragraph.strip() for paragraph in paragraphs))
        return CommentText(_LEADING_SIGNS.sub("", text), "\n".join(code).strip("\n"))

    def _inline(self, paragraph: Token) -> Iterator[str]:
        for token in paragraph.children or ():
            if token.type == "html_inline":
                yield self._without_tags(token.content)
            elif self._depth:
                continue
            elif token.type == "text":
                yield token.content
            elif token.type == "code_inline":
                yield f"`{token.content}`"
            elif token.type.endswith("break"):
                yield "\n"
            elif token.markup == "__":  # more likely `__init__` than bold type
                yield token.markup

    def _without_tags(self, markup: str) -> str:
        markup, position, kept = _HIDDEN.sub("", markup), 0, []
        for tag in _TAG.finditer(markup):
            kept.append("" if self._depth else markup[position : tag.start()])
            position, name = tag.end(), tag[2].lower()
            if name in self._folding_tags:
                self._depth = max(0, self._depth + (-1 if tag[1] else 1))
            elif name in ("br", "p", "li", "td") and not self._depth:
                kept.append("\n")
        return "".join([*kept, "" if self._depth else markup[position:]])


def _is_suggestion(token: Token) -> bool:
    return token.type == "fence" and token.info.startswith("suggestion")


def _tidied(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, text.split("\n")))).strip()
