"""People's comments as proposals for gold."""

import re

from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.github.clone import Clone, Later
from pytest_nm_eval.sources.github.markup import persons_words
from pytest_nm_eval.sources.github.pulls import Comment, Discussion
from pytest_nm_eval.sources.messages import storable
from pytest_nm_eval.text import one_line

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
