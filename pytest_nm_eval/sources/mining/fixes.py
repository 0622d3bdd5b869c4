"""Telling from its message whether a commit repairs a bug."""

import re
from dataclasses import dataclass
from enum import Enum

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.sources.messages import without_trailers


def _words(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{alternatives})(?![a-z])", re.IGNORECASE)


# What comes before the sentence: "fix(api)!:", "[PROJ-12]", "PROJ-12", "parser:", an emoji.
_TAGS = re.compile(
    r"^(?:\[[^\]]*\]:?|[\w./-]+(?:\([^)]*\))?!?:(?=\s)|[A-Z]+-\d+\b|:\w+:|[^\w\s\"'`]|\s)*"
)
_FIX_TYPE = _words(r"(?:bug|hot)?fix(?:es|ed)?|bug|revert|\U0001f41b|\U0001f691")
_OTHER_TYPE = re.compile(
    r"^(?:(?:feat(?:ure)?|docs?|style|tests?|chore|refactor|perf|ci|build|release|deps)"
    r"(?:\([^)]*\))?!?:|\w+\((?:deps|docs?|tests?|ci|lint|types)\)|(?:fixup|squash|amend)!)",
    re.IGNORECASE,
)
_REPAIR = _words(
    r"(?:bug|hot|quick)?fix(?:es|ing)?|^fixed|fixed\W*$|bugs?|repair(?:s|ed)?"
    r"|^correct(?:s|ed)?|^resolve[sd]?|^patch(?:ed)?|^unbreak|^revert(?:s|ed)?|^roll(?:ed)? ?back"
    r"|^back(?:ed)? out|corrig\w+|behebt|behoben|arregl\w+|исправ\w+|修复|修正"
)
_FAILURE = _words(
    r"crash\w*|regressions?|wrong(?:ly)?|incorrect(?:ly)?|broken?|off[- ]by[- ]one|leak\w*"
    r"|race condition|deadlock\w*|panic\w*|segfault\w*|overflow\w*|infinite loop|npe"
    r"|divi\w+ by zero|(?-i:[A-Z]\w+(?:Error|Exception))"
)
_PRECAUTION = _words(
    r"^(?:avoid|prevent|stop|guard|don'?t|do not|never|ensure|make sure|restore|undo)\w*"
    r"|^handle\w* .*(?:empty|null|nil|none|missing|zero|negative|invalid|edge|errors?|fail\w*)"
    r"|no longer|correctly|properly|the (?:right|correct|proper)|forgot\w*"
    r"|(?:errors?|fail\w*) (?:when|if|on)"
)
_NEW_THING = _words(r"^(?:add|implement|introduce|create|support|document|test|bump)(?:s|e?d)?")
_PURPOSE = _words(r"^add\w* (?:an? |the )?missing|(?:to|and) (?:fix|prevent|avoid)|fix(?:es|ing)")
_BODY_REPAIR = re.compile(
    r"\b(?:fix(?:e[sd])?|closes|resolves):? +(?:#\d|[A-Z]+-\d|[0-9a-f]{7}|https?:)"
    r"|\b(?:this|which|that) fixes\b|^(?:fix(?:e[sd])?|bug)\b|\bregression\b",
    re.IGNORECASE | re.MULTILINE,
)
# What the diff alone would not show to be harmless.
_CHORE = _words(
    r"lint(?:s|er|ing)?|flake8|pylint|mypy|pyright|clippy|eslint|rubocop|pep ?8|merge conflicts?"
    r"|type (?:hints?|annotations?)|(?:compiler|deprecation|build) warnings?"
    r"|version (?:number|bump)"
    r"|fix\w* (?:up )?(?:the |some )?(?:cod\w+ )?(?:style|naming|formatting|warnings|typing|ci)"
    r"(?=\W*$| in | of | and | issues| errors| nits)"
)
_WORDING = _words(
    r"typos?|spelling|grammar|wording|punctuation|(?:log\w*|error|help|warning) (?:message|text)s?"
)
_TIDYING = _words(
    r"refactor\w*|renam\w+|(?:re)?format\w*|tid(?:y|ie[sd])|clean\w*|(?:re)?style|lint\w*|mov\w+"
    r"|extract\w*|split\w*|inlin\w+|reorgani[sz]\w+|restructur\w+|simplif\w+|moderni[sz]\w+"
    r"|type (?:hints?|annotations?)|annotat\w+|typing|black|prettier|gofmt|rustfmt|whitespace"
)
_LEADING_VERB = re.compile(
    r"^(?:(?:bug|hot)?fix(?:e[sd]|ing)?(?: for)?|resolve[sd]?|repair(?:s|ed)?)\s+", re.IGNORECASE
)
_REVERTED = re.compile(r"\breverts commit ([0-9a-f]{7,40})\b", re.IGNORECASE)
_NAMED_CULPRIT = re.compile(
    r"(?:^fixes:|\b(?:introduced|caused|broken) (?:in|by)(?: commit)?) +([0-9a-f]{7,40})\b",
    re.IGNORECASE | re.MULTILINE,
)


