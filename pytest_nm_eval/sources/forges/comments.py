"""Making proposals of people's comments."""

import re

from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.forges import REVIEW_BOT, Discussion, ReviewThread
from pytest_nm_eval.sources.forges.clone import Clone, LaterChanges
from pytest_nm_eval.sources.forges.markup import WORD, normalized, person_text
from pytest_nm_eval.sources.freezing import storable
from pytest_nm_eval.text import one_line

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