class Claim(Enum):
    """How plainly a message says that it repairs a bug."""

    NONE = 0
    HINT = 1
    PLAIN = 2


@dataclass(frozen=True)
class Commit:
    """A commit, and what its message says."""

    id: str
    parents: tuple[str, ...]
    time: int
    message: str

    @property
    def subject(self) -> str:
        subject, _, body = self.message.partition("\n")
        if subject.startswith("Merge ") and body.strip():
            return body.strip().partition("\n")[0]  # the title of the pull request
        return subject

    @property
    def reverted(self) -> str | None:
        """The commit that this one undoes, as the message spells it."""
        found = _REVERTED.search(self.message)
        return found[1] if found else None

    @property
    def named_culprit(self) -> str | None:
        """The commit that the message blames, as in `Fixes: 0123abc`."""
        found = _NAMED_CULPRIT.search(self.message)
        return found[1] if found else None

    @property
    def is_about_wording(self) -> bool:
        return bool(_WORDING.search(self.subject)) and not _FAILURE.search(self.subject)

    @property
    def is_tidying(self) -> bool:
        """Whether it means to keep the behaviour as it is."""
        return bool(_TIDYING.search(self.subject))

    @property
    def claim(self) -> Claim:
        subject = self.subject
        sentence = _TAGS.sub("", subject)
        tags = subject.removesuffix(sentence)
        if re.match(r'Revert "Revert |Reapply ', subject):
            return Claim.NONE
        if self.reverted:
            return Claim.PLAIN
        if _OTHER_TYPE.match(subject) or (_CHORE.search(subject) and not _FAILURE.search(subject)):
            return Claim.NONE
        if _FIX_TYPE.search(tags) or self.named_culprit:
            return Claim.PLAIN
        if _NEW_THING.match(sentence):
            return Claim.HINT if _PURPOSE.search(sentence) else Claim.NONE
        if _REPAIR.search(sentence):
            return Claim.PLAIN
        hints = (_FAILURE.search(sentence), _PRECAUTION.search(sentence))
        return Claim.HINT if any(hints) or _BODY_REPAIR.search(self.message) else Claim.NONE

    def account(self) -> str:
        """What the message says went wrong: its subject less "Fix", and its first paragraph."""
        paragraphs = without_trailers(self.message).split("\n\n")
        body = [p for p in paragraphs[1:] if p != self.subject and not _REVERTED.search(p)]
        sentence = re.sub(r"\s*\((?:\w+ )?#\d+\)", "", _TAGS.sub("", self.subject))
        sentence = _LEADING_VERB.sub("", sentence)
        sentence = re.sub(r'^Revert "(.*)"$', r'The change "\1" had to be reverted', sentence)
        why = re.sub(r"(?i)\b(?:fix|close|resolve)e?[sd]? #\d+\.?", "", "".join(body[:1]))
        sentence = re.sub(r"^[a-z]+\b(?![.(])", lambda word: word[0].capitalize(), sentence)
        return " ".join(f"{sentence.rstrip('.: ')}. {why}".split())


def read_commits(git: Git, *revisions: str) -> list[Commit]:
    """The commits that `git rev-list` gives for these arguments, newest first."""
    layout = ("--no-commit-header", "--encoding=UTF-8", "--format=%H %ct %P%n%B%x00")
    commits = []
    for entry in git.text("rev-list", *layout, *revisions, "--").split("\0")[:-1]:
        header, _, message = entry.lstrip("\n").partition("\n")
        id_, time, *parents = header.split()
        commits.append(Commit(id_, tuple(parents), int(time or 0), message.strip()))
    return commits
